"""Counts the blocks that snapshots hold, with those that are shared counted once.

A volume's snapshots, in order, and then the volume form a chain. A block stays in a chain from
when it is written until it is overwritten, so the chain holds what each member has that the next
lacks, and all of the last. Only the newest snapshot's part changes as the volume is written to.
A chain that began as a copy shares blocks with older chains, and those are all in its first member.

A figure that is old or missing is too low, never too high. So a pool errs towards promising less,
and towards keeping its snapshots.
"""

import contextlib
import itertools
import os
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.host import extents
from moorage.host.commands import CommandFailed
from moorage.host.extents import Extent
from moorage.host.files import opened
from moorage.pools.record import Volume
from moorage.pools.snapshot_space import histories

_STEP_SECONDS = 0.25
_SETTLE_NANOSECONDS = 10**9
# Writes make a figure old. It is counted again after this long, or this many times its cost.
_MIN_RECOUNT_SECONDS, _RECOUNT_FACTOR = 30, 100

_Key = tuple[str, int]  # a name and a time of creation, since a name can be used again
_Chain = list[Volume]
Counting = Generator[None, None, int]  # it yields between the images that it reads


class _Figure(NamedTuple):
    size: int
    compared_with: int  # a hash of the others' keys
    modified: int  # what `_modified` gave for the volume that it depends on
    next_count: float
    depends_on: str  # the name of the first of the others


class SnapshotFigures(ABC):
    """One pool's figures. One thread counts, and the others may read meanwhile."""

    def __init__(self) -> None:
        self._own: dict[_Key, _Figure] = {}  # by snapshot: what the next in its history lacks
        self._work: Iterator[None] = iter(())
        self._next: dict[_Key, _Key] = {}  # in each history, as the latest call has them
        self._replacing: set[str] = set()

    def held_by(self, snapshot: Volume) -> int:
        known = self._own.get(_key(snapshot))
        return known.size if known else 0

    def count(self, volumes: Sequence[Volume]) -> None:
        """Work for a moment on the figures that are out of date. The next call goes on."""
        deadline = time.monotonic() + _STEP_SECONDS
        keys = (map(_key, history) for history in histories(volumes))
        self._next = dict(itertools.chain.from_iterable(map(itertools.pairwise, keys)))
        for fresh in (False, True):
            if fresh:
                self._work = self._counting(volumes)
            for _ in self._work:
                if time.monotonic() > deadline:
                    return

    def count_newest(self, volumes: Sequence[Volume]) -> None:
        """Count now what the volumes' writes have added to their newest snapshots."""
        for history in histories(volumes):
            for one, following in itertools.pairwise(() if history[-1].snapshot else history):
                # One that was the newest at its last count may include what a later one holds.
                known = self._own.get(_key(one))
                if not following.snapshot or (known and known.depends_on == history[-1].name):
                    list(self._count_own(one, following, at_once=True))

    @contextlib.contextmanager
    def replacing(self, volume: Volume) -> Iterator[None]:
        """Compare nothing with a volume that is being rolled back, and so may be empty."""
        self._replacing.add(volume.name)
        # A new dictionary, so that a count which is running stores its figure in the old one.
        kept = list(self._own.items())
        self._own = {key: figure for key, figure in kept if figure.depends_on != volume.name}
        yield
        self._replacing.discard(volume.name)

    @abstractmethod
    def _modified(self, volume: Volume) -> int:
        """A number that changes when the volume is written to."""

    @abstractmethod
    def _lacked_by(self, snapshot: Volume, following: Volume | None) -> Counting:
        """The bytes that the snapshot has and the other lacks."""

    def _counting(self, volumes: Sequence[Volume]) -> Iterator[None]:
        self._own = _of_present(self._own, volumes)
        for history in histories(volumes):
            for one, following in itertools.zip_longest(history, history[1:]):
                if not one.snapshot:
                    continue
                for _ in self._count_own(one, following):
                    yield
                    # Past a snapshot that was taken meanwhile, it would count what that one holds.
                    if self._next.get(_key(one)) != (_key(following) if following else None):
                        break

    def _count_own(
        self, snapshot: Volume, following: Volume | None, *, at_once: bool = False
    ) -> Iterator[None]:
        work, others = self._lacked_by(snapshot, following), [following] if following else []
        return self._update(self._own, snapshot, others, work, at_once=at_once)

    def _update(
        self,
        figures: dict[_Key, _Figure],
        owner: Volume,
        others: Sequence[Volume],
        work: Counting,
        *,
        at_once: bool = False,
    ) -> Iterator[None]:
        """Do the work if the others have changed, or the first of them has been written to."""
        if any(one.being_replaced or one.name in self._replacing for one in others):
            return
        with contextlib.suppress(FileNotFoundError, CommandFailed):  # removed as we look
            modified = self._modified(others[0]) if others and not others[0].snapshot else 0
            compared_with, known = hash(tuple(map(_key, others))), figures.get(_key(owner))
            if known and known.compared_with == compared_with:
                too_soon = not at_once and time.monotonic() < known.next_count
                if known.modified == modified or too_soon:
                    return
            started = time.thread_time()
            size = yield from work
            pause = max(_MIN_RECOUNT_SECONDS, _RECOUNT_FACTOR * (time.thread_time() - started))
            due, first = time.monotonic() + pause, others[0].name if others else ""
            figures[_key(owner)] = _Figure(size, compared_with, modified, due, first)


