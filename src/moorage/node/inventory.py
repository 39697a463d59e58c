"""Follows the driver's inventory, at a rate that the API server can bear."""

import asyncio
import logging
import time
from collections.abc import Callable

from moorage.csi.client import DriverClient
from moorage.csi.proto import inventory_pb2
from moorage.util.aio import run_together
from moorage.util.quantity import MiB

log = logging.getLogger(__name__)

# Between reports. It doubles for as long as the changes keep coming.
_MIN_PAUSE, _MAX_PAUSE = 0.25, 1.0
# A new volume is charged for, and finished a moment later. One report will do for both.
_DEBOUNCE_SECONDS = 0.1
# A filesystem frees a deleted file's blocks a moment later, so figures are exact for a while.
_EXACT_SECONDS = 5
_MIN_DRIFT, _MAX_DRIFT = MiB, 256 * MiB


def same_contents(old: inventory_pb2.Report, new: inventory_pb2.Report) -> bool:
    """Whether two reports differ in nothing but free space."""

    def without_space(report: inventory_pb2.Report) -> inventory_pb2.Report:
        bare = inventory_pb2.Report()
        bare.CopyFrom(report)
        for pool in bare.pools:
            pool.total_bytes = pool.free_bytes = pool.max_volume_bytes = 0
        return bare

    return without_space(old) == without_space(new)


def drifted(old: inventory_pb2.Pool, new: inventory_pb2.Pool) -> bool:
    """Whether free space moved by 1%. On a shared filesystem it moves with every log line."""
    tolerance = min(max(old.total_bytes // 100, _MIN_DRIFT), _MAX_DRIFT)
    return abs(new.free_bytes - old.free_bytes) >= tolerance


class Inventory:
    def __init__(self, client: DriverClient) -> None:
        self.report = inventory_pb2.Report()
        self.ready = asyncio.Event()
        self._client = client
        self._latest = self.report
        self._arrived = asyncio.Event()
        self._listeners: list[Callable[[], object]] = []

    def on_change(self, listener: Callable[[], object]) -> None:
        """Call the listener for the report that is there now, and after each new one."""
        self._listeners.append(listener)
        if self.ready.is_set():
            listener()

    async def run(self) -> None:
        await run_together(self._receive(), self._notify())

    async def _receive(self) -> None:
        async for report in self._client.watch_inventory():
            self._latest = report
            self._arrived.set()

    async def _notify(self) -> None:
        exact_until, pause = 0.0, _MIN_PAUSE
        while True:
            if not self._arrived.is_set():
                await self._arrived.wait()
                await asyncio.sleep(_DEBOUNCE_SECONDS)
            self._arrived.clear()
            old, new = self.report, self._latest
            if not self.ready.is_set() or not same_contents(old, new):
                exact_until = time.monotonic() + _EXACT_SECONDS
            if time.monotonic() < exact_until or any(map(drifted, old.pools, new.pools)):
                self.report = new
                self.ready.set()
                for listener in self._listeners:
                    try:
                        listener()
                    except Exception:  # one odd volume must not stop the reports of the others
                        log.exception("Handling the inventory failed.")
                await asyncio.sleep(pause)
                busy = self._arrived.is_set()
                pause = min(2 * pause, _MAX_PAUSE) if busy else _MIN_PAUSE
