"""Deletes a volume or a snapshot: marks its record, and leaves the rest to `removal`."""

import contextlib

from moorage.pools import move_rules
from moorage.pools.pool import Pool
from moorage.pools.record import Handle
from moorage.util.errors import NotFound, WrongState
from moorage.volumes import lifecycle
from moorage.volumes.manager import VolumeManager
from moorage.volumes.stage import Mounter


async def delete(
    volumes: VolumeManager, volume_id: str, *, snapshot: bool = False, if_delivered: bool = True
) -> None:
    """Delete it, or succeed because its pool says that it is gone."""
    try:
        handle = Handle.parse(volume_id)
    except NotFound:
        return

    def mark(pool: Pool) -> None:
        if (unfinished := pool.record(handle.name)) and unfinished.resume and not snapshot:
            lifecycle.abort(pool, unfinished)
        with contextlib.suppress(NotFound):
            volume = pool.existing(handle, snapshot=snapshot)
            if reader := volumes.locks.reader_of(handle.name):
                raise WrongState(
                    f"The {volume.noun} {volume.name} can be deleted once it has been copied "
                    f"to {reader}."
                )
            move_rules.require_deletable(volume)
            if handle.name in pool.rollback_sources():
                raise WrongState(
                    f"The snapshot {volume.name} can be deleted once the rollback to it has ended."
                )
            if volume.delivered and not if_delivered:
                raise WrongState(f"Volume {volume.name} was delivered, so it may hold data.")
            if not snapshot:
                Mounter(pool, volume).release("deleted")
            lifecycle.mark_deleting(pool, volume)

    executor = volumes.pools.holding(handle)
    await volumes.operations.stop(handle.name, f"{handle.name} was deleted meanwhile.")
    await volumes.change(handle, mark)
    await volumes.remover.wait(executor, handle.name)
