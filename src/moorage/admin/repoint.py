"""Points PVs and snapshot contents at the node that their pool's disk has been moved to."""

import functools
from collections import defaultdict

import msgspec

from moorage.admin import listing, orphan_objects, volume_locations
from moorage.admin.cluster_state import ClusterState
from moorage.admin.steps import Plan, Step, until_applied, wait_for
from moorage.admin.volume_locations import Sighting
from moorage.api import names
from moorage.controller.snapshots.content_routing import node_labels
from moorage.kube import snapshots
from moorage.kube.client import Kube
from moorage.kube.core import Event, Pod
from moorage.kube.objects import Body, Key
from moorage.kube.snapshots import Content
from moorage.kube.storage import Claim, PersistentVolume
from moorage.kube.timestamps import timestamp
from moorage.util.errors import Conflict, WrongState


async def rehome(cluster: ClusterState, namespace: str) -> Plan:
    by_holder = defaultdict(list)
    for sighting in volume_locations.moved(cluster):
        if namespace in ("", _owner(sighting).namespace):
            by_holder[sighting.holder.uid].append(sighting)
    plan, users = Plan(), await listing.users_by_claim(cluster.kube, namespace) if by_holder else {}
    # PVs first, because the controller routes a snapshot by its source's PV.
    for found in sorted(by_holder.values(), key=_order):
        try:
            _require_safe(cluster, found, users.get(_owner(found[0]), []))
            plan.steps.append(_step(cluster, found[0]))
        except (Conflict, WrongState) as error:
            plan.refusals.append(str(error))
    return plan


def _order(found: list[Sighting]) -> tuple[bool, str]:
    return isinstance(found[0].holder, Content), found[0].holder.name


def _owner(sighting: Sighting) -> Key:
    holder = sighting.holder
    if isinstance(holder, Content):
        return holder.spec.volume_snapshot_ref.key
    return holder.spec.claim_ref.key if holder.spec.claim_ref else Key("", "")


def _require_safe(cluster: ClusterState, found: list[Sighting], pods: list[Pod]) -> None:
    sighting, what = found[0], volume_locations.describe([found[0].holder])
    if len(found) > 1:
        places = [f"{one.node}/{one.pool.name}" for one in found]
        raise Conflict(f"{what} stays as it is. {volume_locations.explain_sharing(places)}")
    if not sighting.pool.healthy:
        raise WrongState(
            f"{what} is in pool {sighting.pool.name} on {sighting.node}, which is unhealthy. "
            f"{sighting.pool.message}"
        )
    old, is_volume = sighting.old_node, isinstance(sighting.holder, PersistentVolume)
    there = [pod.name for pod in pods if pod.spec.node_name == old]
    if is_volume and there and cluster.nodes.named(old):
        raise WrongState(f"{what} is still used on {old}, by {', '.join(there)}. Drain that first.")


def _step(cluster: ClusterState, sighting: Sighting) -> Step:
    holder, node = sighting.holder, sighting.node
    description = (
        f"Re-home {volume_locations.describe([holder])} from {sighting.old_node} to {node}, "
        f"which now has its data, made {sighting.orphan.created}."
    )
    if isinstance(holder, Content):
        return Step(description, functools.partial(_relabel, cluster.kube, holder, node))
    claim = cluster.claims.get(_owner(sighting))
    bound = claim if claim and holder.bound_to(claim) else None
    return Step(description, functools.partial(_replace, cluster.kube, holder, bound, node))


async def _relabel(kube: Kube, content: Content, node: str) -> None:
    labels = {snapshots.MANAGED_BY: None, **node_labels(names.node_label(node))}
    await until_applied(kube, content, lambda found: kube.annotate(found, {}, labels))


async def _replace(kube: Kube, volume: PersistentVolume, claim: Claim | None, node: str) -> None:
    """A PV's affinity can't be changed, so the PV is made again under its own name.

    Stopped half way, this leaves a claim that has lost its PV, which `recover` mends too.
    """
    whole = msgspec.json.decode(await kube.read(f"/api/v1/persistentvolumes/{volume.name}"))
    if claim:
        notes = {names.ADMISSION: None, names.SELECTED_NODE: node}
        await until_applied(kube, claim, lambda found: kube.annotate(found, notes, {}))
    # Retain comes first, so that an agent that returns under the old name deletes nothing.
    retain = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}
    await until_applied(kube, volume, lambda found: kube.patch(found, retain))
    await kube.delete(volume)
    release = {"metadata": {"finalizers": None}}
    await until_applied(kube, volume, lambda found: kube.patch(found, release))
    await wait_for(kube, volume)
    made = await kube.create(PersistentVolume, _successor(whole, node))
    if claim:
        await wait_for(kube, made, lambda found: found.status.phase != "Pending")
        await wait_for(kube, claim, lambda found: found.status.phase == "Bound")
        await kube.create(Event, _explanation(claim, node))


def _successor(old: Body, node: str) -> Body:
    metadata, spec, label = old["metadata"], old["spec"], names.node_label(node)
    kept = {key: metadata.get(key) for key in ("name", "annotations", "finalizers")}
    labels = {**metadata.get("labels", {}), names.NODE_LABEL: label}
    return {
        "metadata": {**kept, "labels": labels},
        "spec": {**spec, "nodeAffinity": orphan_objects.affinity(label)},
    }


def _explanation(claim: Claim, node: str) -> Body:
    return {
        "metadata": {"namespace": claim.key.namespace, "generateName": "moorage-recover-"},
        "involvedObject": claim.reference(),
        "type": "Normal",
        "reason": "VolumeRehomed",
        "message": f"Its disk is now on {node}, so its PV was replaced. Whatever ClaimLost says, "
        "no data was lost.",
        "source": {"component": "moorage-recover"},
        **dict.fromkeys(("firstTimestamp", "lastTimestamp"), timestamp()),
    }
