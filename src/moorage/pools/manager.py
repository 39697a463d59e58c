"""All of a node's pools. It finds a volume's pool, and runs one operation on a volume at a time."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from moorage.api import names
from moorage.pools.executor import PoolExecutor
from moorage.pools.identity import NamedHandles
from moorage.pools.pool import Host, Pool
from moorage.pools.record import Handle, Volume
from moorage.pools.registry import Registry
from moorage.pools.sizing import ContentSource, CreateRequest, if_compatible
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
from moorage.volumes.create import LocatedSource
from moorage.volumes.operations import TIMEOUT_SECONDS, Operations, Progress

log = logging.getLogger(__name__)

# Two pods that start together shouldn't send one of them into kubelet's back-off.
_LOCK_TIMEOUT_SECONDS = 2
_OPEN_TIMEOUT_SECONDS = 10
_STOP_TIMEOUT_SECONDS = 5

_Result = TypeVar("_Result")


class PoolManager:
    def __init__(
        self, kubelet_dir: Path, node: str = "NODE", named: NamedHandles = frozenset
    ) -> None:
        """`named` gives the handles in this node's PVs and snapshot contents, from any thread."""
        self.changes = Broadcast()
        self.complaint = ""  # why the pools file on disk is not the one in force
        registry = Registry(kubelet_dir / "plugins" / names.DRIVER / "pools.json")
        self._host, self._named = Host(node, kubelet_dir, registry), named
        self._executors: dict[PoolExecutor, asyncio.Task[None]] = {}
        self._names_in_file: set[str] = set()
        self._locks = KeyedLocks()
        self._operations = Operations()

    @property
    def executors(self) -> list[PoolExecutor]:
        return sorted(self._executors, key=lambda executor: executor.spec.name)

    async def configure(self, specs: Sequence[PoolSpec], node_labels: Mapping[str, str]) -> None:
        """Serve the pools that select this node. Raises Invalid before it changes anything."""
        wanted = {spec.location: spec for spec in specs if spec.selects(node_labels)}
        for executor in self._executors:
            _check_keeps_volumes(executor, wanted)
        self._names_in_file = {spec.name for spec in specs}
        self._host.registry.configure(wanted.values())
        for executor in self._executors:
            spec = wanted.pop(executor.spec.location, None)
            executor.configure(spec or executor.spec, retired=spec is None)
        started = [self._start(spec) for spec in wanted.values()]
        try:
            async with asyncio.timeout(_OPEN_TIMEOUT_SECONDS):
                for executor in started:
                    await executor.settled.wait()
        except TimeoutError:
            log.warning("Some pools are slow to open. The others are being served.")

    def executor(self, pool: str) -> PoolExecutor:
        """The pool that a class names."""
        for executor in sorted(self._executors, key=lambda executor: executor.pool.retired):
            if executor.spec.name == pool:
                return executor
        if pool in self._names_in_file:
            raise NoRoom(f"This node has no pool {pool}: the pool's nodeSelector leaves it out.")
        fix = choices(pool, self._names_in_file) if self._names_in_file else "Add it there."
        raise Invalid(
            f"The class parameter pool is {pool!r}, which is not in the pools file. {fix}"
        )

    def finished(self, *, snapshots: bool) -> list[Volume]:
        everything = (volume for executor in self._executors for volume in executor.pool.volumes())
        return [one for one in everything if one.state == "ready" and one.snapshot == snapshots]

    def executor_for_new(self, pool: str, name: str) -> PoolExecutor:
        executor = self.executor(pool)
        # Another node can take the volume, unless this pool may have made it already.
        if not executor.pool.status.healthy and name not in executor.pool:
            raise NoRoom(f"Pool {pool} is unhealthy. {executor.pool.status.message}")
        return executor

    async def create(self, pool: str, order: CreateRequest) -> Volume:
        return await self._make(order, self.executor_for_new(pool, order.name))

    async def snapshot(self, order: CreateRequest) -> Volume:
        """It lies in its source's pool, and is still found there once the source is gone."""
        assert order.source
        for earlier in self.finished(snapshots=True):
            if earlier.name == order.name:
                return if_compatible(earlier, order)
        return await self._make(order, self.origin(order.source).executor)

    async def grow(self, handle: Handle, size: int, limit: int | None) -> Volume:
        request = handle, size, limit
        work = functools.partial(
            expand.grow, *request, self.executor_of(handle), self._locks, self._operations
        )
        return await self._operations.run(handle.name, request, work)

    async def delete(
        self,
        handle: Handle,
        *,
        snapshot: bool = False,
        release: Callable[[Pool, Volume], None] = lambda pool, volume: None,
    ) -> None:
        """`release` makes sure that nothing is using the volume, or raises."""

        def mark_deleting(pool: Pool) -> None:
            if (unfinished := pool.record(handle.name)) and unfinished.resume and not snapshot:
                pool.give_up(unfinished)
            with contextlib.suppress(NotFound):
                volume = pool.existing(handle, snapshot=snapshot)
                if reader := self._operations.reader_of(handle.name):
                    raise WrongState(
                        f"The {volume.noun} {volume.name} can be deleted once it has been copied "
                        f"to {reader}."
                    )
                release(pool, volume)
                pool.mark_deleting(volume)

        executor = self.executor_of(handle)
        await self._operations.stop(handle.name, f"{handle.name} was deleted meanwhile.")
        await self.change(handle, mark_deleting)
        await executor.removed(handle.name)

    async def change(self, handle: Handle, operation: Callable[[Pool], _Result]) -> _Result:
        executor = self.executor_of(handle)
        return await self.exclusively(handle.name, lambda: executor.run(operation))

    async def exclusively(self, name: str, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Do the work with the volume's lock held."""

        async def locked() -> _Result:
            async with self._locks.hold(name, _LOCK_TIMEOUT_SECONDS) as acquired:
                if not acquired:
                    raise Busy(f"An earlier operation on volume {name} is still running.")
                return await work()

        # A caller's timeout cancels nothing: the lock is held until the work really ends.
        return await asyncio.shield(locked())

    async def inspect(self, handle: Handle, operation: Callable[[Pool], _Result]) -> _Result:
        return await asyncio.shield(self.executor_of(handle).run(operation))

    async def stop(self) -> None:
        """End the copies, so that none leaves its source frozen until the next start."""
        await self._operations.stop_all("The driver is stopping.", _STOP_TIMEOUT_SECONDS)

    def executor_of(self, handle: Handle) -> PoolExecutor:
        # A renamed pool still holds the volumes that were made under its old name.
        for executor in self._executors:
            if executor.pool.holds(handle):
                return executor
        for executor in self._executors:
            if executor.pool.identity.may_hold(handle):
                return executor
        served = [executor.spec.location for executor in self._executors]
        if not (unserved := self._host.registry.holder(str(handle), besides=served)):
            with contextlib.suppress(Invalid, NoRoom):
                return self.executor(handle.pool)
        # Not "not found", or a delete would succeed and leave the volume on its disk.
        where = f"the pool at {unserved}" if unserved else f"pool {handle.pool}"
        raise Unavailable(
            f"Volume {handle.name} is in {where}, which this node doesn't serve. "
            "Put the pool back in the pools file. If it is gone for good, run "
            f"`moorage forget-pool {self._host.node}/{handle.pool}`."
        )

    def may_have(self, name: str) -> bool:
        return any(name in one.pool or not one.pool.status.healthy for one in self._executors)

    def forget(self, pool: str, token: str) -> None:
        """Give up what the pool is missing, if that is still what the token was issued for."""
        for executor in self._executors:
            if executor.spec.name == pool:
                executor.forget(token)

    async def run_job(
        self,
        order: CreateRequest,
        executor: PoolExecutor,
        work: Callable[[Progress], Awaitable[Volume]],
        timeout: float = TIMEOUT_SECONDS,
    ) -> Volume:
        """Have the work make the order's volume, or join the work that is making it."""

        async def make(progress: Progress) -> Volume:
            if (holder := self._holder(order.name)) and holder is not executor:
                raise Conflict(f"Volume {order.name} exists, in pool {holder.spec.name}.")
            return await work(progress)

        reads = order.source.handle.name if order.source else None
        return await self._operations.run(order.name, (order, executor), make, reads, timeout)

    async def _make(self, order: CreateRequest, executor: PoolExecutor) -> Volume:
        return await self.run_job(
            order, executor, functools.partial(create.make, order, executor, self.origin)
        )

    def _holder(self, name: str) -> PoolExecutor | None:
        return next((executor for executor in self._executors if name in executor.pool), None)

    def origin(self, source: ContentSource) -> LocatedSource:
        try:
            executor = self.executor_of(source.handle)
        except Unavailable:
            raise NotFound(f"The source {source.handle} is not on this node.") from None
        executor.pool.existing(source.handle, snapshot=source.snapshot)
        return LocatedSource(source, executor, self._locks)

    def _start(self, spec: PoolSpec) -> PoolExecutor:
        def named() -> frozenset[str] | None:
            if (handles := self._named()) is None:
                return None
            others = (other.pool for other in list(self._executors) if other is not executor)
            return handles - {volume.id for pool in others for volume in pool.volumes()}

        executor = PoolExecutor(Pool(spec, self._host, named))

        async def keep() -> None:
            await executor.keep(self.changes.notify)
            del self._executors[executor]
            self.changes.notify()
            await executor.close()

        self._executors[executor] = asyncio.create_task(keep())
        return executor


def _check_keeps_volumes(executor: PoolExecutor, wanted: Mapping[str, PoolSpec]) -> None:
    old = executor.spec
    new = wanted.get(old.location) or next((s for s in wanted.values() if s.name == old.name), old)
    if not executor.pool.empty and (new.location, new.layout) != (old.location, old.layout):
        raise Invalid(
            f"Pool {old.name} holds volumes as a {old.layout} pool in {old.location}, so it can't "
            f"become a {new.layout} pool in {new.location}. Add another pool instead."
        )
