"""Makes a volume or a snapshot: charges for it, fills it, and only then marks it ready."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from moorage.host import direct_io
from moorage.pools import sizing
from moorage.pools.executor import PoolExecutor
from moorage.pools.pool import is_full
from moorage.pools.record import Volume
from moorage.pools.sizing import ContentSource, CreateRequest
from moorage.util.aio import KeyedLocks
from moorage.util.errors import Busy, Invalid, NoRoom
from moorage.volumes import clone
from moorage.volumes.operations import Progress
from moorage.volumes.point_in_time import PointInTime

_SOURCE_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class LocatedSource:
    """An order's source, where it was found."""

    source: ContentSource
    executor: PoolExecutor
    locks: KeyedLocks

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[Volume]:
        handle = self.source.handle
        async with self.locks.hold(handle.name, _SOURCE_TIMEOUT_SECONDS) as acquired:
            volume = self.executor.pool.existing(handle, snapshot=self.source.snapshot)
            if not acquired or volume.growing_to:
                raise Busy(f"An earlier operation on {handle.name} is still running.")
            yield volume


async def make(
    order: CreateRequest,
    target: PoolExecutor,
    find_origin: Callable[[ContentSource], LocatedSource],
    progress: Progress,
) -> Volume:
    await target.removed(order.name)
    if earlier := target.pool.record(order.name):
        return repeated(earlier, order)
    try:
        if order.source:
            return await _make_copy(order, target, find_origin(order.source), progress)
        return await _make_empty(order, target, progress)
    except Exception as error:
        await target.removed(order.name)
        if is_full(error):
            raise NoRoom(f"The storage under pool {target.spec.name} is full.") from error
        raise


def repeated(earlier: Volume, order: CreateRequest) -> Volume:
    if earlier.state != "ready":
        raise Busy(f"What an earlier {order.name} held is still being wiped.")
    return sizing.if_compatible(earlier, order)


async def _make_empty(order: CreateRequest, target: PoolExecutor, progress: Progress) -> Volume:
    volume = await target.run(lambda pool: pool.begin(order, None, allocate=True))

    def zero() -> None:
        target.pool.require_unfinished(volume)
        progress.total = volume.size
        direct_io.zero(target.pool.backend.contents(volume), 0, volume.size, progress)

    async with _abandoned_on_failure(target, volume):
        if target.pool.backend.zero_before_use:
            async with target.copies, target.kept_open(progress):
                await target.run_slowly(zero)
    return await target.run(lambda pool: pool.finish(volume, volume))


async def _make_copy(
    order: CreateRequest, target: PoolExecutor, origin: LocatedSource, progress: Progress
) -> Volume:
    _check_possible(order, origin.executor, target)
    branching = origin.executor is target and target.pool.backend.branches
    async with origin.locked() as source:
        volume = await target.run(lambda pool: pool.begin(order, source, allocate=not branching))
    loop, fixed = asyncio.get_running_loop(), asyncio.Event()

    def fill() -> Volume:
        def release_source() -> None:
            loop.call_soon_threadsafe(fixed.set)

        try:
            progress(0)
            target.pool.require_unfinished(volume)
            copy = clone.by_branching if branching else clone.by_transfer
            return copy(
                PointInTime(origin.executor.pool, source, progress, release_source),
                target.pool.backend,
                volume,
            )
        finally:
            release_source()

    async with (
        _abandoned_on_failure(target, volume),
        target.branches if branching else target.copies,
        contextlib.AsyncExitStack() as pools,
    ):
        # Read again, because it may have been formatted while we waited for a turn.
        async with origin.locked() as source:
            # Only now, or whoever has the lock might wait for a reopening that waits for us.
            for executor in (target, origin.executor):
                await pools.enter_async_context(executor.kept_open(progress))
            filling = asyncio.ensure_future(target.run_slowly(fill))
            await fixed.wait()
        filled = await filling
    return await target.run(lambda pool: pool.finish(volume, filled))


def _check_possible(order: CreateRequest, source: PoolExecutor, target: PoolExecutor) -> None:
    if order.snapshot and (reason := source.pool.backend.no_snapshots):
        raise Invalid(f"Pool {source.spec.name} takes no snapshots: {reason}")
    require_alike(f"pool {source.spec.name}", source.pool.backend.holds_directories, target)


def require_alike(source_pool: str, holds_directories: bool, target: PoolExecutor) -> None:
    if holds_directories != target.pool.backend.holds_directories:
        kinds = ("directories", "block devices")
        theirs, ours = kinds if holds_directories else reversed(kinds)
        raise Invalid(
            f"The source is in {source_pool}, which holds {theirs}, and pool "
            f"{target.spec.name} holds {ours}. Use a class whose pool holds {theirs}."
        )


@contextlib.asynccontextmanager
async def _abandoned_on_failure(target: PoolExecutor, volume: Volume) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        target.pool.abandon(volume, error, written=volume.source is not None)
        raise
