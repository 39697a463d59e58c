"""Zeroes a deleted volume where its pool needs that, and then removes it."""

from msgspec.structs import replace

from moorage.host import block, direct_io
from moorage.pools.pool import ServedPool
from moorage.pools.record import Volume
from moorage.util.quantity import GiB
from moorage.volumes.operations import Progress

# The most that a restart has to zero again.
_CHECKPOINT_BYTES = 16 * GiB


def wipe_and_remove(pool: ServedPool, volume: Volume, progress: Progress) -> None:
    storage = pool.storage
    if storage.zero_after_use and volume.wiped < volume.charge and not storage.is_gone(volume):
        device = storage.contents(volume)
        size = block.size_of(device)  # a growth that was cut short may have left it any size
        for start in range(volume.wiped, size, _CHECKPOINT_BYTES):
            if start > volume.wiped:
                volume = pool.save(replace(volume, wiped=start))
            direct_io.zero(device, start, min(start + _CHECKPOINT_BYTES, size), progress)
    pool.remove(volume)
