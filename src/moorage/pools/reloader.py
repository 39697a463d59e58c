"""Keeps the pools in step with the pools file and the node's labels."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from moorage.pools import pools_file
from moorage.pools.manager import PoolManager
from moorage.pools.spec import PoolSpec
from moorage.util.errors import Invalid

log = logging.getLogger(__name__)

# Polled, because a ConfigMap changes by swapping a symlink, which a watch on the file would miss.
_POLL_SECONDS = 1


class Reloader:
    def __init__(
        self, path: Path, manager: PoolManager, labels: Callable[[], Mapping[str, str]]
    ) -> None:
        self._path, self._manager, self._labels = path, manager, labels
        self._specs = pools_file.read(path, manager.kinds)
        self._in_force: tuple[list[PoolSpec], Mapping[str, str]] | None = None

    async def start(self) -> None:
        await self._apply(self._specs)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            complaint = ""
            try:
                specs = await asyncio.to_thread(pools_file.read, self._path, self._manager.kinds)
                await self._apply(specs)
            except Invalid as error:
                complaint = f"{error} The last good pools file stays in force."
            if complaint != self._manager.complaint:
                log.log(
                    logging.ERROR if complaint else logging.INFO, complaint or "Pools file mended."
                )
                self._manager.complaint = complaint
                self._manager.changes.notify()

    async def _apply(self, specs: list[PoolSpec]) -> None:
        wanted = specs, dict(self._labels())
        if wanted != self._in_force:
            await self._manager.configure(*wanted)
            self._in_force = wanted
