"""Zeroes a deleted volume where its pool needs that, and then removes it."""

from msgspec.structs import replace

from moorage.host import block, direct_io
from moorage.pools.pool import Pool
from moorage.pools.record import Volume
from moorage.util.quantity import GiB
from moorage.volumes.operations import Progress

# The most that a restart has to zero again.
_CHECKPOINT_BYTES = 16 * GiB


def wipe_and_remove(pool: Pool, volume: Volume, progress: Progress) -> None:
    backend = pool.backend
    if backend.zero_after_use and volume.wiped < volume.charge and not backend.is_gone(volume):
        device = backend.contents(volume)
        size = block.size_of(device)  # a growth that was cut short may have left it any size
        for start in range(volume.wiped, size, _CHECKPOINT_BYTES):
            if start > volume.wiped:
                volume = pool.save(replace(volume, wiped=start))
            direct_io.zero(device, start, min(start + _CHECKPOINT_BYTES, size), progress)
    pool.remove(volume)
