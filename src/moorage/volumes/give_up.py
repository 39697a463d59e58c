"""Deletes the oldest snapshots when a snapshotSpace is full, before a volume's write can fail."""

import asyncio
import logging

from moorage.pools import snapshot_space
from moorage.pools.executor import PoolExecutor
from moorage.pools.pool import Pool
from moorage.pools.record import Volume
from moorage.util import metrics
from moorage.util.errors import MoorageError
from moorage.volumes.delete import delete
from moorage.volumes.manager import VolumeManager

log = logging.getLogger(__name__)


class SnapshotEvictor:
    def __init__(self, volumes: VolumeManager) -> None:
        self._volumes = volumes
        self._tasks: dict[PoolExecutor, asyncio.Task[None]] = {}

    def check(self, executor: PoolExecutor) -> None:
        status = executor.pool.status
        metrics.SNAPSHOTS_GIVEN_UP.labels(executor.pool.spec.name)  # from zero, for `increase`
        if not (space := status.snapshot_space) or executor in self._tasks:
            return
        # The first choice costs little, and is nearly always nothing.
        if snapshot_space.to_give_up(space, status.volumes):
            unneeded = self._unneeded()
            spared = {one.name for one in status.volumes if not self._may_go(one, unneeded)}
            if chosen := snapshot_space.to_give_up(space, status.volumes, spared):
                self._tasks[executor] = asyncio.create_task(self._give_up(executor.pool, chosen))
                self._tasks[executor].add_done_callback(lambda _: self._tasks.pop(executor))

    def _with_group(self, snapshot: Volume) -> list[Volume]:
        if snapshot.group is None:
            return [snapshot]
        everywhere = self._volumes.pools.finished(snapshots=True)
        return [one for one in everywhere if one.group == snapshot.group]

    def _may_go(self, snapshot: Volume, unneeded: set[str]) -> bool:
        return all(one.name in unneeded for one in self._with_group(snapshot))

    def _unneeded(self) -> set[str]:
        """The snapshots that count against a snapshotSpace, and are not being read."""
        return {
            name
            for pool in self._volumes.pools.pools
            if (space := pool.status.snapshot_space)
            for name in space.held.keys() - pool.rollback_sources()
            if not self._volumes.locks.reader_of(name)
        }

    async def _give_up(self, pool: Pool, chosen: list[Volume]) -> None:
        for snapshot in (one for one in chosen if self._may_go(one, self._unneeded())):
            members = self._with_group(snapshot)
            try:
                await asyncio.gather(*(self._delete(pool, member) for member in members))
            except (MoorageError, OSError) as error:
                log.warning("The snapshot %s is not given up. %s", snapshot.name, error)

    async def _delete(self, pool: Pool, snapshot: Volume) -> None:
        await delete(self._volumes, snapshot.id, snapshot=True)
        metrics.SNAPSHOTS_GIVEN_UP.labels(pool.spec.name).inc()
        log.warning(
            "The snapshot %s is given up, because the snapshotSpace of pool %s is full.",
            *(snapshot.name, pool.spec.name),
        )
