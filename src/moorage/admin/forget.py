"""Releases the objects of a node, or of a pool's disk, that is gone for good.

No disk is touched. Should one return after all, its volumes are orphans and can be adopted.
"""

import functools
from collections.abc import Iterator

from moorage.admin import listing, liveness, volume_locations
from moorage.admin.cluster_state import ClusterState, handle_of, node_label
from moorage.admin.steps import Plan, Step, until_applied, wait_for
from moorage.admin.volume_locations import Holder
from moorage.api import names
from moorage.kube import admission, snapshots
from moorage.kube.client import Kube
from moorage.kube.node_storage import NodeStorage, PoolReport
from moorage.kube.objects import Body, Object
from moorage.kube.snapshots import Content
from moorage.kube.storage import Claim, PersistentVolume
from moorage.util.errors import NotFound, WrongState, choices


def forget_node(cluster: ClusterState, node: str) -> Plan:
    label = names.node_label(node)
    if cluster.nodes_by_label[label]:
        raise WrongState(
            f"{node} is still in the cluster. If it is gone for good, "
            f"run `kubectl delete node {node}` first."
        )
    everything: list[Holder] = [*cluster.own_contents(), *cluster.own_volumes()]
    lost = [holder for holder in everything if node_label(holder) == label]
    volume_locations.require_not_moved(cluster, lost)
    return Plan([*_revocations(cluster, node), *(_forget(cluster, holder) for holder in lost)])


async def forget_pool(cluster: ClusterState, node: str, name: str) -> Plan:
    """Only the objects whose data the node lacks are released."""
    report, pool = await _live_report(cluster, node), cluster.pool(node, name)
    lost = [
        holder
        for holder in volume_locations.holders(cluster)
        if node_label(holder) == names.node_label(node) and _is_lost(cluster, holder, name)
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
    # A snapshot that is yet to be taken never will be, and it would hold its claim.
    handles = set(map(handle_of, lost))
    untaken = (one for one in cluster.own_contents() if not handle_of(one))
    lost += [content for content in untaken if content.spec.source.volume_handle in handles]
    users, steps = await listing.users_by_claim(cluster.kube, ""), []
    for holder in sorted(lost, key=lambda one: (isinstance(one, PersistentVolume), one.name)):
        steps.append(_forget(cluster, holder))
        claim = _claim_of(cluster, holder) if isinstance(holder, PersistentVolume) else None
        for pod in users[claim.key] if claim else ():  # a claim can't go while a pod has it
            delete = functools.partial(cluster.kube.delete, pod)
            steps.append(Step(f"Delete the pod {pod.key}, which uses it.", delete))
    if pool and pool.forget_token:
        tell = functools.partial(_tell_agent, cluster.kube, report, pool)
        steps.append(Step(f"Have {node} carry on with what pool {name} has now.", tell))
    return Plan(steps)


async def _live_report(cluster: ClusterState, node: str) -> NodeStorage:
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


def _is_lost(cluster: ClusterState, holder: Holder, pool: str) -> bool:
    return cluster.home(holder).pool == pool and not volume_locations.has_data(cluster, holder)


async def _tell_agent(kube: Kube, report: NodeStorage, pool: PoolReport) -> None:
    key, token = names.FORGET_PREFIX + pool.name, pool.forget_token
    await until_applied(kube, report, lambda found: kube.annotate(found, {key: token}, {}))
    await wait_for(
        kube, report, lambda found: all(one.forget_token != token for one in found.status.pools)
    )
    await until_applied(kube, report, lambda found: kube.annotate(found, {key: None}, {}))


def _forget(cluster: ClusterState, holder: Holder) -> Step:
    if isinstance(holder, Content):
        return _forget_content(cluster, holder)
    return _forget_volume(cluster, holder)


def _revocations(cluster: ClusterState, node: str) -> Iterator[Step]:
    for claim in cluster.claims:
        admitted = admission.of(claim)
        made = cluster.volumes.named(admission.volume_name(claim.uid))
        if admitted and admitted.node == node and claim.wants_volume and not made:
            notes = dict.fromkeys((names.ADMISSION, names.SELECTED_NODE))
            revoke = functools.partial(
                cluster.kube.annotate, claim, notes, {names.NODE_LABEL: None}
            )
            yield Step(f"Let the pending claim {claim.key} be placed again.", revoke)


def _claim_of(cluster: ClusterState, volume: PersistentVolume) -> Claim | None:
    reference = volume.spec.claim_ref
    claim = cluster.claims.get(reference.key) if reference else None
    # A Released PV keeps the UID of a claim that is bound to another.
    named = claim and claim.spec.volume_name in ("", volume.name)
    return claim if claim and reference and named and claim.uid == reference.uid else None


def _forget_volume(cluster: ClusterState, volume: PersistentVolume) -> Step:
    owner = _claim_of(cluster, volume)
    retain = {"persistentVolumeReclaimPolicy": "Retain"}
    release = functools.partial(
        _release, cluster.kube, volume, owner, retain, names.PROVISIONER_FINALIZER
    )
    return Step(
        f"Delete {f'the claim {owner.key} and ' if owner else ''}the PV {volume.name}.", release
    )


def _forget_content(cluster: ClusterState, content: Content) -> Step:
    snapshot = cluster.snapshots.get(content.spec.volume_snapshot_ref.key)
    owner = snapshot if snapshot and content.bound_to(snapshot) else None
    retain = {"deletionPolicy": "Retain"}
    release = functools.partial(
        _release, cluster.kube, content, owner, retain, snapshots.CONTENT_FINALIZER
    )
    return Step(
        f"Delete {f'the snapshot {owner.key} and ' if owner else ''}the content {content.name}.",
        release,
    )


async def _release(
    kube: Kube, holder: Object, owner: Object | None, retain: Body, finalizer: str
) -> None:
    # Retain comes first, so that an agent that returns at any later point deletes nothing.
    await until_applied(kube, holder, lambda found: kube.patch(found, {"spec": retain}))
    # The holder goes last, because it is what a second run would find the owner by.
    if owner:
        await kube.delete(owner)
    await kube.delete(holder)
    await until_applied(kube, holder, lambda found: kube.set_finalizers(found, remove=[finalizer]))
