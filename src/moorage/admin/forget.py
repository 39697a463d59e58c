"""`forget-node` and `forget-pool`: delete the objects of storage that is gone for good.

No disk is touched. Should one return after all, its volumes are orphans and can be adopted.
"""

import functools
from collections.abc import Iterator

from moorage.admin import liveness, lookup, volume_locations
from moorage.admin.cluster_state import ClusterState, StorageObject, handle_of, node_label
from moorage.admin.moves import lost as lost_moves
from moorage.admin.standbys import state as standby_state
from moorage.admin.steps import Plan, PlanStep, annotate, patch, retry_on_conflict, wait_for
from moorage.api import names
from moorage.kube import admission, snapshots
from moorage.kube.client import Kube
from moorage.kube.node_storage import NodeStorage, PoolReport
from moorage.kube.objects import Object
from moorage.kube.snapshots import Content
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import NotFound, WrongState, choices


def forget_node(cluster: ClusterState, node: str) -> Plan:
    label = names.node_label(node)
    if cluster.nodes_by_label[label]:
        raise WrongState(
            f"{node} is still in the cluster. If it is gone for good, "
            f"run `kubectl delete node {node}` first."
        )
    everything: list[StorageObject] = [*cluster.own_contents(), *cluster.own_volumes()]
    going_back, spared = lost_moves.without_target(cluster, node)
    lost = [one for one in everything if node_label(one) == label and one.uid not in spared]
    volume_locations.require_not_moved(cluster, lost)
    lost_moves.require_not_moved_on(cluster, lost)
    standby_state.require_none(cluster, lost)
    steps = [
        *going_back,
        *_revoke_admissions(cluster, node),
        *(_forget(cluster, one) for one in lost),
    ]
    # A node that had nothing, or was forgotten already, is no mistake: scripts run this for all.
    if not steps and (meant := lookup.suggestion(node, lookup.departed_nodes(cluster))):
        raise NotFound(f"No PV, snapshot or claim is on a node named {node}.{meant}")
    return Plan(steps)


async def forget_pool(cluster: ClusterState, node: str, name: str) -> Plan:
    """The plan to delete those of the pool's objects whose data the node lacks."""
    report, pool = await _current_report(cluster, node), cluster.pool(node, name)
    lost = [
        stored
        for stored in cluster.storage_objects()
        if node_label(stored) == names.node_label(node) and cluster.locate(stored).pool == name
        if not volume_locations.has_data(cluster, stored)
    ]
    if pool is None and not lost:
        known = [one.name for one in report.status.pools]
        raise NotFound(f"{node} has no pool {name}. {choices(name, known) if known else ''}")
    if pool and pool.healthy and not lost and not pool.forget_token:
        raise WrongState(f"Pool {name} on {node} is missing nothing, so it is not given up.")
    if pool and not pool.healthy and not pool.forget_token:
        raise WrongState(
            f"Pool {name} on {node} is unhealthy, but has lost nothing that it knows of. "
            f"{pool.message} If its disk has died, unmount or unplug it, and run this again."
        )
    volume_locations.require_not_moved(cluster, lost)
    lost_moves.require_not_moved_on(cluster, lost)
    standby_state.require_none(cluster, lost)
    # A snapshot that is yet to be taken never will be, and it would hold its claim.
    handles = set(map(handle_of, lost))
    untaken = (one for one in cluster.own_contents() if not handle_of(one))
    lost += [content for content in untaken if content.spec.source.volume_handle in handles]
    users, steps = await cluster.scheduled_pods(), []
    for stored in sorted(lost, key=lambda one: (isinstance(one, PersistentVolume), one.name)):
        steps.append(_forget(cluster, stored))
        claim = cluster.claim_of(stored) if isinstance(stored, PersistentVolume) else None
        for pod in users[claim.key] if claim else ():  # a claim can't go while a pod has it
            delete = functools.partial(cluster.kube.delete, pod)
            steps.append(PlanStep(f"Delete the pod {pod.key}, which uses it.", delete))
    if pool and pool.forget_token:
        acknowledge = functools.partial(_acknowledge_loss, cluster.kube, report, pool)
        text = f"Have {node} keep what pool {name} has now, or make it anew if it isn't there."
        steps.append(PlanStep(text, acknowledge))
    return Plan(steps)


async def _current_report(cluster: ClusterState, node: str) -> NodeStorage:
    lookup.require_node(cluster, node)
    if not cluster.nodes.named(node):
        raise NotFound(
            f"There is no node {node}. If it is gone for good, run `moorage forget-node {node}`."
        )
    report, stopped = cluster.reports.named(node), await liveness.stopped_agents(cluster)
    if report is None or node in stopped:
        raise WrongState(
            f"Only a live agent can say what {node} is missing. "
            f"{stopped.get(node, 'None has reported.')} Run `moorage doctor`."
        )
    return report


async def _acknowledge_loss(kube: Kube, report: NodeStorage, pool: PoolReport) -> None:
    key, token = names.FORGET_PREFIX + pool.name, pool.forget_token
    await annotate(kube, report, {key: token}, {})
    await wait_for(
        kube, report, lambda found: all(one.forget_token != token for one in found.status.pools)
    )
    await annotate(kube, report, {key: None}, {})


def _revoke_admissions(cluster: ClusterState, node: str) -> Iterator[PlanStep]:
    annotations = dict.fromkeys((names.ADMISSION, names.SELECTED_NODE))
    labels = {names.NODE_LABEL: None}
    for claim in cluster.claims:
        admitted = admission.of(claim)
        made = cluster.volumes.named(admission.volume_name(claim.uid))
        if admitted and admitted.node == node and claim.wants_volume and not made:
            revoke = functools.partial(cluster.kube.annotate, claim, annotations, labels)
            yield PlanStep(f"Let the pending claim {claim.key} be placed again.", revoke)


def _forget(cluster: ClusterState, stored: StorageObject) -> PlanStep:
    kube = cluster.kube
    owner: Object | None
    if isinstance(stored, Content):
        owner, owner_kind, kind = cluster.snapshot_of(stored), "snapshot", "content"
        policy, finalizer = "deletionPolicy", snapshots.CONTENT_FINALIZER
    else:
        owner, owner_kind, kind = cluster.claim_of(stored), "claim", "PV"
        policy, finalizer = "persistentVolumeReclaimPolicy", names.PROVISIONER_FINALIZER

    async def delete() -> None:
        # Retain comes first, so that an agent that returns at any later point deletes nothing.
        await patch(kube, stored, {"spec": {policy: "Retain"}})
        # The owner goes next, because a second run finds it only through the PV or content.
        if owner:
            await kube.delete(owner)
        await kube.delete(stored)
        await retry_on_conflict(
            kube, stored, lambda now: kube.set_finalizers(now, remove=[finalizer])
        )

    also = f"the {owner_kind} {owner.key} and " if owner else ""
    return PlanStep(f"Delete {also}the {kind} {stored.name}.", delete)
