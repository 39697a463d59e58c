"""The admin commands that change things: `orphans`, `recover`, `rollback` and the two `forget`s."""

from enum import StrEnum
from typing import Annotated

import typer

from moorage.admin import delete_orphan, forget, lookup, orphans, repoint
from moorage.admin import recover as recovery
from moorage.admin.cluster_state import ClusterState
from moorage.admin.moves import lost
from moorage.admin.rollback import plan as rolling_back
from moorage.admin.standbys import recovery as standby_recovery
from moorage.admin.steps import Plan
from moorage.api import names
from moorage.api.parameters import POOL_NAME
from moorage.cli import admin_flags as flags
from moorage.cli import printing
from moorage.cli.admin_flags import Format
from moorage.cli.applying import apply
from moorage.kube.objects import Key
from moorage.util.errors import Invalid
from moorage.util.quantity import human_size

orphans_app = typer.Typer(subcommand_metavar="[COMMAND [ARGS]...]")


class AccessMode(StrEnum):
    NODE = "ReadWriteOnce"
    POD = "ReadWriteOncePod"
    READ_ONLY = "ReadOnlyMany"


_Mode = Annotated[
    AccessMode,
    typer.Option(
        metavar="MODE", help=f"The PV's, if its claim doesn't exist yet: {', '.join(AccessMode)}."
    ),
]
_Class = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="The PV's, unless its claim has one. Default: one that fits."
    ),
]


@orphans_app.callback(invoke_without_command=True)
def list_orphans(
    invocation: typer.Context,
    namespace: flags.OnlyNamespace = None,
    all_namespaces: flags.AllNamespaces = False,
    node: flags.Node = "",
    output: flags.Output = Format.TABLE,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """List the volumes and snapshots that have no owner, or with a command adopt or delete one."""
    if invocation.invoked_subcommand:
        flags.pass_to_subcommand(invocation, "namespace", "node", "kubeconfig", "context")
        return

    async def find(cluster: ClusterState) -> list[orphans.OrphanRow]:
        only = "" if all_namespaces else namespace or ""
        lookup.require_node(cluster, node)
        printing.note(await lookup.check_namespace(cluster, only))
        printing.note(orphans.omissions(cluster))
        rows = orphans.find(cluster)
        return [row for row in rows if node in ("", row.node) and only in ("", row.namespace)]

    def cells(row: orphans.OrphanRow) -> list[printing.Cell]:
        kind = "released PV" if row.released else "superseded" if row.superseded else row.kind
        return [
            *(row.name, kind, row.node, row.pool),
            *(human_size(row.size_bytes), row.filesystem or "block", row.created),
            row.claim and f"{row.namespace}/{row.claim}",
            *[row.note] * has_notes,
        ]

    rows = flags.on_cluster(find, kubeconfig, context)
    has_notes = any(row.note for row in rows)
    headings = "NAME KIND NODE POOL SIZE FORMAT CREATED MADE-FOR" + " NOTE" * has_notes
    columns = printing.Columns(
        headings, wrapped="NOTE" * has_notes, optional="FORMAT POOL CREATED KIND"
    )
    printing.items(rows, output, columns, cells, "No orphans were found.")


@orphans_app.command()
@flags.command(apply, yes=True)
async def adopt(
    cluster: ClusterState,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `moorage orphans` lists it.")],
    owner: Annotated[
        str,
        typer.Option("--as", metavar="NAME", help="Its new owner. Default: its old claim."),
    ] = "",
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", metavar="NAME", help="Default: its old claim's, or the context's."
        ),
    ] = None,
    node: flags.Node = "",
    storage_class: _Class = "",
    access_mode: _Mode = AccessMode.NODE,
) -> Plan:
    """Reserve a volume for a claim, or give a snapshot a VolumeSnapshot, without asking."""
    orphan = orphans.pick(cluster, name, node)
    key = Key(namespace or orphan.namespace or cluster.kube.namespace, owner or orphan.claim)
    if not all(key) or "/" in key.name:
        raise Invalid(f"Say whose {name} is to be, with -n NAMESPACE and --as NAME.")
    lookup.require_class(cluster, storage_class)
    printing.note(await lookup.check_namespace(cluster, key.namespace))
    return recovery.adopt(cluster, orphan, key, recovery.ClaimDefaults(storage_class, access_mode))


