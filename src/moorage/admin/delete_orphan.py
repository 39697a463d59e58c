"""Deletes an orphan's data, by giving it an object that asks its node to."""

import functools
import uuid

from moorage.admin import orphan_objects
from moorage.admin.cluster_state import ClusterState
from moorage.admin.orphans import OrphanRow
from moorage.admin.steps import Step, wait_for
from moorage.kube.snapshots import Content
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import WrongState
from moorage.util.quantity import human_size


def delete(cluster: ClusterState, orphan: OrphanRow) -> Step:
    # Where a PV of this name stands for a volume elsewhere, its claim does not mean this copy.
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
    action = _delete_snapshot if orphan.kind == "snapshot" else _delete_volume
    return Step(description, functools.partial(action, cluster, orphan))


async def _delete_volume(cluster: ClusterState, orphan: OrphanRow) -> None:
    kube = cluster.kube
    if orphan.released and (volume := cluster.volumes.named(orphan.name)):
        volume = await kube.patch(volume, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    else:
        # No claim has this UID, so Kubernetes releases the PV at once and can never bind it.
        body = orphan_objects.volume(cluster, orphan, _nobody() | {"uid": _unique()}, "Delete")
        volume = await kube.create(PersistentVolume, body)
    await wait_for(kube, volume)


async def _delete_snapshot(cluster: ClusterState, orphan: OrphanRow) -> None:
    kube = cluster.kube
    content = await kube.create(Content, orphan_objects.content(orphan, _nobody(), "Delete"))
    # A node deletes only a snapshot whose handle it has confirmed.
    await wait_for(kube, content, lambda found: found.status.snapshot_handle)
    await kube.delete(content)
    await wait_for(kube, content)


def _nobody() -> dict[str, str]:
    return {"namespace": "default", "name": f"moorage-orphan-{_unique()}"}


def _unique() -> str:
    return str(uuid.uuid4())
