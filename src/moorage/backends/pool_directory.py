"""The common part of the pools that live in a directory: marker, lock, records and free space."""

import contextlib
import dataclasses
import errno
import fcntl
import functools
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

import msgspec

from moorage.host import files, host_root
from moorage.host.mount_table import MountTable
from moorage.pools import record
from moorage.pools.backend import Backend, Missing, PoolKind, PoolUsage
from moorage.pools.record import Entry, Unreadable, Volume
from moorage.pools.spec import AbsolutePath, PoolSpec, Reserve, SizedSpec
from moorage.util.errors import Conflict, Unavailable, WrongState
from moorage.util.quantity import MiB

# By default kubelet evicts pods when less than 15% of its image filesystem is free.
_RESERVE_BESIDE_KUBELET = Reserve(percent=16)
# Elsewhere only the filesystem's own metadata and the records need room.
_RESERVE_ELSEWHERE = Reserve(size=16 * MiB, percent=2)


class DirectorySpec(SizedSpec, frozen=True, kw_only=True):
    path: AbsolutePath
    reserve: Reserve | None = None

    @property
    def location(self) -> str:
        return self.path

    def contains(self, path: Path) -> bool:
        return path.is_relative_to(self.path)


class _Marker(msgspec.Struct, kw_only=True):
    format: int = record.FORMAT
    type: str


class _Identity(msgspec.Struct, kw_only=True):
    format: int = record.FORMAT
    id: str


class PoolDirectory(Backend):
    def __init__(self, spec: DirectorySpec, kubelet_dir: Path) -> None:
        super().__init__(spec)
        self._location, self._kind, self._kubelet_dir = spec.path, spec.type, kubelet_dir
        self._found: Path | None = None
        self._reserve = spec.reserve
        self._lock: int | None = None
        self._default_reserve = _RESERVE_BESIDE_KUBELET

    @property
    def _path(self) -> Path:
        """The pool's directory as this process sees it. Finding it may block, as `open` may."""
        self._found = self._found or host_root.resolve(self.root, self._location)
        return self._found

    @property
    def _volumes(self) -> Path:
        return self._path / "volumes"

    @property
    def _records(self) -> Path:
        return self._path / "records"

    @property
    def _marker(self) -> Path:
        return self._path / "moorage-pool.json"

    @property
    def _identity_file(self) -> Path:
        # Not in the marker, which can't be replaced while it is the lock.
        return self._path / "moorage-identity.json"

    def open(self, *, may_create: bool) -> str:
        """Lock the pool against other agents, and return its filesystem's name."""
        if not self._marker.exists():
            self._require_no_files()
            if not may_create:
                raise self._vanished()
            self._create()
        self._lock = os.open(self._marker, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Unavailable(f"{self._location} is in use by another pool or process.") from None
        marker = record.decode(_read(self._marker), _Marker, str(self._marker))
        if marker.type != self._kind:
            raise WrongState(f"{self._location} holds a {marker.type} pool. Set that type again.")
        self._default_reserve = default_reserve(self._path, self.root, self._kubelet_dir)
        self._identify()
        return f"filesystem {MountTable.read().place(self._path).filesystem}"

    def _identify(self) -> None:
        """Read the pool's identity, or give it one. A full pool has none until it has room."""
        self._require_present()
        path = self._identity_file
        if not self._identity and path.exists():
            self._identity = record.decode(_read(path), _Identity, str(path)).id
        elif not self._identity:
            with contextlib.suppress(OSError):
                new = _Identity(id=str(uuid.uuid4()))
                files.write_atomically(path, record.encode(new))
                self._identity = new.id

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _require_present(self) -> None:
        marker = self._marker.stat() if self._marker.exists() else None
        if self._lock is None or not marker or not os.path.samestat(marker, os.fstat(self._lock)):
            raise self._vanished()

    def _usage(self, allocated: int) -> PoolUsage:
        status = os.statvfs(self._path)
        if status.f_flag & os.ST_RDONLY:
            raise Unavailable(f"{self._location} is read-only. Check its disk, and mount it again.")
        reserve = (self._reserve or self._default_reserve).of(status.f_blocks * status.f_frsize)
        return PoolUsage(status.f_bavail * status.f_frsize, allocated, reserve)

    def _scan(self, sizes: Mapping[str, int]) -> list[Entry]:
        """Read the records. `sizes` has the data that is present, by its volume's name."""
        for unfinished in self._records.glob(f"*{files.UNFINISHED_SUFFIX}"):
            unfinished.unlink()
        names = {path.stem for path in self._records.glob("*.json")} | sizes.keys()
        return [self._read(name, sizes.get(name, 0)) for name in sorted(names)]

    def save(self, volume: Volume) -> None:
        files.write_atomically(self._record(volume.name), record.encode(volume))

    def _save_new(self, volume: Volume, data: Path) -> Path:
        """Store a new record, unless something is in its data's place. Returns that place."""
        if os.path.lexists(data):
            raise Conflict(f"{data} exists, though Moorage didn't make it. Move it away.")
        self.save(volume)
        return data

    def _remove_record(self, volume: Volume) -> None:
        files.remove(self._record(volume.name))

    def _read(self, name: str, size: int) -> Entry:
        path = self._record(name)
        try:
            return record.entry(name, size, _read(path), str(path))
        except OSError as error:
            return Unreadable(name, size, f"{path} can't be read: {error.strerror}.")

    def _record(self, name: str) -> Path:
        return self._records / f"{name}.json"

    def _require_no_files(self) -> None:
        for directory in (self._volumes, self._records):
            if directory.is_dir() and any(directory.iterdir()):
                raise WrongState(
                    f"{directory} holds files, but {self._marker} is missing. "
                    "Restore that file, or give the pool a path of its own."
                )

    def _create(self) -> None:
        try:
            for directory in (self._path, self._volumes, self._records):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            if error.errno != errno.EROFS:
                raise
            raise Unavailable(
                f"{self._location} is on a read-only filesystem. Mount a disk there, give the pool "
                "a path under /var, or give it a nodeSelector that leaves this node out."
            ) from None
        files.remove(self._identity_file)  # of a pool that was here, and has been wiped
        files.write_atomically(self._marker, record.encode(_Marker(type=self._kind)))
        files.sync_directory(self._path.parent)

    def _vanished(self) -> Missing:
        return Missing(f"The pool at {self._location} is gone. Check that its disk is mounted.")


def default_reserve(path: Path, root: Path, kubelet_dir: Path) -> Reserve:
    """The space to leave free on the filesystem that holds this path."""
    table = MountTable.read()
    shared = table.place(path).filesystem in host_root.system_filesystems(table, root, kubelet_dir)
    return _RESERVE_BESIDE_KUBELET if shared else _RESERVE_ELSEWHERE


def beneath(root: Path, kinds: tuple[PoolKind, ...]) -> tuple[PoolKind, ...]:
    """The same kinds, for a container that has the node's root directory mounted at `root`."""

    def make(kind: PoolKind, spec: PoolSpec, kubelet_dir: Path) -> Backend:
        backend = kind.make(spec, kubelet_dir)
        backend.root = root
        return backend

    return tuple(dataclasses.replace(kind, make=functools.partial(make, kind)) for kind in kinds)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(record.MAX_RECORD_BYTES + 1)
