"""The source's end of a move: it fences its volumes, and in the end removes or releases them."""

import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from moorage.api.moves import SourceState
from moorage.pools import move_rules
from moorage.pools.move_rules import in_phase, phase
from moorage.pools.pool import Pool
from moorage.pools.record import Handle, SourcePhase, Volume
from moorage.util.errors import Busy, Conflict, WrongState
from moorage.volumes import lifecycle
from moorage.volumes.manager import VolumeManager
from moorage.volumes.moves.order import Held, Order, Stored, find, locked, require_readable, save
from moorage.volumes.moves.passes import PassSender
from moorage.volumes.stage import Mounter
from moorage.volumes.unstage import Unmounts

# The state of an order is that of the member that has come least far.
_STATES: dict[SourcePhase, SourceState] = {
    "cancelled": "Released",
    "sending": "Sending",
    "fenced": "Fenced",
    "stopped": "Stopped",
    "sealed": "Sealed",
}


class MoveSource:
    """Each method can be repeated, and returns the state that the order has reached."""

    def __init__(self, volumes: VolumeManager, unmounts: Unmounts, passes: PassSender) -> None:
        self._volumes, self._unmounts, self._passes = volumes, unmounts, passes

    async def send(self, order: Order) -> SourceState:
        """Take the order, which lets its target read the volumes."""

        def accept(held: Held) -> None:
            accepted = []
            for member in order.members:
                pool = self._volumes.pools.holding(member.source).pool
                volume = pool.existing(member.source, snapshot=member.snapshot)
                _require_data(pool, volume)
                if not move_rules.is_source(volume, order.id):
                    terms = order.id, member.generation, order.peer, len(order.members)
                    accepted.append((pool, move_rules.sending(volume, *terms)))
            for pool, volume in accepted:
                save(pool, volume)

        if len(self._members(order)) < len(order.members):
            named = []
            for member in order.members:
                holder = self._volumes.pools.holding(member.source)
                volume = holder.pool.existing(member.source, snapshot=member.snapshot)
                named.append(Stored(holder, volume))
            await locked(self._volumes, named, accept)
        return self._state(order)

    async def stop(self, order: Order) -> SourceState:
        """Keep new pods from the volumes, and let go of each once its pods have."""

        def fence(held: Held) -> None:
            for pool, volume in held:
                if phase(volume) == "sending":
                    save(pool, in_phase(volume, "fenced"))

        def let_go(held: Held) -> None:
            for pool, volume in held:
                if phase(volume) == "fenced":
                    if not volume.snapshot:
                        Mounter(pool, volume).release("moved")
                    save(pool, in_phase(volume, "stopped"))

        if await self.send(order) == "Sending":
            await locked(self._volumes, self._members(order), fence)
        for stored in self._members(order):
            if phase(stored.volume) == "fenced":
                with contextlib.suppress(Busy, WrongState):  # it is still in use
                    await self._unmounts.unstage_unpublished(stored.volume.id)
                    await locked(self._volumes, [stored], let_go)
        return self._state(order)

    async def cancel(self, order: Order, *, abandoned: bool) -> SourceState:
        """Give the volumes back to their pods, if that is safe or the target has `abandoned`."""

        def release(held: Held) -> None:
            if abandoned or move_rules.may_cancel_alone([volume for _, volume in held]):
                # A sealed one goes last, or a crash could leave only sealed ones undecided.
                for pool, volume in sorted(held, key=lambda one: phase(one[1]) == "sealed"):
                    if phase(volume) != "cancelled":
                        save(pool, in_phase(volume, "cancelled"))
                return
            for pool, volume in held:
                _require_data(pool, volume)

        self._require_readable(order)
        members = self._members(order)
        # Either copy of a snapshot will do, so one that has lost its order needs no answer.
        abandoned |= not order.members and all(one.volume.snapshot for one in members)
        await locked(self._volumes, members, release)
        await self._passes.end(order.id)
        return "Intact" if (state := self._state(order)) == "Sealed" else state

    async def remove(self, order: Order) -> SourceState:
        """Delete the sealed volumes, whose target has been used."""

        def mark(held: Held) -> None:
            for pool, volume in held:
                if phase(volume) != "sealed":
                    continue
                if reader := self._volumes.locks.reader_of(volume.name):
                    raise Busy(f"The old copy of {volume.name} is being copied to {reader}.")
                if volume.name in pool.rollback_sources():
                    raise Busy(f"A volume is being rolled back to the old copy of {volume.name}.")
                if not volume.snapshot:
                    Mounter(pool, volume).release("removed")
                lifecycle.mark_deleting(pool, volume)

        self._require_readable(order)
        await self._passes.end(order.id)
        await locked(self._volumes, members := self._members(order), mark)
        for executor, volume in members:
            await self._volumes.remover.wait(executor, volume.name)
        return self._state(order) if self._members(order) else "Removed"

    async def unfence(self, order: str, handles: Sequence[Handle]) -> None:
        """Take sealed volumes out of their order, on an admin's word. The others stay sealed."""

        def forget(held: Held) -> None:
            for pool, volume in held:
                if phase(volume) == "sealed":
                    save(pool, replace(volume, move=None))

        chosen = set(map(str, handles))
        members = [one for one in self._members(Order(order)) if one.volume.id in chosen]
        await locked(self._volumes, members, forget)

    def _members(self, order: Order) -> list[Stored]:
        """A restored etcd may give the order another target, whose word counts for nothing."""
        found = find(self._volumes, lambda one: move_rules.is_source(one, order.id))
        return [
            one for one in found if one.volume.move and order.peer in ("", one.volume.move.peer)
        ]

    def _require_readable(self, order: Order) -> None:
        require_readable(self._volumes.pools.holding(one.source).pool for one in order.members)

    def _state(self, order: Order) -> SourceState:
        return _least([one.volume for one in self._members(order)])


def _require_data(pool: Pool, volume: Volume) -> None:
    if pool.backend.without_data([volume]):
        raise Conflict(f"The data of {volume.name} is missing from its pool.")


def _least(members: Sequence[Volume]) -> SourceState:
    phases = set(map(phase, members))
    return next((state for one, state in _STATES.items() if one in phases), "Released")
