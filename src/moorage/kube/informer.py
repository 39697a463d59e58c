"""A cache of one kind of object, kept current by listing and then watching."""

import asyncio
import contextlib
import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple

from moorage.kube.client import EVERYTHING, ApiError, Kind, Kube, Selector, Unreachable
from moorage.kube.objects import Key, Object
from moorage.util.aio import Broadcast, forever, run_together

log = logging.getLogger(__name__)

_WATCH_SECONDS = (300, 600)
_MIN_WATCH_SECONDS = 0.5
_ACCEPTED_SECONDS = 20  # a watch that lasts this long was not merely queued and then refused
_CATCH_UP_SECONDS = 30


class _Backoff(NamedTuple):
    first: float
    factor: float
    longest: float

    def pause(self, failures: int) -> float:
        """The seconds to wait after so many earlier failures, spread so that nodes don't align."""
        pause = min(self.longest, self.first * self.factor ** min(failures, 30))
        return random.uniform(pause / 2, pause)


_UNREACHABLE = _Backoff(0.5, 2, 5)  # trying a server that is down costs it nothing
_REFUSED = _Backoff(1.6, 2, 60)  # the same pauses as client-go's reflector
_NO_CRD = _Backoff(8, 1.2, 60)  # it grows slowly, since CRDs often follow soon after an install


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
        may_be_forbidden: bool = False,  # or for a role that was written before the kind existed
    ) -> None:
        self._absent = (404,) * optional + (403,) * may_be_forbidden
        self.synced = asyncio.Event()
        self._kube, self._kind, self._selector = kube, kind, selector
        self._objects: dict[Key, Kind] = {}
        self._indexes: list[Index[Kind]] = []
        self._handlers: list[Callable[[Kind | None, Kind | None], object]] = []
        self._version = ""
        self._advanced = Broadcast()
        self._failures: Counter[_Backoff] = Counter()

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
            await self._list()
        except ApiError as error:
            if error.code not in self._absent:
                raise

    async def run(self) -> None:
        # The first list is consistent, or this process could see less than the one before it did.
        refresh = self._list
        while True:
            try:
                await refresh()
                refresh = self._relist
                await self._follow()
            except ApiError as error:
                await self._wait_after(error)
            except Exception:
                log.exception("Watching %s failed.", self._kind.api.plural)
                await self._back_off(_REFUSED)

    async def _follow(self) -> None:
        """Watch the kind, resuming after each break or 429, until only a new list can be trusted.

        That is so after any outage: etcd may have been restored meanwhile, and a watch from a
        version that it hasn't reached would stay silent.
        """
        paused = False
        while True:
            started = time.monotonic()
            try:
                await run_together(self._watch(), self._once_accepted(check_etcd=paused))
                paused = paused and time.monotonic() - started < _ACCEPTED_SECONDS
            except ApiError as error:
                if error.code != 429:
                    raise
                paused = True
                await self._wait_after(error)
            await asyncio.sleep(started + _MIN_WATCH_SECONDS - time.monotonic())

    async def _once_accepted(self, *, check_etcd: bool) -> None:
        """End the back-off once the watch has lasted. Raises if a pause hid a restore of etcd."""
        await asyncio.sleep(_ACCEPTED_SECONDS)
        if check_etcd:
            seen = self._version
            newest = await self._kube.newest_version(self._kind, self._selector.namespace)
            if int(newest) < int(seen):
                raise ApiError(0, f"etcd has gone back from version {seen} to {newest}.")
        self._failures.clear()
        await forever()

    async def _wait_after(self, error: ApiError) -> None:
        # A starting API server forbids everything for a moment, which must not empty a cache.
        if error.code in self._absent and (error.code == 404 or not self._version):
            self._replace([])
            await self._back_off(_NO_CRD)
            return
        if error.code != 410:
            log.warning("Watching %s failed: %s", self._kind.api.plural, error)
        backoff = _UNREACHABLE if isinstance(error, Unreachable) else _REFUSED
        await self._back_off(backoff, error.retry_after)

    async def _back_off(self, backoff: _Backoff, at_least: float = 0) -> None:
        pause = max(at_least, backoff.pause(self._failures[backoff]))
        self._failures[backoff] += 1
        await asyncio.sleep(pause)

    async def _list(self) -> None:
        self._load(*await self._kube.list(self._kind, self._selector))

    async def _relist(self) -> None:
        expected = len(self._objects)
        self._load(*await self._kube.relist(self._kind, self._selector, self._version, expected))

    def _load(self, found: list[Kind], version: str) -> None:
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
