"""Labels each VolumeSnapshotContent with the node that has its data, or is to take it."""

from abc import ABC, abstractmethod

from moorage.api import names
from moorage.api.moves import MOVED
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


def node_labels(label: str) -> dict[str, str]:
    """The labels of a content of Moorage's, given its node's."""
    # Upstream's label holds the node's own name, so a shortened one has no value for it.
    upstream = {} if names.is_shortened(label) else {snapshots.MANAGED_BY: label}
    return {names.NODE_LABEL: label} | upstream


class ContentRouter(ABC):
    def __init__(self, kube: Kube, caches: SnapshotCaches) -> None:
        self.queue = WorkQueue("content-routing", self._reconcile)
        self._kube, self.caches = kube, caches
        self._unroutable: set[Key] = set()
        caches.contents.on_object(lambda content: self.queue.add(content.key))
        for informer in caches.informers:
            if informer is not caches.contents:
                informer.on_change(lambda old, new: self._wake())

    @abstractmethod
    def labels_for_volume(self, volume: PersistentVolume) -> dict[str, str]:
        """The labels of a content that is taken from the volume. Empty if its node is unknown."""

    @abstractmethod
    def labels_for_snapshot(self, handle: str) -> dict[str, str]:
        """The labels of a content for an existing snapshot. Empty if its node is unknown."""

    async def report_unroutable(self, content: Content) -> float | None:
        """Act on a content whose node is unknown, and return when to look again."""
        return None

    def _wake(self) -> None:
        for key in self._unroutable:
            self.queue.add_after(key, 0.2)

    async def _reconcile(self, key: Key) -> float | None:
        self._unroutable.discard(key)
        content = self.caches.contents.get(key)
        if content is None or content.spec.driver != self.caches.driver:
            return None
        if wanted := self._labels(content):
            if not wanted.items() <= content.labels.items():
                await self._kube.annotate(content, {}, wanted)
            return None
        if names.NODE_LABEL in content.labels or snapshots.MANAGED_BY in content.labels:
            return None  # its source is gone, and the label is all that is left to go by
        self._unroutable.add(key)
        return await self.report_unroutable(content)

    def _labels(self, content: Content) -> dict[str, str]:
        source = content.spec.source
        taken_from = "" if MOVED in content.annotations else source.volume_handle
        for volume in self.caches.volumes_by_handle[taken_from] if taken_from else ():
            return self.labels_for_volume(volume)
        return self.labels_for_snapshot(source.snapshot_handle or content.status.snapshot_handle)


class MoorageContentRouter(ContentRouter):
    caches: Caches

    def labels_for_volume(self, volume: PersistentVolume) -> dict[str, str]:
        label = volume.labels.get(names.NODE_LABEL)
        return node_labels(label) if label else {}

    def labels_for_snapshot(self, handle: str) -> dict[str, str]:
        holders = self.caches.reports_by_snapshot[names.name_in(handle)]
        return node_labels(names.node_label(holders[0].name)) if len(holders) == 1 else {}

    def _wake(self) -> None:
        # Here a node is found by two look-ups, which cost far less than a pass.
        for content in filter(None, map(self.caches.contents.get, self._unroutable)):
            if self._labels(content):
                self.queue.add(content.key)

    async def report_unroutable(self, content: Content) -> float | None:
        """Fail the content, and let it be deleted, since no node will do either."""
        if (wait := _TIMEOUT_SECONDS - age(content.metadata.creation_timestamp)) > 0:
            return wait
        source, status = content.spec.source, content.status
        if content.deleting and (
            content.spec.deletion_policy != "Delete" or not status.snapshot_handle
        ):
            await self._kube.set_finalizers(content, remove=[snapshots.CONTENT_FINALIZER])
        elif not status.error and not status.ready_to_use:
            handle = source.snapshot_handle or source.volume_handle
            message = shorten(
                f"No node reports {handle}. If the handle is wrong, make the content again."
            )
            failed = {"readyToUse": False, "error": {"message": message, "time": timestamp()}}
            await self._kube.patch(content, {"status": failed}, status=True)
        return None
