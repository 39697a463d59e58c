"""A work queue of keys. A reconciler looks at the present state of a key, never at an event."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from moorage.kube.client import ApiError
from moorage.util import metrics
from moorage.util.aio import KeyedLocks
from moorage.util.errors import MoorageError
from moorage.util.text import shorten

log = logging.getLogger(__name__)

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class QueueOptions:
    workers: int = 16
    first_retry: float = 0.25
    longest_retry: float = 30
    # Every call has a deadline, so a pass that takes this long waits on something it shouldn't.
    stuck_after: float = 900

    def pause(self, failures: int) -> float:
        return min(self.longest_retry, self.first_retry * 2.0 ** min(failures - 1, 30))


DEFAULT_OPTIONS = QueueOptions()

_running_queues: set["WorkQueue[Any]"] = set()


def stuck() -> str | None:
    """The health probe's message, if any of this process's queues is stuck."""
    names = sorted(queue.name for queue in _running_queues if queue.is_stuck())
    return f"These queues are stuck: {', '.join(names)}." if names else None


class WorkQueue(Generic[_Key]):
    """A queue that runs `reconcile(key)` after each `add`, and never twice at once for one key.

    `reconcile` returns None, or the seconds after which to look again. If it raises, it is retried
    with a back-off. Each partition has its own workers, so one that is stuck delays no other.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[_Key], Awaitable[float | None]],
        options: QueueOptions = DEFAULT_OPTIONS,
        partition_of: Callable[[_Key], Hashable] = lambda key: None,
    ) -> None:
        self.name, self._reconcile, self._options = name, reconcile, options
        self._partition_of, self._partitions = partition_of, KeyedLocks(options.workers)
        self._ready: asyncio.Queue[_Key] = asyncio.Queue()
        self._wanted: set[_Key] = set()
        self._running: dict[_Key, float] = {}  # and since when
        self._timers: dict[_Key, asyncio.TimerHandle] = {}
        self._failures: Counter[_Key] = Counter()
        self._adds = metrics.QUEUE_ADDS.labels(name)
        self._retries = metrics.QUEUE_RETRIES.labels(name)

    def add(self, key: _Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._wanted:
            self._wanted.add(key)
            self._adds.inc()
            if key not in self._running:
                self._ready.put_nowait(key)

    def add_after(self, key: _Key, seconds: float) -> None:
        """Add the key later. Of two times set for one key, the earlier stands."""
        loop = asyncio.get_running_loop()
        # uvloop gives a handle with no `when` for a time that has already come.
        seconds = max(seconds, 0.01)
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(seconds, self.add, key)

    async def run(self) -> None:
        metrics.QUEUE_DEPTH.labels(self.name).set_function(lambda: len(self._wanted))
        metrics.QUEUE_LONGEST.labels(self.name).set_function(self.longest_running)
        _running_queues.add(self)
        try:
            async with asyncio.TaskGroup() as passes:
                while True:
                    passes.create_task(self._pass(await self._ready.get()))
        finally:
            _running_queues.remove(self)
            metrics.QUEUE_DEPTH.remove(self.name)
            metrics.QUEUE_LONGEST.remove(self.name)
            for timer in self._timers.values():
                timer.cancel()

    def is_stuck(self) -> bool:
        return self.longest_running() > self._options.stuck_after

    def longest_running(self) -> float:
        now = time.monotonic()
        return now - min(self._running.values(), default=now)

    async def _pass(self, key: _Key) -> None:
        async with self._partitions.hold(self._partition(key)):
            self._wanted.remove(key)
            self._running[key] = time.monotonic()
            again = await self._attempt(key)
            del self._running[key]
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif again is not None:
                self.add_after(key, again)
            # A pass that never waits would otherwise keep the whole loop to itself.
            await asyncio.sleep(0)

    def _partition(self, key: _Key) -> Hashable:
        try:
            return self._partition_of(key)
        except Exception:  # one odd object must not stop the queue for all the others
            log.exception("Queue %s, %s: its partition is unknown.", self.name, shorten(str(key)))
            return None

    async def _attempt(self, key: _Key) -> float | None:
        try:
            again = await self._reconcile(key)
        except Exception as error:
            routine = isinstance(error, ApiError) and error.outdated
            level = logging.DEBUG if routine else logging.WARNING
            unforeseen = None if isinstance(error, MoorageError) else error
            fields = {"queue": self.name, "key": shorten(str(key))}
            line = f"Queue {self.name}, {fields['key']}: {shorten(str(error))}"
            log.log(level, "%s", line, exc_info=unforeseen, extra={"fields": fields})
            self._failures[key] += 1
            self._retries.inc()
            return self._options.pause(self._failures[key])
        self._failures.pop(key, None)
        return again
