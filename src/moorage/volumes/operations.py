"""Work that may outlast the request for it. A repeated request joins the work that is running."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from moorage.pools.record import Volume
from moorage.util.errors import Busy

TIMEOUT_SECONDS = 30
# So that the next try hears of a failure, instead of repeating an hour's work to meet it again.
_FAILURE_KEPT_SECONDS = 600


class Progress:
    """A job's thread calls it with how far it has come, and is stopped by its raising."""

    def __init__(self) -> None:
        self.done = self.total = 0
        self.doing = ""
        self._reason = ""

    @property
    def share(self) -> float:
        return min(1, self.done / self.total) if self.total else 0

    def begin(self, doing: str, total: int, done: int = 0) -> None:
        self.doing, self.total, self.done = doing, total, done

    def __call__(self, done: int) -> None:
        if self._reason:
            raise Busy(self._reason)
        self.done = done

    def stop(self, reason: str) -> None:
        self._reason = reason


@dataclass
class _Job:
    request: object
    reads: str | None
    progress: Progress
    task: asyncio.Task[Volume]
    expiry: asyncio.TimerHandle | None = None


class Operations:
    """At most one for each volume's name."""

    def __init__(self) -> None:
        self._operations: dict[str, _Job] = {}

    async def run(
        self,
        name: str,
        request: object,
        work: Callable[[Progress], Coroutine[Any, Any, Volume]],
        reads: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> Volume:
        """Raises Busy if the work takes long. It goes on, whatever becomes of the caller."""
        while (job := self._operations.get(name)) and job.request != request:
            await self._wait(name, job)
        if job is None:
            progress = Progress()
            job = _Job(request, reads, progress, asyncio.create_task(work(progress)))
            self._operations[name] = job
            job.task.add_done_callback(lambda _: self._ended(name, job))
        await self._wait(name, job, timeout)
        return job.task.result()

    def reader_of(self, name: str) -> str | None:
        """What is being made from this volume or snapshot."""
        operations = list(self._operations.items())
        return next(
            (made for made, job in operations if job.reads == name and not job.task.done()), None
        )

    async def stop(self, name: str, reason: str) -> None:
        if job := self._operations.get(name):
            job.progress.stop(reason)
            await self._wait(name, job)

    async def stop_all(self, reason: str, timeout: float) -> None:
        for job in self._operations.values():
            job.progress.stop(reason)
        if tasks := [job.task for job in self._operations.values()]:
            await asyncio.wait(tasks, timeout=timeout)

    async def _wait(self, name: str, job: _Job, timeout: float = TIMEOUT_SECONDS) -> None:
        await asyncio.wait([job.task], timeout=timeout)
        if not job.task.done():
            progress = job.progress
            doing = progress.doing or f"Work on {name} is still running"
            raise Busy(
                f"{doing}: {int(100 * progress.share)}% done." if progress.total else f"{doing}."
            )
        self._forget(name, job)

    def _ended(self, name: str, job: _Job) -> None:
        if job.task.cancelled() or not job.task.exception():
            self._forget(name, job)
        elif self._operations.get(name) is job:
            loop = asyncio.get_running_loop()
            job.expiry = loop.call_later(_FAILURE_KEPT_SECONDS, self._forget, name, job)

    def _forget(self, name: str, job: _Job) -> None:
        if self._operations.get(name) is job:
            del self._operations[name]
        if job.expiry:  # or it would hold the failure's frames, and a copy's buffers with them
            job.expiry.cancel()
