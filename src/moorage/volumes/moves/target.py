"""The target's end of a move: it copies, and in the end keeps or abandons what it has."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from moorage.api.moves import TargetState
from moorage.pools import move_rules
from moorage.pools.move_rules import in_phase, phase
from moorage.pools.progress import Progress
from moorage.transfer.client import CopyClient
from moorage.util.errors import Busy
from moorage.volumes import lifecycle
from moorage.volumes.manager import VolumeManager
from moorage.volumes.moves.order import Held, Order, Stored, find, locked, require_readable, save
from moorage.volumes.moves.receiver import Receiver

# How long a call waits for a round, before it answers with the progress.
_REPORT_SECONDS = 1

Connect = Callable[[str], Awaitable[CopyClient]]


class Outcome(NamedTuple):
    state: TargetState
    copies: list[Stored]
    receiver: Receiver | None = None  # while it is receiving


@dataclass
class _Running:
    receiver: Receiver
    round: asyncio.Task[None] | None = None


class MoveTarget:
    """Each method can be repeated, and returns the state that the order has reached."""

    def __init__(self, volumes: VolumeManager, connect: Connect) -> None:
        self._volumes, self._connect = volumes, connect
        self._running: dict[str, _Running] = {}

    async def receive(self, order: Order, *, last: bool) -> Outcome:
        """Go on copying. `last` says that the source's pods have stopped."""
        if (outcome := await self.look(order)).state != "Receiving":
            return outcome
        running = self._running.setdefault(order.id, _Running(Receiver(self._volumes, order)))
        receiver = running.receiver

        async def run_round() -> None:
            await receiver.run_round(await self._connect(order.peer), last=last)

        if not running.round and (last or receiver.pace.is_due):
            receiver.progress = Progress()  # the last one may have been stopped
            running.round = asyncio.create_task(run_round())
        if (task := running.round) and (await asyncio.wait([task], timeout=_REPORT_SECONDS))[0]:
            running.round = None
            task.result()
        return await self.look(order)

    async def look(self, order: Order) -> Outcome:
        """The state as it is. Once one copy has been used, all count as used."""
        self._require_readable(order)
        members = self._members(order)
        phases = {phase(one.volume) for one in members}
        if "used" in phases or self._gone_on(order):
            return await self.keep(order)
        if "abandoned" in phases:
            return await self.abandon(order)
        if phases == {"committed"} and len(members) >= len(order.members):
            await self._stop(order)
            return Outcome("Committed", members)
        running = self._running.get(order.id)
        return Outcome("Receiving", members, running.receiver if running else None)

    async def keep(self, order: Order) -> Outcome:
        """Make committed copies the volumes for good, as the first stage of one does."""

        def mark(held: Held) -> None:
            if not {phase(volume) for _, volume in held} & {"committed", "used"}:
                return
            for pool, volume in held:
                if phase(volume) != "used" and volume.state == "ready":
                    save(pool, in_phase(volume, "used"))

        self._require_readable(order)
        await self._stop(order)
        await locked(self._volumes, self._members(order), mark)
        members = self._members(order)
        if gone_on := self._gone_on(order):
            return Outcome("Used", [*members, *gone_on])
        used = any(phase(one.volume) == "used" for one in members)
        return Outcome("Used" if used else "Abandoned" if not members else "Receiving", members)

    async def abandon(self, order: Order) -> Outcome:
        """Remove the copies, unless one has been used."""

        def mark(held: Held) -> bool:
            if any(phase(volume) == "used" for _, volume in held) or self._gone_on(order):
                return False
            # All are fenced before any goes. One that is used meanwhile then brings all back.
            fenced = [(pool, save(pool, in_phase(one, "abandoned"))) for pool, one in held]
            for pool, volume in fenced:
                if reader := self._volumes.locks.reader_of(volume.name):
                    raise Busy(f"The new copy of {volume.name} is being copied to {reader}.")
                if volume.state == "creating":
                    lifecycle.abort(pool, volume)
                else:
                    lifecycle.mark_deleting(pool, volume)
            return True

        self._require_readable(order)
        await self._stop(order)
        if not await locked(self._volumes, members := self._members(order), mark):
            return await self.keep(order)
        for executor, volume in members:
            await self._volumes.remover.wait(executor, volume.name)
        return Outcome("Abandoned", [])

    async def drop(self, order: Order) -> Outcome:
        """Abandon, unless the copies are committed: without their source they are the last."""
        await self._stop(order)
        self._require_readable(order)
        phases = {phase(one.volume) for one in self._members(order)}
        if "committed" in phases and phases.isdisjoint({"receiving", "abandoned"}):
            return await self.look(order)
        return await self.abandon(order)

    async def _stop(self, order: Order) -> None:
        if running := self._running.get(order.id):
            running.receiver.progress.stop("The move has ended.")
            if task := running.round:
                if not (await asyncio.wait([task], timeout=_REPORT_SECONDS))[0]:
                    raise Busy("A pass of the move is still running.")
                task.exception()  # which is of no more interest
            self._running.pop(order.id, None)

    def _members(self, order: Order) -> list[Stored]:
        return find(self._volumes, lambda one: move_rules.is_target(one, order.id))

    def _gone_on(self, order: Order) -> list[Stored]:
        """The order's copies that were used, and have taken a later order since."""
        ids = {str(member.target) for member in order.members if not member.snapshot}
        found = find(self._volumes, lambda one: one.id in ids and one.state == "ready")
        return [one for one in found if not move_rules.is_target(one.volume, order.id)]

    def _require_readable(self, order: Order) -> None:
        """A pool that this node doesn't serve is refused too."""
        pools = self._volumes.pools
        require_readable(
            (pools.named(one.pool) if one.snapshot else pools.holding(one.target)).pool
            for one in order.members
        )
