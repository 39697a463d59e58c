"""The flags that the admin commands share with kubectl, and their connection to the cluster."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from moorage.admin.cluster_state import ClusterState
from moorage.admin.connection import connect

_Result = TypeVar("_Result")
_Function = Callable[..., object]


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Default: $KUBECONFIG, else ~/.kube/config.", readable=False),
]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="Default: the current context.")]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="Default: the context's own."),
]
OnlyNamespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="Only this one. Default: all."),
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")]
# As kubectl does, a command about the whole cluster takes these and ignores them.
IgnoredNamespace = Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)]
IgnoredAllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", hidden=True)]
Node = Annotated[str, typer.Option(metavar="NAME", help="Only this node.", show_default=False)]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output's format.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and stop.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask for confirmation.")]


def pass_to_subcommand(invocation: typer.Context, *flags: str) -> None:
    """Let these flags count as a subcommand's own if they came before it, as in kubectl."""
    given = {name: value for name in flags if (value := invocation.params[name]) is not None}
    invocation.default_map = {invocation.invoked_subcommand or "": given}


def on_cluster(
    work: Callable[[ClusterState], Awaitable[_Result]],
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> _Result:
    """The result of the work, which is given the cluster's state as it is now."""

    async def run() -> _Result:
        kube = connect(kubeconfig, context)
        try:
            return await work(await ClusterState.read(kube))
        finally:
            await kube.close()

    return asyncio.run(run())


def command(runner: _Function, **fixed: object) -> Callable[[_Function], _Function]:
    """A decorator that makes a command of a coroutine whose first parameter is a ClusterState.

    The runner, such as `on_cluster`, is given that coroutine. The other parameters of both become
    the command's flags, except for those of the runner that are `fixed` here.
    """

    def decorate(work: _Function) -> _Function:
        _, *own = inspect.signature(work).parameters.values()
        _, *shared = inspect.signature(runner).parameters.values()

        @functools.wraps(work)
        def run(**flags: object) -> None:
            for_work = {one.name: flags.pop(one.name) for one in own}
            runner(functools.partial(work, **for_work), **flags, **fixed)

        parameters = [one for one in (*own, *shared) if one.name not in fixed]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return run

    return decorate
