"""A thin pool on one preallocated file, for a node that has neither a spare disk nor reflinks."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from moorage.backends.lvm.backend import LvmSpec
from moorage.backends.lvm.thin import ThinBackend
from moorage.backends.pool_directory import default_reserve
from moorage.host import block, extents, files, host_root, loop, lvm
from moorage.pools.backend import Missing, PoolUsage
from moorage.pools.record import Entry, Volume
from moorage.util.errors import Unavailable, WrongState
from moorage.util.quantity import human_size

_SECTOR_BYTES = 512  # as on most disks, so that its filesystems suit every class


class BackingFileBackend(ThinBackend):
    def __init__(self, spec: LvmSpec, kubelet_dir: Path) -> None:
        super().__init__(spec)
        assert spec.backing_file
        assert spec.size
        self._name, self._wanted, self._kubelet_dir = spec.backing_file, spec.size, kubelet_dir
        self._file = Path(spec.backing_file)
        self._shortage = ""

    def open(self, *, may_create: bool) -> str:
        self._file = host_root.resolve(self.root, self._name)
        if not self._file.exists() or not lvm.has_label(self._file):
            self._prepare_blank(may_create)
        device = loop.ensure_attached(self._file, _SECTOR_BYTES)
        loop.forbid_discards(device)
        loop.follow_growth(device)
        self._group.globs = [str(device)]
        name = super().open(may_create=may_create)
        self._allocate()
        self._resize(device)  # each time, since a crash may have come just before it
        return name

    def maintain(self, volumes: Sequence[Volume]) -> list[Entry]:
        if not (attached := loop.find(self._file)):
            raise self._gone()
        self._allocate()
        if block.size_of(attached.path) < self._file.stat().st_size:
            self._resize(attached.path)
        return super().maintain(volumes)

    def measure(self, volumes: Sequence[Volume]) -> PoolUsage:
        usage = super().measure(volumes)
        return replace(usage, warnings=[*usage.warnings, *filter(None, [self._shortage])])

    def _prepare_blank(self, may_create: bool) -> None:
        """Make the file, or finish making it. One that holds anything is never taken."""
        if not may_create:
            raise self._gone()
        if not self._file.exists():
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.make_image(self._file, 0, sparse=True)
        if not self._file.is_file():
            raise WrongState(f"{self._name} is not a file. Name one that doesn't exist yet.")
        with files.opened(self._file, os.O_RDONLY) as fd:
            if next(extents.written(fd), None):
                raise WrongState(
                    f"{self._name} holds data that Moorage didn't write, so it is left alone. "
                    "Name a file that doesn't exist yet."
                )
        self._allocate()
        if self._shortage:
            raise Unavailable(self._shortage)

    def _allocate(self) -> None:
        """Give the file all of its size, if that leaves the reserve free. It never shrinks."""
        file, space = self._file.stat(), os.statvfs(self._file)
        size, self._shortage = max(self._wanted // 4096 * 4096, file.st_size), ""
        if (more := size - min(file.st_blocks * 512, file.st_size)) <= 0:
            return
        reserve = default_reserve(self._file, self.root, self._kubelet_dir)
        kept = reserve.of(space.f_blocks * space.f_frsize)
        if more > (free := max(0, space.f_bavail * space.f_frsize - kept)):
            self._shortage = (
                f"{self._name} needs {human_size(more)} more, and its filesystem has "
                f"{human_size(free)} beyond the {human_size(kept)} that must stay free. "
                "Free some space, or lower the pool's size."
            )
            return
        files.extend_image(self._file, size, allocate_from=0)

    def _resize(self, device: Path) -> None:
        loop.follow_growth(device)
        with self._changing():
            self._lvm.run("pvresize", device)
        self._group.forget_report()

    def _gone(self) -> Missing:
        return Missing(f"The backing file {self._name} is gone. Check that its disk is mounted.")
