"""Finds orphans: volumes and snapshots with no object, or only a Released, retained PV."""

from moorage.admin import lookup, volume_locations
from moorage.admin.cluster_state import ClusterState, Row, handle_of, node_label, storage_id_of
from moorage.api import names
from moorage.api.names import name_in
from moorage.kube.admission import volume_name
from moorage.util.errors import Conflict, NotFound, WrongState
from moorage.util.text import first_few


class OrphanRow(Row, frozen=True, kw_only=True):
    name: str
    kind: str  # volume or snapshot
    node: str
    pool: str
    id: str
    size_bytes: int
    filesystem: str  # empty for raw block
    namespace: str  # of the claim that it was made for
    claim: str
    created: str
    released: bool = False  # it still has its PV, of this name
    left_claim: bool = False  # its PV had been released from that claim, or still is
    without_data: bool = False  # only its record is there
    storage_id: str = ""
    sealed_by: str = ""  # the ID of a move that has handed it over, so that it may be out of date
    handed_to: str = ""  # that move's target


def find(cluster: ClusterState) -> list[OrphanRow]:
    rows = [*_without_object(cluster), *_released(cluster)]
    return sorted(rows, key=lambda row: (row.node, row.namespace, row.claim, row.name))


def find_unmoved(cluster: ClusterState) -> list[OrphanRow]:
    """The orphans, less those whose PV or content still names the node that their disk left."""
    moved = {(one.node, one.orphan.id) for one in volume_locations.moved(cluster)}
    return [one for one in find(cluster) if (one.node, one.id) not in moved]


def omissions(cluster: ClusterState) -> str:
    """The warning that some nodes' reports lack orphans, or nothing."""
    nodes = sorted({node for node, pool in cluster.pools() if pool.omitted_orphans})
    if not nodes:
        return ""
    return (
        f"There are too many orphans on {first_few(nodes)} to list them all. "
        "`moorage doctor` says how to list the next ones."
    )


def pick(cluster: ClusterState, name: str, node: str) -> OrphanRow:
    lookup.require_node(cluster, node)
    listed = [one for one in find(cluster) if node in ("", one.node)]
    if not (found := [one for one in listed if one.name == name]):
        raise NotFound(
            f"{name} is not an orphan{node and ' on '}{node}."
            f"{_suggestion(name, listed)} {omissions(cluster) or '`moorage orphans` lists them.'}"
        )
    if len(found) > 1:
        nodes = " and ".join(one.node for one in found)
        raise Conflict(f"There is a {name} on each of {nodes}. Choose with --node.")
    for one in volume_locations.moved(cluster):
        if (one.node, one.orphan.id) == (found[0].node, found[0].id):
            raise WrongState(
                f"{name} belongs to {volume_locations.describe([one.stored])}, whose disk has "
                f"moved from {one.old_node}. Run `moorage recover` first."
            )
    return found[0]


def _suggestion(name: str, listed: list[OrphanRow]) -> str:
    """The orphan whose name begins so, or whose claim has this name. UIDs are never just alike."""
    meant = {one.name for one in listed if one.name.startswith(name) or one.claim == name}
    return f" Did you mean {meant.pop()}?" if len(meant) == 1 else ""


def _without_object(cluster: ClusterState) -> list[OrphanRow]:
    # A report may be out of date, and it knows only the objects that were routed to its node.
    named = {(node_label(stored), handle_of(stored)) for stored in cluster.storage_objects()}
    # After etcd is restored, a claim that is pending again is given its volume again.
    awaited = {volume_name(claim.uid) for claim in cluster.claims if claim.wants_volume}
    under_way = {move.order for move in cluster.moves if move.status.phase != "Failed"}
    return [
        OrphanRow(
            name=name_in(orphan.id),
            kind="snapshot" if orphan.snapshot else "volume",
            node=report.name,
            pool=pool.name,
            id=orphan.id,
            size_bytes=orphan.size_bytes,
            filesystem=orphan.filesystem,
            namespace=orphan.claim_namespace,
            claim=orphan.claim_name,
            created=orphan.created,
            left_claim=orphan.released,
            without_data=name_in(orphan.id) in pool.without_data,
            storage_id=orphan.storage_id,
            sealed_by=sealed.order if sealed else "",
            handed_to=sealed.peer if sealed else "",
        )
        for report in cluster.reports
        for pool in report.status.pools
        for orphan in pool.orphans
        if named.isdisjoint({(names.node_label(report.name), orphan.id), ("", orphan.id)})
        if name_in(orphan.id) not in awaited
        if not ((moving := pool.moving_of(name_in(orphan.id))) and moving.order in under_way)
        for sealed in [moving if moving and moving.phase == "sealed" else None]
    ]


def _released(cluster: ClusterState) -> list[OrphanRow]:
    return [
        OrphanRow(
            name=volume.name,
            kind="volume",
            node=location.node,
            pool=location.pool,
            id=handle_of(volume),
            size_bytes=volume.spec.capacity.bytes,
            filesystem=volume.spec.csi.fs_type,
            namespace=claim.namespace,
            claim=claim.name,
            created=location.report.retained.get(name_in(handle_of(volume)), ""),
            released=True,
            left_claim=True,
            without_data=not volume_locations.has_data(cluster, volume),
            storage_id=storage_id_of(volume),
        )
        for volume in cluster.own_volumes()
        if volume.status.phase == "Released" and not volume.deleting
        if volume.spec.persistent_volume_reclaim_policy == "Retain"
        if (claim := volume.spec.claim_ref) and claim.uid  # or it has just been reserved
        if (location := cluster.locate(volume)).report
    ]
