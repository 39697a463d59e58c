"""Creates a volume or a snapshot: charges for it, fills it, and only then marks it ready."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from moorage.pools import sizing
from moorage.pools.executor import PoolExecutor, Queue
from moorage.pools.progress import Progress
from moorage.pools.record import Volume
from moorage.pools.sizing import CreateRequest
from moorage.util.errors import Busy, Conflict, NoRoom, is_full
from moorage.volumes.lifecycle import NewVolume
from moorage.volumes.locks import SOURCE_TIMEOUT_SECONDS, Release
from moorage.volumes.manager import VolumeManager

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Creation:
    """The operation that makes one volume or snapshot."""

    volumes: VolumeManager
    target: PoolExecutor
    new: NewVolume
    progress: Progress

    async def step(
        self,
        work: Callable[[Release], _Result],
        queue: Queue | None = None,
        source: tuple[PoolExecutor, str] | None = None,
    ) -> _Result:
        """Run work on a thread, as slow work if it names a queue, and with its source locked."""

        def guarded(release: Release) -> _Result:
            with self.new.aborted_on_failure():
                self.progress(self.progress.done)  # it may have been stopped while it waited
                return work(release)

        with self.new.aborted_on_failure():  # if a lock can't be had
            return await self.volumes.locks.run(
                guarded,
                [self.target, source[0]] if source else [self.target],
                volumes=[source[1]] if source else [],
                timeout=SOURCE_TIMEOUT_SECONDS,
                queue=queue,
                progress=self.progress if queue else None,
            )


async def create_empty(volumes: VolumeManager, pool: str, request: CreateRequest) -> Volume:
    return await create(volumes, target_for(volumes, pool, request), request, _fill_with_zeros)


def target_for(volumes: VolumeManager, pool: str, request: CreateRequest) -> PoolExecutor:
    executor = volumes.pools.named(pool)
    # Another node can take the volume, unless this pool may have made it already.
    if not executor.pool.status.healthy and request.name not in executor.pool:
        raise NoRoom(f"Pool {pool} is unhealthy. {executor.pool.status.message}")
    return executor


def require_only_in(volumes: VolumeManager, target: PoolExecutor, name: str) -> None:
    for pool in volumes.pools.pools:
        if name in pool and pool is not target.pool:
            raise Conflict(f"Volume {name} exists, in pool {pool.spec.name}.")


async def create(
    volumes: VolumeManager,
    target: PoolExecutor,
    request: CreateRequest,
    fill: Callable[[Creation], Awaitable[Volume]],
    *,
    resumable: bool = False,
    timeout: float | None = None,
) -> Volume:
    """Have `fill` make the volume, or join the operation that is making it, or find it made."""
    name = request.name

    async def operation(progress: Progress) -> Volume:
        require_only_in(volumes, target, name)
        await volumes.remover.wait(target, name)
        earlier = target.pool.record(name)
        if earlier and earlier.state == "ready":
            return sizing.if_compatible(earlier, request)
        if earlier and not (resumable and earlier.resume):
            raise Busy(f"What an earlier {name} held is still being wiped.")
        try:
            new = NewVolume(target.pool, request, earlier)
            return await fill(Creation(volumes, target, new, progress))
        except Exception as error:
            await volumes.remover.wait(target, name)
            if is_full(error):
                raise NoRoom(f"The storage under pool {target.pool.spec.name} is full.") from error
            raise

    return await volumes.operations.run(name, (request, target), operation, timeout)


async def _fill_with_zeros(creation: Creation) -> Volume:
    new, progress = creation.new, creation.progress

    def allocate(_: Release) -> Volume:
        new.begin()
        volume = new.record
        return volume if new.pool.backend.prepare_zeroing(volume) else new.finish(volume)

    def zero(_: Release) -> Volume:
        if zeroing := new.pool.backend.prepare_zeroing(new.record):
            progress.total = new.record.size
            zeroing(0, progress)
        return new.finish(new.record)

    volume = await creation.step(allocate)
    return volume if volume.state == "ready" else await creation.step(zero, Queue.COPY)
