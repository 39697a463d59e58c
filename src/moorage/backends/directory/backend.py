"""Volumes as directories with a quota."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from moorage.backends.directory import quotas
from moorage.backends.pool_directory import DirectorySpec, PoolDirectory
from moorage.host import files
from moorage.host.block import Device
from moorage.host.direct_io import Watcher
from moorage.pools.backend import Clone, Freeze, PoolUsage, VolumeUsage
from moorage.pools.record import Entry, Volume
from moorage.util.errors import Invalid, WrongState

# The tenant gets this, one level down. Owning the top would let it snapshot its subvolume, or
# change the project by which its limit is found.
_TENANTS_PART = "data"


class DirectoryBackend(PoolDirectory):
    poll_seconds = 2.0

    def __init__(self, spec: DirectorySpec, kubelet_dir: Path) -> None:
        super().__init__(spec, kubelet_dir)
        self._quotas: quotas.Quotas
        self._warnings: list[str] = []

    def open(self, *, may_create: bool) -> str:
        if may_create:  # refused before anything is written
            nearest = next(path for path in (self._path, *self._path.parents) if path.exists())
            quotas.of(nearest).enforce({})
        name = super().open(may_create=may_create)
        self._quotas = quotas.of(self._path)
        self._quotas.enforce({})
        return name

    def scan(self) -> list[Entry]:
        return self._scan(dict.fromkeys(os.listdir(self._volumes), 0))

    def without_data(self, volumes: Sequence[Volume]) -> Collection[str]:
        return [volume.name for volume in volumes if not self.attached(volume)]

    def maintain(self, volumes: Sequence[Volume]) -> list[Entry]:
        self._identify()
        ready = (volume for volume in volumes if volume.state == "ready")
        self._warnings = self._quotas.enforce({self._top(one): one.charge for one in ready})
        return []

    def measure(self, volumes: Sequence[Volume]) -> PoolUsage:
        self._require_present()
        allocated = self._quotas.allocated({self._top(one): one.charge for one in volumes})
        usage = self._usage(allocated)
        # btrfs has no device of that number, and takes direct IO of any size.
        disk = Device.holding(self._path)
        sectors = frozenset([disk.sector] if disk else ())
        return replace(usage, block_devices=False, sector_sizes=sectors, warnings=self._warnings)

    def allocate(self, volume: Volume) -> None:
        top = self._save_new(volume, self._top(volume))
        self._quotas.make(top)
        top.chmod(0o700)
        (top / _TENANTS_PART).mkdir()
        if not volume.source:  # a copy gets its source's
            (top / _TENANTS_PART).chmod(volume.root_mode)
            files.sync_directory(top / _TENANTS_PART)
        self._limit(top, volume.size)

    def prepare_clone(self, source: Volume, volume: Volume) -> Clone | None:
        if not isinstance(subvolumes := self._quotas, quotas.Subvolumes):
            return None

        def snapshot(freeze: Freeze) -> None:
            top = self._save_new(volume, self._top(volume))
            with freeze:  # which can't freeze it, but may be holding other volumes for this
                subvolumes.snapshot(self._top(source), top)
            self._limit(top, volume.size)

        return Clone(volume, snapshot)

    def roll_back(self, volume: Volume, snapshot: Volume) -> bool:
        assert isinstance(self._quotas, quotas.Subvolumes)  # no other has snapshots
        source = self.contents(snapshot).parent
        if os.path.lexists(top := self._top(volume)):
            self._quotas.remove(top)
        self._quotas.snapshot(source, top)
        self._limit(top, volume.size)
        return True

    def check_snapshot(self) -> None:
        if not isinstance(self._quotas, quotas.Subvolumes):
            raise Invalid(
                f"Pool {self.spec.name} takes no snapshots: XFS can't hold a directory still. "
                "Use a btrfs, file or lvm pool."
            )

    def expand(self, volume: Volume, size: int, watch: Watcher) -> None:
        self._limit(self._top(volume), size)

    def remove(self, volume: Volume) -> None:
        if os.path.lexists(top := self._top(volume)):
            self._quotas.remove(top)
            files.sync_directory(top.parent)
        self._remove_record(volume)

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

    def filesystem_of(self, volume: Volume) -> None:
        return None

    def usage(self, volume: Volume) -> VolumeUsage:
        return self._quotas.usage(self._top(volume))

    def _limit(self, top: Path, size: int) -> None:
        self._quotas.limit(top, size)
        files.sync_directory(top)
        files.sync_directory(top.parent)

    def _top(self, volume: Volume) -> Path:
        return self._volumes / volume.name
