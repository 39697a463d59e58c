"""Volumes as whole devices. Each carries its own record, so it may move to any name or port."""

import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.backends import devices
from moorage.backends.devices import DeviceFilter, Refused
from moorage.backends.disk import disk_label
from moorage.backends.disk.disk_label import DATA_NUMBER, Header, Label
from moorage.host import direct_io, partitions
from moorage.host.block import Device
from moorage.host.files import opened
from moorage.pools.backend import Backend, Disk, Holdings, PoolUsage, Presence
from moorage.pools.record import Entry, Handle, Volume
from moorage.pools.spec import DeviceGlobs, PoolSpec
from moorage.util.errors import Invalid, MoorageError, NoRoom, Unavailable, WrongState
from moorage.util.quantity import KiB

_SIGNATURE_BYTES = 128 * KiB  # where filesystems keep theirs


class DiskSpec(PoolSpec, frozen=True, kw_only=True):
    devices: DeviceGlobs

    @property
    def location(self) -> str:
        return f"the disks labelled {self.name}"

    @property
    def globs(self) -> Sequence[str]:
        return self.devices


class _Disk(NamedTuple):
    device: Device
    label: Label
    header: Header

    @property
    def holds(self) -> str | None:
        return self.header.volume.name if self.header.volume else None


class DiskBackend(Backend):
    poll_seconds = 5.0

    def __init__(self, spec: DiskSpec) -> None:
        super().__init__(spec)
        self._filter = DeviceFilter()
        self._lock = threading.RLock()  # a header isn't read while it is being written
        self._disks: dict[Device, _Disk] = {}
        self._known: set[str] = set()  # the volumes that have been reported, present or not
        self._unreadable: frozenset[str] = frozenset()  # the identities of disks
        self._warnings: list[str] = []

    def open(self, *, may_create: bool) -> str:
        if may_create:
            self._take_new_disks()
        self._read_disks()
        return self.spec.location

    def close(self) -> None:
        """Do nothing: no disk is kept open, so that any can be unplugged."""

    def scan(self) -> list[Entry]:
        return self._new_entries()

    def presence(self, prefixes: tuple[str, ...] = ()) -> Presence:
        held = {str(disk.label.id): disk.header.volume for disk in self._disks.values()}
        holdings: Holdings = {
            key: (one.id,) if one and one.state == "ready" else () for key, one in held.items()
        }
        return Presence(holdings, per_disk=True, unreadable=self._unreadable)

    def identity_of(self, volume: Volume) -> str:
        return next((str(disk.label.id) for disk in self._holding(volume.name)), "")

    def disks(self, volumes: Sequence[Volume]) -> list[Disk]:
        disks = self._disks
        return [
            Disk(paths, tuple(filter(None, [disks[device].holds])))
            for device, paths in devices.paths_of(disks, self.spec.globs).items()
        ]

    def without_data(self, volumes: Sequence[Volume]) -> Collection[str]:
        held = {disk.holds for disk in self._disks.values()}
        return [volume.name for volume in volumes if volume.name not in held]

    def maintain(self, volumes: Sequence[Volume]) -> list[Entry]:
        self._take_new_disks()
        return self._new_entries()

    def measure(self, volumes: Sequence[Volume]) -> PoolUsage:
        free = tuple(sorted(disk.label.data.size for disk in self._free()))
        return PoolUsage(
            available=sum(free),
            allocated=sum(volume.size for volume in volumes),
            devices=free,
            sector_sizes=frozenset(disk.device.sector for disk in self._free()),
            warnings=[*self._warnings, *self._filter.notes],
            fault=self._fault(),
        )

    def allocate(self, volume: Volume) -> None:
        with self._lock:
            self._read_disks()
            for disk in self._free():
                if disk.label.data.size == volume.size:
                    try:
                        self._write(disk, volume)
                    finally:
                        if self._holding(volume.name):
                            self._known.add(volume.name)
                    return
        raise NoRoom(f"The free disk that pool {self.spec.name} had for this volume has gone.")

    def save(self, volume: Volume) -> None:
        with self._lock:
            self._write(self._disk(volume), volume)

    def check_snapshot(self) -> None:
        raise Invalid(
            f"Pool {self.spec.name} takes no snapshots: a whole disk has no room for a second "
            "copy. Use a file, lvm or btrfs pool."
        )

    def check_expand(self, volume: Volume) -> None:
        raise Invalid(
            f"Volume {volume.name} can't grow in pool {self.spec.name}: it is a whole disk. "
            "Clone it into a larger claim."
        )

    def expand(self, volume: Volume, size: int, watch: direct_io.Watcher) -> None:
        self.check_expand(volume)

    def mark_deleting(self, volume: Volume) -> None:
        self.save(volume)  # a disk is never freed before it has been wiped

    def wipe(self, volume: Volume, watch: direct_io.Watcher) -> Iterator[int]:
        if volume.name in self._known:
            yield from direct_io.wipe(self.contents(volume), volume.wiped, watch)

    def remove(self, volume: Volume) -> None:
        if volume.name not in self._known:
            return
        if not self.detach(volume):  # or its next tenant's data could be read through it
            raise WrongState(f"Something has {self.attached(volume)} open.")
        with self._lock:
            disk = self._disk(volume)
            try:
                self._write(disk, None)
            except OSError:
                # Should the record come back, the disk is merely wiped again.
                if disk.label not in (free.label for free in self._free()):
                    raise
            self._known.remove(volume.name)

    def attach(self, volume: Volume) -> Path:
        disk = self._disk(volume)
        return partitions.show(disk.device, DATA_NUMBER, disk.label.data).path

    def attached(self, volume: Volume) -> Path | None:
        disk = self._disk(volume)
        shown = partitions.shown(disk.device, DATA_NUMBER, disk.label.data)
        return shown.path if shown else None

    def detach(self, volume: Volume) -> bool:
        return partitions.hide(self._disk(volume).device, DATA_NUMBER)

    def _new_entries(self) -> list[Entry]:
        with self._lock:
            volumes = (disk.header.volume for disk in self._disks.values())
            new: list[Entry] = [one for one in volumes if one and one.name not in self._known]
            self._known.update(volume.name for volume in new)
            return new

    def _take_new_disks(self) -> None:
        if self._filter.offer(self._read_disks(), self._take):
            self._read_disks()

    def _read_disks(self) -> dict[Device, str]:
        """Read every matching device afresh. Returns those that have no label."""
        disks, unlabelled, warnings, labelled = {}, {}, [], set()
        with self._lock:
            for device, path in devices.matching(self.spec.globs).items():
                try:
                    if label := None if device.disk else disk_label.read(device):
                        labelled.add(str(label.id))
                        disks[device] = self._read(device, label, path)
                    else:
                        unlabelled[device] = path
                except (MoorageError, OSError) as error:
                    warnings.append(f"{path} is not used: {error}")
            twins = Counter(disk.label.id for disk in disks.values())
            self._unreadable = frozenset(labelled - set(map(str, twins)))
            for device in [device for device, disk in disks.items() if twins[disk.label.id] > 1]:
                warnings.append(f"{device.path} is not used: another device has its identity.")
                del disks[device]
            self._disks, self._warnings = disks, warnings
        return unlabelled

    def _read(self, device: Device, label: Label, path: str) -> _Disk:
        header = disk_label.read_header(device, path)
        if header.pool != self.spec.name:
            raise Refused(f"it belongs to pool {header.pool}.")
        if (start := label.data.start) + label.data.size > device.size:
            raise Refused("it is smaller than when it was labelled.")
        if not header.volume and not direct_io.is_blank(device.path, start, _SIGNATURE_BYTES):
            raise Refused("it was free, yet something has written to it.")
        return _Disk(device, label, header)

    def _take(self, device: Device) -> None:
        if device.disk or int(device.attribute("ext_range") or 0) <= DATA_NUMBER:
            raise Refused("it is not a whole disk that can be partitioned.")
        devices.require_blank(device)
        devices.require_idle(device)
        # Its bytes are unknown, so it starts as a deleted volume, which is wiped like any other.
        leftovers = Volume(
            id=str(Handle(self.spec.name, f"new-disk-{uuid.uuid4()}")),
            size=disk_label.capacity(device),
            filesystem=None,
            created=time.time_ns(),
            state="deleting",
        )
        with opened(device.path, os.O_RDWR | os.O_EXCL) as fd:
            devices.require_blank(device)  # again, now that no other pool can be taking it
            disk_label.write(fd, device, Header(pool=str(self.spec.name), volume=leftovers))

    def _disk(self, volume: Volume) -> _Disk:
        """The volume's disk. Its label is read each time, because device names are reused."""
        found = self._holding(volume.name)
        if len(found) != 1 or not _is_still_there(found[0]):
            self._read_disks()
            found = self._holding(volume.name)
        if len(found) > 1:
            paths = " and ".join(str(disk.device.path) for disk in found)
            raise WrongState(f"{paths} both hold volume {volume.name}. Unplug the stale one.")
        if not found:
            raise Unavailable(f"The disk that holds volume {volume.name} is missing.")
        return found[0]

    def _write(self, disk: _Disk, volume: Volume | None) -> None:
        header = Header(pool=disk.header.pool, volume=volume)
        try:
            disk_label.replace_header(disk.device, header)
        except OSError:
            self._read_disks()  # it may have been written all the same
            raise
        self._disks = {**self._disks, disk.device: disk._replace(header=header)}

    def _holding(self, name: str) -> list[_Disk]:
        return [disk for disk in self._disks.values() if disk.holds == name]

    def _free(self) -> list[_Disk]:
        return [disk for disk in self._disks.values() if not disk.holds]

    def _fault(self) -> str:
        if not self._disks:
            return f"No usable device matches {', '.join(self.spec.globs)}."
        return devices.absence(self.spec.globs)


def _is_still_there(disk: _Disk) -> bool:
    try:
        return disk_label.read(disk.device) == disk.label
    except OSError:
        return False