@orphans_app.command()
@flags.command(apply)
async def delete(
    cluster: ClusterState,
    chosen: Annotated[
        list[str], typer.Argument(metavar="NAME", help="As `moorage orphans` lists them.")
    ],
    node: flags.Node = "",
) -> Plan:
    """Destroy orphans and their data."""
    picked = [orphans.pick(cluster, name, node) for name in dict.fromkeys(chosen)]
    return Plan([delete_orphan.delete(cluster, orphan) for orphan in picked])


@flags.command(apply, yes=True)
async def recover(
    cluster: ClusterState,
    namespace: flags.OnlyNamespace = None,
    all_namespaces: flags.AllNamespaces = False,
    skip_unread: Annotated[
        bool, typer.Option("--skip-unread", help="Go on despite unhealthy or unreported pools.")
    ] = False,
    promote: Annotated[
        bool, typer.Option("--promote", help="Take the standby of a volume that no node has.")
    ] = False,
    storage_class: _Class = "",
    access_mode: _Mode = AccessMode.NODE,
) -> Plan:
    """Rebuild PVs, without asking, after the cluster's state was lost or a disk has moved."""
    if not skip_unread:
        recovery.require_every_pool(cluster)
    only = "" if all_namespaces else namespace or ""
    lookup.require_class(cluster, storage_class)
    printing.note(await lookup.check_namespace(cluster, only))
    defaults = recovery.ClaimDefaults(storage_class, access_mode)
    failed_over, promoted = standby_recovery.plan(cluster, only, promote=promote)
    moved, handled = lost.plan(cluster, only, promoted)
    plan = await repoint.repoint_all(cluster, only) + failed_over + moved
    return plan + recovery.recover_all(cluster, only, defaults, handled | promoted, promote=promote)


@flags.command(apply)
async def rollback(
    cluster: ClusterState,
    claims: Annotated[list[str], typer.Argument(metavar="pvc/NAME...", help="Claims on one node.")],
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SNAPSHOT", help="A group snapshot, or a snapshot for each claim, in order."
        ),
    ] = None,
    keep: Annotated[bool, typer.Option(help="Keep what the claims hold now as snapshots.")] = True,
    wait: Annotated[bool, typer.Option(help="Wait until it is done.")] = True,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Cancel a rollback that has not started.")
    ] = False,
    namespace: flags.Namespace = None,
) -> Plan:
    """Stop the pods of claims, and put the claims back to a snapshot or a group snapshot."""
    scope = namespace or cluster.kube.namespace
    printing.note(await lookup.check_namespace(cluster, scope))
    request = rolling_back.Request(scope, claims, to or (), keep, wait, cancel)
    return await rolling_back.plan(cluster, request, printing.note)


@flags.command(apply)
async def forget_node(
    cluster: ClusterState,
    node: Annotated[str, typer.Argument(metavar="NODE", help="A Node that was deleted.")],
) -> Plan:
    """Delete the claims, PVs and snapshots of a node that is gone for good."""
    return forget.forget_node(cluster, names.check_node_name(node))


def _check_pool(invocation: typer.Context, pool: str) -> str:
    if invocation.resilient_parsing:  # the shell is completing a line that is not finished
        return pool
    node, _, name = pool.partition("/")
    if not node or not POOL_NAME.fullmatch(name):
        raise Invalid(f"{pool!r} names no pool. Write NODE/POOL, as `moorage status` shows them.")
    return pool


@flags.command(apply)
async def forget_pool(
    cluster: ClusterState,
    pool: Annotated[
        str,
        typer.Argument(
            metavar="NODE/POOL", help="The pool that lost a disk.", callback=_check_pool
        ),
    ],
) -> Plan:
    """Give up a pool's disk that is gone for good, with the claims and snapshots that it held."""
    node, _, name = pool.partition("/")
    return await forget.forget_pool(cluster, node, name)
