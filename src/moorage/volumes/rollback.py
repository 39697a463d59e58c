"""Puts volumes back to snapshots, in place and all or none.

    waiting -> started -> done
        `----> cancelled

Each volume's record has the phase, and in the first two the volume is fenced. Once any member has
started, all must finish. The records then say all that is needed, so the order may be lost.
"""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from moorage.api.capacity import MAX_TOGETHER
from moorage.api.rollback import WAIT_MINUTES, kept_group
from moorage.host import files
from moorage.pools import rollback_rules
from moorage.pools.executor import Queue
from moorage.pools.pool import Pool
from moorage.pools.progress import Progress
from moorage.pools.record import Handle, Phase, Rollback, Volume
from moorage.pools.snapshot_space import STOP_SHARE
from moorage.pools.status import PoolStatus
from moorage.transfer.copy import copy_locally
from moorage.util.errors import (
    Busy,
    Invalid,
    NoRoom,
    NotFound,
    OutOfRange,
    Unavailable,
    WrongState,
)
from moorage.util.quantity import human_size
from moorage.volumes import group_snapshots
from moorage.volumes.clone import make_mountable
from moorage.volumes.locks import SOURCE_TIMEOUT_SECONDS
from moorage.volumes.manager import VolumeManager
from moorage.volumes.point_in_time import contents_of
from moorage.volumes.stage import Mounter
from moorage.volumes.unstage import Unmounts


class Member(NamedTuple):
    volume: Handle
    snapshot: Handle
    generation: int


@dataclass(frozen=True)
class Order:
    id: str
    members: tuple[Member, ...]
    keep: bool  # the state that it replaces, as a group snapshot
    cancel: bool  # unless it has started. This needs no members


class Outcome(NamedTuple):
    done: bool  # or else cancelled
    message: str
    kept: list[Volume]


async def roll_back(volumes: VolumeManager, unmounts: Unmounts, order: Order) -> Outcome:
    """Take the order to its end. Raises Busy, with the reason, for as long as it must wait."""
    if len(order.members) > MAX_TOGETHER:
        raise OutOfRange(f"{MAX_TOGETHER} volumes can go back together, not {len(order.members)}.")
    if len({one.volume.name for one in order.members}) < len(order.members):
        raise Invalid("A volume is named twice. Name each once.")
    if not order.members and not order.cancel:
        raise Invalid("The rollback names no volume.")
    work = _Work(volumes, unmounts, order)
    return await volumes.operations.run(f"the rollback {order.id}", order, work.run)


class _Work:
    def __init__(self, volumes: VolumeManager, unmounts: Unmounts, order: Order) -> None:
        self._volumes, self._unmounts, self._order = volumes, unmounts, order
        self._kept = kept_group(order.id)

    async def run(self, progress: Progress) -> Outcome:
        self._require_all_members()
        states = [_state(one) for one in self._members()]
        if not any(one.phase in ("started", "done") for one in states):
            if self._order.cancel or any(one.phase == "cancelled" for one in states):
                return await self._cancel("It was cancelled.")
            if any(time.time_ns() - one.ordered > WAIT_MINUTES * 60 * 10**9 for one in states):
                return await self._cancel(f"It could not start within {WAIT_MINUTES} minutes.")
            await self._prepare()
        if fenced := [one for one in self._members() if one.rolling_back]:
            await self._locked(fenced, functools.partial(_replace_data, progress), progress)
        return Outcome(True, "", group_snapshots.members(self._volumes, self._kept))

    def _members(self) -> list[Volume]:
        everything = self._volumes.pools.finished(snapshots=False)
        return [one for one in everything if one.rollback and one.rollback.order == self._order.id]

    def _require_all_members(self) -> None:
        """One in a pool that is missing may have started, so nothing is decided without it."""
        found = self._members()
        if len(found) == (_state(found[0]).members if found else len(self._order.members)):
            return
        named = {self._volumes.pools.holding(one.volume).pool for one in self._order.members}
        for pool in named or self._volumes.pools.pools:
            pool.require_usable()
            if found and pool.status.forget_token:
                raise Unavailable(f"Pool {pool.spec.name} lacks a disk. {pool.status.message}")

    async def _prepare(self) -> None:
        """Fence the volumes, have them to ourselves, and keep what they hold."""
        handles = [one.volume for one in self._order.members]
        if len(self._members()) < len(handles):
            await self._locked(handles, self._fence)
        for handle in handles:
            await self._unmounts.unstage_unpublished(str(handle))
            await self._volumes.change(handle, functools.partial(self._require_idle, handle))
        in_full: set[str] = set()
        if self._order.keep:
            if len(group_snapshots.members(self._volumes, self._kept)) < len(handles):
                await group_snapshots.delete_group(self._volumes, self._kept, ())
                await self._locked(handles, lambda held: in_full.update(_kept_in_full(held)))
            await group_snapshots.create_group(self._volumes, self._kept, handles, in_full)

    def _fence(self, held: Sequence[tuple[Pool, Volume]]) -> None:
        order, fenced = self._order, []
        for (pool, volume), member in zip(held, order.members, strict=True):
            if not volume.rollback or volume.rollback.order != order.id:
                snapshot = self._snapshot(pool, volume, member.snapshot)
                rollback_rules.require_suits(volume, snapshot, member.generation)
                fenced.append((pool, rollback_rules.fenced(volume, order.id, snapshot, len(held))))
        if order.keep:  # a refusal now spares the pods
            _kept_in_full(fenced)
        for pool, volume in fenced:
            pool.save(volume)

    def _snapshot(self, pool: Pool, volume: Volume, handle: Handle) -> Volume:
        if (holder := self._volumes.pools.holding(handle).pool) is not pool:
            raise Invalid(
                f"The snapshot {handle.name} is in pool {holder.spec.name}, and volume "
                f"{volume.name} in pool {pool.spec.name}. Restore it into a new claim."
            )
        return _intact(pool, pool.existing(handle, snapshot=True))

    def _require_idle(self, handle: Handle, pool: Pool) -> None:
        volume = pool.existing(handle)
        _snapshot_for(pool, volume)
        if reader := self._volumes.locks.reader_of(volume.name):
            raise Busy(f"Volume {volume.name} is being copied to {reader}.")
        try:
            Mounter(pool, volume).release("rolled back")
        except WrongState as error:
            raise Busy(str(error)) from None

    async def _cancel(self, reason: str) -> Outcome:
        def mark(held: Sequence[tuple[Pool, Volume]]) -> None:
            for pool, volume in held:
                pool.save(rollback_rules.in_phase(volume, "cancelled"))

        if fenced := [one for one in self._members() if one.rolling_back]:
            # Only under the fence is what was kept the same as what the volumes hold.
            await group_snapshots.delete_group(self._volumes, self._kept, ())
            await self._locked(fenced, mark)
        return Outcome(False, reason, [])

    async def _locked(
        self,
        members: Sequence[Volume | Handle],
        work: Callable[[Sequence[tuple[Pool, Volume]]], None],
        slow: Progress | None = None,
    ) -> None:
        """Run the work on the volumes' present records, with their locks and their snapshots'."""
        handles = [Handle.parse(one.id) if isinstance(one, Volume) else one for one in members]
        executors = list(map(self._volumes.pools.holding, handles))

        def locked(_: object) -> None:
            pairs = zip(executors, handles, strict=True)
            work([(executor.pool, executor.pool.existing(handle)) for executor, handle in pairs])

        snapshots = [one.snapshot for one in self._order.members if not slow]
        await self._volumes.locks.run(
            locked,
            executors,
            volumes={one.name for one in (*handles, *snapshots)},
            timeout=SOURCE_TIMEOUT_SECONDS,
            queue=Queue.COPY if slow else None,
            progress=slow,
        )


