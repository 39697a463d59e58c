"""Builds the PV or the snapshot content for an orphan that is being adopted or deleted."""

from collections.abc import Sequence

from moorage.admin.cluster_state import ClusterState
from moorage.admin.orphans import OrphanRow
from moorage.api import names
from moorage.api.moves import UNFENCE
from moorage.api.standbys import FAILOVERS
from moorage.kube import snapshots
from moorage.kube.objects import Body
from moorage.kube.selectors import node_affinity
from moorage.kube.storage import StorageClass, writers_first
from moorage.util.quantity import exact_size


def volume(
    cluster: ClusterState,
    orphan: OrphanRow,
    claim: Body,
    policy: str,
    storage_class: StorageClass | None = None,
    access_modes: Sequence[str] = ("ReadWriteOnce",),
    name: str = "",
) -> Body:
    label = names.node_label(orphan.node)
    source = {"driver": names.DRIVER, "volumeHandle": orphan.id, "fsType": orphan.filesystem}
    attributes = {names.STORAGE_ID: orphan.storage_id} if orphan.storage_id else None
    name = name or _object_name(orphan.name)
    fence = orphan.standby or orphan.sealed_by
    marks = {UNFENCE: fence if policy == "Retain" else "", FAILOVERS: ",".join(orphan.failovers)}
    marks = {key: value for key, value in marks.items() if value}
    # Another node may have made a volume for the same claim, and so have the PV of that name.
    if cluster.volumes.named(name):
        name = f"{name}.{orphan.node}"[:253].rstrip(".-")
    return {
        "metadata": {
            "name": name,
            "labels": {names.NODE_LABEL: label},
            "annotations": {names.PROVISIONED_BY: names.DRIVER, **marks},
        },
        "spec": {
            "accessModes": writers_first(access_modes),
            "capacity": {"storage": exact_size(orphan.size_bytes)},
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **claim},
            "csi": {**source, "volumeAttributes": attributes},
            "mountOptions": storage_class.mount_options if storage_class else (),
            "nodeAffinity": node_affinity([{names.NODE_LABEL: label}]),
            "persistentVolumeReclaimPolicy": policy,
            "storageClassName": storage_class.name if storage_class else "",
            "volumeMode": mode(orphan),
        },
    }


def content(orphan: OrphanRow, snapshot: Body, policy: str) -> Body:
    return content_for(orphan.id, orphan.node, mode(orphan), snapshot, policy)


def content_for(handle: str, node: str, volume_mode: str, snapshot: Body, policy: str) -> Body:
    return {
        "metadata": {
            "name": _object_name(names.name_in(handle)),
            "labels": {names.NODE_LABEL: names.node_label(node)},
            "finalizers": [snapshots.CONTENT_FINALIZER],
        },
        "spec": {
            "deletionPolicy": policy,
            "driver": names.DRIVER,
            "source": {"snapshotHandle": handle},
            "sourceVolumeMode": volume_mode,
            "volumeSnapshotRef": snapshot,
        },
    }


def mode(orphan: OrphanRow) -> str:
    return "Filesystem" if orphan.filesystem else "Block"


def _object_name(stored: str) -> str:
    return stored.replace("_", "-").rstrip("-")
