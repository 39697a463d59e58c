"""Decides when a sidecar's capacity is measured, since a foreign driver can't announce changes."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping

from moorage.kube.informer import run_when_synced
from moorage.kube.storage import PersistentVolume, StorageClass
from moorage.node import capacity
from moorage.node.capacity import CapacityPublisher, Segment
from moorage.node.context import Context
from moorage.sidecar.settings import Settings
from moorage.util.aio import run_together

_TOPOLOGY_POLL_SECONDS = 1


class Publishing:
    def __init__(
        self, context: Context, settings: Settings, sites: Callable[[], Mapping[str, Segment]]
    ) -> None:
        self._context, self._settings, self._sites = context, settings, sites
        self._segments: set[Segment] = set()
        self._publisher: CapacityPublisher | None = None

    def class_failed(self, storage_class: StorageClass) -> None:
        if self._publisher:
            self._publisher.refresh(lambda slot: slot.storage_class == storage_class.name)

    async def run(self) -> None:
        context, level = self._context, self._settings.capacity_ownerref_level
        owner = await capacity.find_owner(context.kube, os.environ.get("POD_NAME"), level)
        labels = capacity.own_labels(context.driver.name, context.node)
        published = capacity.informer(context.kube, labels)

        async def publish() -> None:
            self._segments = set(self._sites().values())
            publisher = CapacityPublisher(context, published, labels, owner, self._segments_for)
            context.volumes.on_change(self._volume_changed)
            self._publisher = publisher
            await run_together(publisher.queue.run(), self._poll(publisher))

        await run_when_synced([published], publish)

    def _segments_for(self, storage_class: StorageClass) -> set[Segment]:
        wanted = self._settings.capacity_for_immediate_binding or not storage_class.immediate
        return self._segments if wanted else set()

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        volume = new or old
        resized = not old or not new or old.spec.capacity != new.spec.capacity
        if (
            self._publisher
            and volume
            and resized
            and volume.spec.csi.driver == self._context.driver.name
        ):
            self._publisher.refresh(lambda slot: volume.reachable_from("", dict(slot.segment)))

    async def _poll(self, publisher: CapacityPublisher) -> None:
        interval = self._settings.capacity_poll_interval
        due = time.monotonic() + interval
        while True:
            await asyncio.sleep(min(_TOPOLOGY_POLL_SECONDS, interval))
            segments = set(self._sites().values())
            if segments != self._segments or time.monotonic() >= due:
                self._segments, due = segments, time.monotonic() + interval
                publisher.refresh()
