"""The mount table, as the kernel gives it."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from moorage.host.mount_options import parse_mountinfo

_ESCAPE = re.compile(r"\\([0-7]{3})")


class Place(NamedTuple):
    """A file by its filesystem and its path there: the same through whichever mount it is seen."""

    filesystem: str
    path: str

    def holds(self, other: "Place") -> bool:
        return self.filesystem == other.filesystem and _beneath(other.path, self.path)


class Mount(NamedTuple):
    id: str
    parent: str
    shows: Place
    point: str
    flags: str
    fstype: str
    source: str
    shared: bool  # whether mounts beneath it propagate
    options: str  # the filesystem's

    @property
    def attributes(self) -> int:
        return parse_mountinfo(self.flags)

    @property
    def upper_directory(self) -> str | None:
        """Where an overlay keeps its changes, as the process that mounted it named the place."""
        found = re.search(r"(?:^|,)upperdir=([^,]+)", self.options)
        return found[1] if found else None


class MountTable:
    def __init__(self, mountinfo: str) -> None:
        self._mounts = {mount.id: mount for mount in map(_parse, mountinfo.split("\n")[:-1])}

    @classmethod
    def read(cls) -> "MountTable":
        return cls(os.fsdecode(Path("/proc/self/mountinfo").read_bytes()))

    def __iter__(self) -> Iterator[Mount]:
        """The mounts, the oldest first."""
        return iter(self._mounts.values())

    def at(self, path: Path) -> Mount | None:
        """The topmost mount at exactly this path, which must have no symlink in it."""
        point = str(path)
        stack = [mount for mount in self._mounts.values() if mount.point == point]
        covered = {mount.parent for mount in stack if mount.parent != mount.id}
        return next((mount for mount in reversed(stack) if mount.id not in covered), None)

    def containing(self, path: Path) -> Mount:
        for directory in (path, *path.parents):
            if mount := self.at(directory):
                return mount
        raise FileNotFoundError(f"No mount holds {path}")

    def place(self, path: Path) -> Place:
        return _place_within(self.containing(path), str(path))

    def of(self, source: Path) -> list[Mount]:
        """Every mount that shows this directory or device node, or a filesystem on the device."""
        source = source.resolve()
        place, status = self.place(source), source.stat()
        filesystems: set[str] = set()
        if stat.S_ISBLK(status.st_mode):
            filesystems.add(f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}")
            # btrfs shows a made-up device number, so only its source gives it away.
            filesystems.update(
                mount.shows.filesystem
                for mount in self._mounts.values()
                if mount.fstype == "btrfs" and os.path.realpath(mount.source) == str(source)
            )
        return [
            mount
            for mount in self._mounts.values()
            if mount.shows.filesystem in filesystems or place.holds(mount.shows)
        ]

    def showing(self, mount: Mount) -> list[Mount]:
        """Every mount that shows what this one does, or a part of it."""
        return [other for other in self if mount.shows.holds(other.shows)]

    def sharing_root(self, mount: Mount) -> list[Mount]:
        """Every mount that shows exactly what this one does."""
        return [other for other in self if other.shows == mount.shows]

    def roots_of(self, device: Path) -> list[Mount]:
        """The mounts through which the whole of the device's filesystem can be reached."""
        return [
            mount
            for mount in self.of(device)
            if mount.shows.path == "/" and self.at(Path(mount.point)) == mount
        ]

    def covered_by(self, mount: Mount) -> Place:
        """The place that the mount covers. Propagation may show one mount at several paths."""
        parent = self._mounts.get(mount.parent)
        return _place_within(parent, mount.point) if parent else Place("", mount.point)


def _place_within(mount: Mount, path: str) -> Place:
    inside = os.path.join(mount.shows.path, os.path.relpath(path, mount.point))
    return Place(mount.shows.filesystem, os.path.normpath(inside))


def _beneath(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def _parse(line: str) -> Mount:
    fields = line.split(" ")
    if "\\" in line:
        fields = [_ESCAPE.sub(lambda match: chr(int(match[1], 8)), field) for field in fields]
    mount_id, parent, filesystem, root, point, flags = fields[:6]
    fstype, source, options = fields[(end := fields.index("-", 6)) + 1 :][:3]
    shared = any(field.startswith("shared:") for field in fields[6:end])
    shows = Place(filesystem, root)
    return Mount(mount_id, parent, shows, point, flags, fstype, source, shared, options)
