"""Explains a claim that has no volume and no node yet. It uses the controller's own planner."""

import msgspec

from moorage.admin import lookup
from moorage.admin.cluster_state import ClusterState
from moorage.admin.explain.explanation import RUN_DOCTOR, Explanation, NodeFit
from moorage.api import names
from moorage.controller.placement.claim_group import ClaimGroup, build_group, target_of
from moorage.controller.placement.planner import Planner, scheduler_unfit_reason
from moorage.kube.core import Node, Pod
from moorage.kube.storage import Claim, PersistentVolume
from moorage.util.quantity import human_size


def not_ours(cluster: ClusterState, claim: Claim) -> Explanation | None:
    for volume in cluster.own_volumes():
        reserved = volume.spec.claim_ref
        if reserved and reserved.key == claim.key and not reserved.uid:
            return mismatched(claim, volume)
    ours = [one.name for one in cluster.own_classes()]
    fix = f"Make the claim again, with one of these as storageClassName: {', '.join(ours)}."
    fix = fix if ours else f"Make a StorageClass whose provisioner is {names.DRIVER}."
    if not claim.class_name:
        return Explanation("It has no class, so nothing will make its volume.", fix)
    if (storage_class := cluster.classes.named(claim.class_name)) is None:
        meant = lookup.suggestion(claim.class_name, ours)
        return Explanation(f"Its class {claim.class_name} doesn't exist.{meant}", fix)
    if storage_class.provisioner != names.DRIVER:
        return Explanation(f"Its volume is for {storage_class.provisioner} to make.", fix)
    if claim.source and claim.for_populator:
        return Explanation(f"It waits for the populator of {claim.source.kind}.")
    return None


def mismatched(claim: Claim, volume: PersistentVolume) -> Explanation:
    spec, owner = volume.spec, volume.spec.claim_ref
    fix = "If it is Released, use `moorage orphans adopt`."
    if not volume.suits(claim):
        fix = (
            f"Make the claim again to fit it: at most {human_size(spec.capacity.bytes)}, "
            f"{spec.volume_mode}, {' or '.join(spec.access_modes)}. {fix}"
        )
    elif volume.class_name != claim.class_name:
        fix = f"Make the claim again with the PV's class, {volume.class_name!r}. {fix}"
    return Explanation(
        f"It waits to be bound to the PV {volume.name}, which is {volume.status.phase}"
        f"{f' for {owner.key}' if owner else ''}.",
        fix,
    )


async def explain(cluster: ClusterState, claim: Claim, pod: Pod | None) -> Explanation:
    pods = [one for one in cluster.pods_by_claim[claim.key] if not one.deleting]
    pod = pod or min(pods, key=lambda one: one.name, default=None)
    group = build_group(cluster, pod, pod.claim_keys() if pod else [claim.key])
    for refused, error in group.refusals:
        which = "It" if refused.uid == claim.uid else f"Its pod's claim {refused.name}"
        return Explanation(f"{which} can't be made as it stands.", str(error))
    if volume := group.bound.get(claim.name):
        return mismatched(claim, volume)
    if not claim.selected_node:
        group.target = target_of(cluster, group)
    planner = Planner(cluster)
    nodes = [_fit(planner, group, node) for node in cluster.nodes]
    nodes.sort(key=lambda fit: (not fit.fits, fit.node))
    if not any(fit.fits for fit in nodes):
        reason = planner.explain(group, {})
        if pinning := planner.explain_pinning(group):
            cause, fix = pinning
            return Explanation(f"{reason} {cause}", fix, nodes)
        return Explanation(reason, "Any one of the fixes below.", nodes)
    return msgspec.structs.replace(await _pending_with_capacity(cluster, group), nodes=nodes)


async def _pending_with_capacity(cluster: ClusterState, group: ClaimGroup) -> Explanation:
    pod = group.pod
    if not await cluster.has_leader(names.CONTROLLER_LEASE):
        return Explanation("No Moorage controller is leading, so nothing is admitted.", RUN_DOCTOR)
    if pod is None and not group.pending_claims[0].storage_class.immediate:
        return Explanation("Its class waits for the first pod.", "Start a pod that uses it.")
    if pod and group.missing:
        absent = ", ".join(key.name for key in pod.claim_keys() if not cluster.claims.get(key))
        return Explanation(f"Its pod {pod.name} also needs {absent}.", "Make those claims.")
    if pod and group.awaited:
        return Explanation(
            f"Its pod {pod.name} first needs {', '.join(group.awaited)} to be bound.",
            "See `kubectl describe pvc` for those claims.",
        )
    if pod and pod.preempting_on:
        return Explanation(
            f"The scheduler is evicting other pods from {pod.preempting_on} for its pod {pod.name}."
        )
    if pod and pod.unscheduled_reason == "Unschedulable":
        return Explanation(
            f"There is room, but the scheduler has no node for its pod {pod.name}: "
            f"{scheduler_message(pod)}",
            "Change a node below that has room to suit the pod, or make the pod again to suit it.",
        )
    return Explanation("There is room, and it is being placed.")


def scheduler_message(pod: Pod) -> str:
    return " ".join(one.message for one in pod.status.conditions if one.type == "PodScheduled")


def scheduling_fix(node: Node) -> str:
    if node.spec.unschedulable:
        return f"Run `kubectl uncordon {node.name}`."
    return "Change the node's labels or taints, or make the pod again with a spec that allows it."


def _fit(planner: Planner, group: ClaimGroup, node: Node) -> NodeFit:
    ledger, name = planner.ledger, node.name
    if reason := planner.lack(group, name):
        fix = "Give a node what it lacks, or make the claim again with no limits or encryption."
    elif reason := planner.volume_unfit_reason(group, node):
        fix = "Make room on a node that the class, the source and the pod's other volumes allow."
    elif reason := scheduler_unfit_reason(group.pod, node):
        fix = scheduling_fix(node)
    elif reason := planner.shortfall(group, name):
        fix = _capacity_fix(planner, group, name)
    elif group.target and not (wanted := _fit(planner, group.target, node)).fits:
        return wanted
    else:
        left = human_size(ledger.free_after(name, group.needs_on(node))[0])
        return NodeFit(node=name, fits=True, reason=f"it fits, and would leave {left} free")
    return NodeFit(node=name, fits=False, reason=reason, fix=fix)


def _capacity_fix(planner: Planner, group: ClaimGroup, node: str) -> str:
    if node not in planner.ledger.nodes:
        return RUN_DOCTOR
    for need in planner.needs(group, node).values():
        if (pool := planner.ledger.pool(node, need.pool)) is None:
            return f"Add the pool {need.pool} to the chart's pools, with a nodeSelector it matches."
        if not pool.healthy:
            return RUN_DOCTOR
        if pool.filesystem_only and not need.filesystem:
            return "Make the claim again, with volumeMode Filesystem or a class of another pool."
    return (
        "Make the claim again with a smaller size, enlarge the pool, or free some: "
        f"`moorage volumes -A --node {node}`."
    )
