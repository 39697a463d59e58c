"""A cache of one kind of object, kept current by listing and then watching."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic

from moorage.kube.client import EVERYTHING, ApiError, Kind, Kube, Selector
from moorage.kube.objects import Key, Object
from moorage.util.aio import Broadcast, run_together

log = logging.getLogger(__name__)

_WATCH_SECONDS = (300, 600)
_MIN_WATCH_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 5
_CATCH_UP_SECONDS = 30


class Index(Generic[Kind]):
    """The cached objects, by keys that a function gives for each."""

    def __init__(self, keys_of: Callable[[Kind], Iterable[Hashable]]) -> None:
        self._keys_of = keys_of
        self._found: dict[Hashable, dict[Key, Kind]] = {}

    def __getitem__(self, key: Hashable) -> list[Kind]:
        return list(self._found.get(key, {}).values())

    def update(self, old: Kind | None, new: Kind | None) -> None:
        if old:
            for key in filter(self._found.__contains__, self._keys(old)):
                self._found[key].pop(old.key, None)
                if not self._found[key]:
                    del self._found[key]
        if new:
            for key in self._keys(new):
                self._found.setdefault(key, {})[new.key] = new

    def _keys(self, cached: Kind) -> set[Hashable]:
        try:
            return set(self._keys_of(cached))
        except Exception:  # one odd object must not stop the cache for all the others
            log.exception("Indexing %s %s failed.", cached.api.kind, cached.key)
            return set()


class Informer(Generic[Kind]):
    """The cache. With a label selector, an object that leaves it may only have lost its label."""

    def __init__(
        self,
        kube: Kube,
        kind: type[Kind],
        selector: Selector = EVERYTHING,
        *,
        optional: bool = False,  # whether the kind counts as empty until its CRD is installed
    ) -> None:
        self.synced = asyncio.Event()
        self._kube, self._kind, self._selector, self._optional = kube, kind, selector, optional
        self._objects: dict[Key, Kind] = {}
        self._indexes: list[Index[Kind]] = []
        self._handlers: list[Callable[[Kind | None, Kind | None], object]] = []
        self._version = ""
        self._advanced = Broadcast()

    def __iter__(self) -> Iterator[Kind]:
        return iter(list(self._objects.values()))

    def get(self, key: Key) -> Kind | None:
        return self._objects.get(key)

    def named(self, name: str) -> Kind | None:
        return self._objects.get(Key("", name))

    def index(self, keys_of: Callable[[Kind], Iterable[Hashable]]) -> Index[Kind]:
        index = Index(keys_of)
        self._indexes.append(index)
        for cached in self:
            index.update(None, cached)
        return index

    def on_change(self, handler: Callable[[Kind | None, Kind | None], object]) -> None:
        """Call `handler(old, new)` for what is cached now, and after each change."""
        self._handlers.append(handler)
        for cached in self:
            self._call(handler, cached.key, None, cached)

    def on_object(self, handler: Callable[[Kind], object]) -> None:
        """Call `handler` as `on_change` does, with the object as last seen, even if it is gone."""
        self.on_change(lambda old, new: (latest := new or old) and handler(latest))

    async def catch_up(self, written: Object) -> None:
        """Wait until the cache shows this write, so that the next pass doesn't repeat it."""
        with contextlib.suppress(TimeoutError), self._advanced.listen() as advanced:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while int(self._version or 0) < int(written.metadata.resource_version):
                    await advanced.wait()
                    advanced.clear()

    async def fill(self) -> None:
        """Fill the cache with one list, for a command that only reads."""
        try:
            await self._relist()
        except ApiError as error:
            if not (self._optional and error.code == 404):
                raise

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                await self._relist()
                failures = 0
                await self._follow()
            except ApiError as error:
                if self._optional and error.code == 404:
                    self._replace([])
                elif error.code != 410:
                    log.warning("Watching %s failed: %s", self._kind.api.plural, error)
            except Exception:
                log.exception("Watching %s failed.", self._kind.api.plural)
            failures += 1
            pause = min(_MAX_PAUSE_SECONDS, 0.25 * 2 ** min(failures, 10))
            await asyncio.sleep(random.uniform(pause / 2, pause))

    async def _follow(self) -> None:
        """Watch the kind, resuming after each break, until only a new list can be trusted.

        That is so after any outage: etcd may have been restored meanwhile, and a watch from a
        version that it hasn't reached would stay silent.
        """
        while True:
            started = time.monotonic()
            await self._watch()
            await asyncio.sleep(started + _MIN_WATCH_SECONDS - time.monotonic())

    async def _relist(self) -> None:
        found, version = await self._kube.list(self._kind, self._selector)
        self._replace(found)
        self._advance(version)

    def _replace(self, found: list[Kind]) -> None:
        for key in self._objects.keys() - {listed.key for listed in found}:
            self._apply(key, None)
        for listed in found:
            if listed != self._objects.get(listed.key):
                self._apply(listed.key, listed)
        self.synced.set()

    async def _watch(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        changes = self._kube.watch(self._kind, self._selector, self._version, seconds)
        async for change, version, found in changes:
            if found:
                self._apply(found.key, None if change == "DELETED" else found)
            self._advance(version)

    def _advance(self, version: str) -> None:
        self._version = version
        self._advanced.notify()

    def _apply(self, key: Key, new: Kind | None) -> None:
        old = self._objects.get(key)
        if old and new and old.uid != new.uid:
            self._apply(key, None)
            old = None
        if new:
            self._objects[key] = new
        elif old:
            del self._objects[key]
        else:
            return
        for index in self._indexes:
            index.update(old, new)
        for handler in self._handlers:
            self._call(handler, key, old, new)

    def _call(self, handler: Callable[..., object], key: Key, *versions: Kind | None) -> None:
        try:
            handler(*versions)
        except Exception:  # one odd object must not stop the cache for all the others
            log.exception("Handling %s %s failed.", self._kind.api.kind, key)


async def run_when_synced(
    informers: Sequence[Informer[Any]], work: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Run the informers, and the work once all of them have listed."""

    async def wait_then_work() -> None:
        for informer in informers:
            await informer.synced.wait()
        await work()

    await run_together(*(informer.run() for informer in informers), wait_then_work())
