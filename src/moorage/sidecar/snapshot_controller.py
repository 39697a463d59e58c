"""`moorage controller --driver NAME`, which routes and binds another driver's snapshots."""

from typing import Any

from moorage.api import names
from moorage.controller.caches import SnapshotCaches
from moorage.controller.snapshots.binder import Binder
from moorage.controller.snapshots.content_routing import ContentRouter
from moorage.kube.client import Kube
from moorage.kube.events import Recorder
from moorage.kube.informer import Informer, run_when_synced
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import MANAGED_BY, SnapshotClass
from moorage.kube.storage import PersistentVolume
from moorage.util import metrics
from moorage.util.aio import forever, run_together


class ForeignContentRouter(ContentRouter):
    def labels_for_volume(self, volume: PersistentVolume) -> dict[str, str]:
        if volume.spec.node_affinity.required is None:
            return {}
        nodes = (one for one in self.caches.nodes if volume.reachable_from(one.name, one.labels))
        node = min((one.name for one in nodes), default=None)
        return {MANAGED_BY: node} if node and names.node_label(node) == node else {}

    def labels_for_snapshot(self, handle: str) -> dict[str, str]:
        """The label of the content that it was taken for, since no node reports its snapshots."""
        same = (one for one in self.caches.contents if one.status.snapshot_handle == handle)
        nodes = {content.labels.get(MANAGED_BY, "") for content in same} - {""}
        return {MANAGED_BY: nodes.pop()} if handle and len(nodes) == 1 else {}


class SnapshotController:
    def __init__(self, kube: Kube, driver: str, *, bind_snapshots: bool) -> None:
        self.ready = False
        self._kube, self._driver, self._bind_snapshots = kube, driver, bind_snapshots

    async def stand_by(self) -> None:
        caches = SnapshotCaches(self._kube, self._driver)
        await run_when_synced(caches.informers, lambda: self._serve([]))

    async def lead(self) -> None:
        kube, caches = self._kube, SnapshotCaches(self._kube, self._driver)
        events = Recorder(kube, "moorage-controller")
        classes = Informer(kube, SnapshotClass, optional=True)

        async def reconcile() -> None:
            router = ForeignContentRouter(kube, caches)
            binding = Binder(kube, events, router, classes).queues if self._bind_snapshots else []
            await self._serve([router.queue, *binding])

        informers = [*caches.informers, classes]
        with metrics.LEADER.track_inprogress():
            await run_together(events.run(), run_when_synced(informers, reconcile))

    async def _serve(self, queues: list[WorkQueue[Any]]) -> None:
        self.ready = True
        try:
            await run_together(forever(), *(queue.run() for queue in queues))
        finally:
            self.ready = False
