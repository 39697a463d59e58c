"""Work that may outlast the request for it. A repeated request joins the work that is running."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from moorage.pools.progress import Progress
from moorage.util.errors import Busy

_TIMEOUT_SECONDS = 30
# So that the next try hears of a failure, instead of repeating an hour's work to meet it again.
_FAILURE_KEPT_SECONDS = 600

_Result = TypeVar("_Result")


@dataclass
class _Operation:
    request: object
    progress: Progress
    task: asyncio.Task[Any]
    expiry: asyncio.TimerHandle | None = None


class Operations:
    """The running operations, at most one for each volume's name."""

    def __init__(self) -> None:
        self._operations: dict[str, _Operation] = {}

    async def run(
        self,
        name: str,
        request: object,
        work: Callable[[Progress], Coroutine[Any, Any, _Result]],
        timeout: float | None = None,
    ) -> _Result:
        """The work's result, or Busy if it takes long. It goes on whatever the caller does."""
        while (operation := self._operations.get(name)) and operation.request != request:
            await self._wait(name, operation)
        if operation is None:
            progress = Progress()
            operation = _Operation(request, progress, asyncio.create_task(work(progress)))
            self._operations[name] = operation
            operation.task.add_done_callback(lambda _: self._ended(name, operation))
        await self._wait(name, operation, timeout)
        result: _Result = operation.task.result()
        return result

    async def stop(self, name: str, reason: str) -> None:
        if operation := self._operations.get(name):
            operation.progress.stop(reason)
            await self._wait(name, operation)

    async def stop_all(self, reason: str, timeout: float) -> None:
        for operation in self._operations.values():
            operation.progress.stop(reason)
        if tasks := [operation.task for operation in self._operations.values()]:
            await asyncio.wait(tasks, timeout=timeout)

    async def _wait(self, name: str, operation: _Operation, timeout: float | None = None) -> None:
        await asyncio.wait([operation.task], timeout=timeout or _TIMEOUT_SECONDS)
        if not operation.task.done():
            progress = operation.progress
            doing = progress.doing or f"Work on {name} is still running"
            raise Busy(
                f"{doing}: {int(100 * progress.share)}% done." if progress.total else f"{doing}."
            )
        self._forget(name, operation)

    def _ended(self, name: str, operation: _Operation) -> None:
        if operation.task.cancelled() or not operation.task.exception():
            self._forget(name, operation)
        elif self._operations.get(name) is operation:
            loop = asyncio.get_running_loop()
            operation.expiry = loop.call_later(_FAILURE_KEPT_SECONDS, self._forget, name, operation)

    def _forget(self, name: str, operation: _Operation) -> None:
        if self._operations.get(name) is operation:
            del self._operations[name]
        if operation.expiry:  # or it would hold the failure's frames, and so a copy's buffers
            operation.expiry.cancel()
