"""Keeps what a standby held for as long as a refresh is changing it, and puts that back."""

from collections.abc import Iterable, Iterator, Sequence

from moorage.pools import sizing
from moorage.pools import standby_rules as rules
from moorage.pools.executor import Queue
from moorage.pools.pool import Pool
from moorage.pools.record import Owner, Volume
from moorage.pools.sizing import CreateRequest
from moorage.transfer.changes import Change, Zeros
from moorage.transfer.stream import Data
from moorage.util.errors import Busy, Invalid, NoRoom
from moorage.util.quantity import MiB, human_size
from moorage.volumes import lifecycle
from moorage.volumes.instant import Instant
from moorage.volumes.lifecycle import NewVolume
from moorage.volumes.manager import VolumeManager
from moorage.volumes.moves.order import Stored, find, save

_CHARGE_STEP = 16 * MiB


def is_copy(volume: Volume) -> bool:
    return volume.standby_role == "copy" and volume.state != "deleting"


def undo_of(pool: Pool, copy: Volume) -> Volume | None:
    return next(iter(rules.snapshots_of(copy, pool.volumes(), rules.UNDO)), None)


def whole_state(pool: Pool, copy: Volume) -> Volume | None:
    """The copy, or else its undo snapshot, if that is a state that the volume had."""
    return copy if rules.is_whole(copy) else undo_of(pool, copy)


def begin(pool: Pool, copy: Volume, instant: str, members: int) -> tuple[Volume, Volume]:
    """The copy, which may now be changed, and its undo snapshot. The copy's lock is held."""
    name = rules.snapshot_name(instant, f"{rules.end(copy).order}-undo")
    if name in pool:
        raise Busy("The snapshot of an earlier refresh is still being removed.")
    request = CreateRequest(
        name,
        snapshot=True,
        owner=Owner(rules.UNDO, instant),
        standby=rules.end(rules.changed(copy, members=members)),
        prepaid=copy.charge,
    )
    new = NewVolume(pool, request)
    with new.aborted_on_failure():
        new.begin(copy, pool.backend.prepare_clone, copy=False)
        if not new.clone:
            raise Invalid(f"Pool {pool.spec.name} has no cheap snapshots.")
        new.take_clone(copy, Instant())
        undo = new.finish(sizing.inherit(new.record, copy))
    return save(pool, rules.changed(copy, instant="")), undo


def charging(pool: Pool, undo: Volume, changes: Iterable[Change]) -> Iterator[Change]:
    """The same changes, each once the pool has been charged for what it overwrites."""
    needed = 0
    for change in changes:
        if isinstance(change, Data | Zeros):
            needed += change.length
        if (more := min(needed, undo.size) - (charged := rules.end(undo).overwritten)) > 0:
            with pool.charging() as status:
                if more > (free := status.capacity.free):
                    raise NoRoom(
                        f"The refresh needs over {human_size(needed)} until it is whole, and "
                        f"{status.shortage(pool.spec.name)}"
                    )
                charged += min(free, more + _CHARGE_STEP)
                undo = pool.put(rules.changed(undo, overwritten=charged))
        yield change


async def settle(volumes: VolumeManager, names: Sequence[str]) -> None:
    """End the refreshes that these copies were in: keep a finished one, and undo any other."""
    copies = find(volumes, is_copy)
    named = (undo_of(one.executor.pool, one.volume) for one in copies if one.volume.name in names)
    if not (instants := {rules.instant_of(undo) for undo in named if undo}):
        return
    involved = [
        (one, undo)
        for one in copies
        if (undo := undo_of(one.executor.pool, one.volume)) and rules.instant_of(undo) in instants
    ]

    def work(_: object) -> None:
        present = [one.volume for one in find(volumes, is_copy)]
        finished = rules.finished(present, [undo for _, undo in involved])
        for (executor, known), _ in involved:
            pool, copy = executor.pool, executor.pool.record(known.name)
            if copy and is_copy(copy) and (undo := undo_of(pool, copy)):
                if rules.instant_of(undo) not in finished:
                    _put_back(pool, copy, undo)
                lifecycle.mark_deleting(pool, undo)

    stored: list[Stored] = [one for one, _ in involved]
    await volumes.locks.run(
        work,
        [one.executor for one in stored],
        volumes=[one.volume.name for one in stored],
        timeout=None,
        queue=Queue.CLONE,
    )
    for one, undo in involved:
        await volumes.remover.wait(one.executor, undo.name)


def _put_back(pool: Pool, copy: Volume, undo: Volume) -> None:
    if rules.end(copy).instant == rules.end(undo).instant:
        return
    copy = save(pool, rules.changed(copy, instant=""))
    if not pool.backend.without_data([copy, undo]) and pool.backend.roll_back(copy, undo):
        save(pool, rules.undone(copy, undo))
