"""Takes a source's snapshots, and knows what has changed between them.

A volume keeps one snapshot, so that it needs room for no more. The ranges that changed before that
was taken are kept in memory until the standby has them. Without them, hashes are compared.
"""

import contextlib
import functools
import heapq
import secrets
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage.host import direct_io, files
from moorage.host.block import Device
from moorage.host.extents import Range
from moorage.pools import fsfreeze
from moorage.pools import standby_rules as rules
from moorage.pools.executor import PoolExecutor, Queue
from moorage.pools.pool import Pool
from moorage.pools.progress import Progress
from moorage.pools.record import Handle, Owner, Volume
from moorage.pools.sizing import ContentSource, CreateRequest
from moorage.transfer.wire import Held
from moorage.util.aio import KeyedLocks
from moorage.util.errors import Invalid, NoRoom
from moorage.util.quantity import KiB, MiB
from moorage.volumes.delete import delete
from moorage.volumes.instant import IdleInstant, Instant, NotIdle
from moorage.volumes.manager import VolumeManager
from moorage.volumes.moves.order import Stored
from moorage.volumes.together import MakeInstant, Member, create_at_once

# A thaw writes to the volume, so one freeze would call for the next. After so little, none is made.
_NEARLY_IDLE_BYTES = 4 * MiB
MAX_RANGES = 128 * 1024  # of one volume. Past that, those that are close together are joined

# Unchanged blocks are sent along to save reads, but only so many at a time, and in all.
_MAX_GAP, _EXTRA_SHARE = 64 * KiB, 0.4


class Writes(NamedTuple):
    """What tells, with no freeze, that a volume has not changed."""

    events: object  # all that can change it without a write to the device that it has now
    size: int  # the bytes written to that


class _Changes(NamedTuple):
    base: str
    instant: str
    ranges: "array[int]"


class Instants:
    def __init__(self, volumes: VolumeManager) -> None:
        self._volumes, self._locks = volumes, KeyedLocks()
        # Both by a volume's ID.
        self._writes: dict[str, tuple[str, Writes | None]] = {}  # just before its instant
        self._changes: dict[str, _Changes] = {}

    async def current(self, members: Sequence[Stored], held: Sequence[Held]) -> tuple[str, int]:
        """An instant of which all have a snapshot, and the nanoseconds since it was the present."""
        async with self._locks.hold_all(one.volume.id for one in members):
            await self._drop_older(members, held)
            latest = [latest_snapshot(one.executor.pool, one.volume) for one in members]
            instants = {rules.instant_of(one) if one else "" for one in latest}
            shared = instants.pop() if len(instants) == 1 else ""
            if shared and shared in (one.broken_off for one in held):
                return shared, max(0, time.time_ns() - min(one.created for one in latest if one))
            now = await self._count(members)
            known = [self._writes.get(one.volume.id, ("", None)) for one in members]
            if shared and all(now) and known == [(shared, one) for one in now]:
                return shared, 0
            pairs = [(old, new) for (_, old), new in zip(known, now, strict=True) if old and new]
            written = sum(new.size - old.size for old, new in pairs if old.events == new.events)
            instant = ""
            if all(now) and written <= _NEARLY_IDLE_BYTES:
                unchanged = functools.partial(_is_unchanged, members, now)
                with contextlib.suppress(NotIdle):
                    instant = await self._take(members, functools.partial(IdleInstant, unchanged))
            instant = instant or await self._take(members, Instant)
            for one, writes in zip(members, now, strict=True):
                self._writes[one.volume.id] = instant, writes
            await self._drop_older(members, held)
            return instant, 0

    def ranges(self, volume: Volume, base: str, instant: str) -> Iterator[Range] | None:
        known = self._changes.get(volume.id)
        return coarser(known.ranges) if known and known[:2] == (base, instant) else None

    def applied(self, volume: Volume, instant: str) -> None:
        if (known := self._changes.get(volume.id)) and known.instant == instant:
            del self._changes[volume.id]

    async def tidy(self, executor: PoolExecutor) -> None:
        """Remove the snapshots that no standby needs, and those that a crash has left."""
        everything = executor.pool.volumes()
        sources = {one.id: one for one in everything if is_source(one)}
        taken = defaultdict(list)
        for one in everything:
            if one.owner and one.owner.kind == rules.SNAPSHOT and one.state == "ready":
                taken[one.source or ""].append(one)
        for handle, snapshots in taken.items():
            if handle in sources and len(snapshots) == 1:
                continue
            async with self._locks.hold(handle):
                if source := sources.get(handle):
                    await self._drop_older([Stored(executor, source)], [Held("", "")])
                    continue
                for snapshot in snapshots:
                    await delete(self._volumes, snapshot.id, snapshot=True)
                self._writes.pop(handle, None)
                self._changes.pop(handle, None)

    async def _count(self, members: Sequence[Stored]) -> list[Writes | None]:
        def count(_: object) -> list[Writes | None]:
            return [_flushed_writes(executor.pool, volume) for executor, volume in members]

        return await self._volumes.locks.run(
            count,
            [one.executor for one in members],
            volumes=[one.volume.name for one in members],  # an open root would fail an unmount
            timeout=None,
            queue=Queue.CLONE,
        )

    async def _take(self, members: Sequence[Stored], kind: MakeInstant) -> str:
        instant = secrets.token_hex(8)
        try:
            requests = [_request(one, instant) for one in members]
            await create_at_once(self._volumes, requests, Progress(), kind)
        except NoRoom as error:
            raise Invalid(
                f"The volume's own pool has no room for the snapshot that a standby needs. {error} "
                "With a snapshotSpace, that is charged only what it holds."
            ) from None
        return instant

    async def _drop_older(self, members: Sequence[Stored], held: Sequence[Held]) -> None:
        for (executor, volume), copy in zip(members, held, strict=True):
            pool = executor.pool
            while len(found := rules.snapshots_of(volume, pool.volumes())) > 1:
                old, new = found[:2]
                try:
                    await self._volumes.locks.run(
                        functools.partial(self._note_changes, pool, old, new, copy.instant),
                        [executor],
                        queue=Queue.CLONE,
                    )
                finally:
                    await delete(self._volumes, old.id, snapshot=True)

    def _note_changes(self, pool: Pool, old: Volume, new: Volume, held: str, _: object) -> None:
        assert old.source
        base, known = rules.instant_of(old), self._changes.pop(old.source, None)
        ranges: Iterable[Range] | None = pool.backend.changed_ranges(old, new)
        if ranges is None:
            return
        if known and known.instant == base != held:  # the standby has missed a refresh
            base, ranges = known.base, heapq.merge(_pairs(known.ranges), ranges)
        self._changes[old.source] = _Changes(base, rules.instant_of(new), bounded(ranges))


