"""A pool in service: its records, its health and its accounts, for any kind of pool."""

import contextlib
import errno
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from moorage.api.capacity import MAX_VOLUMES_PER_POOL, PoolCapacity
from moorage.backends.kinds import KINDS
from moorage.host.filesystems import Frozen, StillFrozen
from moorage.pools import fsfreeze, sizing
from moorage.pools.accounting import Account, free_bytes, shortfall
from moorage.pools.backend import Missing
from moorage.pools.identity import NamedHandles, PoolIdentity
from moorage.pools.record import Entry, Handle, Unreadable, Volume
from moorage.pools.registry import Registry
from moorage.pools.sizing import CreateRequest, PoolStatus
from moorage.pools.spec import PoolSpec
from moorage.util.errors import Busy, Conflict, MoorageError, NotFound, Unavailable, WrongState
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
    """What a node's pools have in common."""

    node: str
    kubelet_dir: Path
    registry: Registry
    budgets: defaultdict[str, Budget] = field(default_factory=lambda: defaultdict(Budget))


class Pool:
    """Thread-safe, given that changes to one record never overlap, nor any call with `reopen`."""

    def __init__(self, spec: PoolSpec, host: Host, named: NamedHandles) -> None:
        self.spec = spec
        self.backend = KINDS[spec.type].make(spec, host.kubelet_dir)
        self.identity = PoolIdentity(spec, host.registry, named, host.node)
        self.status = PoolStatus()
        self.retired = False  # no longer in the pools file, but its volumes are still served
        self.outdated = False  # the pools file has changed, and it can't be opened again yet
        self.damaged: dict[str, str] = {}  # what a volume's filesystem needs of a person, by name
        self.delete_errors: dict[str, str] = {}  # why a deleted volume hasn't gone, by its name
        self.freeze_backoff: dict[
            tuple[str, float], float
        ] = {}  # from a freeze this long, until then
        self.on_change: Callable[[], object] = lambda: None
        self._host = host
        self._budget = Budget()
        self._entries: dict[str, Entry] = {}
        self._without_data: frozenset[str] = frozenset()
        self._in_doubt = False  # only opening it again can show what is on the disk

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    @property
    def empty(self) -> bool:
        return not self._entries

    def holds(self, handle: Handle) -> bool:
        entry = self._entries.get(handle.name)
        return isinstance(entry, Volume) and entry.id == str(handle)

    def volumes(self) -> list[Volume]:
        """With snapshots, and in every state."""
        return [entry for entry in list(self._entries.values()) if isinstance(entry, Volume)]

    def record(self, name: str) -> Volume | None:
        self.require_open()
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

    def reopen(self, spec: PoolSpec, *, forget: bool = False) -> None:
        """Open the storage, read its records, and undo what a crash left half done.

        With `forget`, whatever is missing is given up first.
        """
        self.close()
        self._in_doubt = self.outdated = False
        self.spec = self.identity.spec = spec
        self.backend = KINDS[spec.type].make(spec, self._host.kubelet_dir)
        if forget:
            log.warning("Pool %s gives up what it is missing, as it was told to.", spec.name)
            self.identity.forget()
            self._entries = {}
        with contextlib.suppress(Unavailable), self._failing_on_error():
            may_create = self.identity.may_create() and not self.retired
            self._budget = self._host.budgets[self.backend.open(may_create=may_create)]
            with self._budget.lock:
                found = self.backend.scan()
                self.identity.confirm(self.backend, found)
                self._entries = {entry.name: entry for entry in found}
                self._take_in(found)
                self._budget.pools.append(self)
            self._refresh_status()

    def close(self) -> None:
        self.identity.reset()
        with self._budget.lock:
            if self in self._budget.pools:
                self._budget.pools.remove(self)
            self.backend.close()

    def refresh(self) -> PoolStatus:
        if self.status.open:
            with contextlib.suppress(Unavailable), self._failing_on_error():
                if not self.identity.confirmed:
                    self.identity.confirm(self.backend, list(self._entries.values()))
                if not self.retired:  # or it would take new disks
                    self._take_in(self.backend.survey(self.volumes()))
                self._refresh_status()
        return self.status

    def fail(self, error: Exception) -> None:
        status = PoolStatus(message=str(error), volumes=tuple(self.volumes()))
        if isinstance(error, Missing):
            self.identity.reset()
            token = self.identity.token if self.identity.expected else ""
            message = self.identity.explain(error)
            status = PoolStatus(message=message, volumes=error.found, forget_token=token)
        if status.message != self.status.message:
            unforeseen = None if isinstance(error, MoorageError | OSError) else error
            name = self.spec.name
            log.warning("Pool %s is out of use. %s", name, status.message, exc_info=unforeseen)
        self.status = status

    def require_open(self) -> None:
        if not self.status.open:
            self.require_health()

    def require_health(self) -> None:
        if not self.status.healthy:
            raise Unavailable(f"Pool {self.spec.name} is unhealthy. {self.status.message}")

    def begin(self, order: CreateRequest, origin: Volume | None, *, allocate: bool) -> Volume:
        """Charge for a new volume. It is of no use to anyone until `finish`."""
        with self._budget.lock:
            volume = sizing.admit(order, origin, self.spec.name, self._fresh_status())
            self._entries[volume.name] = volume
            try:
                if allocate:
                    self.backend.allocate(volume)
            except Exception as error:
                self.abandon(volume, error, written=False)
                raise
        self._announce()
        return volume

    def require_unfinished(self, volume: Volume) -> None:
        if self._entries.get(volume.name) != volume:
            raise Busy(f"Pool {self.spec.name} was opened again, so {volume.name} starts anew.")

    def finish(self, begun: Volume, volume: Volume) -> Volume:
        self.require_unfinished(begun)
        # After an error only the disk knows whether it is finished, so that is read again.
        with self._failing_on_error():
            volume = self.save(replace(volume, state="ready"))
        self._remember()
        return volume

    def abandon(self, volume: Volume, cause: Exception | None = None, *, written: bool) -> None:
        """Have an unfinished volume removed. Its record on the disk already says as much."""
        if self._entries.get(volume.name) != volume:
            return
        if isinstance(cause, Conflict):  # what is there isn't ours to clean up
            del self._entries[volume.name]
        else:
            wiped = 0 if written else volume.size
            self._entries[volume.name] = replace(volume, state="deleting", wiped=wiped)
        self._announce()

    def give_up(self, volume: Volume) -> None:
        """Like `abandon`, for a volume whose record on the disk may say that it will resume."""
        if self._entries.get(volume.name) == volume:
            self.mark_deleting(replace(volume, resume=None))

    def begin_growth(self, volume: Volume, size: int, limit: int | None) -> Volume:
        with self._budget.lock:
            status = self._fresh_status()
            size = sizing.admit_growth(volume, size, limit, self.spec.name, status)
            return self.save(replace(volume, growing_to=size))

    def save(self, volume: Volume) -> Volume:
        self.backend.save(volume)
        self._entries[volume.name] = volume
        self._announce()
        return volume

    @contextlib.contextmanager
    def frozen(self, volume: Volume) -> Iterator[Frozen | None]:
        try:
            with fsfreeze.frozen(self.backend, volume, self.save) as freeze:
                yield freeze
        except StillFrozen as error:
            self._mark_failed(error)  # opening the pool thaws whatever has the mark
            raise

    def mark_deleting(self, volume: Volume) -> None:
        """Have a volume removed. The caller has made sure that nothing is using it."""
        if volume.name in self._without_data:
            self.require_health()  # its data may be on the disk that is missing
        try:
            self.save(replace(volume, state="deleting"))
        except (MoorageError, OSError) as error:
            # A full pool can't take the note, and deleting is the only way to empty it.
            full = is_full(error) and not self.backend.zero_after_use
            if not full and not self.backend.is_gone(volume):
                raise
            self.remove(volume)
        self._remember()

    def remove(self, volume: Volume) -> None:
        self.backend.remove(volume)
        del self._entries[volume.name]
        self.delete_errors.pop(volume.name, None)
        self.damaged.pop(volume.name, None)
        self._announce()

    def _take_in(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._entries[entry.name] = entry
            if isinstance(entry, Volume) and entry.frozen:
                try:
                    fsfreeze.thaw(self.backend, entry)
                    self.save(replace(entry, frozen=False))
                except (MoorageError, OSError) as error:  # the other volumes must still be served
                    log.warning("Volume %s keeps its mark as frozen. %s", entry.name, error)
            elif isinstance(entry, Volume) and entry.state == "creating" and not entry.resume:
                self.abandon(entry, written=entry.source is not None)

    def _remember(self) -> None:
        self.identity.remember(self.backend, lambda: list(self._entries.values()))

    def _refresh_status(self) -> None:
        ready = [volume for volume in self.volumes() if volume.state == "ready"]
        self._without_data = frozenset(self.backend.without_data(ready))
        self._remember()
        self._measure()

    def _announce(self) -> None:
        for pool in list(self._budget.pools):
            pool.on_change()

    def _fresh_status(self) -> PoolStatus:
        with self._failing_on_error():
            self._measure()
        return self.status

    def _measure(self) -> None:
        with self._budget.lock:
            if self._in_doubt:
                return
            entries = list(self._entries.values())
            volumes = tuple(entry for entry in entries if isinstance(entry, Volume))
            others = [p._neighbourly_account() for p in self._budget.pools if p is not self]
            usage = self.backend.measure(volumes)
            account = self._account(entries, usage.allocated)
            free = free_bytes(account, others, usage.available - usage.reserve)
            loss = self.identity.loss(self.backend)
            ready = [volume for volume in volumes if volume.state == "ready"]
            without_data = self._without_data & {volume.name for volume in ready}
            healthy = not usage.fault and not loss.fatal
            absences = _explain_absence(without_data if healthy else ())
            notes = [loss.message, usage.fault, self._host.registry.error]
            if usage.after_forgetting:
                notes.append(f"{self.identity.advice} {usage.after_forgetting}")
            if self.outdated:
                notes.append("Its new settings apply once a slow operation on a volume has ended.")
            if self.retired:
                notes.append("It is no longer in the pools file, so it takes no new volumes.")
            # A filesystem frees a removed file's blocks a moment after the file has gone.
            leaving = sum(volume.charge for volume in volumes if volume.state == "deleting")
            if lacking := shortfall(account, others, usage.available + leaving):
                notes.append(f"Its storage lacks {human_size(lacking)} of what is promised.")
            notes += [*usage.warnings, *absences.values(), *list(self.delete_errors.values())]
            notes += [entry.reason for entry in entries if isinstance(entry, Unreadable)]
            free = free if healthy and not self.retired else 0
            lost = self.identity.confirmed and (
                loss.message or without_data or usage.after_forgetting
            )
            self.status = PoolStatus(
                open=True,
                healthy=healthy,
                message=" ".join([note for note in notes if note][:_MAX_NOTES]),
                total=account.promised + free,
                reserve=usage.reserve,
                room=PoolCapacity(
                    free=free,
                    unit=usage.unit,
                    slots=MAX_VOLUMES_PER_POOL - len(entries),
                    block_devices=not self.backend.holds_directories,
                    devices=() if usage.devices and not free else usage.devices,
                ),
                volumes=volumes,
                identities={volume.name: self.backend.identity_of(volume) for volume in ready},
                without_data=without_data,
                problems=absences | self.damaged,
                forget_token=self.identity.token if lost else "",
            )

    def _account(self, entries: list[Entry], allocated: int) -> Account:
        promised = sum(entry.charge for entry in entries)
        return Account(promised, allocated, self.spec.cap, self.spec.ratio)

    def _neighbourly_account(self) -> Account:
        """This pool's account for a pool that shares its storage, which its failure must spare."""
        entries = list(self._entries.values())
        try:
            allocated = self.backend.measure(self.volumes()).allocated
        except (MoorageError, OSError):
            allocated = 0
        return self._account(entries, allocated)

    @contextlib.contextmanager
    def _failing_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._mark_failed(error)
            self.require_health()

    def _mark_failed(self, error: Exception) -> None:
        was_open = self.status.open
        with self._budget.lock:
            self._in_doubt = True
            self.fail(error)
        if was_open:
            self.on_change()


def _explain_absence(names: Iterable[str]) -> dict[str, str]:
    return {
        name: f"The data of {name} is missing from its pool. Restore it, or delete the volume."
        for name in sorted(names)
    }


def is_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
