"""The flags that the admin commands share with kubectl, and their way to the cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from moorage.admin.cluster_state import ClusterState
from moorage.admin.connection import connect

_Result = TypeVar("_Result")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Default: $KUBECONFIG, else ~/.kube/config.", readable=False),
]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig's context.")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Default: the context's.")
]
OnlyNamespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this namespace.")
]
Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")]
# As kubectl does, a command about the whole cluster takes these and ignores them.
AnyNamespace = Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)]
Anywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", hidden=True)]
Node = Annotated[str, typer.Option(metavar="NAME", help="Only this node.", show_default=False)]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and stop.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")]


def hand_down(invocation: typer.Context, **flags: object) -> None:
    """Let flags that came before a subcommand count as its own, as they do in kubectl."""
    given = {name: value for name, value in flags.items() if value is not None}
    invocation.default_map = {invocation.invoked_subcommand or "": given}


def with_survey(
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    work: Callable[[ClusterState], Awaitable[_Result]],
) -> _Result:
    async def run() -> _Result:
        kube = connect(kubeconfig, context, namespace)
        try:
            return await work(await ClusterState.read(kube))
        finally:
            await kube.close()

    return asyncio.run(run())
