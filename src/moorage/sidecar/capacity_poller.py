"""Decides when a sidecar's capacity is measured, since a foreign driver can't announce changes."""

import asyncio
import time
from collections.abc import Callable, Mapping

from moorage.kube.informer import run_when_synced
from moorage.kube.objects import OwnerReference
from moorage.kube.storage import PersistentVolume, StorageClass
from moorage.node.capacity import CapacityPublisher, Segment
from moorage.node.context import Context
from moorage.sidecar.settings import Settings
from moorage.util.aio import run_together

_TOPOLOGY_POLL_SECONDS = 1


class CapacityPoller:
    def __init__(
        self,
        context: Context,
        settings: Settings,
        owner: OwnerReference | None,
        segments_by_node: Callable[[], Mapping[str, Segment]],
    ) -> None:
        self._driver, self._settings = context.driver.name, settings
        self._segments_by_node = segments_by_node
        self._segments = set(segments_by_node().values())
        self._publisher = CapacityPublisher(context, owner, self._segments_for)
        context.volumes.on_change(self._volume_changed)

    def class_failed(self, storage_class: StorageClass) -> None:
        self._publisher.refresh(lambda key: key.storage_class == storage_class.name)

    async def run(self) -> None:
        publishing = run_when_synced([self._publisher.published], self._publisher.queue.run)
        await run_together(publishing, self._poll())

    def _segments_for(self, storage_class: StorageClass) -> set[Segment]:
        wanted = self._settings.capacity_for_immediate_binding or not storage_class.immediate
        return self._segments if wanted else set()

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        resized = not old or not new or old.spec.capacity != new.spec.capacity
        if resized and (volume := new or old) and volume.spec.csi.driver == self._driver:
            self._publisher.refresh(lambda key: volume.reachable_from("", dict(key.segment)))

    async def _poll(self) -> None:
        interval = self._settings.capacity_poll_interval
        due = time.monotonic() + interval
        while True:
            await asyncio.sleep(min(_TOPOLOGY_POLL_SECONDS, interval))
            segments = set(self._segments_by_node().values())
            if segments != self._segments or time.monotonic() >= due:
                self._segments, due = segments, time.monotonic() + interval
                self._publisher.refresh()
