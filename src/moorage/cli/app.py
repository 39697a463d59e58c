"""The commands that people type. The daemons are only listed here; `main` starts them itself."""

import importlib
from typing import Annotated

import typer

from moorage import __version__
from moorage.cli import admin_flags as flags
from moorage.cli import demo, inspect, repair, sandbox
from moorage.cli.daemons import DAEMONS

app = typer.Typer(
    name="moorage",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"moorage {__version__}")
        raise typer.Exit


@app.callback()
def _moorage(
    invocation: typer.Context,
    namespace: flags.Namespace = None,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Node-local dynamic storage for Kubernetes."""
    flags.pass_to_subcommand(
        invocation, namespace=namespace, kubeconfig=kubeconfig, context=context
    )


def _run_daemon(context: typer.Context) -> None:
    importlib.import_module(f"moorage.cli.daemons.{context.info_name}").main(context.args)


_look, _repair = app.command(rich_help_panel="Look"), app.command(rich_help_panel="Repair")
_look(inspect.status)
_look(inspect.volumes)
_look(inspect.snapshots)
_look(inspect.explain)
_look(inspect.doctor)
app.add_typer(repair.orphans_app, name="orphans", rich_help_panel="Repair")
_repair(repair.recover)
_repair(repair.forget_node)
_repair(repair.forget_pool)
app.command("demo", rich_help_panel="Try it")(demo.run)
app.add_typer(sandbox.app, name="sandbox", rich_help_panel="Try it")
for _name, _summary in DAEMONS.items():
    app.command(
        _name,
        help=_summary,
        rich_help_panel="Daemons",
        add_help_option=False,
        context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    )(_run_daemon)
