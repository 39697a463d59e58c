"""`orphans delete`: gives an orphan a PV or a content whose deletion removes its data."""

import functools
import uuid

from moorage.admin import orphan_objects
from moorage.admin.cluster_state import ClusterState
from moorage.admin.orphans import OrphanRow
from moorage.admin.steps import PlanStep, wait_for
from moorage.kube.snapshots import Content
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import WrongState
from moorage.util.quantity import human_size


def delete(cluster: ClusterState, orphan: OrphanRow) -> PlanStep:
    # A PV of this name may be another node's volume. Its claim then doesn't mean this copy.
    is_copy = not orphan.released and cluster.volumes.named(orphan.name)
    for claim in cluster.claims:
        if claim.spec.volume_name == orphan.name and not is_copy:
            raise WrongState(
                f"The claim {claim.key} names {orphan.name} as its volume. Delete the claim "
                "first, or give it the volume with `moorage orphans adopt`."
            )
    owner = f", made for {orphan.namespace}/{orphan.claim}" if orphan.claim else ""
    description = (
        f"Destroy the {orphan.kind} {orphan.name} "
        f"({human_size(orphan.size_bytes)} on {orphan.node}{owner})."
    )
    if orphan.standby:
        description += f" {orphan.note} No other copy is touched."
    action = _delete_snapshot if orphan.kind == "snapshot" else _delete_volume
    return PlanStep(description, functools.partial(action, cluster, orphan))


async def _delete_volume(cluster: ClusterState, orphan: OrphanRow) -> None:
    kube = cluster.kube
    if orphan.released and (volume := cluster.volumes.named(orphan.name)):
        volume = await kube.patch(volume, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    else:
        # No claim has this UID, so Kubernetes releases the PV at once and can never bind it.
        claim = _absent_owner() | {"uid": str(uuid.uuid4())}
        body = orphan_objects.volume(cluster, orphan, claim, "Delete")
        volume = await kube.create(PersistentVolume, body)
    await wait_for(kube, volume)


async def _delete_snapshot(cluster: ClusterState, orphan: OrphanRow) -> None:
    kube = cluster.kube
    content = await kube.create(Content, orphan_objects.content(orphan, _absent_owner(), "Delete"))
    # A node deletes only a snapshot whose handle it has confirmed.
    await wait_for(kube, content, lambda found: found.status.snapshot_handle)
    await kube.delete(content)
    await wait_for(kube, content)


def _absent_owner() -> dict[str, str]:
    return {"namespace": "default", "name": f"moorage-orphan-{uuid.uuid4()}"}