def _state(volume: Volume) -> Rollback:
    assert volume.rollback
    return volume.rollback


def _kept_in_full(held: Sequence[tuple[Pool, Volume]]) -> set[str]:
    """The volumes whose present state can be charged in full, so that it is never given up.

    Raises NoRoom unless the others' fit their snapshotSpace without costing it a snapshot.
    """
    in_full, statuses = set(), dict[Pool, PoolStatus]()
    for pool, volume in held:
        with pool.charging() as fresh:
            status = statuses.get(pool, fresh)
        room, space = status.capacity, status.snapshot_space
        if volume.size <= room.largest:
            in_full.add(volume.name)
            statuses[pool] = replace(status, capacity=room.after(volume.size, None))
            continue
        lack = f"It needs {human_size(volume.size)}, and {status.shortage(pool.spec.name)}"
        snapshot = _snapshot_for(pool, volume)
        if space and (ranges := pool.backend.changed_ranges(snapshot, volume)):
            changed = sum(end - start for start, end in ranges)
            # The snapshot goes on counting as much, and its figure may be out of date.
            figures = {snapshot.name: max(changed, space.held.get(snapshot.name, 0))}
            after = replace(space, held={**space.held, **figures, volume.name: changed})
            if not after.reaches(STOP_SHARE):
                statuses[pool] = replace(status, snapshot_space=after)
                continue
            lack += f" With it, the snapshotSpace {after.describe()}, which is too much."
        raise NoRoom(
            f"The present state of volume {volume.name} can't be kept. {lack} "
            "With --no-keep a rollback needs no room."
        )
    return in_full


def _snapshot_for(pool: Pool, volume: Volume) -> Volume:
    snapshot = pool.record(name := _state(volume).snapshot)
    if not snapshot or snapshot.state != "ready":
        raise NotFound(f"The snapshot {name}, which volume {volume.name} goes back to, is gone.")
    return _intact(pool, snapshot)


def _intact(pool: Pool, snapshot: Volume) -> Volume:
    if pool.backend.without_data([snapshot]):
        raise WrongState(f"The data of the snapshot {snapshot.name} is missing from its pool.")
    return snapshot


def _replace_data(progress: Progress, held: Sequence[tuple[Pool, Volume]]) -> None:
    def entering(phase: Phase, pool: Pool, volume: Volume) -> Volume:
        # After an error only the disk knows the phase, so that is read again.
        with pool.failing_on_error():
            return pool.save(rollback_rules.in_phase(volume, phase))

    steps = [(pool, volume, _snapshot_for(pool, volume)) for pool, volume in held]
    steps = [(pool, entering("started", pool, one), snapshot) for pool, one, snapshot in steps]
    for pool, volume, snapshot in steps:
        progress.doing = f"Volume {volume.name} is being rolled back"
        _rewrite(pool, volume, snapshot, progress)
    # Only now, so that no member can be mounted beside one that has its newer data.
    for pool, volume, snapshot in steps:
        entering("done", pool, rollback_rules.rolled_back(volume, snapshot))


def _rewrite(pool: Pool, volume: Volume, snapshot: Volume, progress: Progress) -> None:
    backend = pool.backend
    if not backend.roll_back(volume, snapshot):
        progress.total, zeroing = snapshot.size, backend.prepare_zeroing(volume)
        source, target = contents_of(pool, snapshot), contents_of(pool, volume)
        copy_locally(source, target, progress, dense=zeroing is not None)
        if zeroing:
            zeroing(snapshot.size, progress)
        files.sync(target.path)
    make_mountable(backend, snapshot, rollback_rules.rolled_back(volume, snapshot))
