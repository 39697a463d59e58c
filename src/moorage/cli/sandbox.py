"""`moorage sandbox`: a real local cluster."""

import contextlib
import os
import shlex
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from moorage.sandbox import cluster, interrupts, versions
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.plan import MAX_NODES, Options
from moorage.util.errors import Invalid
from moorage.util.quantity import parse_size

app = typer.Typer(help="Run a real cluster on this machine. Needs root.", no_args_is_help=True)

Directory = Annotated[
    Path,
    typer.Option("--dir", metavar="DIR", help="Where the sandbox keeps its files.", readable=False),
]


@contextlib.contextmanager
def progress(console: Console) -> Iterator[Callable[[str], None]]:
    """A function that prints a step as it begins, with the time. A terminal also gets a spinner."""
    started = time.monotonic()

    def report(step: str) -> None:
        elapsed = f"{time.monotonic() - started:5.1f} s  "
        console.print(Text.assemble((elapsed, "dim"), (step, "bold")), soft_wrap=True)

    with console.status(""):
        yield report


@app.command()
def up(
    directory: Directory,
    nodes: Annotated[int, typer.Option(metavar="N", help=f"How many, up to {MAX_NODES}.")] = 2,
    pool_size: Annotated[
        str, typer.Option(metavar="SIZE", help="How much each node's pool holds.")
    ] = "4Gi",
    bare: Annotated[
        bool, typer.Option("--bare", help="Leave Moorage and its classes out.")
    ] = False,
    extender: Annotated[
        bool, typer.Option("--extender", help="Add moorage-scheduler, which uses the extender.")
    ] = False,
    kubernetes: Annotated[
        str, typer.Option(metavar="VERSION", help=f"One of {', '.join(versions.VERSIONS)}.")
    ] = versions.NEWEST,
) -> None:
    """Start a cluster, and return when volumes can be made."""
    try:
        size = parse_size(pool_size)
    except Invalid as error:
        raise Invalid(f"--pool-size: {error}") from None
    version = versions.resolve(kubernetes)
    options = Options(nodes=nodes, pool_size=size, bare=bare, extender=extender, kubernetes=version)
    from moorage.sandbox.up import up  # the other commands work without the `sandbox` extra

    with interrupts.raised(), progress(Console(stderr=True)) as report:
        kubectl = up(directory, options, report).directory.bin / "kubectl"
    print(f"The sandbox is up. Try: {shlex.quote(str(kubectl))} get nodes")


@app.command("exec")
def execute(
    directory: Directory,
    node: Annotated[str, typer.Argument(metavar="NODE", help="Like node-1, or control-plane.")],
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="Put -- before it.")],
) -> None:
    """Run a command on a node."""
    argv = Sandbox(directory).machine(node).command(*command)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    os.execvp(argv[0], argv)


@app.command()
def restart(
    directory: Directory,
    node: Annotated[str, typer.Argument(metavar="NODE", help="Like node-1, or controller.")],
    reboot: Annotated[
        bool, typer.Option("--reboot", help="Reboot the whole node, which keeps only its disks.")
    ] = False,
) -> None:
    """SIGKILL a node's agent or the controller, and return when it is serving again."""
    Sandbox(directory).restart(node, reboot=reboot)


_Node = Annotated[str, typer.Argument(metavar="NODE", help="Like node-1.")]


@app.command()
def stop(directory: Directory, node: _Node) -> None:
    """Cut a node off and kill it, as a power cut would."""
    Sandbox(directory).stop(node)


@app.command()
def start(directory: Directory, node: _Node) -> None:
    """Bring a stopped node back with its disks, and return when it is Ready."""
    Sandbox(directory).start(node)


@app.command()
def down(directory: Directory) -> None:
    """Remove the sandbox and its volumes, even after a crash."""
    with interrupts.raised():
        removed = cluster.down(directory)
    print("The sandbox is down." if removed else f"There is no sandbox in {directory}.")
