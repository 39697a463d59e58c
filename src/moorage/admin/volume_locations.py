"""Compares where PVs and snapshot contents say their data is with what the nodes report."""

from collections import defaultdict
from typing import NamedTuple

from moorage.admin.cluster_state import ClusterState, handle_of, storage_id_of
from moorage.api.names import name_in
from moorage.kube.node_storage import Orphan, PoolReport
from moorage.kube.snapshots import Content
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import WrongState

Holder = PersistentVolume | Content

_MAX_NAMES_SHOWN = 5


class Sighting(NamedTuple):
    """An object's data, reported by another node than the one that the object names."""

    holder: Holder
    old_node: str
    node: str
    pool: PoolReport
    orphan: Orphan


def holders(cluster: ClusterState) -> list[Holder]:
    everything: list[Holder] = [*cluster.own_volumes(), *cluster.own_contents()]
    return [holder for holder in everything if handle_of(holder)]


def has_data(cluster: ClusterState, holder: Holder) -> bool:
    """Whether the object's own node reports its data."""
    report = cluster.home(holder).report
    return report is not None and name_in(handle_of(holder)) not in report.without_data


def sightings(cluster: ClusterState) -> list[Sighting]:
    reported = defaultdict(list)
    for node, pool in cluster.pools():
        for orphan in pool.orphans:
            reported[orphan.id].append((node, pool, orphan))
    return [
        Sighting(holder, old_node, node, pool, orphan)
        for holder in holders(cluster)
        for node, pool, orphan in reported[handle_of(holder)]
        if (old_node := cluster.home(holder).node) not in ("", node)
        # After etcd is restored, two nodes can each have made a volume of one name.
        if not orphan.storage_id or storage_id_of(holder) in ("", orphan.storage_id)
    ]


def moved(cluster: ClusterState) -> list[Sighting]:
    """The sightings of data that its own node no longer has."""
    return [
        one
        for one in sightings(cluster)
        if not cluster.nodes.named(one.old_node) or not cluster.home(one.holder).report
    ]


def shared_storage(cluster: ClusterState) -> dict[str, list[str]]:
    """By identity, the storage that several nodes report, and each place as NODE/POOL."""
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


def require_not_moved(cluster: ClusterState, chosen: list[Holder]) -> None:
    """Refuse to give up objects whose data another node has."""
    uids = {holder.uid for holder in chosen}
    if found := [one for one in moved(cluster) if one.holder.uid in uids]:
        nodes = " and ".join(sorted({one.node for one in found}))
        raise WrongState(
            f"Nothing was changed, because {nodes} now has the data of "
            f"{describe([one.holder for one in found])}. Run `moorage recover` to use it there."
        )


def describe(chosen: list[Holder]) -> str:
    """A few of the objects, by the names that their users know."""

    def name(holder: Holder) -> str:
        if isinstance(holder, Content):
            return f"the snapshot {holder.spec.volume_snapshot_ref.key}"
        claim = holder.spec.claim_ref
        return f"{claim.key} (PV {holder.name})" if claim else f"the PV {holder.name}"

    shown, more = sorted(map(name, chosen)), len(chosen) - _MAX_NAMES_SHOWN
    return ", ".join(shown[:_MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
