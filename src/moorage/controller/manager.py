"""The controller's two roles. Each starts from a fresh list, and trusts no older cache."""

from typing import Any

from moorage.api import names
from moorage.controller import node_gc
from moorage.controller.caches import Caches, SnapshotCaches
from moorage.controller.placement.extender import Extender
from moorage.controller.placement.planner import Planner
from moorage.controller.placement.reconciler import PlacementReconciler
from moorage.controller.routing import Router
from moorage.controller.snapshots.binder import Binder
from moorage.controller.snapshots.content_routing import ContentRouter
from moorage.kube.client import Kube
from moorage.kube.events import Recorder
from moorage.kube.informer import Informer, run_when_synced
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import SnapshotClass
from moorage.kube.source_protection import CLONE_FINALIZER, Guard, cloned_from
from moorage.kube.storage import Claim
from moorage.util import metrics
from moorage.util.aio import forever, run_together


class Controller:
    """For another driver than Moorage's, it only routes and binds snapshots."""

    def __init__(
        self, kube: Kube, extender: Extender, driver: str, *, bind_snapshots: bool
    ) -> None:
        self.ready = False
        self._kube, self._extender, self._driver = kube, extender, driver
        self._bind_snapshots = bind_snapshots

    async def stand_by(self) -> None:
        """Write nothing, but keep a ledger, since the scheduler may ask either replica."""
        caches = self._caches()

        async def answer() -> None:
            await self._serve(Planner(caches) if isinstance(caches, Caches) else None, [])

        await run_when_synced(caches.informers, answer)

    async def lead(self) -> None:
        kube, caches = self._kube, self._caches()
        events = Recorder(kube, "moorage-controller")
        capacities = node_gc.capacity_informer(kube)
        classes = Informer(kube, SnapshotClass, optional=True)
        own = isinstance(caches, Caches)

        async def reconcile() -> None:
            queues: list[WorkQueue[Any]] = [ContentRouter(kube, caches).queue]
            if self._bind_snapshots:
                binder = Binder(kube, events, caches, classes)
                queues += [binder.queue, binder.guard.queue]
            planner = None
            if isinstance(caches, Caches):
                planner, router = Planner(caches), Router(kube, caches)
                placement = PlacementReconciler(kube, events, planner)
                self._extender.on_filter = placement.scheduler_considers
                queues += [placement.queue, router.claim_queue, router.volume_queue]
                guard = Guard(
                    kube,
                    CLONE_FINALIZER,
                    caches.claims,
                    caches.claims,
                    cloned_from,
                    _is_provisioning,
                )
                queues.append(guard.queue)
                queues.append(node_gc.NodeCollector(kube, caches, capacities).queue)
            await self._serve(planner, queues)

        informers = [*caches.informers, classes, *([capacities] if own else [])]
        with metrics.LEADER.track_inprogress():
            await run_together(events.run(), run_when_synced(informers, reconcile))

    def _caches(self) -> SnapshotCaches:
        own = self._driver == names.DRIVER
        return Caches(self._kube) if own else SnapshotCaches(self._kube, self._driver)

    async def _serve(self, planner: Planner | None, queues: list[WorkQueue[Any]]) -> None:
        self._extender.planner, self.ready = planner, True
        try:
            await run_together(forever(), *(queue.run() for queue in queues))
        finally:
            self._extender.planner = self._extender.on_filter = None
            self.ready = False
            metrics.CLAIMS_BLOCKED.set_function(lambda: 0)


def _is_provisioning(clone: Claim) -> bool:
    """Whether the clone has begun. One that no pod wants may wait for ever, so holds no source."""
    return clone.provisioner == names.DRIVER
