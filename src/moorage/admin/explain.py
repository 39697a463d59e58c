"""`explain`: the reason for a claim's state, and a fix. It uses the controller's own planner."""

import msgspec

from moorage.admin import volume_locations
from moorage.admin.cluster_state import ClusterState, Row
from moorage.api import names
from moorage.controller.placement.claim_group import ClaimGroup, build_group, target_of
from moorage.controller.placement.planner import Planner, scheduler_unfit_reason
from moorage.kube import admission
from moorage.kube.client import Selector
from moorage.kube.core import Event, Node
from moorage.kube.objects import Key
from moorage.kube.storage import Claim, PersistentVolume
from moorage.util.errors import NotFound
from moorage.util.quantity import human_size

_MAX_EVENTS = 5
_RUN_DOCTOR = "Run `moorage doctor`."


class NodeFit(Row, frozen=True, kw_only=True):
    node: str
    fits: bool
    reason: str
    fix: str = ""


class Explanation(Row, frozen=True):
    reason: str
    fix: str = ""
    nodes: list[NodeFit] = []
    claim: str = ""
    phase: str = ""
    events: list[str] = []


async def explain_claim(cluster: ClusterState, key: Key) -> Explanation:
    if (claim := cluster.claims.get(key)) is None:
        elsewhere = sorted(one.key.namespace for one in cluster.claims if one.name == key.name)
        hint = f"Try -n {elsewhere[0]}." if elsewhere else "See `kubectl get pvc -A`."
        raise NotFound(f"There is no claim {key.name} in the namespace {key.namespace}. {hint}")
    about = Selector(fields=f"involvedObject.uid={claim.uid}", namespace=key.namespace)
    events, _ = await cluster.kube.list(Event, about)
    events.sort(key=lambda event: int(event.metadata.resource_version))
    return msgspec.structs.replace(
        await _explain(cluster, claim),
        claim=str(key),
        phase="Terminating" if claim.deleting else claim.status.phase,
        events=[f"{event.reason}: {event.message}" for event in events[-_MAX_EVENTS:]],
    )


async def _explain(cluster: ClusterState, claim: Claim) -> Explanation:
    if claim.deleting:
        return await _deleting(cluster, claim)
    if not claim.spec.volume_name:
        return _not_ours(cluster, claim) or await _pending(cluster, claim)
    if (volume := cluster.volume_of(claim)) is None:
        return Explanation(
            f"Its PV {claim.spec.volume_name} doesn't exist.",
            "If `moorage orphans` lists the volume, `moorage recover` writes its PV again.",
        )
    if volume.spec.csi.driver != names.DRIVER:
        return Explanation(f"Its PV {volume.name} is not Moorage's.")
    if not volume.bound_to(claim):
        return _mismatched(claim, volume)
    return await _bound(cluster, claim, volume)


async def _deleting(cluster: ClusterState, claim: Claim) -> Explanation:
    if pods := (await cluster.scheduled_pods(claim.key.namespace))[claim.key]:
        users = ", ".join(pod.name for pod in pods)
        return Explanation(f"It is still used by {users}.", "Delete those pods.")
    return Explanation(
        f"It is held by {', '.join(claim.metadata.finalizers)}.",
        "Let the clones and snapshots that are being made from it finish, or delete them.",
    )


async def _bound(cluster: ClusterState, claim: Claim, volume: PersistentVolume) -> Explanation:
    node, pool, report = cluster.locate(volume)
    for one in volume_locations.moved(cluster):
        if one.stored.uid == volume.uid:
            moved = f"Its volume's disk has moved from {node} to {one.node}."
            return Explanation(moved, "Run `moorage recover`.")
    if not cluster.nodes.named(node):
        return Explanation(
            f"Its volume is on {node}, which is not in the cluster.",
            volume_locations.advise_on_absent(node),
        )
    if (named := cluster.pool(node, pool)) and not named.healthy:
        return Explanation(f"Its pool {pool} on {node} is unhealthy.", named.message)
    if report and not volume_locations.has_data(cluster, volume):
        return Explanation(f"Its data is missing from pool {pool} on {node}.", report.message)
    wanted, has = claim.requested_bytes, volume.spec.capacity.bytes
    if wanted <= (had := claim.status.capacity.bytes):
        where = f"{human_size(has)} in pool {pool} on {node}"
        if report is None:
            return Explanation(f"It is bound to {where}, which doesn't report it.", _RUN_DOCTOR)
        return Explanation(f"It is bound to {where}, and waits for nothing.")
    growing = f"It is growing from {human_size(had)} to {human_size(wanted)}"
    errors = [one.message for one in claim.status.conditions if one.type.endswith("ResizeError")]
    if has < wanted and report and wanted - has > report.free_bytes:
        return Explanation(
            f"{growing}, which takes {human_size(wanted - has)} more, and pool {pool} on {node} "
            f"has {human_size(report.free_bytes)} free.",
            f"Ask for {human_size(has + report.free_bytes)} or less, or make room: "
            f"`moorage volumes -A --node {node}` shows what is there.",
        )
    if errors:
        return Explanation(f"{growing}, and that failed.", errors[0])
    if has < wanted:
        return Explanation(f"{growing}. The agent on {node} is to grow the volume.", _RUN_DOCTOR)
    if (await cluster.scheduled_pods(claim.key.namespace))[claim.key]:
        return Explanation(
            f"{growing}. The volume has grown, and kubelet finishes at its next sync."
        )
    return Explanation(
        f"{growing}. The volume has grown, and kubelet finishes when it is mounted.",
        "Start a pod that uses it.",
    )


