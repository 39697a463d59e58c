"""The filesystems that can hold a directory to a size, and how each does it."""

import contextlib
import itertools
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from moorage.host import btrfs, commands, xfs_projects
from moorage.host.mount_table import MountTable
from moorage.pools.backend import VolumeUsage
from moorage.util.errors import WrongState
from moorage.util.quantity import KiB

# Far above the IDs that admins and kubelet hand out.
_FIRST_PROJECT, _PROJECTS = 2**30, 2**30
# Inodes take room that a block quota doesn't count, so they are limited too.
_BYTES_PER_INODE, _MIN_INODES = 4 * KiB, 1024
_REMOVE_TIMEOUT_SECONDS = 24 * 3600


class Quotas(Protocol):
    """One filesystem's quotas. `top` is a volume's own directory, above what its tenant sees."""

    def make(self, top: Path) -> None: ...

    def limit(self, top: Path, size: int) -> None: ...

    def remove(self, top: Path) -> None: ...

    def usage(self, top: Path) -> VolumeUsage: ...

    def allocated(self, sizes: Mapping[Path, int]) -> int:
        """A lower bound on the bytes that these volumes hold of what they were promised."""

    def enforce(self, sizes: Mapping[Path, int]) -> list[str]:
        """Keep the limits in force, and warn of any that aren't. Raises if none can be."""


def of(directory: Path) -> Quotas:
    mount = MountTable.read().containing(directory.resolve())
    if mount.fstype == "btrfs":
        return Subvolumes(directory)
    if mount.fstype == "xfs":
        return Projects(directory)
    raise WrongState(
        f"{directory} is on {mount.fstype}, which can't hold every user to a directory's size. "
        "Put the pool on btrfs, or on XFS mounted with prjquota, or set its type to file."
    )


class Projects:
    def __init__(self, on: Path) -> None:
        self._on = on

    def make(self, top: Path) -> None:
        top.mkdir(0o700)
        # Another pool may be on this filesystem, so only the filesystem knows which IDs are free.
        candidates = (_FIRST_PROJECT + secrets.randbelow(_PROJECTS) for _ in itertools.count())
        unused = (project for project in candidates if not any(xfs_projects.quota(top, project)))
        xfs_projects.assign(top, next(unused))

    def limit(self, top: Path, size: int) -> None:
        if not self._has_project(top):
            raise WrongState(
                f"{top} has no project of its own, so it can't be limited. If it was restored from "
                "a backup, give it an unused ID with `xfs_quota -xc 'project -s -p PATH ID'`."
            )
        inodes = max(_MIN_INODES, size // _BYTES_PER_INODE)
        xfs_projects.limit(top, xfs_projects.project_of(top), size, inodes)

    def remove(self, top: Path) -> None:
        if self._has_project(top):
            xfs_projects.limit(top, xfs_projects.project_of(top), 0, 0)
        # rm follows none of a tenant's links, and copes with a tree of any depth.
        commands.run("rm", "-rf", "--one-file-system", top, timeout=_REMOVE_TIMEOUT_SECONDS)

    def usage(self, top: Path) -> VolumeUsage:
        quota = xfs_projects.quota(top, xfs_projects.project_of(top))
        return VolumeUsage(quota.used, quota.inodes, quota.inode_limit)

    def allocated(self, sizes: Mapping[Path, int]) -> int:
        total = 0
        for top, size in sizes.items():
            with contextlib.suppress(FileNotFoundError):  # not made yet, or removed as we look
                total += min(size, self.usage(top).used) if self._has_project(top) else 0
        return total

    def enforce(self, sizes: Mapping[Path, int]) -> list[str]:
        if not xfs_projects.enforced(self._on):
            raise WrongState(
                f"The XFS at {self._on} enforces no project quotas. Unmount it and mount it with "
                "the option prjquota (a remount won't do), on a kernel with CONFIG_XFS_QUOTA."
            )
        return []

    def _has_project(self, top: Path) -> bool:
        """Whether it has its own. If not, a limit would fall on the pool's, or be the default."""
        return xfs_projects.project_of(top) not in (0, xfs_projects.project_of(top.parent))


class Subvolumes:
    def __init__(self, on: Path) -> None:
        self._on = on

    def make(self, top: Path) -> None:
        btrfs.create_subvolume(top)

    def snapshot(self, source: Path, top: Path) -> None:
        if self._has_children(source):
            raise WrongState(
                f"Volume {source.name} holds btrfs subvolumes, whose files a snapshot would leave "
                "out. Move those files into plain directories."
            )
        btrfs.snapshot(source, top)

    def limit(self, top: Path, size: int) -> None:
        btrfs.limit(top, size)

    def remove(self, top: Path) -> None:
        btrfs.destroy(self._on, btrfs.subvolume_id(top))

    def usage(self, top: Path) -> VolumeUsage:
        group = btrfs.groups(self._on).get(btrfs.subvolume_id(top), btrfs.QuotaGroup())
        return VolumeUsage(group.referenced)

    def allocated(self, sizes: Mapping[Path, int]) -> int:
        groups, held = btrfs.groups(self._on), []
        for top, size in sizes.items():
            with contextlib.suppress(OSError, KeyError):  # not made, or not counted, yet
                group = groups[btrfs.subvolume_id(top)]
                held.append((min(size, group.exclusive), min(size, group.referenced)))
        # btrfs doesn't say who shares with whom, so only the largest shared part is sure to exist.
        shared = max((referenced - own for own, referenced in held), default=0)
        return sum(own for own, _ in held) + shared

    def enforce(self, sizes: Mapping[Path, int]) -> list[str]:
        state = btrfs.quotas(self._on)
        if state.simple:
            raise WrongState(
                f"The btrfs at {self._on} has simple quotas, which don't count what a clone "
                "shares. Run `btrfs quota disable` on it; Moorage then turns on full ones."
            )
        if not state.on:
            btrfs.enable_quotas(self._on)
            for top, size in sizes.items():
                with contextlib.suppress(OSError):  # stage tries again, and says why it can't
                    self.limit(top, size)
        elif state.stale:
            btrfs.rescan(self._on)
        return [
            f"Volume {top.name} holds btrfs subvolumes, which its size doesn't limit."
            for top in sizes
            if self._has_children(top)
        ]

    def _has_children(self, top: Path) -> bool:
        try:
            return bool(btrfs.children(self._on, btrfs.subvolume_id(top)))
        except OSError:  # gone, or no subvolume; either fails whatever else is done with it
            return False
