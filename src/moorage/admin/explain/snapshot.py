"""Explains a VolumeSnapshot that is not ready, or that won't go."""

from msgspec.structs import replace

from moorage.admin import doctor, lookup
from moorage.admin.cluster_state import ClusterState
from moorage.admin.explain import storage
from moorage.admin.explain.explanation import RUN_DOCTOR, Explanation, Facts, events_of, latest
from moorage.api import names
from moorage.controller.snapshots.binder import content_name
from moorage.kube.objects import Key
from moorage.kube.snapshots import GIVEN_UP_MESSAGE, Content, Snapshot
from moorage.kube.source_protection import restored_from
from moorage.util.quantity import human_size
from moorage.util.text import first_few


async def explain_snapshot(cluster: ClusterState, key: Key) -> Explanation:
    if (snapshot := cluster.snapshots.get(key)) is None:
        raise lookup.not_found("snapshot", key, (one.key for one in cluster.snapshots))
    phase = "Ready" if snapshot.status.ready_to_use else "Pending"
    phase = "Failed" if snapshot.status.error else phase
    return replace(
        await _explain(await Facts.read(cluster, key.namespace), snapshot),
        snapshot=str(key),
        phase="Terminating" if snapshot.deleting else phase,
        events=latest(await events_of(cluster, snapshot)),
    )


async def _explain(facts: Facts, snapshot: Snapshot) -> Explanation:
    cluster = facts.cluster
    content = cluster.contents.named(content_name(snapshot))
    if content and content.spec.driver != names.DRIVER:
        return Explanation(f"It is {content.spec.driver}'s, not Moorage's.")
    if snapshot.deleting:
        return await _deleting(facts, snapshot, content)
    if content is None or not content.bound_to(snapshot):
        return _without_source(cluster, snapshot, content) or await _unbound(cluster, snapshot)
    if content.given_up:
        return Explanation(f"It {GIVEN_UP_MESSAGE}")
    node, pool, report = cluster.locate(content)
    if content.status.error and not node:
        fix = "If the handle is wrong, make the snapshot and its content again."
        return Explanation(content.status.error.message, fix)
    if fault := storage.fault(facts, content):
        return fault
    if content.status.error and not content.status.ready_to_use:
        return Explanation(
            f"The agent on {node} has failed, and keeps trying.", content.status.error.message
        )
    if not content.status.ready_to_use:
        return Explanation(
            f"The agent on {node} is taking it.",
            "A copy takes a while. If it lasts too long, run `moorage doctor`.",
        )
    where = f"{human_size(content.status.restore_size)} in pool {pool} on {node}"
    if report is None:
        return Explanation(f"It should hold {where}, which doesn't report it.", RUN_DOCTOR)
    if not snapshot.status.ready_to_use:
        return await _unbound(cluster, snapshot)
    return Explanation(f"It holds {where}, and waits for nothing.", ready=True)


async def _deleting(facts: Facts, snapshot: Snapshot, content: Content | None) -> Explanation:
    restores = sorted(
        one.name for one in facts.cluster.claims if snapshot.key in restored_from(one)
    )
    if restores:
        return Explanation(
            f"It stays until {first_few(restores)} can be restored from it.",
            f"Delete those claims, or see what they wait for: `moorage explain pvc/{restores[0]}`.",
        )
    fault = storage.fault(facts, content) if content else None
    return fault or await _unbound(facts.cluster, snapshot, "Its data is being removed.")


def _without_source(
    cluster: ClusterState, snapshot: Snapshot, content: Content | None
) -> Explanation | None:
    source = snapshot.spec.source
    if content:
        return None
    if source.volume_snapshot_content_name or snapshot.status.bound_volume_snapshot_content_name:
        return Explanation(
            f"Its content {content_name(snapshot)} doesn't exist.",
            "If `moorage orphans` lists its data, delete the snapshot and adopt that.",
        )
    name, namespace = source.persistent_volume_claim_name, snapshot.key.namespace
    if (claim := cluster.claims.get(Key(namespace, name))) is None:
        near = (one.name for one in cluster.claims if one.key.namespace == namespace)
        reason = f"Its source claim {name} doesn't exist.{lookup.suggestion(name, near)}"
        return Explanation(reason, "Create the claim, or make the snapshot again with another.")
    if (volume := cluster.volume_of(claim)) is None:
        fix = f"See `moorage explain pvc/{name}`."
        return Explanation(f"Its source claim {name} is not bound yet.", fix)
    if not cluster.is_own(volume):
        return Explanation(f"Its source claim {name} is not Moorage's.")
    return None


async def _unbound(
    cluster: ClusterState, snapshot: Snapshot, otherwise: str = "It is being bound to its content."
) -> Explanation:
    """Explain a snapshot that waits for whichever program binds snapshots."""
    if (binding := await doctor.check_snapshots(cluster)).result != "ok":
        return Explanation(binding.message, binding.fix)
    if snapshot.status.error and not snapshot.deleting:
        return Explanation("It can't be bound as it stands.", snapshot.status.error.message)
    return Explanation(otherwise, "If that lasts, run `moorage doctor`.")
