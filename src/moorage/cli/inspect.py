"""The admin commands that only read: `status`, `volumes`, `snapshots`, `explain` and `doctor`."""

from typing import Annotated

import typer
from rich.text import Text

from moorage.admin import listing
from moorage.admin.cluster_state import ClusterState
from moorage.admin.doctor import Check, run_checks
from moorage.admin.explain import explain_claim
from moorage.cli import admin_flags as flags
from moorage.cli import printing
from moorage.cli.admin_flags import Format
from moorage.kube.objects import Key
from moorage.util.errors import Invalid
from moorage.util.quantity import human_size

_CLAIM_KINDS = ("", "pvc", "persistentvolumeclaim", "persistentvolumeclaims")
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@flags.command(flags.on_cluster)
async def status(
    cluster: ClusterState,
    namespace: flags.IgnoredNamespace = None,
    all_namespaces: flags.IgnoredAllNamespaces = False,
    node: flags.Node = "",
    output: flags.Output = Format.TABLE,
) -> None:
    """Show each node's pools, with their use and health."""

    def cells(row: listing.PoolRow) -> list[printing.Cell]:
        if not row.pool:
            return [row.node, *[""] * 7, row.message]
        health = f"{'Healthy' if row.healthy else 'Unhealthy'}{row.message and ': '}{row.message}"
        style = "red" if not row.healthy else "yellow" if row.message else "green"
        return [
            *(row.node, row.pool, row.type),
            printing.bar(row.total_bytes - row.free_bytes, row.total_bytes),
            *(human_size(row.free_bytes), human_size(row.total_bytes), row.volumes, row.snapshots),
            Text(printing.plain(health), style),
        ]

    rows = [row for row in await listing.pools(cluster) if node in ("", row.node)]
    headings = "NODE POOL TYPE PROMISED FREE TOTAL VOLUMES SNAPSHOTS HEALTH"
    printing.items(rows, output, headings, cells, "No nodes were found.")


@flags.command(flags.on_cluster)
async def volumes(
    cluster: ClusterState,
    namespace: flags.Namespace = None,
    all_namespaces: flags.AllNamespaces = False,
    node: flags.Node = "",
    output: flags.Output = Format.TABLE,
) -> None:
    """List volumes by node, the largest first, with their owners and how full they are."""

    def cells(row: listing.VolumeRow) -> list[printing.Cell]:
        used = "" if row.used_bytes is None else human_size(row.used_bytes)
        return [
            *(row.namespace, row.claim, row.node, row.pool, human_size(row.size_bytes), used),
            *(row.status, row.volume, ",".join(row.pods)),
        ]

    rows = await listing.volumes(cluster, _scope(cluster, namespace, all_namespaces), node)
    headings = "NAMESPACE CLAIM NODE POOL SIZE USED STATUS VOLUME PODS"
    printing.items(rows, output, headings, cells, _none_found("volumes", all_namespaces))


@flags.command(flags.on_cluster)
async def snapshots(
    cluster: ClusterState,
    namespace: flags.Namespace = None,
    all_namespaces: flags.AllNamespaces = False,
    node: flags.Node = "",
    output: flags.Output = Format.TABLE,
) -> None:
    """List snapshots by node, the largest first, with the claims that were made from them."""

    def cells(row: listing.SnapshotRow) -> list[printing.Cell]:
        return [
            *(row.namespace, row.snapshot, row.source, row.node, row.pool),
            *(human_size(row.size_bytes), row.status, ",".join(row.restores)),
        ]

    rows = listing.snapshots(cluster, _scope(cluster, namespace, all_namespaces), node)
    headings = "NAMESPACE SNAPSHOT SOURCE NODE POOL SIZE STATUS RESTORES"
    printing.items(rows, output, headings, cells, _none_found("snapshots", all_namespaces))


def _pvc_name(claim: str) -> str:
    kind, _, name = claim.rpartition("/")
    if kind.lower() not in _CLAIM_KINDS or not name:
        raise Invalid(f"{claim!r} names no claim. Write pvc/NAME, and give its namespace with -n.")
    return name


@flags.command(flags.on_cluster)
async def explain(
    cluster: ClusterState,
    name: Annotated[str, typer.Argument(metavar="pvc/NAME", help="The claim.", callback=_pvc_name)],
    namespace: flags.Namespace = None,
    output: flags.Output = Format.TABLE,
) -> None:
    """Say why a claim is pending or resizing, node by node, and what would fix it."""
    found = await explain_claim(cluster, Key(namespace or cluster.kube.namespace, name))
    if output is not Format.TABLE:
        printing.document(found, output)
        return
    print(printing.plain(f"{found.claim} is {found.phase}. {found.reason}"))
    if found.fix:
        print(printing.plain(f"Fix: {found.fix}"))
    if found.nodes:
        print()
        printing.table("NODE WHY FIX", ([one.node, one.reason, one.fix] for one in found.nodes))
    if found.events:
        print("\nLatest events:", *map(printing.plain, found.events), sep="\n  ")


@flags.command(flags.on_cluster)
async def doctor(
    cluster: ClusterState,
    namespace: flags.IgnoredNamespace = None,
    all_namespaces: flags.IgnoredAllNamespaces = False,
    output: flags.Output = Format.TABLE,
) -> None:
    """Check the installation and every node, and suggest fixes. Exits with 1 on a problem."""

    def cells(check: Check) -> list[printing.Cell]:
        detail = f"{check.message} Fix: {check.fix}" if check.fix else check.message
        return [Text(check.result, _COLOURS[check.result]), check.topic, check.node, detail]

    checks = await run_checks(cluster)
    printing.items(checks, output, "RESULT CHECK NODE DETAIL", cells)
    if any(check.result == "problem" for check in checks):
        raise typer.Exit(1)


def _scope(cluster: ClusterState, namespace: str | None, all_namespaces: bool) -> str:
    return "" if all_namespaces else namespace or cluster.kube.namespace


def _none_found(what: str, all_namespaces: bool) -> str:
    return f"No {what} were found{'.' if all_namespaces else ' in this namespace. Try -A.'}"
