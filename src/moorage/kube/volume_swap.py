"""Replaces a PV under its own name, since its node affinity and its handle can't be changed."""

from typing import NamedTuple

from moorage.api import names
from moorage.api.moves import UNFENCE
from moorage.kube.client import ApiError, Kube
from moorage.kube.objects import Body
from moorage.kube.selectors import node_affinity
from moorage.kube.storage import PersistentVolume
from moorage.util.quantity import exact_size


class Place(NamedTuple):
    """Where a volume is, by its record. What is left out stays as the old PV has it."""

    node: str
    handle: str = ""
    size: int = 0
    storage_id: str = ""


def essentials(whole: Body) -> Body:
    """The part of a PV that its successor keeps."""
    metadata = {key: whole["metadata"].get(key) for key in ("name", "labels", "annotations")}
    return {"metadata": metadata, "spec": whole["spec"]}


def successor(old: Body, place: Place) -> Body:
    metadata, spec, label = old["metadata"], dict(old["spec"]), names.node_label(place.node)
    source = spec["csi"] = dict(spec["csi"])
    spec["nodeAffinity"] = node_affinity([{names.NODE_LABEL: label}])
    spec["claimRef"] = spec.get("claimRef") and {**spec["claimRef"], "resourceVersion": None}
    if place.size:
        spec["capacity"] = {"storage": exact_size(place.size)}
    if place.handle and place.handle != source["volumeHandle"]:
        attributes = {**source.get("volumeAttributes", {}), names.STORAGE_ID: place.storage_id}
        source["volumeAttributes"] = {key: value for key, value in attributes.items() if value}
        source["volumeHandle"] = place.handle
    annotations = metadata.get("annotations") or {}
    deletes = spec.get("persistentVolumeReclaimPolicy") == "Delete"
    return {
        "metadata": {
            "name": metadata["name"],
            "labels": {**(metadata.get("labels") or {}), names.NODE_LABEL: label},
            "annotations": {key: value for key, value in annotations.items() if key != UNFENCE},
            "finalizers": [names.PROVISIONER_FINALIZER] if deletes else [],
        },
        "spec": spec,
    }


async def remove(kube: Kube, volume: PersistentVolume) -> None:
    """Remove the object alone. It is never Released by this, so no agent deletes its data."""
    if not volume.deleting:
        await kube.delete(volume)
    while (found := await kube.get(PersistentVolume, volume.key)) and found.uid == volume.uid:
        try:
            await kube.patch(found, {"metadata": {"finalizers": None}})
        except ApiError as error:
            if not error.outdated:
                raise
