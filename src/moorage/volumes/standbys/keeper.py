"""The standby's end: it refreshes its copies, and in the end promotes or removes them."""

import contextlib
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple

from moorage.pools import standby_rules as rules
from moorage.pools.progress import Progress
from moorage.pools.record import Volume
from moorage.transfer.wire import Applied, InstantOffer, IsWanted, WantInstant
from moorage.util.aio import KeyedLocks
from moorage.util.errors import Busy, Conflict, MoorageError, NotFound, is_full
from moorage.volumes.expand import expand
from moorage.volumes.manager import VolumeManager
from moorage.volumes.moves.order import Held, Stored, locked, require_readable, save
from moorage.volumes.standbys import refresh, scrub, undo
from moorage.volumes.standbys.asking import Asker
from moorage.volumes.standbys.refresh import (
    STORE_NANOSECONDS,
    Member,
    Refresh,
    StandbyOrder,
    stored_copy,
)

# How long a call waits for a refresh, before it answers that it is still running.
_REPORT_SECONDS = 2
_ANSWER_SECONDS = 1


class Outcome(NamedTuple):
    running: bool
    message: str  # why it failed
    equal_at: int  # 0 until all of the copies are whole
    offered: bool  # its sources were snapshotted for it


class StandbyKeeper:
    def __init__(self, volumes: VolumeManager, asker: Asker) -> None:
        self._volumes, self._asker, self._locks = volumes, asker, KeyedLocks()
        # All by a copy's name.
        self._running: dict[str, Progress] = {}
        self._equal_at: dict[str, int] = {}
        self._failing: set[str] = set()
        self._offered: set[str] = set()

    async def refresh(self, order: StandbyOrder) -> Outcome:
        """Begin a refresh, or join the one that is running."""
        names, running, message = _names(order.members), False, ""

        async def work(progress: Progress) -> str:
            try:
                await self._refresh(order, progress)
            except (MoorageError, OSError) as error:
                # Only a stored copy is ever promoted or removed, and so forgotten.
                self._failing.update(_names(list(filter(self._is_stored, order.members))))
                return "The standby's storage is full." if is_full(error) else str(error)
            self._failing.difference_update(names)
            return ""

        try:
            name = f"the standby {names[0]}"
            message = await self._volumes.operations.run(name, order, work, _REPORT_SECONDS)
        except Busy:
            running = True
        equal_at = min(map(self._known_equal_at, order.members))
        return Outcome(running, message, equal_at, names[0] in self._offered)

    async def promote(
        self, order: StandbyOrder, sizes: Mapping[Member, int], equal_since: int, *, force: bool
    ) -> list[Stored]:
        """Make the copies the volumes, grown to these sizes if there is room."""

        def mark(held: Held) -> None:
            copies = [(pool, one) for pool, one in held if undo.is_copy(one)]
            for pool, copy in copies:
                if pool.backend.without_data([copy]):
                    raise Conflict(f"The data of the standby {copy.name} is missing.")
            rules.require_promotable([one for _, one in copies])
            for pool, copy in copies:
                save(pool, rules.promoted(copy))

        found = list(map(self._promoted_or_copy, order.members))
        if not force and all(undo.is_copy(one.volume) for one in found):
            await self._require_silent(order)
            if 0 < min(map(self._known_equal_at, order.members)) < equal_since - STORE_NANOSECONDS:
                raise Conflict("The standby is older than its node had reported.")
        async with self._alone(order.members):
            await locked(self._volumes, list(map(self._promoted_or_copy, order.members)), mark)
            self._forget(order.members)
        for member, size in sizes.items():
            with contextlib.suppress(MoorageError, OSError):  # a small volume is better than none
                await expand(self._volumes, member.copy, size, None)
        return list(map(self._promoted_or_copy, order.members))

    async def retire(self, member: Member, peer: str, *, if_gone: bool) -> bool:
        """Remove a copy that no order names, if its source agrees. Returns whether it is gone."""
        executor, copy = stored_copy(self._volumes, member)
        if copy is None:
            return True
        async with self._alone([member]):
            storage = rules.end(copy).storage if if_gone else ""
        question = IsWanted(member.order, str(member.source), copy.generation, storage)
        if await self._asker.whether(peer, question):
            return False
        async with self._alone([member]):
            await refresh.remove(self._volumes, executor, copy)
            self._forget([member])
        return True

    async def _refresh(self, order: StandbyOrder, progress: Progress) -> None:
        volumes, members = self._volumes, order.members
        async with self._changing(members, progress):
            held = [refresh.held(one, stored_copy(volumes, one)[1]) for one in members]
        started = time.time_ns()
        self._offered.difference_update(_names(members))
        offer = await self._asker.ask(order.peer, WantInstant(held), InstantOffer)
        self._offered.update(_names(members))
        client, equal_at = await self._asker.client(order.peer), max(1, started - offer.age)
        async with self._changing(members, progress):
            await Refresh(volumes, client, order, offer, equal_at, progress).run()
        self._equal_at |= dict.fromkeys(_names(members), equal_at)
        if any(one.instant != offer.instant for one in held):
            now = [refresh.held(one, stored_copy(volumes, one)[1]) for one in members]
            await self._asker.whether(order.peer, Applied(now))
        async with self._changing(members, progress):
            await scrub.step(volumes, client, order, progress)

    @contextlib.asynccontextmanager
    async def _changing(self, members: Sequence[Member], progress: Progress) -> AsyncIterator[None]:
        """Have the copies to ourselves. They are whole before and after, if they ever were."""
        async with self._locks.hold_all(names := _names(members)):
            progress(progress.done)
            await undo.settle(self._volumes, names)
            self._running |= dict.fromkeys(names, progress)
            try:
                yield
            finally:
                for name in names:
                    del self._running[name]
                await undo.settle(self._volumes, names)

    def _alone(self, members: Sequence[Member]) -> contextlib.AbstractAsyncContextManager[None]:
        for running in filter(None, map(self._running.get, _names(members))):
            running.stop("The standby is being promoted or removed.")
        return self._changing(members, Progress())

    async def _require_silent(self, order: StandbyOrder) -> None:
        if self._failing.issuperset(_names(order.members)):
            return
        member = order.members[0]
        try:
            question = IsWanted(member.order, str(member.source), 0, "")
            await self._asker.whether(order.peer, question, _ANSWER_SECONDS)
        except MoorageError:
            return
        raise Conflict(
            f"{order.peer} still answers for volume {member.source.name}, so it is not off."
        )

    def _promoted_or_copy(self, member: Member) -> Stored:
        executor = self._volumes.pools.holding(member.copy)
        require_readable([executor.pool])
        found = executor.pool.record(member.copy.name)
        is_copy = found and undo.is_copy(found) and rules.end(found).order == member.order
        if not found or not (is_copy or _was_promoted(found, member)):
            raise NotFound(f"This node has no standby {member.copy.name}.")
        return Stored(executor, found)

    def _is_stored(self, member: Member) -> bool:
        with contextlib.suppress(MoorageError):
            return stored_copy(self._volumes, member)[1] is not None
        return False

    def _known_equal_at(self, member: Member) -> int:
        with contextlib.suppress(MoorageError):
            executor, copy = stored_copy(self._volumes, member)
            # A refresh counts only once its undo snapshot has gone.
            if copy and (state := undo.undo_of(executor.pool, copy) or copy).state == "ready":
                stored = rules.end(state).equal_at if rules.end(state).instant else 0
                return stored and max(stored, self._equal_at.get(copy.name, 0))
        return 0

    def _forget(self, members: Sequence[Member]) -> None:
        for name in _names(members):
            self._equal_at.pop(name, None)
            self._failing.discard(name)
            self._offered.discard(name)


def _names(members: Sequence[Member]) -> list[str]:
    return [member.copy.name for member in members]


def _was_promoted(volume: Volume, member: Member) -> bool:
    return volume.state == "ready" and member.order in volume.failovers
