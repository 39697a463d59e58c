"""A pool of any kind: its records, its health and its accounts."""

import contextlib
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from moorage.api.capacity import MAX_VOLUMES_PER_POOL, PoolCapacity
from moorage.host.freeze import Frozen, StillFrozen
from moorage.pools import fsfreeze, snapshot_meter, standby_rules
from moorage.pools.accounting import Account, free_bytes, shortfall
from moorage.pools.backend import Backend, Disk, Missing, PoolKind, PoolUsage
from moorage.pools.identity import NamedHandles, PoolIdentity
from moorage.pools.record import Entry, Handle, Unreadable, Volume
from moorage.pools.registry import Registry
from moorage.pools.snapshot_space import SnapshotSpace
from moorage.pools.spec import PoolSpec
from moorage.pools.status import Health, PoolStatus
from moorage.util.errors import MoorageError, NotFound, Unavailable, WrongState
from moorage.util.quantity import human_size

log = logging.getLogger(__name__)

_MAX_NOTES = 6


@dataclass
class Budget:
    """The pools on one piece of storage. Space is measured and taken under its lock."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    pools: list["Pool"] = field(default_factory=list)


@dataclass
class Host:
    """The things that a node's pools share."""

    node: str
    kubelet_dir: Path
    kinds: tuple[PoolKind, ...]
    registry: Registry
    budgets: defaultdict[str, Budget] = field(default_factory=lambda: defaultdict(Budget))

    def make_backend(self, spec: PoolSpec) -> Backend:
        (kind,) = (kind for kind in self.kinds if kind.name == spec.type)
        return kind.make(spec, self.kubelet_dir)


