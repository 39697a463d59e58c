"""Small tools for tasks that wait on one another."""

import asyncio
import contextlib
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Coroutine, Hashable, Iterable, Iterator
from typing import Any


async def forever() -> None:
    await asyncio.Event().wait()


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Return when the event is set or the time is up, and leave it clear."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):  # 3.11's `wait_for` can swallow a cancellation
            await event.wait()
    event.clear()


async def run_together(*loops: Coroutine[Any, Any, Any]) -> None:
    """Run the loops until one ends, then cancel the others and raise whatever it raised."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


class Broadcast:
    """A signal of change for any number of listeners. Changes may merge, but none is lost."""

    def __init__(self) -> None:
        self._listeners: set[asyncio.Event] = set()

    def notify(self) -> None:
        for listener in self._listeners:
            listener.set()

    @contextlib.contextmanager
    def listen(self) -> Iterator[asyncio.Event]:
        listener = asyncio.Event()
        self._listeners.add(listener)
        try:
            yield listener
        finally:
            self._listeners.remove(listener)


class KeyedLocks:
    """A lock for each key, kept only while someone holds or wants it."""

    def __init__(self, holders: int = 1) -> None:
        self._holders = holders  # how many may hold one key's lock at once
        self._locks: dict[Hashable, asyncio.Semaphore] = {}
        self._users: Counter[Hashable] = Counter()

    @contextlib.asynccontextmanager
    async def hold(self, key: Hashable, timeout: float | None = None) -> AsyncIterator[bool]:
        """Hold the key's lock and yield True, or yield False if it stays taken for `timeout`."""
        lock = self._locks.setdefault(key, asyncio.Semaphore(self._holders))
        self._users[key] += 1
        acquired = False
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    acquired = await lock.acquire()
            yield acquired
        finally:
            if acquired:
                lock.release()
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self._locks[key]

    @contextlib.asynccontextmanager
    async def hold_all(self, keys: Iterable[str]) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            for key in sorted(set(keys)):
                await stack.enter_async_context(self.hold(key))
            yield


class Throttle:
    """A rate limit that callers wait for: a burst at once, and then so many a second."""

    def __init__(self, rate: float, burst: int) -> None:
        self._rate, self._burst_seconds = rate, burst / rate
        self._due, self._lock = 0.0, threading.Lock()

    def take(self, amount: int = 1) -> float:
        """Count the amount, and return the seconds to wait for it. Any thread may call this."""
        with self._lock:
            now = time.monotonic()
            self._due = max(self._due, now - self._burst_seconds) + amount / self._rate
            return max(0, self._due - now)


class KeyedRateLimiter:
    """A rate limit for each key: a burst, then so many a second. It forgets idle keys."""

    def __init__(self, rate: float, burst: int) -> None:
        self._interval, self._burst_seconds = 1 / rate, (burst - 1) / rate
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def take(self, key: Hashable) -> bool:
        """Whether the key's limit allows one more now, which is then counted."""
        now = time.monotonic()
        while self._full_at and next(iter(self._full_at.values())) <= now:
            self._full_at.popitem(last=False)
        full_at = max(self._full_at.get(key, now), now)
        if full_at - now > self._burst_seconds:
            return False
        self._full_at[key] = full_at + self._interval
        self._full_at.move_to_end(key)
        return True
