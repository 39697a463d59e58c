"""Points PVs and snapshot contents at the node that their pool's disk has been moved to."""

import functools
from collections import defaultdict

from moorage.admin import volume_locations
from moorage.admin.cluster_state import ClusterState, owner_key
from moorage.admin.steps import Plan, PlanStep, annotate, patch, wait_for
from moorage.admin.volume_locations import MovedData
from moorage.api import names
from moorage.api.moves import MOVED
from moorage.controller.snapshots.content_routing import node_labels
from moorage.kube import snapshots, volume_swap
from moorage.kube.core import Event, Pod
from moorage.kube.events import event_body
from moorage.kube.objects import Body
from moorage.kube.snapshots import Content
from moorage.kube.storage import Claim, PersistentVolume
from moorage.kube.timestamps import timestamp
from moorage.kube.volume_swap import Place
from moorage.util.errors import Conflict, WrongState

_WHOLE = "Whatever ClaimLost says, no data was lost."


async def repoint_all(cluster: ClusterState, namespace: str) -> Plan:
    by_object = defaultdict(list)
    # PVs first, because the controller routes a snapshot by its source's PV.
    moved = volume_locations.moved(cluster)
    for move in sorted(moved, key=lambda one: (isinstance(one.stored, Content), one.stored.name)):
        if namespace in ("", owner_key(move.stored).namespace):
            by_object[move.stored.uid].append(move)
    plan = Plan()
    if not by_object:
        return plan
    users = await cluster.scheduled_pods(namespace)
    for found in by_object.values():
        try:
            _require_safe(cluster, found, users[owner_key(found[0].stored)])
            plan.steps.append(_step(cluster, found[0]))
        except (Conflict, WrongState) as error:
            plan.refusals.append(str(error))
    return plan


def _require_safe(cluster: ClusterState, found: list[MovedData], pods: list[Pod]) -> None:
    move, what = found[0], volume_locations.describe([found[0].stored])
    if len(found) > 1:
        places = [f"{one.node}/{one.pool.name}" for one in found]
        raise Conflict(f"{what} stays as it is. {volume_locations.explain_sharing(places)}")
    if not move.pool.healthy:
        raise WrongState(
            f"{what} is in pool {move.pool.name} on {move.node}, which is unhealthy. "
            f"{move.pool.message}"
        )
    old, is_volume = move.old_node, isinstance(move.stored, PersistentVolume)
    there = [pod.name for pod in pods if pod.spec.node_name == old]
    if is_volume and there and cluster.nodes.named(old):
        raise WrongState(f"{what} is still used on {old}, by {', '.join(there)}. Drain that first.")


def _step(cluster: ClusterState, move: MovedData) -> PlanStep:
    stored, node = move.stored, move.node
    description = (
        f"Re-home {volume_locations.describe([stored])} from {move.old_node} to {node}, "
        f"which now has its data, made {move.orphan.created}."
    )
    if isinstance(stored, Content):
        labels = {snapshots.MANAGED_BY: None, **node_labels(names.node_label(node))}
        mark = {MOVED: timestamp()}
        return PlanStep(
            description, functools.partial(annotate, cluster.kube, stored, mark, labels)
        )
    return PlanStep(description, functools.partial(replace_volume, cluster, stored, Place(node)))


async def replace_volume(
    cluster: ClusterState, volume: PersistentVolume, place: Place, *, holds: str = _WHOLE
) -> None:
    """Stopped half way, this leaves a claim that has lost its PV, which `recover` mends too."""
    kube, claim = cluster.kube, cluster.claims.get(owner_key(volume))
    claim = claim if claim and volume.bound_to(claim) else None
    if (whole := await kube.get_whole(PersistentVolume, volume.key)) is None:
        raise Conflict(f"The PV {volume.name} was deleted meanwhile. Run this again.")
    if claim:
        await annotate(kube, claim, {names.ADMISSION: None, names.SELECTED_NODE: place.node}, {})
    # Retain comes first, so that an agent that returns under the old name deletes nothing.
    await patch(kube, volume, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    await volume_swap.remove(kube, volume)
    made = await kube.create(PersistentVolume, volume_swap.successor(whole, place))
    if claim:
        await wait_for(kube, made, lambda found: found.status.phase != "Pending")
        await wait_for(kube, claim, lambda found: found.status.phase == "Bound")
        await kube.create(Event, _event(claim, place.node, holds))


def _event(claim: Claim, node: str, holds: str) -> Body:
    message = f"Its data is now on {node}, so its PV was replaced. {holds}"
    return event_body(claim, "Normal", "VolumeRehomed", message, {"component": "moorage-recover"})
