"""Labels each VolumeSnapshotContent with the node that has its data, or is to take it."""

from moorage.api import names
from moorage.api.names import name_in
from moorage.controller.caches import Caches, SnapshotCaches
from moorage.kube import snapshots
from moorage.kube.client import Kube
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import Content
from moorage.kube.storage import PersistentVolume
from moorage.kube.timestamps import age, timestamp
from moorage.util.text import shorten

# A snapshot that was taken a moment ago may not be in its node's report yet.
_TIMEOUT_SECONDS = 5


def labels_for(caches: SnapshotCaches, volume: PersistentVolume) -> dict[str, str]:
    """The labels of a content that is taken from this volume, or none if its node is unknown."""
    if isinstance(caches, Caches):
        label = volume.labels.get(names.NODE_LABEL)
        return node_labels(label) if label else {}
    if volume.spec.node_affinity.required is None:
        return {}
    nodes = sorted(
        node.name for node in caches.nodes if volume.reachable_from(node.name, node.labels)
    )
    return (
        {snapshots.MANAGED_BY: nodes[0]} if nodes and names.node_label(nodes[0]) == nodes[0] else {}
    )


def node_labels(label: str) -> dict[str, str]:
    """The labels of a content of Moorage's, given its node's."""
    # Upstream's label holds the node's own name, so a shortened one has no value for it.
    return {names.NODE_LABEL: label} | (
        {} if names.is_shortened(label) else {snapshots.MANAGED_BY: label}
    )


class ContentRouter:
    def __init__(self, kube: Kube, caches: SnapshotCaches) -> None:
        self.queue = WorkQueue("content-routing", self._reconcile)
        self._kube, self._caches = kube, caches
        self._unroutable: set[Key] = set()
        caches.contents.on_object(lambda content: self.queue.add(content.key))
        for informer in caches.informers:
            if informer is not caches.contents:
                informer.on_change(lambda old, new: self._wake())

    def _wake(self) -> None:
        for key in self._unroutable:
            self.queue.add_after(key, 0.2)

    async def _reconcile(self, key: Key) -> float | None:
        self._unroutable.discard(key)
        content = self._caches.contents.get(key)
        if content is None or content.spec.driver != self._caches.driver:
            return None
        if wanted := self._labels(content):
            if not wanted.items() <= content.labels.items():
                await self._kube.annotate(content, {}, wanted)
            return None
        if names.NODE_LABEL in content.labels or snapshots.MANAGED_BY in content.labels:
            return None  # its source is gone, and the label is all that is left to go by
        self._unroutable.add(key)
        return await self._stand_in(content) if isinstance(self._caches, Caches) else None

    def _labels(self, content: Content) -> dict[str, str]:
        caches, source = self._caches, content.spec.source
        for volume in caches.volumes_by_handle[source.volume_handle]:
            return labels_for(caches, volume)
        handle = source.snapshot_handle or content.status.snapshot_handle
        if isinstance(caches, Caches):
            holders = caches.reports_by_snapshot[name_in(handle)]
            return node_labels(names.node_label(holders[0].name)) if len(holders) == 1 else {}
        # Another driver's snapshot can be found only through the content that it was taken for.
        twins = (one for one in caches.contents if handle and one.status.snapshot_handle == handle)
        nodes = {twin.labels.get(snapshots.MANAGED_BY, "") for twin in twins} - {""}
        return {snapshots.MANAGED_BY: nodes.pop()} if len(nodes) == 1 else {}

    async def _stand_in(self, content: Content) -> float | None:
        """No node will answer for this content, so say so, and let it be deleted."""
        if (wait := _TIMEOUT_SECONDS - age(content.metadata.creation_timestamp)) > 0:
            return wait
        source, status = content.spec.source, content.status
        if content.deleting and (
            content.spec.deletion_policy != "Delete" or not status.snapshot_handle
        ):
            await self._kube.set_finalizers(content, remove=[snapshots.CONTENT_FINALIZER])
        elif not status.error and not status.ready_to_use:
            handle = source.snapshot_handle or source.volume_handle
            message = shorten(f"No node reports {handle}. Check the handle.")
            failed = {"readyToUse": False, "error": {"message": message, "time": timestamp()}}
            await self._kube.patch(content, {"status": failed}, status=True)
        return None
