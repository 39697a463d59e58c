"""The state that all operations on a node's volumes share."""

from collections.abc import Callable
from typing import TypeVar

from moorage.pools.executor import PoolExecutor
from moorage.pools.manager import PoolManager
from moorage.pools.pool import Pool
from moorage.pools.record import Handle
from moorage.pools.sizing import ContentSource
from moorage.util.errors import NotFound, Unavailable
from moorage.volumes.locks import Locks
from moorage.volumes.operations import Operations
from moorage.volumes.removal import Remover

_STOP_TIMEOUT_SECONDS = 5

_Result = TypeVar("_Result")


class VolumeManager:
    def __init__(self, pools: PoolManager) -> None:
        self.pools = pools
        self.locks = Locks()
        self.operations = Operations()
        self.remover = Remover(self.locks)
        pools.after_upkeep.append(self.remover.start)

    async def change(self, handle: Handle, work: Callable[[Pool], _Result]) -> _Result:
        """Run quick work on the volume's pool, with the volume's lock held."""
        executor = self.pools.holding(handle)
        return await self.locks.run(
            lambda _: work(executor.pool), [executor], volumes=[handle.name]
        )

    async def inspect(self, handle: Handle, work: Callable[[Pool], _Result]) -> _Result:
        """Run quick work that changes nothing, and so needs no volume's lock."""
        executor = self.pools.holding(handle)
        return await self.locks.run(lambda _: work(executor.pool), [executor])

    def locate(self, source: ContentSource) -> PoolExecutor:
        """The pool that holds a copy's source."""
        try:
            executor = self.pools.holding(source.handle)
        except Unavailable:
            raise NotFound(f"The source {source.handle} is not on this node.") from None
        executor.pool.existing(source.handle, snapshot=source.snapshot)
        return executor

    async def stop(self) -> None:
        """End the copies, so that none leaves its source frozen until the next start."""
        await self.operations.stop_all("The driver is stopping.", _STOP_TIMEOUT_SECONDS)
