"""Removes `deleting` volumes in the background, since a wipe can take hours."""

import asyncio
import logging

from moorage.pools.executor import PoolExecutor, Queue
from moorage.pools.progress import Progress
from moorage.util.errors import Busy
from moorage.volumes import lifecycle
from moorage.volumes.locks import Locks, Release

log = logging.getLogger(__name__)

_WAIT_SECONDS = 2
_RETRY_SECONDS = 5


class Remover:
    def __init__(self, locks: Locks) -> None:
        self._locks = locks
        self._tasks: dict[tuple[PoolExecutor, str], asyncio.Task[None]] = {}

    def start(self, executor: PoolExecutor) -> None:
        for volume in executor.pool.volumes() if executor.pool.status.usable else ():
            if volume.state == "deleting" and (key := (executor, volume.name)) not in self._tasks:
                self._tasks[key] = asyncio.create_task(self._remove(*key))

    async def wait(self, executor: PoolExecutor, name: str) -> None:
        """Give a deleted volume a moment to go."""
        self.start(executor)
        if task := self._tasks.get((executor, name)):
            await asyncio.wait([task], timeout=_WAIT_SECONDS)

    async def _remove(self, executor: PoolExecutor, name: str) -> None:
        pool, progress = executor.pool, Progress()

        def remove(_: Release) -> None:
            if (volume := pool.record(name)) and volume.state == "deleting":
                lifecycle.remove(pool, volume, progress)

        try:
            await self._locks.run(remove, [executor], queue=Queue.REMOVE, progress=progress)
        except Busy:
            pass  # it starts again once the pool is open
        except Exception as error:
            message = f"The deleted volume {name} still takes space. {error}"
            if pool.delete_errors.get(name) != message:
                log.warning("%s", message)
            pool.delete_errors[name] = message
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            del self._tasks[executor, name]
            pool.on_change()
