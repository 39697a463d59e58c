"""Gives a pool threads of its own, so that a stuck disk delays no other pool."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from moorage.pools.pool import Pool
from moorage.pools.sizing import PoolStatus
from moorage.pools.spec import PoolSpec
from moorage.util.aio import wait_for_event
from moorage.util.errors import Busy, Unavailable
from moorage.volumes import delete
from moorage.volumes.operations import Progress

log = logging.getLogger(__name__)

_THREADS = 8
_COPIES_AT_ONCE = _BRANCHES_AT_ONCE = _REMOVALS_AT_ONCE = 4
_STUCK_SECONDS = 30
_COALESCE_SECONDS = 0.1
_DRAIN_SECONDS = 2  # how long a working pool holds up new operations in order to be opened again
_REMOVAL_TIMEOUT_SECONDS = 2
_REMOVAL_RETRY_SECONDS = 5

_Result = TypeVar("_Result")


class PoolExecutor:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.spec = pool.spec  # as the pools file has it; the pool catches up
        self.settled = asyncio.Event()  # the pool has been tried with this spec
        # Slow work queues by its kind. It has threads of its own, so mounts never wait for it.
        self.copies = asyncio.Semaphore(_COPIES_AT_ONCE)
        self.branches = asyncio.Semaphore(_BRANCHES_AT_ONCE)
        self._removal_turns = asyncio.Semaphore(_REMOVALS_AT_ONCE)
        slow_threads = _COPIES_AT_ONCE + _BRANCHES_AT_ONCE + _REMOVALS_AT_ONCE
        self._slow = ThreadPoolExecutor(slow_threads, f"pool-{pool.spec.name}-slow")
        self._quick = ThreadPoolExecutor(_THREADS, f"pool-{pool.spec.name}")
        self._upkeep = ThreadPoolExecutor(1, f"pool-{pool.spec.name}-upkeep")
        self._removals: dict[str, asyncio.Task[None]] = {}
        self._users: list[Progress] = []
        self._slow_users: list[Progress] = []  # those that the last reopening gave up waiting for
        self._forget_token = ""
        self._announced: PoolStatus | None = None
        self._reopening = False
        self._turn = asyncio.Condition()
        self._wake = asyncio.Event()
        loop = asyncio.get_running_loop()
        pool.on_change = lambda: loop.call_soon_threadsafe(self._wake.set)

    def configure(self, spec: PoolSpec, *, retired: bool) -> None:
        self.spec, self.pool.retired = spec, retired
        self._wake.set()

    def forget(self, token: str) -> None:
        self._forget_token = token
        self._wake.set()

    async def run(self, operation: Callable[[Pool], _Result]) -> _Result:
        """The caller must not be cancelled, because the thread can't be."""
        self.pool.require_open()
        async with self._turn:
            await self._turn.wait_for(lambda: not self._reopening)
        async with self.kept_open(Progress()):
            return await asyncio.wrap_future(self._quick.submit(operation, self.pool))

    async def run_slowly(self, work: Callable[[], _Result]) -> _Result:
        """The caller has a turn from one of the queues, and keeps open the pools that it uses."""
        return await asyncio.wrap_future(self._slow.submit(work))

    @contextlib.asynccontextmanager
    async def kept_open(self, progress: Progress) -> AsyncIterator[None]:
        """The pool isn't opened again meanwhile. If it needs to be, the work is told to stop."""
        self.pool.require_open()
        if self._reopening:
            raise Busy(f"Pool {self.spec.name} is being opened again.")
        self._users.append(progress)
        try:
            yield
        finally:
            async with self._turn:
                self._users.remove(progress)
                self._turn.notify_all()
            if progress in self._slow_users:
                self._slow_users.remove(progress)
                self._wake.set()

    async def measure(self) -> PoolStatus:
        if not self.pool.status.open:
            return self.pool.status
        return await asyncio.wrap_future(self._upkeep.submit(self.pool.refresh))

    async def removed(self, name: str) -> None:
        """Give a deleted volume a moment to go. A long wipe goes on in the background."""
        self._start_removals()
        if removal := self._removals.get(name):
            await asyncio.wait([removal], timeout=_REMOVAL_TIMEOUT_SECONDS)

    async def keep(self, announce: Callable[[], None]) -> None:
        """Keep the pool open and its status fresh, until it is retired and empty."""
        while not (self.pool.retired and self.pool.empty and not self._users):
            try:
                await self._tend(announce)
            except Exception as error:  # shown as the pool's health, and tried again
                self.pool.fail(error)
            self.settled.set()
            self._announce_change(announce)
            await asyncio.sleep(_COALESCE_SECONDS)
            await wait_for_event(self._wake, self.pool.backend.poll_seconds)

    async def close(self) -> None:
        self.pool.fail(Unavailable("It is no longer in the pools file."))
        await asyncio.wrap_future(self._upkeep.submit(self.pool.close))
        for threads in (self._quick, self._slow, self._upkeep):
            threads.shutdown(wait=False)

    async def _tend(self, announce: Callable[[], None]) -> None:
        changed = self.pool.spec != self.spec or self._must_forget()
        stale = not self.pool.status.open or (changed and not self._slow_users)
        self.pool.outdated = changed and bool(self._slow_users)
        step = asyncio.ensure_future(self._reopen() if stale else self._refresh())
        if not (await asyncio.wait([step], timeout=_STUCK_SECONDS))[0]:
            self.pool.fail(Unavailable(f"Its storage hasn't answered in {_STUCK_SECONDS} s."))
            self._announce_change(announce)
        await step
        self._start_removals()

    async def _refresh(self) -> None:
        """A pool that held nothing is replaced by what is in its place, before anyone is told."""
        if not (await self.measure()).open and not self.pool.identity.expected:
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
                reopen = functools.partial(self.pool.reopen, self.spec, forget=self._must_forget())
                await asyncio.wrap_future(self._upkeep.submit(reopen))
        finally:
            async with self._turn:
                self._reopening = False
                self._turn.notify_all()

    async def _drain(self) -> bool:
        """Whether the pool's users have gone. One stuck volume must not hold up all the others."""
        for progress in self._users:
            progress.stop(f"Pool {self.spec.name} is being opened again.")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS if self.pool.status.open else None):
                async with self._turn:
                    await self._turn.wait_for(lambda: not self._users)
        self._slow_users = list(self._users)
        return not self._users

    def _start_removals(self) -> None:
        for volume in self.pool.volumes() if self.pool.status.open else ():
            if volume.state == "deleting" and volume.name not in self._removals:
                self._removals[volume.name] = asyncio.create_task(self._remove(volume.name))

    async def _remove(self, name: str) -> None:
        progress = Progress()

        def remove() -> None:
            if (volume := self.pool.record(name)) and volume.state == "deleting":
                delete.wipe_and_remove(self.pool, volume, progress)

        try:
            async with self._removal_turns, self.kept_open(progress):
                await self.run_slowly(remove)
        except Busy:
            pass  # it starts again once the pool is open
        except Exception as error:
            trouble = f"The deleted volume {name} still takes space. {error}"
            if self.pool.delete_errors.get(name) != trouble:
                log.warning("%s", trouble)
            self.pool.delete_errors[name] = trouble
            await asyncio.sleep(_REMOVAL_RETRY_SECONDS)
        finally:
            del self._removals[name]
            self._wake.set()
