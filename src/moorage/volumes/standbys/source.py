"""The source's end of a standby: it marks its volumes, and answers their standbys' nodes."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor

from msgspec.structs import replace

from moorage.api.capacity import MAX_TOGETHER
from moorage.host.extents import Range
from moorage.pools import standby_rules as rules
from moorage.pools.executor import PoolExecutor
from moorage.pools.pool import Pool
from moorage.pools.progress import Progress
from moorage.pools.record import Handle, Mark, Volume
from moorage.transfer.server import SendPass
from moorage.transfer.wire import (
    Answer,
    Applied,
    Held,
    InstantOffer,
    IsWanted,
    Method,
    Origin,
    PassOffer,
    Question,
    StandbyPass,
    WantInstant,
    WasPromoted,
)
from moorage.util.errors import Busy, Invalid, MoorageError, Unavailable
from moorage.volumes.locks import Release
from moorage.volumes.manager import VolumeManager
from moorage.volumes.moves.order import Stored, find, locked, require_readable, save
from moorage.volumes.moves.passes import as_offered
from moorage.volumes.point_in_time import contents_of
from moorage.volumes.standbys.instants import Instants, is_source, latest_snapshot

log = logging.getLogger(__name__)


class StandbySource:
    """The `Standbys` of the node's CopyServer."""

    def __init__(self, volumes: VolumeManager) -> None:
        # Both by a standby's order: when it last asked, and when it was known to be equal.
        self.heard_at: dict[str, float] = {}
        self.equal_at: dict[str, int] = {}
        self._volumes, self._instants = volumes, Instants(volumes)
        self._offered: dict[str, tuple[str, int]] = {}  # an instant, and when it was the present
        self._tidying: dict[PoolExecutor, asyncio.Task[None]] = {}
        volumes.pools.after_upkeep.append(self._tidy)

    async def mark(self, handle: Handle, order: str, peer: str, holder: str) -> None:
        """Let this node, and no other, copy the volume."""
        await self._change(handle, lambda volume: rules.marked(volume, order, peer, holder))

    async def unmark(self, handle: Handle) -> None:
        await self._change(handle, lambda one: _unmarked(one) if is_source(one) else one)

    async def reinstate(self, handle: Handle, order: str) -> None:
        """Make a volume of its own of a copy that a standby has replaced, on an admin's word."""
        await self._change(
            handle,
            lambda one: _unmarked(one) if one.standby and order in rules.places(one) else one,
        )

    async def answer(self, caller: str, question: Question) -> Answer | InstantOffer:
        match question:
            case WantInstant():
                return await self._offer(caller, question.copies)
            case Applied():
                await self._applied(self._granted(caller, question.copies), question.copies)
                return Answer(True)
            case IsWanted():
                return Answer(self._is_wanted(question))
            case WasPromoted():
                if find(self._volumes, lambda one: _has_replaced(one, question.order)):
                    return Answer(True)
                if not find(self._volumes, lambda one: _is_copy(one, question.order)):
                    require_readable(self._volumes.pools.pools)
                return Answer(False)

    async def export(
        self,
        caller: str,
        request: StandbyPass,
        send: SendPass,
        progress: Progress,
        threads: Executor,
    ) -> Mark:
        ((executor, volume),) = self._granted(caller, [Held(request.order, request.handle)])
        pool, copied = executor.pool, request.copied
        snapshot = latest_snapshot(pool, volume)
        if snapshot is None or rules.instant_of(snapshot) != request.instant:
            raise Busy(f"The snapshot of {volume.name} has been given up or replaced.")
        method, ranges = self._method(volume, request)

        def read(_: Release) -> Mark:
            contents = contents_of(pool, snapshot, min(request.end, snapshot.size))
            offset = copied.offset if copied.token == request.instant else 0
            offer = PassOffer(snapshot, False, contents.size, request.instant, method, offset)
            return send(offer, contents, ranges)

        # It isn't held for the reader, so that a slow standby can never fill the pool.
        progress.require(lambda: pool.is_current(snapshot), "The snapshot has been given up.")
        return await self._volumes.locks.run(read, [executor], progress=progress, threads=threads)

    def _method(self, volume: Volume, request: StandbyPass) -> tuple[Method, Iterable[Range]]:
        copied = request.copied
        if request.end or copied.token not in ("", request.instant):
            return "hashes", ()
        if not copied.base:
            return "whole", ()
        ranges = self._instants.ranges(volume, copied.base, request.instant)
        return ("hashes", ()) if ranges is None else ("ranges", ranges)

    async def _offer(self, caller: str, held: Sequence[Held]) -> InstantOffer:
        members, started = self._granted(caller, held), time.time_ns()
        for _, volume in members:
            rules.require_servable(volume)
        instant, age = await self._instants.current(members, held)
        for one in held:
            self._offered[one.order] = instant, started - age
        if all(one.instant == instant for one in held):
            await self._applied(members, held)

        def origins(_: Release) -> list[Origin]:
            return [_origin(executor.pool, volume, instant) for executor, volume in now]

        now = self._granted(caller, held)
        found = await self._volumes.locks.run(origins, [one.executor for one in now])
        return InstantOffer(instant, age, found)

    async def _applied(self, members: Sequence[Stored], held: Sequence[Held]) -> None:
        for (_, volume), copy in zip(members, held, strict=True):
            instant, present_at = self._offered.get(copy.order, ("", 0))
            if instant != copy.instant:
                continue
            self.equal_at[copy.order] = present_at
            self._instants.applied(volume, instant)
            if rules.end(volume).former:
                await self._change(Handle.parse(volume.id), functools.partial(_confirmed, copy))

    def _is_wanted(self, question: IsWanted) -> bool:
        """No is the only word on which a standby is removed, so any doubt is raised."""
        handle, pools = Handle.parse(question.handle), self._volumes.pools
        for pool in (pool for pool in pools.pools if pool.holds(handle)):
            pool.require_health()
            volume = pool.record(handle.name)
            if volume is None or volume.state == "deleting":
                break
            rules.require_mountable(volume)
            rules.require_servable(volume)
            if volume.name in pool.status.without_data or volume.generation < question.generation:
                raise Unavailable(f"Volume {volume.name} lacks its data, or is out of date.")
            return bool(volume.standby and question.order in rules.places(volume))
        for pool in (one for one in pools.pools if one.status.healthy):
            if question.storage and question.storage in pool.backend.presence().holdings:
                pool.record(handle.name)  # which raises if it can't be read
                return False
        raise Unavailable(f"It has no volume {handle.name}, and can't say that it was deleted.")

    def _granted(self, caller: str, held: Sequence[Held]) -> list[Stored]:
        if not 0 < len(held) == len({one.handle for one in held}) <= MAX_TOGETHER:
            raise Invalid(f"A standby is of 1 to {MAX_TOGETHER} different volumes.")
        sources = {one.volume.id: one for one in find(self._volumes, is_source)}
        for copy in held:
            end = found.volume.standby if (found := sources.get(copy.handle)) else None
            if not found or not end or (end.order, end.peer) != (copy.order, caller):
                raise Busy(f"It has no order to give {caller} a standby of {copy.handle}.")
            found.executor.pool.require_usable()
            self.heard_at[copy.order] = time.monotonic()
        return [sources[copy.handle] for copy in held]

    async def _change(self, handle: Handle, change: Callable[[Volume], Volume]) -> None:
        executor = self._volumes.pools.holding(handle)
        if change(volume := executor.pool.existing(handle)) == volume:
            return

        def store(held: Sequence[tuple[Pool, Volume]]) -> None:
            for pool, present in held:
                if (wanted := change(present)) != present:
                    save(pool, wanted)

        await locked(self._volumes, [Stored(executor, volume)], store)

    def _tidy(self, executor: PoolExecutor) -> None:
        async def tidy() -> None:
            try:
                await self._instants.tidy(executor)
            except (MoorageError, OSError) as error:
                log.info("A standby's snapshot is not removed yet. %s", error)
            finally:
                del self._tidying[executor]

        if executor.pool.status.usable and executor not in self._tidying:
            self._tidying[executor] = asyncio.create_task(tidy())
        orders = {rules.end(one.volume).order for one in find(self._volumes, is_source)}
        for known in (self.heard_at, self.equal_at, self._offered):
            for order in known.keys() - orders:
                del known[order]


def _unmarked(volume: Volume) -> Volume:
    return replace(volume, standby=None)


def _confirmed(copy: Held, volume: Volume) -> Volume:
    current = is_source(volume) and rules.end(volume).order == copy.order
    return rules.changed(volume, former=None) if current else volume


def _has_replaced(volume: Volume, order: str) -> bool:
    return order in volume.failovers and volume.state == "ready"


def _is_copy(volume: Volume, order: str) -> bool:
    return volume.standby_role == "copy" and rules.end(volume).order == order


def _origin(pool: Pool, volume: Volume, instant: str) -> Origin:
    rules.require_servable(volume)
    snapshot = latest_snapshot(pool, volume)
    if snapshot is None or rules.instant_of(snapshot) != instant:
        raise Busy(f"The snapshot of {volume.name} has been given up.")
    then = {name: getattr(snapshot, name) for name in ("size", "contents", "outgrown")}
    return Origin(replace(as_offered(pool, volume), **then), pool.backend.identity_of(volume))