class Pool:
    """A backend with its records in memory.

    It is thread-safe, given that changes to one record never overlap, nor any call with `reopen`.
    """

    def __init__(self, spec: PoolSpec, host: Host, named: NamedHandles) -> None:
        self.backend = host.make_backend(spec)
        self.identity = PoolIdentity(lambda: self.spec, host.registry, named, host.node)
        self.status = PoolStatus()
        self.retired = False  # no longer in the pools file, but its volumes are still served
        self.outdated = False  # the pools file has changed, and it can't be opened again yet
        self.damaged: dict[str, str] = {}  # what a volume's filesystem needs of a person, by name
        self.delete_errors: dict[str, str] = {}  # why a deleted volume hasn't gone, by its name
        # By a volume's name: the freezeSeconds that were too few, and when to try again.
        self.freeze_backoff: dict[str, tuple[float, float]] = {}
        self.stages: Counter[str] = Counter()  # how often each volume was staged, by its name
        self.on_change: Callable[[], object] = lambda: None
        self._host = host
        self._budget = Budget()
        self._entries: dict[str, Entry] = {}
        self._without_data: frozenset[str] = frozenset()
        self._disks: list[Disk] = []
        self._meter = snapshot_meter.SnapshotMeter()
        self._status_lock = threading.Lock()

    @property
    def spec(self) -> PoolSpec:
        return self.backend.spec

    # Reading the records.

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    @property
    def empty(self) -> bool:
        return not self._entries

    def holds(self, handle: Handle) -> bool:
        entry = self._entries.get(handle.name)
        return isinstance(entry, Volume) and entry.id == str(handle)

    def is_spare(self, name: str) -> tuple[bool, bool]:
        """Whether this copy is unfinished or going, and whether it has been handed over."""
        entry = self._entries.get(name)
        if not isinstance(entry, Volume):
            return True, True
        return (
            entry.state != "ready" or entry.move_phase == "abandoned",
            entry.move_phase == "sealed",
        )

    def volumes(self) -> list[Volume]:
        """All of the volumes and snapshots, in every state."""
        return [entry for entry in list(self._entries.values()) if isinstance(entry, Volume)]

    def record(self, name: str) -> Volume | None:
        self.require_usable()
        entry = self._entries.get(name)
        if isinstance(entry, Unreadable):
            raise WrongState(f"Volume {name} is left untouched, because {entry.reason}")
        return entry

    def existing(self, handle: Handle, *, snapshot: bool = False) -> Volume:
        """The finished volume, or snapshot, with this ID."""
        found = self.record(handle.name)
        if found is None:
            self.require_health()  # it may be on the disk that is missing
            if self.identity.may_hold(handle):
                raise self.identity.refusal(handle)
        if not found or (found.id, found.state, found.snapshot) != (str(handle), "ready", snapshot):
            raise NotFound(f"This node has no {'snapshot' if snapshot else 'volume'} {handle}.")
        return found

    def rollback_sources(self) -> set[str]:
        """The names of the snapshots that volumes are going back to."""
        fenced = (one for one in self.volumes() if one.rolling_back and one.state == "ready")
        return {one.rollback.snapshot for one in fenced if one.rollback}

    def is_current(self, volume: Volume) -> bool:
        """Whether this is still the volume's record, which opening the pool again may change."""
        return self._entries.get(volume.name) == volume

    # Changing them.

    @contextlib.contextmanager
    def charging(self) -> Iterator[PoolStatus]:
        """A fresh status, which no other claim for space can change until the block ends."""
        with self._budget.lock:
            with self.failing_on_error():
                self._publish(self._measure())
            yield self.status

    def save(self, volume: Volume) -> Volume:
        self.backend.save(volume)
        return self.put(volume)

    def put(self, volume: Volume) -> Volume:
        """Change a record in memory only."""
        self._entries[volume.name] = volume
        self._announce()
        return volume

    def drop(self, name: str) -> None:
        """Remove a record from memory only."""
        del self._entries[name]
        self.delete_errors.pop(name, None)
        self.damaged.pop(name, None)
        self.stages.pop(name, None)
        self.freeze_backoff.pop(name, None)
        self._announce()

    def update_registry(self) -> None:
        self.identity.remember(self.backend, lambda: list(self._entries.values()))

    def require_data_reachable(self, volume: Volume) -> None:
        if volume.name in self._without_data:
            self.require_health()  # its data may be on the disk that is missing

    @contextlib.contextmanager
    def frozen(self, volume: Volume) -> Iterator[Frozen | None]:
        try:
            with fsfreeze.frozen(self.backend, volume, self.save) as freeze:
                yield freeze
        except StillFrozen as error:
            self.fail(error)  # opening the pool thaws whatever has the mark
            raise

    # Health.

    def require_usable(self) -> None:
        if not self.status.usable:
            self.require_health()

    def require_health(self) -> None:
        if not self.status.healthy:
            raise Unavailable(f"Pool {self.spec.name} is unhealthy. {self.status.message}")

    @contextlib.contextmanager
    def failing_on_error(self) -> Iterator[None]:
        """Close the pool after any error, and raise that as Unavailable."""
        try:
            yield
        except Exception as error:
            self.fail(error)
            self.require_health()

    def fail(self, error: Exception, health: Health = Health.CLOSED) -> None:
        """Take the pool out of use. It does no IO, so any thread may call it."""
        before = self.status
        capacity = PoolCapacity(block_devices=before.capacity.block_devices)
        message, volumes, token = str(error), tuple(self.volumes()), ""
        if isinstance(error, Missing):
            self.identity.reset()
            message, volumes = self.identity.explain(error), error.found
            token = self.identity.token if self.identity.expected else ""
        if message != before.message:
            unforeseen = None if isinstance(error, MoorageError | OSError) else error
            log.warning("Pool %s is out of use. %s", self.spec.name, message, exc_info=unforeseen)
        with self._status_lock:
            health = Health.CLOSED if self.status.health is Health.CLOSED else health
            self.status = PoolStatus(
                health, message, capacity=capacity, volumes=volumes, forget_token=token
            )
        if before.usable:
            self.on_change()

    # Upkeep.

    def reopen(self, spec: PoolSpec, *, forget: bool = False) -> None:
        """Open the storage, read its records, and undo what a crash left half done.

        With `forget`, whatever is missing is given up first.
        """
        self.close()
        self.outdated = False
        self.backend = self._host.make_backend(spec)
        if forget:
            log.warning("Pool %s gives up what it is missing, as it was told to.", spec.name)
            self.identity.forget()
            self._entries = {}
        with contextlib.suppress(Unavailable), self.failing_on_error():
            may_create = self.identity.may_create() and not self.retired
            self._budget = self._host.budgets[self.backend.open(may_create=may_create)]
            with self._budget.lock:
                found = self.backend.scan()
                self.identity.confirm(self.backend, found)
                self._entries = {entry.name: entry for entry in found}
                self._recover(found)
                self._budget.pools.append(self)
            self._refresh_status(opening=True)

    def close(self) -> None:
        self.identity.reset()
        with self._budget.lock:
            if self in self._budget.pools:
                self._budget.pools.remove(self)
            self.backend.close()

    def refresh(self) -> PoolStatus:
        if self.status.health is not Health.CLOSED:
            with contextlib.suppress(Unavailable), self.failing_on_error():
                if not self.identity.confirmed:
                    self.identity.confirm(self.backend, list(self._entries.values()))
                if not self.retired:  # or it would take new disks
                    self._recover(self.backend.maintain(self.volumes()))
                self._meter.maintain(self.backend, self.volumes())
                self._refresh_status()
        return self.status

    @property
    def poll_seconds(self) -> float:
        return snapshot_meter.poll_seconds(self.status.snapshot_space, self.backend.poll_seconds)

    def _recover(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._entries[entry.name] = entry
            if isinstance(entry, Volume) and entry.frozen:
                try:
                    fsfreeze.thaw(self.backend, entry)
                    self.save(replace(entry, frozen=False))
                except (MoorageError, OSError) as error:  # the other volumes must still be served
                    log.warning("Volume %s keeps its mark as frozen. %s", entry.name, error)
            elif isinstance(entry, Volume) and entry.state == "creating" and not entry.resume:
                self.put(entry.aborted())

    def _refresh_status(self, *, opening: bool = False) -> None:
        ready = [volume for volume in self.volumes() if volume.state == "ready"]
        absent = frozenset(self.backend.without_data(ready))
        self._without_data = absent - {one.name for one in self.volumes() if one.being_replaced}
        self._disks = self.backend.disks(self.volumes())
        self.update_registry()
        with self._budget.lock:
            self._publish(self._measure(), opening=opening)

    def _publish(self, status: PoolStatus, *, opening: bool = False) -> None:
        with self._status_lock:
            if opening or self.status.health is not Health.CLOSED:
                self.status = status

    def _announce(self) -> None:
        for pool in list(self._budget.pools):
            pool.on_change()

    def _measure(self) -> PoolStatus:
        entries = list(self._entries.values())
        volumes = tuple(entry for entry in entries if isinstance(entry, Volume))
        others = [pool._account_for_others() for pool in self._budget.pools if pool is not self]
        usage = self.backend.measure(volumes)
        space = self._meter.read(self.backend, volumes)
        account = self._account(entries, usage.allocated, space)
        loss = self.identity.loss(self.backend)
        healthy = not usage.fault and not loss.fatal
        takes_more = healthy and not self.retired
        free = free_bytes(account, others, usage.available - usage.reserve) if takes_more else 0
        # A filesystem frees a removed file's blocks a moment after the file has gone.
        leaving = sum(volume.charge for volume in volumes if volume.state == "deleting")
        ready = [volume for volume in volumes if volume.state == "ready"]
        without_data = self._without_data & {volume.name for volume in ready}
        absences = {
            name: f"The data of {name} is missing from its pool. Restore it, or delete the volume."
            for name in sorted(without_data if healthy else ())
        }
        notes = [
            loss.message,
            *self._notes(usage, shortfall(account, others, usage.available + leaving)),
            *self._space_notes(space),
            *absences.values(),
            *list(self.delete_errors.values()),
            *(entry.reason for entry in entries if isinstance(entry, Unreadable)),
        ]
        lost = self.identity.confirmed and (loss.message or without_data or usage.after_forgetting)
        return PoolStatus(
            health=Health.HEALTHY if healthy else Health.DEGRADED,
            message=" ".join([note for note in notes if note][:_MAX_NOTES]),
            total=account.promised + free,
            reserve=usage.reserve,
            capacity=PoolCapacity(
                free=free,
                unit=usage.unit,
                slots=MAX_VOLUMES_PER_POOL - len(entries),
                block_devices=usage.block_devices,
                devices=() if usage.devices and not free else usage.devices,
            ),
            snapshot_space=space,
            sector_sizes=usage.sector_sizes,
            volumes=volumes,
            identities={volume.name: self.backend.identity_of(volume) for volume in ready},
            without_data=without_data,
            problems=absences | self.damaged,
            disks=self._disks,
            forget_token=self.identity.token if lost else "",
        )

    def _notes(self, usage: PoolUsage, lacking: int) -> Iterator[str]:
        yield from (usage.fault, self._host.registry.error)
        if usage.after_forgetting:
            yield f"{self.identity.advice} {usage.after_forgetting}"
        if self.outdated:
            yield "Its new settings apply once a slow operation on a volume has ended."
        if self.retired:
            yield "It is no longer in the pools file, so it takes no new volumes."
        if lacking:
            yield f"Its storage lacks {human_size(lacking)} of what is promised."
        yield from usage.warnings

    def _space_notes(self, space: SnapshotSpace | None) -> Iterator[str]:
        if space:
            yield space.warning()
        elif self.spec.set_aside:
            yield "Its filesystem has no reflinks, so snapshots are charged in full."

    def _account(
        self, entries: list[Entry], allocated: int, space: SnapshotSpace | None
    ) -> Account:
        charged = [one for one in entries if not (space and _is_paid_from(space, one))]
        promised = sum(entry.charge for entry in charged)
        promised -= standby_rules.rebate(one for one in charged if isinstance(one, Volume))
        if space:  # which is set aside in real bytes, whatever the pool's overcommit
            promised += int(max(space.size, space.used) * self.spec.ratio)
        return Account(promised, allocated, self.spec.cap, self.spec.ratio)

    def _account_for_others(self) -> Account:
        """This pool's account. It never raises, or one pool's failure would spread to others."""
        entries = list(self._entries.values())
        try:
            allocated = self.backend.measure(self.volumes()).allocated
        except (MoorageError, OSError):
            allocated = 0
        return self._account(entries, allocated, self.status.snapshot_space)


def _is_paid_from(space: SnapshotSpace, entry: Entry) -> bool:
    unfinished = isinstance(entry, Volume) and entry.in_snapshot_space and entry.state != "ready"
    return unfinished or entry.name in space.held
