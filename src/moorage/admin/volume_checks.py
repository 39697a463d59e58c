"""`doctor`'s checks that the cluster's PVs and snapshots agree with the disks."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator

from moorage.admin import orphans, volume_locations
from moorage.admin.cluster_state import ClusterState
from moorage.admin.volume_locations import Holder
from moorage.kube.node_storage import Finding
from moorage.kube.storage import PersistentVolume

_TOPIC = "volumes"
# A node reports a new volume a second or two after it has posted the PV.
_REPORT_SECONDS = 3


async def examine(cluster: ClusterState) -> list[tuple[str, Finding]]:
    """Each finding, with its node."""
    if suspects := {holder.uid for holder in _without_data(cluster)}:
        await asyncio.sleep(_REPORT_SECONDS)
        cluster = await ClusterState.take(cluster.kube)
    lacking = [holder for holder in _without_data(cluster) if holder.uid in suspects]
    return [*_elsewhere(cluster), *_lacking(cluster, lacking), *_leftovers(cluster)]


def _without_data(cluster: ClusterState) -> list[Holder]:
    """Those of nodes that are in the cluster, or of no node, whose data no node reports."""
    moved = {one.holder.uid for one in volume_locations.moved(cluster)}
    return [
        holder
        for holder in volume_locations.holders(cluster)
        if not volume_locations.has_data(cluster, holder) and holder.uid not in moved
        if not (node := cluster.home(holder).node) or cluster.nodes.named(node)
    ]


def _elsewhere(cluster: ClusterState) -> Iterator[tuple[str, Finding]]:
    shared = volume_locations.shared_storage(cluster)
    for places in sorted(set(map(tuple, shared.values()))):
        problem = "Several nodes report one pool."
        yield "", Finding(_TOPIC, problem, volume_locations.explain_sharing(list(places)))
    by_move = defaultdict(list)
    for one in volume_locations.moved(cluster):
        by_move[one.node, one.pool.name, one.old_node].append(one.holder)
    for (node, pool, old), moved in sorted(by_move.items(), key=lambda item: item[0]):
        problem = f"Pool {pool} has moved here from {old}, with {volume_locations.describe(moved)}."
        yield node, Finding(_TOPIC, problem, "Run `moorage recover` to use them here.")


def _lacking(cluster: ClusterState, lacking: list[Holder]) -> Iterator[tuple[str, Finding]]:
    by_place = defaultdict(list)
    for holder in lacking:
        by_place[cluster.home(holder)[:2]].append(holder)
    for (node, pool), holders in sorted(by_place.items(), key=lambda item: item[0]):
        what = volume_locations.describe(holders)
        if not node:
            fix = "Check the handles, and that the pool is in the pools file."
            yield node, Finding(_TOPIC, f"No node has the data of {what}.", fix)
            continue
        fix = f"Put it back. If it is gone for good, run `moorage forget-pool {node}/{pool}`."
        yield node, Finding(_TOPIC, f"Pool {pool} is missing the data of {what}.", fix)


def _leftovers(cluster: ClusterState) -> Iterator[tuple[str, Finding]]:
    moved = volume_locations.moved(cluster)
    found = {one.holder.uid for one in moved if isinstance(one.holder, PersistentVolume)}
    homes = Counter(cluster.home(one).node for one in cluster.own_volumes() if one.uid not in found)
    for node, count in sorted(homes.items()):
        if node and not cluster.nodes.named(node):
            fix = f"Bring it back. If it is gone for good, run `moorage forget-node {node}`."
            yield node, Finding(_TOPIC, f"The node is gone, and has PVs: {count}.", fix, minor=True)
    owned = {(one.node, one.orphan.id) for one in moved}
    counts = Counter(one.node for one in orphans.find(cluster) if (one.node, one.id) not in owned)
    for node, count in sorted(counts.items()):
        problem = f"Volumes or snapshots that nobody owns: {count}."
        yield node, Finding(_TOPIC, problem, "See `moorage orphans`.", minor=True)
