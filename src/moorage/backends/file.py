"""Volumes as image files on loop devices."""

import contextlib
import errno
import math
import os
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.backends.pool_directory import DirectorySpec, PoolDirectory
from moorage.host import block, extents, files, loop
from moorage.host.direct_io import Watcher
from moorage.pools.backend import Clone, Freeze, PoolUsage
from moorage.pools.record import Entry, Unreadable, Volume
from moorage.util.errors import OutOfRange, WrongState
from moorage.util.quantity import human_size

_SUFFIX = ".img"
_RECOUNT_SECONDS = 30


class _Sharing(NamedTuple):
    """The blocks that some images once shared. They can only have come to share less since."""

    images: frozenset[tuple[str, int]] = frozenset()  # name, and time of creation
    counted_twice: int = 0


class FileBackend(PoolDirectory):
    def __init__(self, spec: DirectorySpec, kubelet_dir: Path) -> None:
        super().__init__(spec, kubelet_dir)
        self._reflinks = False
        self._sparse = spec.ratio > 1
        self._sharing = _Sharing()
        self._unreadable: list[str] = []
        self._whole: set[Volume] = set()
        self._counted_at = -math.inf

    def open(self, *, may_create: bool) -> str:
        name = super().open(may_create=may_create)
        self._reflinks = files.has_reflinks(self._marker)
        return name

    def scan(self) -> list[Entry]:
        self._require_present()
        images = self._volumes.glob(f"*{_SUFFIX}")
        entries = self._scan({image.stem: image.lstat().st_size for image in images})
        self._unreadable = [entry.name for entry in entries if isinstance(entry, Unreadable)]
        return entries

    def without_data(self, volumes: Sequence[Volume]) -> Collection[str]:
        with os.scandir(self._volumes) as listing:
            images = {one.name for one in listing if one.is_file(follow_symlinks=False)}
        return [volume.name for volume in volumes if volume.name + _SUFFIX not in images]

    def maintain(self, volumes: Sequence[Volume]) -> list[Entry]:
        self._identify()
        ready = [volume for volume in volumes if volume.state == "ready"]
        if stale := time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._whole, self._counted_at = set(), time.monotonic()
            for volume in ready:
                if not (self._sparse or volume.snapshot):
                    self._fill_holes(volume)
        # A reflink's blocks show in both files, as if a write to them needed no new space.
        images = frozenset((volume.name, volume.created) for volume in ready)
        if not self._reflinks or not any(volume.source for volume in ready):
            self._sharing = _Sharing()
        elif stale or images != self._sharing.images:
            self._sharing = _Sharing(images, extents.counted_twice(map(self._image, ready)))
        return []

    def measure(self, volumes: Sequence[Volume]) -> PoolUsage:
        self._require_present()
        sharing, blocks = self._sharing, sum(map(self._blocks, self._unreadable))
        for volume in volumes:
            # Until `maintain` has counted it, all of a copy may be shared.
            may_share = self._reflinks and volume.source
            if not may_share or (volume.name, volume.created) in sharing.images:
                blocks += self._allocated(volume)
        return self._usage(max(0, blocks - sharing.counted_twice))

    def allocate(self, volume: Volume) -> None:
        with self._new_image(volume) as image:
            files.make_image(image, volume.size, sparse=self._sparse)

    def prepare_clone(self, source: Volume, volume: Volume) -> Clone | None:
        def reflink(freeze: Freeze) -> None:
            with self._new_image(volume) as image:
                with freeze:
                    files.reflink(self.contents(source), image)
                # A reflink has holes where its source was only preallocated.
                sparse = self._sparse or volume.snapshot
                files.extend_image(image, volume.size, allocate_from=None if sparse else 0)
                files.sync_directory(image.parent)

        return Clone(volume, reflink) if self._reflinks else None

    def expand(self, volume: Volume, size: int, watch: Watcher) -> None:
        start = None if self._sparse else volume.size
        files.extend_image(self.contents(volume), size, allocate_from=start)

    def remove(self, volume: Volume) -> None:
        files.remove(self._image(volume))
        self._remove_record(volume)

    def contents(self, volume: Volume) -> Path:
        image = self._image(volume)
        if image.is_symlink() or not image.is_file():
            raise WrongState(f"The image {image} is missing. Restore it, or delete the volume.")
        return image

    def attach(self, volume: Volume) -> Path:
        device = loop.ensure_attached(
            self.contents(volume), volume.sector_size or loop.SECTOR_BYTES
        )
        if block.size_of(device) < volume.size:
            loop.follow_growth(device)
        # Not before mkfs, since without discards it must write out every zero that it needs.
        if not self._sparse and (not volume.filesystem or volume.contents == "formatted"):
            loop.forbid_discards(device)
            self._fill_holes(volume)
        return device

    def attached(self, volume: Volume) -> Path | None:
        found = loop.find(self._image(volume))
        return found.path if found else None

    def detach(self, volume: Volume) -> bool:
        device = self.attached(volume)
        return device is None or loop.detach(device)

    @contextlib.contextmanager
    def _new_image(self, volume: Volume) -> Iterator[Path]:
        image = self._save_new(volume, self._image(volume))
        try:
            yield image
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutOfRange(
                    f"The filesystem at {self.spec.location} can't hold a file of "
                    f"{human_size(volume.size)}. Put the pool on XFS, or make a smaller claim."
                ) from None
            raise

    def _fill_holes(self, volume: Volume) -> None:
        """Allocate what has been punched out of an image, before another program takes the space.

        Some versions of mkfs punch holes. Before Linux 5.19 a discard does too, whatever the loop
        device's limit says.
        """
        if self._blocks(volume.name) < volume.size:
            with contextlib.suppress(OSError):  # they stay charged for
                files.allocate(self._image(volume), volume.size)

    def _image(self, volume: Volume) -> Path:
        return self._volumes / f"{volume.name}{_SUFFIX}"

    def _allocated(self, volume: Volume) -> int:
        """The image's blocks. A preallocated one keeps them, so it isn't examined each time."""
        if volume in self._whole:
            return volume.size
        blocks = self._blocks(volume.name)
        if (blocks, volume.state) == (volume.size, "ready") and not self._sparse:
            self._whole.add(volume)
        return blocks

    def _blocks(self, name: str) -> int:
        try:
            image = (self._volumes / f"{name}{_SUFFIX}").lstat()
        except FileNotFoundError:  # not made yet, or removed as we look
            return 0
        # A file's blocks include its extent tree, which no tenant can use.
        return min(image.st_blocks * 512, image.st_size)
