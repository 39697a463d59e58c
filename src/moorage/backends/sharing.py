"""Counts the blocks that a file pool's images hold, with those that they share counted once.

A volume's snapshots, in order, and then the volume form a chain. A block stays in a chain from
when it is written until it is overwritten, so the chain holds what each image has that the next
lacks, and all of the last. Only the newest snapshot's part changes as the volume is written to.
A chain that began as a copy shares blocks with older chains, and those are all in its first image.

A figure that is old or missing makes the total too low, never too high, so the pool errs towards
promising less.
"""

import contextlib
import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.host import extents
from moorage.host.extents import Extent
from moorage.host.files import opened
from moorage.pools.record import Volume

_STEP_SECONDS = 0.25
# Writes make a figure old. It is counted again after this long, or this many times its cost.
_MIN_RECOUNT_SECONDS, _RECOUNT_FACTOR = 30, 100

_Key = tuple[str, int]  # a name and a time of creation, since a name can be used again
_Chain = list[Volume]
_Counting = Generator[None, None, int]  # it yields after each image that it has read


class _Figure(NamedTuple):
    size: int
    compared_with: int  # a hash of the other images' keys
    modified: int  # the time of the last write to the volume that it depends on
    next_count: float


class Sharing:
    """One pool's figures. `count` is for one thread, and the others may read meanwhile."""

    def __init__(self, image: Callable[[Volume], Path]) -> None:
        self._image = image
        self._own: dict[_Key, _Figure] = {}  # by snapshot: what the next image lacks
        self._inherited: dict[_Key, _Figure] = {}  # by a chain's eldest: what older chains have
        self._work: Iterator[None] = iter(())

    def total(self, volumes: Iterable[Volume], blocks: Callable[[Volume], int]) -> int:
        """A lower bound on the bytes that these hold. `blocks` gives a volume's own count."""
        total = 0
        for index, chain in enumerate(_chains(volumes)):
            held = sum(self.held_by(one) if one.snapshot else blocks(one) for one in chain)
            if index and _eldest(chain).source:
                known = self._inherited.get(_key(_eldest(chain)))
                held -= known.size if known else chain[0].size
            total += max(0, held)
        return total

    def held_by(self, snapshot: Volume) -> int:
        known = self._own.get(_key(snapshot))
        return known.size if known else 0

    def count(self, volumes: Iterable[Volume]) -> None:
        """Work for a moment on the figures that are out of date. The next call goes on."""
        deadline = time.monotonic() + _STEP_SECONDS
        for fresh in (False, True):
            if fresh:
                self._work = self._counting(_chains(volumes))
            for _ in self._work:
                if time.monotonic() > deadline:
                    return

    def _counting(self, chains: list[_Chain]) -> Iterator[None]:
        present = {_key(one) for chain in chains for one in chain}
        self._own = {key: one for key, one in self._own.items() if key in present}
        self._inherited = {key: one for key, one in self._inherited.items() if key in present}
        for index, chain in enumerate(chains):
            for one, following in itertools.zip_longest(chain, chain[1:]):
                if one.snapshot:
                    others = [following] if following else []
                    work = self._only_in(one, others)
                    yield from self._update(self._own, one, others, following, work)
            eldest, first = _eldest(chain), chain[0]
            known = self._inherited.get(_key(eldest))
            if index and eldest.source and not (known and not known.size):
                older = [one for earlier in chains[:index] for one in earlier]
                # All that a restore inherited is in its snapshot, for as long as that lasts.
                older = [one for one in older if one.snapshot and one.id == eldest.source] or older
                work = self._in_common(first, older)
                yield from self._update(self._inherited, eldest, [first, *older], first, work)

    def _update(
        self,
        figures: dict[_Key, _Figure],
        owner: Volume,
        others: Sequence[Volume],
        written_to: Volume | None,
        work: _Counting,
    ) -> Iterator[None]:
        with contextlib.suppress(FileNotFoundError):  # removed as we look
            live = written_to if written_to and not written_to.snapshot else None
            modified = self._image(live).lstat().st_mtime_ns if live else 0
            compared_with, known = hash(tuple(map(_key, others))), figures.get(_key(owner))
            same = known and known.compared_with == compared_with
            if (
                known
                and same
                and (known.modified == modified or time.monotonic() < known.next_count)
            ):
                return
            started = time.thread_time()
            size = yield from work
            pause = max(_MIN_RECOUNT_SECONDS, _RECOUNT_FACTOR * (time.thread_time() - started))
            figures[_key(owner)] = _Figure(size, compared_with, modified, time.monotonic() + pause)

    def _only_in(self, one: Volume, others: Sequence[Volume]) -> _Counting:
        left: Iterable[Extent] = self._extents(one)
        for other in others:
            left = extents.Stored(extents.only_in(left, self._extents(other)))
            yield
        return extents.total(left)

    def _in_common(self, one: Volume, others: Sequence[Volume]) -> _Counting:
        if not one.snapshot:  # it shares with no snapshot of its own, so the kernel's mark will do
            size = extents.total(self._extents(one, extents.shared))
            yield
            return size
        return extents.total(self._extents(one)) - (yield from self._only_in(one, others))

    def _extents(
        self, volume: Volume, read: Callable[[int], Iterator[Extent]] = extents.allocated
    ) -> Iterator[Extent]:
        with opened(self._image(volume), os.O_RDONLY | os.O_NOFOLLOW) as fd:
            yield from read(fd)


def _chains(volumes: Iterable[Volume]) -> list[_Chain]:
    """The chains of those that are ready, the oldest first."""
    ready = sorted((one for one in volumes if one.state == "ready"), key=lambda one: one.created)
    live = {one.id: one for one in ready if not one.snapshot}
    chains: dict[object, _Chain] = defaultdict(list)
    for one in ready:
        source = live.get(one.source or "")
        if not one.snapshot:
            chains[one.id].append(one)
        elif source and source.created <= one.created:
            chains[source.id].insert(-1, one)
        else:  # its volume is gone, though another may have its name
            chains[one.source, "gone"].append(one)
    return list(chains.values())


def _eldest(chain: _Chain) -> Volume:
    return chain[0] if chain[-1].snapshot else chain[-1]


def _key(volume: Volume) -> _Key:
    return volume.name, volume.created
