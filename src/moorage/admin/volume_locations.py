"""Compares where PVs and snapshot contents say their data is with what the nodes report."""

from collections import defaultdict
from typing import NamedTuple

from moorage.admin.cluster_state import ClusterState, StorageObject, handle_of, storage_id_of
from moorage.api.names import name_in
from moorage.kube.node_storage import Orphan, PoolReport
from moorage.kube.snapshots import Content
from moorage.util.errors import WrongState
from moorage.util.text import first_few


class MovedData(NamedTuple):
    """An object's data, reported by another node than the one that the object names."""

    stored: StorageObject
    old_node: str
    node: str
    pool: PoolReport
    orphan: Orphan


def has_data(cluster: ClusterState, stored: StorageObject) -> bool:
    """Whether the object's own node reports its data."""
    report = cluster.locate(stored).report
    return report is not None and name_in(handle_of(stored)) not in report.without_data


def moved(cluster: ClusterState) -> list[MovedData]:
    """The data that its object's own node no longer has, once for each pool that reports it."""
    reported, unlisted = defaultdict(list), defaultdict(list)
    for node, pool in cluster.pools():
        for orphan in pool.orphans:
            reported[orphan.id].append((node, pool, orphan))
        if pool.omitted_orphans:
            listed = {name_in(orphan.id) for orphan in pool.orphans}
            for name in {*pool.volumes, *pool.snapshots} - listed:
                unlisted[name].append((node, pool))
    # A report that was cut still has every name and every identity, which is enough to go by.
    for stored in cluster.storage_objects():
        for node, pool in unlisted[name_in(handle := handle_of(stored))]:
            if storage_id_of(stored) in ("", *pool.storage_ids):
                reported[handle].append((node, pool, Orphan(handle, 0, created="earlier")))
    return [
        MovedData(stored, old.node, node, pool, orphan)
        for stored in cluster.storage_objects()
        for node, pool, orphan in reported[handle_of(stored)]
        if (old := cluster.locate(stored)).node not in ("", node)
        if not cluster.nodes.named(old.node) or not old.report
        # After etcd is restored, two nodes can each have made a volume of one name.
        if not orphan.storage_id or storage_id_of(stored) in ("", orphan.storage_id)
    ]


def shared_storage(cluster: ClusterState) -> dict[str, list[str]]:
    """The pools, as NODE/POOL, of each storage identity that more than one pool reports."""
    places = defaultdict(list)
    for node, pool in cluster.pools():
        for identity in pool.storage_ids:
            places[identity].append(f"{node}/{pool.name}")
    return {identity: found for identity, found in places.items() if len(found) > 1}


def explain_sharing(places: list[str]) -> str:
    return (
        f"{' and '.join(places)} are the same pool, or copies of it, so nobody can tell which is "
        "newer. Take it away from all nodes but one. If a node is off, delete its Node."
    )


def require_not_moved(cluster: ClusterState, chosen: list[StorageObject]) -> None:
    """Refuse to give up objects whose data another node has."""
    uids = {stored.uid for stored in chosen}
    if found := [one for one in moved(cluster) if one.stored.uid in uids]:
        nodes = " and ".join(sorted({one.node for one in found}))
        raise WrongState(
            f"Nothing was changed, because {nodes} now has the data of "
            f"{describe([one.stored for one in found])}. Run `moorage recover` to use it there."
        )


def advise_on_absent(node: str) -> str:
    return (
        "Bring the node back, or put its disks in another node. "
        f"Claims that have standbys can go on after `moorage failover --node {node}`. "
        f"If the disks are gone for good, run `moorage forget-node {node}`."
    )


def describe(chosen: list[StorageObject]) -> str:
    """A few of the objects, by the names that their users know."""

    def name(stored: StorageObject) -> str:
        if isinstance(stored, Content):
            return f"the snapshot {stored.spec.volume_snapshot_ref.key}"
        claim = stored.spec.claim_ref
        return f"{claim.key} (PV {stored.name})" if claim else f"the PV {stored.name}"

    return first_few(sorted(map(name, chosen)), 5)
