"""Replaces a PV under its own name, since its node affinity and its handle can't be changed."""

from typing import NamedTuple

import msgspec

from moorage.api import names, standbys
from moorage.api.moves import UNFENCE
from moorage.kube.client import ApiError, Kube
from moorage.kube.objects import Body
from moorage.kube.selectors import node_affinity
from moorage.kube.standbys import failovers_of, order_of
from moorage.kube.storage import PersistentVolume
from moorage.util.quantity import exact_size


class Place(NamedTuple):
    """Where a volume is, by its record. What is left out stays as the old PV has it."""

    node: str
    handle: str = ""
    size: int = 0
    storage_id: str = ""
    failovers: tuple[str, ...] = ()  # the orders of standbys that it has become since that PV


def essentials(whole: Body) -> Body:
    """The part of a PV that its successor keeps."""
    kept = ("name", "labels", "annotations")
    metadata = {key: value for key, value in whole["metadata"].items() if key in kept}
    return {"metadata": metadata, "spec": whole["spec"]}


def successor(old: Body, place: Place) -> Body:
    old = _failed_over(old, place.failovers) if place.failovers else old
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


def _failed_over(old: Body, promoted: tuple[str, ...]) -> Body:
    """The PV without its standby's order, and with the word that tells the old copy of its end."""
    was = msgspec.convert(old, PersistentVolume)
    order = order_of(was)
    ended = dict.fromkeys([*failovers_of(was), *([order.id] if order else []), *promoted])
    annotations = {key: text for key, text in was.annotations.items() if key != standbys.ORDER}
    annotations[standbys.FAILOVERS] = ",".join(list(ended)[-standbys.MAX_FAILOVERS :])
    labels = {key: text for key, text in was.labels.items() if key != standbys.NODE_LABEL}
    return {**old, "metadata": {**old["metadata"], "labels": labels, "annotations": annotations}}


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
