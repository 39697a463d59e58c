"""The one place where work on a volume takes its locks, always in this order:

1. The volume's operation, for work that may outlast its request. `operations.py` takes this one.
2. A turn in one of the pool's queues, for slow work.
3. The volumes' locks, by name. A copy takes only its source's, as nothing else can use the new one.
4. The pool, as in use. Only the first pool is waited for.

The work then runs on a thread. There it may take 5, the pool's budget; 6, the backend's own lock;
and 7, those of the pool's status and the registry, which are held only for a moment.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TypeVar

from moorage.pools.executor import PoolExecutor, Queue
from moorage.pools.progress import Progress
from moorage.util.aio import KeyedLocks
from moorage.util.errors import Busy

# Two pods that start together shouldn't send one of them into kubelet's back-off.
LOCK_TIMEOUT_SECONDS = 2
SOURCE_TIMEOUT_SECONDS = 120

_Result = TypeVar("_Result")
# Gives up the volume's lock before the work has ended.
Release = Callable[[], object]


@dataclass(eq=False)
class SourceReader:
    """A copy that is waiting or running. Its source can't be deleted or expanded meanwhile."""

    source: str
    target: str


class Locks:
    """The node's locks on volumes, and the list of the copies that are reading them."""

    def __init__(self) -> None:
        self._volumes = KeyedLocks()
        self._readers: list[SourceReader] = []

    async def run(
        self,
        work: Callable[[Release], _Result],
        pools: Sequence[PoolExecutor] = (),
        *,
        volumes: Collection[str] = (),
        timeout: float | None = LOCK_TIMEOUT_SECONDS,
        queue: Queue | None = None,
        progress: Progress | None = None,
        threads: Executor | None = None,
    ) -> _Result:
        """Run the work with these locks, by default on a thread of the first pool."""
        loop, released = asyncio.get_running_loop(), asyncio.Event()
        progress = progress or Progress()
        threads = threads or (pools[0].slow_threads if queue else pools[0].quick_threads)

        async def locked() -> _Result:
            async with contextlib.AsyncExitStack() as held, contextlib.AsyncExitStack() as lock:
                if queue:
                    await held.enter_async_context(pools[0].queues[queue])
                for volume in sorted(volumes):
                    if not await lock.enter_async_context(self._volumes.hold(volume, timeout)):
                        raise Busy(f"An earlier operation on volume {volume} is still running.")
                for pool in dict.fromkeys(pools):
                    await held.enter_async_context(pool.in_use(progress, may_wait=pool is pools[0]))
                running = loop.run_in_executor(
                    threads, work, lambda: loop.call_soon_threadsafe(released.set)
                )
                running.add_done_callback(lambda _: released.set())
                await released.wait()
                await lock.aclose()
                return await running

        # A caller's timeout cancels nothing: a thread can't be cancelled, so it keeps its locks.
        return await asyncio.shield(locked())

    @contextlib.contextmanager
    def reading(self, source: str, target: str) -> Iterator[SourceReader]:
        self._readers.append(reader := SourceReader(source, target))
        try:
            yield reader
        finally:
            self._readers.remove(reader)

    def reader_of(self, source: str) -> str | None:
        """The name of a volume or snapshot that is being copied from this one."""
        return next((one.target for one in list(self._readers) if one.source == source), None)
