"""A pool's own threads, so that a stuck disk delays no other pool, and the loop of its upkeep."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto

from moorage.pools.pool import Pool
from moorage.pools.progress import Progress
from moorage.pools.spec import PoolSpec
from moorage.pools.status import Health, PoolStatus
from moorage.util.aio import wait_for_event
from moorage.util.errors import Busy, Unavailable

_QUICK_THREADS = 8
_MAX_RUNNING_PER_QUEUE = 4
_STALL_SECONDS = 30
_COALESCE_SECONDS = 0.1
_MIN_POLL_SECONDS = 0.04
_DRAIN_SECONDS = 2  # how long a working pool holds up new operations in order to be opened again


class Queue(Enum):
    """The kinds of slow work. Each waits only for its own kind, and mounts wait for none."""

    CLONE = auto()
    COPY = auto()
    EXPAND = auto()
    REFRESH = auto()
    REMOVE = auto()


class PoolExecutor:
    """The asyncio side of a pool. `volumes/locks.py` is the way to run anything on its threads."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.next_spec: PoolSpec | None = None  # from the pools file, until the pool has it
        self.tried = asyncio.Event()  # to open the pool
        self.queues = {queue: asyncio.Semaphore(_MAX_RUNNING_PER_QUEUE) for queue in Queue}
        name = f"pool-{pool.spec.name}"
        self.quick_threads = ThreadPoolExecutor(_QUICK_THREADS, name)
        self.slow_threads = ThreadPoolExecutor(_MAX_RUNNING_PER_QUEUE * len(Queue), f"{name}-slow")
        self._upkeep_thread = ThreadPoolExecutor(1, f"{name}-upkeep")
        self._users: list[Progress] = []
        self._slow_users: list[Progress] = []  # those that the last reopening gave up waiting for
        self._forget_token = ""
        self._announced: PoolStatus | None = None
        self._after_upkeep: Callable[[], None] = lambda: None
        self._reopening = False
        self._changed = asyncio.Condition()  # the users, or whether it is reopening
        self._wake = asyncio.Event()
        loop = asyncio.get_running_loop()
        pool.on_change = lambda: loop.call_soon_threadsafe(self._wake.set)

    def configure(self, spec: PoolSpec | None) -> None:
        """Give the pool its entry in the pools file, or retire it if it has none."""
        self.next_spec, self.pool.retired = spec, spec is None
        self._wake.set()

    def forget(self, token: str) -> None:
        self._forget_token = token
        self._wake.set()

    @contextlib.asynccontextmanager
    async def in_use(self, progress: Progress, *, may_wait: bool) -> AsyncIterator[None]:
        """Keep the pool from being opened again. If it needs to be, the work is told to stop."""
        self.pool.require_usable()
        if self._reopening and not may_wait:
            raise Busy(f"Pool {self.pool.spec.name} is being opened again.")
        async with self._changed:
            await self._changed.wait_for(lambda: not self._reopening)
            self.pool.require_usable()
            self._users.append(progress)
        try:
            yield
        finally:
            async with self._changed:
                self._users.remove(progress)
                self._changed.notify_all()
            if progress in self._slow_users:
                self._slow_users.remove(progress)
                self._wake.set()

    async def measure(self) -> PoolStatus:
        """A fresh status, or the last one if the pool is in no state to be waited for."""
        if self.pool.status.usable:
            await self._upkeep(self.pool.refresh)
            self._after_upkeep()
        return self.pool.status

    async def run(self, announce: Callable[[], None], after_upkeep: Callable[[], None]) -> None:
        """Keep the pool open and its status fresh, until it is retired and empty."""
        self._after_upkeep = after_upkeep
        while not (self.pool.retired and self.pool.empty and not self._users):
            try:
                step = asyncio.ensure_future(self._refresh_or_reopen())
                if not (await asyncio.wait([step], timeout=_STALL_SECONDS))[0]:
                    stall = Unavailable(f"Its storage hasn't answered in {_STALL_SECONDS} s.")
                    self.pool.fail(stall, Health.STALLED)
                    self._announce_change(announce)
                await step
                after_upkeep()
            except Exception as error:  # shown as the pool's health, and tried again
                self.pool.fail(error)
            self.tried.set()
            self._announce_change(announce)
            pause = max(self.pool.poll_seconds, _MIN_POLL_SECONDS)
            await asyncio.sleep(min(pause, _COALESCE_SECONDS))
            await wait_for_event(self._wake, max(0, pause - _COALESCE_SECONDS))

    async def close(self) -> None:
        self.pool.fail(Unavailable("It is no longer in the pools file."))
        await self._upkeep(self.pool.close)
        for threads in (self.quick_threads, self.slow_threads, self._upkeep_thread):
            threads.shutdown(wait=False)

    async def _refresh_or_reopen(self) -> None:
        pool = self.pool
        if self.next_spec == pool.spec:
            self.next_spec = None
        changed = self.next_spec is not None or self._must_forget()
        pool.outdated = changed and bool(self._slow_users)
        if pool.status.health is not Health.CLOSED and (pool.outdated or not changed):
            await self._upkeep(pool.refresh)
            # A pool that held nothing is replaced by what is in its place, before anyone is told.
            if pool.status.usable or pool.identity.expected:
                return
        await self._reopen()

    def _announce_change(self, announce: Callable[[], None]) -> None:
        if self.pool.status != self._announced:
            self._announced = self.pool.status
            announce()

    def _must_forget(self) -> bool:
        return bool(self._forget_token) and self._forget_token == self.pool.status.forget_token

    async def _reopen(self) -> None:
        self._reopening = True
        try:
            if await self._drain():
                spec, forget = self.next_spec or self.pool.spec, self._must_forget()
                await self._upkeep(functools.partial(self.pool.reopen, spec, forget=forget))
        finally:
            async with self._changed:
                self._reopening = False
                self._changed.notify_all()

    async def _drain(self) -> bool:
        """Whether the pool's users have gone. One stuck volume must not hold up all the others."""
        for progress in self._users:
            progress.stop(f"Pool {self.pool.spec.name} is being opened again.")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS if self.pool.status.usable else None):
                async with self._changed:
                    await self._changed.wait_for(lambda: not self._users)
        self._slow_users = list(self._users)
        return not self._users

    async def _upkeep(self, work: Callable[[], object]) -> None:
        await asyncio.wrap_future(self._upkeep_thread.submit(work))