class ImageFigures(SnapshotFigures):
    """Those of a file pool, whose images' own block counts include all that they share."""

    def __init__(self, image: Callable[[Volume], Path]) -> None:
        super().__init__()
        self._image = image
        self._whole: dict[_Key, _Figure] = {}  # by a snapshot that ends a chain: all of its blocks
        self._inherited: dict[_Key, _Figure] = {}  # by a chain's eldest: what older chains have

    def total(self, volumes: Iterable[Volume], blocks: Callable[[Volume], int]) -> int:
        """A lower bound on the bytes that these hold. `blocks` gives a volume's own count."""
        total = 0
        for index, chain in enumerate(_chains(volumes)):
            last = self._whole.get(_key(chain[-1])) if chain[-1].snapshot else None
            held = (last.size if last else 0) if chain[-1].snapshot else blocks(chain[-1])
            held += sum(map(self.held_by, chain[:-1]))
            if index and _eldest(chain).source:
                known = self._inherited.get(_key(_eldest(chain)))
                held -= known.size if known else chain[0].size
            total += max(0, held)
        return total

    def _modified(self, volume: Volume) -> int:
        # A write sets the time before it has its blocks, so a fresh time is never taken for final.
        written, now = self._image(volume).lstat().st_mtime_ns, time.time_ns()
        return now if abs(now - written) < _SETTLE_NANOSECONDS else written

    def _lacked_by(self, snapshot: Volume, following: Volume | None) -> Counting:
        return self._only_in(snapshot, [following] if following else [])

    def _counting(self, volumes: Sequence[Volume]) -> Iterator[None]:
        yield from super()._counting(volumes)
        self._whole = _of_present(self._whole, volumes)
        self._inherited = _of_present(self._inherited, volumes)
        for index, chain in enumerate(chains := _chains(volumes)):
            eldest, first, last = _eldest(chain), chain[0], chain[-1]
            if last.snapshot:
                yield from self._update(self._whole, last, [], self._only_in(last, []))
            known = self._inherited.get(_key(eldest))
            if index and eldest.source and not (known and not known.size):
                older = [one for earlier in chains[:index] for one in earlier]
                # All that a restore inherited is in its snapshot, for as long as that lasts.
                older = [one for one in older if one.snapshot and one.id == eldest.source] or older
                work = self._in_common(first, older)
                yield from self._update(self._inherited, eldest, [first, *older], work)

    def _only_in(self, one: Volume, others: Sequence[Volume]) -> Counting:
        yield
        left: Iterable[Extent] = self._extents(one)
        for other in others:
            left = extents.Stored(extents.only_in(left, self._extents(other)))
            yield
        return extents.total(left)

    def _in_common(self, one: Volume, others: Sequence[Volume]) -> Counting:
        if one.snapshot:
            return extents.total(self._extents(one)) - (yield from self._only_in(one, others))
        yield  # it shares with no snapshot of its own, so the kernel's mark will do
        return extents.total(self._extents(one, extents.shared))

    def _extents(
        self, volume: Volume, read: Callable[[int], Iterator[Extent]] = extents.allocated
    ) -> Iterator[Extent]:
        with opened(self._image(volume), os.O_RDONLY | os.O_NOFOLLOW) as fd:
            yield from read(fd)


def _chains(volumes: Iterable[Volume]) -> list[_Chain]:
    """The histories, cut at each rollback and wherever a name was used again; the oldest first."""
    chains: list[_Chain] = []
    for history in histories(volumes):
        parts, last = defaultdict(list), history[-1]
        for one in history:
            parts[one.rollbacks, one.created < last.created and not last.snapshot].append(one)
        chains += parts.values()
    return sorted(chains, key=lambda chain: _eldest(chain).created)


def _eldest(chain: _Chain) -> Volume:
    return chain[0] if chain[-1].snapshot else chain[-1]


def _key(volume: Volume) -> _Key:
    return volume.name, volume.created


def _of_present(figures: dict[_Key, _Figure], volumes: Iterable[Volume]) -> dict[_Key, _Figure]:
    return {key: figures[key] for key in map(_key, volumes) if key in figures}
