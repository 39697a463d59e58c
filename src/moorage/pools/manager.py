"""All of a node's pools. It finds a volume's pool, and runs one operation on a volume at a time."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from moorage.api import names
from moorage.pools.executor import PoolWorker
from moorage.pools.identity import NamedHandles
from moorage.pools.pool import Host, ServedPool
from moorage.pools.record import Handle, Volume
from moorage.pools.registry import Registry
from moorage.pools.sizing import Order, Source, if_compatible
from moorage.pools.spec import PoolSpec
from moorage.util.aio import Broadcast, KeyedLocks
from moorage.util.errors import (
    Busy,
    Conflict,
    Invalid,
    NoRoom,
    NotFound,
    Unavailable,
    WrongState,
    choices,
)
from moorage.volumes import create, expand
from moorage.volumes.create import Origin
from moorage.volumes.operations import PATIENCE_SECONDS, Jobs, Progress

log = logging.getLogger(__name__)

# Two pods that start together shouldn't send one of them into kubelet's back-off.
_LOCK_PATIENCE_SECONDS = 2
_OPEN_PATIENCE_SECONDS = 10
_STOP_PATIENCE_SECONDS = 5

_Result = TypeVar("_Result")


class Store:
    def __init__(
        self, kubelet_dir: Path, node: str = "NODE", named: NamedHandles = frozenset
    ) -> None:
        """`named` gives the handles in this node's PVs and snapshot contents, from any thread."""
        self.changes = Broadcast()
        self.complaint = ""  # why the pools file on disk is not the one in force
        registry = Registry(kubelet_dir / "plugins" / names.DRIVER / "pools.json")
        self._host, self._named = Host(node, kubelet_dir, registry), named
        self._workers: dict[PoolWorker, asyncio.Task[None]] = {}
        self._names_in_file: set[str] = set()
        self._locks = KeyedLocks()
        self._jobs = Jobs()

    @property
    def workers(self) -> list[PoolWorker]:
        return sorted(self._workers, key=lambda worker: worker.spec.name)

    async def configure(self, specs: Sequence[PoolSpec], node_labels: Mapping[str, str]) -> None:
        """Serve the pools that select this node. Raises Invalid before it changes anything."""
        wanted = {spec.location: spec for spec in specs if spec.selects(node_labels)}
        for worker in self._workers:
            _check_keeps_volumes(worker, wanted)
        self._names_in_file = {spec.name for spec in specs}
        self._host.registry.configure(wanted.values())
        for worker in self._workers:
            spec = wanted.pop(worker.spec.location, None)
            worker.configure(spec or worker.spec, retired=spec is None)
        started = [self._start(spec) for spec in wanted.values()]
        try:
            async with asyncio.timeout(_OPEN_PATIENCE_SECONDS):
                for worker in started:
                    await worker.settled.wait()
        except TimeoutError:
            log.warning("Some pools are slow to open. The others are being served.")

    def worker(self, pool: str) -> PoolWorker:
        """The pool that a class names."""
        for worker in sorted(self._workers, key=lambda worker: worker.pool.retired):
            if worker.spec.name == pool:
                return worker
        if pool in self._names_in_file:
            raise NoRoom(f"This node has no pool {pool}: the pool's nodeSelector leaves it out.")
        fix = choices(pool, self._names_in_file) if self._names_in_file else "Add it there."
        raise Invalid(
            f"The class parameter pool is {pool!r}, which is not in the pools file. {fix}"
        )

    def finished(self, *, snapshots: bool) -> list[Volume]:
        everything = (volume for worker in self._workers for volume in worker.pool.volumes())
        return [one for one in everything if one.state == "ready" and one.snapshot == snapshots]

    def worker_for_new(self, pool: str, name: str) -> PoolWorker:
        worker = self.worker(pool)
        # Another node can take the volume, unless this pool may have made it already.
        if not worker.pool.status.healthy and name not in worker.pool:
            raise NoRoom(f"Pool {pool} is unhealthy. {worker.pool.status.message}")
        return worker

    async def create(self, pool: str, order: Order) -> Volume:
        return await self._make(order, self.worker_for_new(pool, order.name))

    async def snapshot(self, order: Order) -> Volume:
        """It lies in its source's pool, and is still found there once the source is gone."""
        assert order.source
        for earlier in self.finished(snapshots=True):
            if earlier.name == order.name:
                return if_compatible(earlier, order)
        return await self._make(order, self.origin(order.source).worker)

    async def grow(self, handle: Handle, size: int, limit: int | None) -> Volume:
        request = handle, size, limit
        work = functools.partial(
            expand.grow, *request, self.worker_of(handle), self._locks, self._jobs
        )
        return await self._jobs.run(handle.name, request, work)

    async def delete(
        self,
        handle: Handle,
        *,
        snapshot: bool = False,
        release: Callable[[ServedPool, Volume], None] = lambda pool, volume: None,
    ) -> None:
        """`release` makes sure that nothing is using the volume, or raises."""

        def condemn(pool: ServedPool) -> None:
            if (unfinished := pool.record(handle.name)) and unfinished.resume and not snapshot:
                pool.give_up(unfinished)
            with contextlib.suppress(NotFound):
                volume = pool.existing(handle, snapshot=snapshot)
                if reader := self._jobs.reader_of(handle.name):
                    raise WrongState(
                        f"The {volume.noun} {volume.name} can be deleted once it has been copied "
                        f"to {reader}."
                    )
                release(pool, volume)
                pool.condemn(volume)

        worker = self.worker_of(handle)
        await self._jobs.stop(handle.name, f"{handle.name} was deleted meanwhile.")
        await self.change(handle, condemn)
        await worker.removed(handle.name)

    async def change(self, handle: Handle, operation: Callable[[ServedPool], _Result]) -> _Result:
        worker = self.worker_of(handle)
        return await self.exclusively(handle.name, lambda: worker.run(operation))

    async def exclusively(self, name: str, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Do the work with the volume's lock held."""

        async def locked() -> _Result:
            async with self._locks.hold(name, _LOCK_PATIENCE_SECONDS) as acquired:
                if not acquired:
                    raise Busy(f"An earlier operation on volume {name} is still running.")
                return await work()

        # A caller's timeout cancels nothing: the lock is held until the work really ends.
        return await asyncio.shield(locked())

    async def inspect(self, handle: Handle, operation: Callable[[ServedPool], _Result]) -> _Result:
        return await asyncio.shield(self.worker_of(handle).run(operation))

    async def stop(self) -> None:
        """End the copies, so that none leaves its source frozen until the next start."""
        await self._jobs.stop_all("The driver is stopping.", _STOP_PATIENCE_SECONDS)

    def worker_of(self, handle: Handle) -> PoolWorker:
        # A renamed pool still holds the volumes that were made under its old name.
        for worker in self._workers:
            if worker.pool.holds(handle):
                return worker
        for worker in self._workers:
            if worker.pool.identity.may_hold(handle):
                return worker
        served = [worker.spec.location for worker in self._workers]
        if not (unserved := self._host.registry.holder(str(handle), besides=served)):
            with contextlib.suppress(Invalid, NoRoom):
                return self.worker(handle.pool)
        # Not "not found", or a delete would succeed and leave the volume on its disk.
        where = f"the pool at {unserved}" if unserved else f"pool {handle.pool}"
        raise Unavailable(
            f"Volume {handle.name} is in {where}, which this node doesn't serve. "
            "Put the pool back in the pools file. If it is gone for good, run "
            f"`moorage forget-pool {self._host.node}/{handle.pool}`."
        )

    def may_have(self, name: str) -> bool:
        return any(name in one.pool or not one.pool.status.healthy for one in self._workers)

    def forget(self, pool: str, token: str) -> None:
        """Give up what the pool is missing, if that is still what the token was issued for."""
        for worker in self._workers:
            if worker.spec.name == pool:
                worker.forget(token)

    async def run_job(
        self,
        order: Order,
        worker: PoolWorker,
        work: Callable[[Progress], Awaitable[Volume]],
        patience: float = PATIENCE_SECONDS,
    ) -> Volume:
        """Have the work make the order's volume, or join the work that is making it."""

        async def make(progress: Progress) -> Volume:
            if (holder := self._holder(order.name)) and holder is not worker:
                raise Conflict(f"Volume {order.name} exists, in pool {holder.spec.name}.")
            return await work(progress)

        reads = order.source.handle.name if order.source else None
        return await self._jobs.run(order.name, (order, worker), make, reads, patience)

    async def _make(self, order: Order, worker: PoolWorker) -> Volume:
        return await self.run_job(
            order, worker, functools.partial(create.make, order, worker, self.origin)
        )

    def _holder(self, name: str) -> PoolWorker | None:
        return next((worker for worker in self._workers if name in worker.pool), None)

    def origin(self, source: Source) -> Origin:
        try:
            worker = self.worker_of(source.handle)
        except Unavailable:
            raise NotFound(f"The source {source.handle} is not on this node.") from None
        worker.pool.existing(source.handle, snapshot=source.snapshot)
        return Origin(source, worker, self._locks)

    def _start(self, spec: PoolSpec) -> PoolWorker:
        def named() -> frozenset[str] | None:
            if (handles := self._named()) is None:
                return None
            others = (other.pool for other in list(self._workers) if other is not worker)
            return handles - {volume.id for pool in others for volume in pool.volumes()}

        worker = PoolWorker(ServedPool(spec, self._host, named))

        async def keep() -> None:
            await worker.keep(self.changes.notify)
            del self._workers[worker]
            self.changes.notify()
            await worker.close()

        self._workers[worker] = asyncio.create_task(keep())
        return worker


def _check_keeps_volumes(worker: PoolWorker, wanted: Mapping[str, PoolSpec]) -> None:
    old = worker.spec
    new = wanted.get(old.location) or next((s for s in wanted.values() if s.name == old.name), old)
    if not worker.pool.empty and (new.location, new.layout) != (old.location, old.layout):
        raise Invalid(
            f"Pool {old.name} holds volumes as a {old.layout} pool in {old.location}, so it can't "
            f"become a {new.layout} pool in {new.location}. Add another pool instead."
        )
