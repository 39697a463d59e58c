"""`doctor`'s checks that the cluster's PVs and snapshots agree with the disks."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator

from moorage.admin import orphans, volume_locations
from moorage.admin.cluster_state import ClusterState, StorageObject
from moorage.kube.node_storage import Finding

_TOPIC = "volumes"
# A node reports a new volume a second or two after it has posted the PV.
_REPORT_SECONDS = 3


async def findings(cluster: ClusterState) -> list[tuple[str, Finding]]:
    """Each finding, with its node's name."""
    if missing_at_first := {stored.uid for stored in _without_data(cluster)}:
        await asyncio.sleep(_REPORT_SECONDS)
        cluster = await ClusterState.read(cluster.kube)
    missing = [stored for stored in _without_data(cluster) if stored.uid in missing_at_first]
    return [*_moved_pools(cluster), *_missing_data(cluster, missing), *_unowned(cluster)]


def _without_data(cluster: ClusterState) -> list[StorageObject]:
    """The objects whose data no node reports, less those of a Node that was deleted."""
    moved = {one.stored.uid for one in volume_locations.moved(cluster)}
    return [
        stored
        for stored in cluster.storage_objects()
        if not volume_locations.has_data(cluster, stored) and stored.uid not in moved
        if not (node := cluster.locate(stored).node) or cluster.nodes.named(node)
    ]


def _moved_pools(cluster: ClusterState) -> Iterator[tuple[str, Finding]]:
    shared = volume_locations.shared_storage(cluster)
    for places in sorted(set(map(tuple, shared.values()))):
        problem = "Several nodes report one pool."
        yield "", Finding(_TOPIC, problem, volume_locations.explain_sharing(list(places)))
    by_move = defaultdict(list)
    for one in volume_locations.moved(cluster):
        by_move[one.node, one.pool.name, one.old_node].append(one.stored)
    for (node, pool, old), moved in sorted(by_move.items()):
        problem = f"Pool {pool} has moved here from {old}, with {volume_locations.describe(moved)}."
        yield node, Finding(_TOPIC, problem, "Run `moorage recover` to use them here.")


def _missing_data(
    cluster: ClusterState, missing: list[StorageObject]
) -> Iterator[tuple[str, Finding]]:
    by_place = defaultdict(list)
    for stored in missing:
        by_place[cluster.locate(stored)[:2]].append(stored)
    for (node, pool), objects in sorted(by_place.items()):
        what = volume_locations.describe(objects)
        if not node:
            fix = "Check the handles, and that the pool is in the pools file."
            yield node, Finding(_TOPIC, f"No node has the data of {what}.", fix)
            continue
        fix = f"Put it back. If it is gone for good, run `moorage forget-pool {node}/{pool}`."
        yield node, Finding(_TOPIC, f"Pool {pool} is missing the data of {what}.", fix)


def _unowned(cluster: ClusterState) -> Iterator[tuple[str, Finding]]:
    moved = {one.stored.uid for one in volume_locations.moved(cluster)}
    pvs = Counter(cluster.locate(one).node for one in cluster.own_volumes() if one.uid not in moved)
    for node, count in sorted(pvs.items()):
        if node and not cluster.nodes.named(node):
            fix = f"Bring it back. If it is gone for good, run `moorage forget-node {node}`."
            yield node, Finding(_TOPIC, f"The node is gone, and has PVs: {count}.", fix, minor=True)
    counts = Counter(one.node for one in orphans.find_unmoved(cluster))
    for node, count in sorted(counts.items()):
        problem = f"Volumes or snapshots that nobody owns: {count}."
        yield node, Finding(_TOPIC, problem, "See `moorage orphans`.", minor=True)
