"""Shows on a VolumeSnapshot that its node has given its data up.

Upstream's controller copies only readiness from a content, and overwrites any other status. So
this is an annotation and an Event.
"""

from moorage.api import names
from moorage.controller.caches import Caches
from moorage.kube.client import Kube
from moorage.kube.events import Recorder
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import GIVEN_UP_MESSAGE, Content


class GivenUpReporter:
    def __init__(self, kube: Kube, events: Recorder, caches: Caches) -> None:
        self.queue = WorkQueue("given-up", self._reconcile)
        self._kube, self._events, self._caches = kube, events, caches
        caches.contents.on_change(self._content_changed)

    def _content_changed(self, old: Content | None, new: Content | None) -> None:
        if new and new.spec.driver == names.DRIVER and (new.given_up or (old and old.given_up)):
            self.queue.add(new.key)

    async def _reconcile(self, key: Key) -> None:
        content = self._caches.contents.get(key)
        snapshot = content and self._caches.snapshots.get(content.spec.volume_snapshot_ref.key)
        if not content or not snapshot or not content.bound_to(snapshot):
            return
        if (when := content.annotations.get(names.GIVEN_UP)) != snapshot.annotations.get(
            names.GIVEN_UP
        ):
            await self._kube.annotate(snapshot, {names.GIVEN_UP: when}, {})
            if when:
                self._events.warning(
                    snapshot, "SnapshotGivenUp", f"The snapshot {GIVEN_UP_MESSAGE}"
                )
