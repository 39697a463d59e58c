"""Tells a volume from its standbys and its superseded copies, by what the disks say."""

import functools

from moorage.admin import orphans, repoint
from moorage.admin.cluster_state import ClusterState, handle_of, owner_key
from moorage.admin.orphans import OrphanRow
from moorage.admin.steps import Plan, PlanStep
from moorage.api.moves import UNFENCE
from moorage.api.names import name_in
from moorage.kube.objects import Key
from moorage.kube.standbys import order_of
from moorage.kube.storage import PersistentVolume
from moorage.kube.volume_swap import Place
from moorage.util.errors import WrongState


def candidates(
    cluster: ClusterState, key: Key, found: list[OrphanRow], *, promote: bool
) -> list[OrphanRow]:
    """Those of a claim's orphans that could be its volume."""
    if volumes := [one for one in found if one.kind == "volume" and not one.superseded]:
        return volumes
    taken = (one for one in cluster.own_volumes() if one.status.phase != "Released")
    if any(owner_key(one) == key for one in taken):
        return []
    if standbys := [one for one in found if one.kind == "standby" and one.whole]:
        if promote:
            return standbys
        raise WrongState(
            f"No node has the volume of {key}, and {standbys[0].node} has its standby. Bring its "
            "node back. If that is gone for good, give --promote, which loses its last writes."
        )
    for old in (one for one in found if one.superseded):
        raise WrongState(
            f"{key} has failed over, and only its old copy on {old.node} is found. Bring the newer "
            f"one's node back, or take the old one with `moorage orphans adopt {old.name}`."
        )
    return []


def plan(cluster: ClusterState, namespace: str, *, promote: bool) -> tuple[Plan, set[str]]:
    """The plan for PVs whose failover etcd has lost, and the names of the orphans in it."""
    result, handled = Plan(), set()
    loose = [one for one in orphans.find(cluster) if one.kind == "volume" and not one.standby]
    for volume in sorted(cluster.own_volumes(), key=lambda one: one.name):
        key, pool, order = owner_key(volume), cluster.locate(volume).report, order_of(volume)
        end = pool.standby_of(name_in(handle_of(volume))) if pool else None
        own = {*([order.id, order.former] if order else []), *([end.order] if end else [])}
        newer = [one for one in loose if own.intersection(one.failovers)]
        if namespace not in ("", key.namespace) or volume.annotations.get(UNFENCE) in own:
            continue
        handled |= {one.name for one in newer}
        node = cluster.node_of(volume)
        if newer and end and end.role == "source" and node and not node.not_ready:
            # Its report may be as old as etcd's backup, and it may have been mounted since.
            result.refusals.append(
                f"{node.name} has yet to fence the old copy of {key}. Run this again."
            )
        elif len(newer) == 1 and (promote or not (end and end.unchecked)):
            result.steps.append(_following(cluster, volume, newer[0]))
        elif end and (newer or end.role == "superseded"):
            result.refusals.append(_choice(volume, end.order, end.peer, newer))
    return result, handled


def _following(cluster: ClusterState, volume: PersistentVolume, copy: OrphanRow) -> PlanStep:
    place = Place(copy.node, copy.id, copy.size_bytes, copy.storage_id, copy.failovers)
    holds = "It had failed over to that copy, which may lack the last writes before the failover."
    return PlanStep(
        f"Point {owner_key(volume)} (PV {volume.name}) at {copy.name} on {copy.node}, to which it "
        "had failed over. The old copy is kept as an orphan.",
        functools.partial(repoint.replace_volume, cluster, volume, place, holds=holds),
    )


def _choice(volume: PersistentVolume, order: str, node: str, newer: list[OrphanRow]) -> str:
    back = f"To go on with the old copy, run `kubectl annotate pv {volume.name} {UNFENCE}={order}`."
    if not newer:
        return (
            f"{owner_key(volume)} has failed over to {node}, and no node reports that copy. "
            f"Bring it back, and run this again. {back}"
        )
    return (
        f"{owner_key(volume)} has failed over to {node}, and its old copy has been in use since, "
        f"so each may have writes that the other lacks. Both are kept. To go on with "
        f"{newer[0].name}, stop its pods and give --promote. {back}"
    )