def _not_ours(cluster: ClusterState, claim: Claim) -> Explanation | None:
    for volume in cluster.own_volumes():
        reserved = volume.spec.claim_ref
        if reserved and reserved.key == claim.key and not reserved.uid:
            return _mismatched(claim, volume)
    ours = [one.name for one in cluster.own_classes()]
    fix = f"Make the claim again, with one of these as storageClassName: {', '.join(ours)}."
    fix = fix if ours else f"Make a StorageClass whose provisioner is {names.DRIVER}."
    if not claim.class_name:
        return Explanation("It has no class, so nothing will make its volume.", fix)
    if (storage_class := cluster.classes.named(claim.class_name)) is None:
        return Explanation(f"Its class {claim.class_name} doesn't exist.", fix)
    if storage_class.provisioner != names.DRIVER:
        return Explanation(f"Its volume is for {storage_class.provisioner} to make.", fix)
    if claim.source and claim.for_populator:
        return Explanation(f"It waits for the populator of {claim.source.kind}.")
    return None


def _mismatched(claim: Claim, volume: PersistentVolume) -> Explanation:
    spec, owner = volume.spec, volume.spec.claim_ref
    return Explanation(
        f"It waits to be bound to the PV {volume.name}, which is {volume.status.phase}"
        f"{f' for {owner.key}' if owner else ''}.",
        f"The claim must fit it: at most {human_size(spec.capacity.bytes)}, {spec.volume_mode}, "
        f"{' or '.join(spec.access_modes)}. If it is Released, use `moorage orphans adopt`.",
    )


async def _pending(cluster: ClusterState, claim: Claim) -> Explanation:
    if admitted := admission.of(claim):
        if not cluster.nodes.named(admitted.node):
            return Explanation(
                f"It was admitted to {admitted.node}, which is not in the cluster.",
                f"Bring the node back, or run `moorage forget-node {admitted.node}`.",
            )
        if admitted.source:
            return Explanation(
                f"It is being copied from {admitted.source.node} to {admitted.node}.",
                "Its latest Event has the progress. Deleting the claim cancels the copy.",
            )
        return Explanation(
            f"It was admitted to {admitted.node}, whose agent is to make its volume.",
            "If that lasts and no Event says why, run `moorage doctor`.",
        )
    pods = [pod for pod in cluster.pods_by_claim[claim.key] if not pod.deleting]
    pod = min(pods, key=lambda one: one.name, default=None)
    group = build_group(cluster, pod, pod.claim_keys() if pod else [claim.key])
    for refused, error in group.refusals:
        which = "It" if refused.uid == claim.uid else f"Its pod's claim {refused.name}"
        return Explanation(f"{which} can't be made as it stands.", str(error))
    if volume := group.bound.get(claim.name):
        return _mismatched(claim, volume)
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
        return Explanation("No Moorage controller is leading, so nothing is admitted.", _RUN_DOCTOR)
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
        said = " ".join(one.message for one in pod.status.conditions if one.type == "PodScheduled")
        return Explanation(
            f"There is room, but the scheduler has no node for its pod {pod.name}: {said}",
            "Change the pod, or a node below that has room, so that the two agree.",
        )
    return Explanation("There is room, and it is being placed.")


def _fit(planner: Planner, group: ClaimGroup, node: Node) -> NodeFit:
    ledger, name = planner.ledger, node.name
    if reason := planner.volume_unfit_reason(group, node):
        fix = "Use a node that the class, the source and the pod's other volumes all allow."
    elif reason := scheduler_unfit_reason(group.pod, node):
        fix = "Change the pod's spec, or the node's labels or taints."
        fix = f"Run `kubectl uncordon {name}`." if node.spec.unschedulable else fix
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
        return _RUN_DOCTOR
    for need in planner.needs(group, node).values():
        if (pool := planner.ledger.pool(node, need.pool)) is None:
            return f"Add the pool {need.pool} to the chart's pools, with a nodeSelector it matches."
        if not pool.healthy:
            return _RUN_DOCTOR
        if pool.filesystem_only and not need.filesystem:
            return "Set volumeMode to Filesystem, or use a class of another pool."
    return f"Ask for less, enlarge the pool, or free some: `moorage volumes -A --node {node}`."
