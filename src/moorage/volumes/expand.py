"""Grows a volume's storage. Its filesystem follows when kubelet asks, or at the next stage."""

import contextlib
import errno

from msgspec.structs import replace

from moorage.pools.executor import PoolExecutor
from moorage.pools.pool import Pool, is_full
from moorage.pools.record import Handle, Volume
from moorage.util.aio import KeyedLocks
from moorage.util.errors import Busy, Invalid, OutOfRange
from moorage.util.quantity import human_size
from moorage.volumes.operations import Operations, Progress


async def grow(
    handle: Handle,
    size: int,
    limit: int | None,
    executor: PoolExecutor,
    locks: KeyedLocks,
    operations: Operations,
    progress: Progress,
) -> Volume:
    def begin(pool: Pool) -> Volume:
        volume = pool.existing(handle)
        if size <= volume.size and not volume.growing_to:
            return volume
        if reason := pool.backend.no_growth:
            raise Invalid(f"Volume {volume.name} can't grow in pool {pool.spec.name}: {reason}")
        if reader := operations.reader_of(volume.name):
            raise Busy(f"Volume {volume.name} can grow once it has been copied to {reader}.")
        return pool.begin_growth(volume, size, limit)

    async def settle(reached: int) -> Volume:
        def save(pool: Pool) -> Volume:
            now = pool.existing(handle)  # it may have been staged meanwhile
            outgrown = now.outgrown or reached > now.size
            return pool.save(replace(now, size=reached, growing_to=None, outgrown=outgrown))

        async with locks.hold(handle.name):
            return await executor.run(save)

    async with locks.hold(handle.name):
        volume = await executor.run(begin)
    if not (target := volume.growing_to):
        return volume
    progress.total = target - volume.size
    # Without the volume's lock, so that it can be mounted while the new space is being zeroed.
    turn = executor.copies if executor.pool.backend.zero_before_use else executor.branches
    try:
        async with turn, executor.kept_open(progress):
            await executor.run_slowly(lambda: executor.pool.backend.grow(volume, target, progress))
    except OSError as error:
        # After any other failure it may have grown, so it stays charged until a retry finishes.
        if not is_full(error) and error.errno != errno.EFBIG:
            raise
        with contextlib.suppress(OSError):
            await settle(volume.size)
        raise _refusal(error, executor.spec.name, target) from error
    return await settle(target)


def _refusal(error: OSError, pool: str, size: int) -> Exception:
    if is_full(error):
        return OutOfRange(f"The storage under pool {pool} is too full for {human_size(size)}.")
    return Invalid(f"The filesystem under pool {pool} can't hold a file of {human_size(size)}.")
