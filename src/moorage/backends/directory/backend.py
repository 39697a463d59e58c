"""Volumes as directories with a quota."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from moorage.backends.directory import quotas
from moorage.backends.pool_directory import DirectorySpec, PoolDirectory
from moorage.host import files
from moorage.host.direct_io import Watcher
from moorage.pools.backend import Backend, Consumption, Freeze, Usage
from moorage.pools.record import Entry, Volume
from moorage.util.errors import Conflict, WrongState

# The tenant gets this, one level down. Owning the top would let it snapshot its subvolume, or
# change the project by which its limit is found.
_TENANTS_PART = "data"


class DirectoryBackend(Backend):
    poll_seconds = 2.0
    holds_directories = True

    def __init__(self, spec: DirectorySpec, kubelet_dir: Path) -> None:
        self._path = Path(spec.path)
        self._directory = PoolDirectory(spec, kubelet_dir)
        self._quotas: quotas.Quotas
        self._warnings: list[str] = []

    def open(self, *, may_create: bool) -> str:
        if may_create:  # refused before anything is written
            quotas.of(next(p for p in (self._path, *self._path.parents) if p.exists())).tend({})
        name = self._directory.open(may_create=may_create)
        self.identity = self._directory.identify()
        self._quotas = quotas.of(self._path)
        self._quotas.tend({})
        self.branches = isinstance(self._quotas, quotas.Subvolumes)
        if not self.branches:
            self.no_snapshots = "XFS can't hold a directory still. Use a btrfs, file or lvm pool."
        return name

    def close(self) -> None:
        self._directory.close()

    def scan(self) -> list[Entry]:
        return self._directory.scan(dict.fromkeys(os.listdir(self._directory.volumes), 0))

    def without_data(self, volumes: Sequence[Volume]) -> Collection[str]:
        return [volume.name for volume in volumes if not self.attached(volume)]

    def survey(self, volumes: Sequence[Volume]) -> list[Entry]:
        self.identity = self._directory.identify()
        ready = (volume for volume in volumes if volume.state == "ready")
        self._warnings = self._quotas.tend({self._top(one): one.charge for one in ready})
        return []

    def measure(self, volumes: Sequence[Volume]) -> Usage:
        self._directory.require_present()
        allocated = self._quotas.allocated({self._top(one): one.charge for one in volumes})
        return self._directory.usage(allocated, self._warnings)

    def allocate(self, volume: Volume) -> None:
        top = self._new_top(volume)
        self._quotas.make(top)
        top.chmod(0o700)
        (top / _TENANTS_PART).mkdir()
        (top / _TENANTS_PART).chmod(0o755)  # as mkfs leaves a filesystem's root
        self._limit(top, volume.size)

    def branch(self, source: Volume, volume: Volume, freeze: Freeze) -> None:
        assert isinstance(self._quotas, quotas.Subvolumes)
        top = self._new_top(volume)
        self._quotas.branch(self._top(source), top)
        self._limit(top, volume.size)

    def grow(self, volume: Volume, size: int, watch: Watcher) -> None:
        self._limit(self._top(volume), size)

    def save(self, volume: Volume) -> None:
        self._directory.save(volume)

    def remove(self, volume: Volume) -> None:
        if os.path.lexists(top := self._top(volume)):
            self._quotas.remove(top)
            files.sync_directory(top.parent)
        self._directory.forget(volume)

    def attach(self, volume: Volume) -> Path:
        path = self.contents(volume)
        # Each time, because turning quotas off and on again forgets the limits.
        self._quotas.limit(path.parent, volume.charge)
        return path

    def contents(self, volume: Volume) -> Path:
        if path := self.attached(volume):
            return path
        raise WrongState(f"{self._top(volume)} is missing. Restore it, or delete the volume.")

    def attached(self, volume: Volume) -> Path | None:
        path = self._top(volume) / _TENANTS_PART
        return path if path.is_dir() and not path.is_symlink() else None

    def detach(self, volume: Volume) -> bool:
        return True

    def consumption(self, volume: Volume) -> Consumption:
        return self._quotas.consumption(self._top(volume))

    def _new_top(self, volume: Volume) -> Path:
        if os.path.lexists(top := self._top(volume)):
            raise Conflict(f"{top} exists, though Moorage didn't make it. Move it away.")
        self._directory.save(volume)
        return top

    def _limit(self, top: Path, size: int) -> None:
        self._quotas.limit(top, size)
        files.sync_directory(top)
        files.sync_directory(top.parent)

    def _top(self, volume: Volume) -> Path:
        return self._directory.volumes / volume.name
