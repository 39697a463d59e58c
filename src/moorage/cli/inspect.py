"""The admin commands that only read: `status`, `volumes`, `snapshots`, `explain` and `doctor`."""

from typing import Annotated

import typer
from rich.text import Text

from moorage.admin import doctor as checkup
from moorage.admin import listing
from moorage.admin.cluster_state import ClusterState
from moorage.admin.explain import Explanation, explain_claim
from moorage.cli import admin_flags as flags
from moorage.cli import printing
from moorage.cli.admin_flags import Format
from moorage.kube.objects import Key
from moorage.util.errors import Invalid
from moorage.util.quantity import human_size

_CLAIM_KINDS = ("", "pvc", "persistentvolumeclaim", "persistentvolumeclaims")
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


def status(
    namespace: flags.AnyNamespace = None,
    everywhere: flags.Anywhere = False,
    node: flags.Node = "",
    output: flags.Output = Format.TABLE,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Show each node's pools, with their use and health."""

    async def find(cluster: ClusterState) -> list[listing.PoolRow]:
        return [row for row in await listing.pools(cluster) if node in ("", row.node)]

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

    rows = flags.with_survey(kubeconfig, context, None, find)
    headings = "NODE POOL TYPE PROMISED FREE TOTAL VOLUMES SNAPSHOTS HEALTH"
    printing.items(rows, output, headings, cells, "No nodes were found.")


def volumes(
    namespace: flags.Namespace = None,
    everywhere: flags.Everywhere = False,
    node: flags.Node = "",
    output: flags.Output = Format.TABLE,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """List volumes by node, the largest first, with their owners and how full they are."""

    async def find(cluster: ClusterState) -> list[listing.VolumeRow]:
        return await listing.volumes(cluster, "" if everywhere else cluster.kube.namespace, node)

    def cells(row: listing.VolumeRow) -> list[printing.Cell]:
        used = "" if row.used_bytes is None else human_size(row.used_bytes)
        return [
            *(row.namespace, row.claim, row.node, row.pool, human_size(row.size_bytes), used),
            *(row.status, row.volume, ",".join(row.pods)),
        ]

    rows = flags.with_survey(kubeconfig, context, namespace, find)
    headings = "NAMESPACE CLAIM NODE POOL SIZE USED STATUS VOLUME PODS"
    printing.items(rows, output, headings, cells, _none("volumes", everywhere))


def snapshots(
    namespace: flags.Namespace = None,
    everywhere: flags.Everywhere = False,
    node: flags.Node = "",
    output: flags.Output = Format.TABLE,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """List snapshots by node, the largest first, with the claims that were made from them."""

    async def find(cluster: ClusterState) -> list[listing.SnapshotRow]:
        return listing.snapshots(cluster, "" if everywhere else cluster.kube.namespace, node)

    def cells(row: listing.SnapshotRow) -> list[printing.Cell]:
        return [
            *(row.namespace, row.snapshot, row.source, row.node, row.pool),
            *(human_size(row.size_bytes), row.status, ",".join(row.restores)),
        ]

    rows = flags.with_survey(kubeconfig, context, namespace, find)
    headings = "NAMESPACE SNAPSHOT SOURCE NODE POOL SIZE STATUS RESTORES"
    printing.items(rows, output, headings, cells, _none("snapshots", everywhere))


def explain(
    claim: Annotated[str, typer.Argument(metavar="pvc/NAME", help="The claim.")],
    namespace: flags.Namespace = None,
    output: flags.Output = Format.TABLE,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Say why a claim is pending or resizing, node by node, and what would fix it."""
    kind, _, name = claim.rpartition("/")
    if kind.lower() not in _CLAIM_KINDS or not name:
        raise Invalid(f"{claim!r} names no claim. Write pvc/NAME, and give its namespace with -n.")

    async def find(cluster: ClusterState) -> Explanation:
        return await explain_claim(cluster, Key(cluster.kube.namespace, name))

    found = flags.with_survey(kubeconfig, context, namespace, find)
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


def doctor(
    namespace: flags.AnyNamespace = None,
    everywhere: flags.Anywhere = False,
    output: flags.Output = Format.TABLE,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Check the installation and every node, and say how to fix what is wrong."""

    def cells(check: checkup.Check) -> list[printing.Cell]:
        detail = f"{check.message} Fix: {check.fix}" if check.fix else check.message
        return [Text(check.result, _COLOURS[check.result]), check.topic, check.node, detail]

    checks = flags.with_survey(kubeconfig, context, None, checkup.run_checks)
    printing.items(checks, output, "RESULT CHECK NODE DETAIL", cells)
    if any(check.result == "problem" for check in checks):
        raise typer.Exit(1)


def _none(what: str, everywhere: bool) -> str:
    return f"No {what} were found{'.' if everywhere else ' in this namespace. Try -A.'}"