def is_source(volume: Volume) -> bool:
    return volume.standby_role == "source" and volume.state == "ready"


def latest_snapshot(pool: Pool, volume: Volume) -> Volume | None:
    return next(reversed(rules.snapshots_of(volume, pool.volumes())), None)


def bounded(ranges: Iterable[Range], limit: int = MAX_RANGES, gap: int = 0) -> "array[int]":
    """The starts and ends of no more than `limit` ranges that cover these, which come sorted."""
    found = array("q")
    for start, end in ranges:
        if found and start <= found[-1] + gap:
            found[-1] = max(found[-1], end)
            continue
        found.extend((start, end))
        while len(found) > 2 * limit:
            gap = max(2 * gap, 8 * KiB)
            found = bounded(_pairs(found), len(found), gap)
    return found


def coarser(numbers: "array[int]") -> Iterator[Range]:
    """The ranges, joined across their smallest gaps. A database's pages cost most one by one."""
    gaps = Counter(start - end for end, start in _pairs(numbers[1:-1]))
    left, widest = _EXTRA_SHARE * (sum(numbers[1::2]) - sum(numbers[::2])), 0
    for gap in sorted(gap for gap in gaps if gap <= _MAX_GAP):
        if (left := left - gap * gaps[gap]) >= 0:
            widest = gap
    return _pairs(bounded(_pairs(numbers), len(numbers), widest))


def _pairs(numbers: Iterable[int]) -> Iterator[Range]:
    each = iter(numbers)
    return zip(each, each, strict=True)


def _request(member: Stored, instant: str) -> Member:
    executor, volume = member
    if not executor.pool.backend.shares_blocks(volume):
        raise Invalid(f"Pool {executor.pool.spec.name} has no cheap snapshots of {volume.name}.")
    earlier = latest_snapshot(executor.pool, volume)
    return executor, CreateRequest(
        rules.snapshot_name(instant, rules.end(volume).order),
        source=ContentSource(Handle.parse(volume.id), snapshot=False),
        snapshot=True,
        owner=Owner(rules.SNAPSHOT, instant),
        prepaid=0 if not earlier else volume.size if earlier.in_snapshot_space else earlier.size,
    )


def _is_unchanged(members: Sequence[Stored], before: list[Writes | None]) -> bool:
    """It does no IO, since another thread may have suspended one of the volumes.

    Killed while it waits for that, the process could never end, and so no other would resume it.
    """
    return before == [_writes(on.pool, *_attached(on.pool, one)) for on, one in members]


def _flushed_writes(pool: Pool, known: Volume) -> Writes | None:
    """None if its writes are not counted."""
    volume, device = _attached(pool, known)
    if used := pool.backend.opened(volume):
        files.sync(fsfreeze.freezable_root(pool.backend, volume) or used)
    return None if device and not direct_io.is_counted(device) else _writes(pool, volume, device)


def _writes(pool: Pool, volume: Volume, device: Device | None) -> Writes:
    events = device, pool.stages[volume.name], volume.size, volume.rollbacks, volume.contents
    return Writes(events, 512 * device.sectors_changed if device else 0)


def _attached(pool: Pool, known: Volume) -> tuple[Volume, Device | None]:
    """Its current record, and its device if it has one."""
    volume = pool.existing(Handle.parse(known.id))
    path = pool.backend.attached(volume)
    return volume, Device.at(path) if path else None
