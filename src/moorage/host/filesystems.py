"""Freezes, checks and grows the filesystems that Moorage makes."""

import contextlib
import errno
import fcntl
import os
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from moorage.host import commands, direct_io, files, syscalls
from moorage.host.block import Device
from moorage.util.errors import MoorageError
from moorage.util.quantity import MiB

MIN_GROWN_BTRFS = 256 * MiB  # the kernel resizes to nothing less

_FREEZE, _THAW = 0xC0045877, 0xC0045878
_EXT4_RESIZE, _BTRFS_RESIZE = 0x40086610, 0x50009403
_XFS_GEOMETRY, _XFS_GROW = 0x80705864, 0x4010586E
_CAP_SYS_RESOURCE = 1 << 24
_REPAIRED = 1, 2, 3  # e2fsck's statuses
_EXT4_MAGIC, _EXT4_MAGIC_AT = b"\x53\xef", 1080
_CHECK_SECONDS = 6 * 3600

# The filesystems that this process is holding frozen, by their device numbers.
_own_freezes: set[int] = set()


class StillFrozen(MoorageError):
    pass


@dataclass(frozen=True)
class Frozen:
    """A freeze in force. Any privileged pod of the volume can end it, whoever began it."""

    ours: bool  # if not, a backup hook froze it, and will thaw it
    root: int
    device: Device | None
    sectors_changed: int

    def has_held(self) -> bool:
        """Whether it is still in force, and wasn't lifted for a while to let writes through."""
        if _freeze(self.root):
            _thaw(self.root)
            return False
        return not self.device or self.device.sectors_changed == self.sectors_changed


@contextlib.contextmanager
def frozen(root: Path, device: Path) -> Iterator[Frozen]:
    """Hold back writers, with all that they wrote on the device. This outlives a killed process."""
    with files.opened(root, os.O_RDONLY | os.O_DIRECTORY) as fd:
        syscalls.syncfs(fd)  # most of the flushing, while writers can still run
        number, ours, found = os.fstat(fd).st_dev, False, Device.at(device)
        _own_freezes.add(number)
        try:
            if not (ours := _freeze(fd)):
                _own_freezes.discard(number)
            yield Frozen(ours, fd, found, found.sectors_changed if found else 0)
        finally:
            _own_freezes.discard(number)
            if ours:
                _thaw(fd)


def thaw(root: Path | str) -> bool:
    """End a freeze, unless this process is holding it. False if there was none to end."""
    with files.opened(root, os.O_RDONLY | os.O_DIRECTORY) as fd:
        return os.fstat(fd).st_dev not in _own_freezes and _thaw(fd)


def grows_while_mounted(fstype: str) -> bool:
    """The kernel grows a mounted ext4 only for a process with CAP_SYS_RESOURCE."""
    held = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    return fstype != "ext4" or bool(int(held, 16) & _CAP_SYS_RESOURCE)


def grow(root: int, fstype: str, size: int) -> None:
    """Grow a mounted filesystem to its device's size, through its open root directory."""
    _GROWERS[fstype](root, size)
    syscalls.syncfs(root)


def has_ext4_superblock(device: Path) -> bool:
    return direct_io.read(device, 0, 4096).startswith(_EXT4_MAGIC, _EXT4_MAGIC_AT)


def check_ext4(device: Path, *, force: bool) -> bool:
    """Mend what is safe to mend unasked, and return whether anything was.

    Without `force`, only the superblock and group descriptors of a clean filesystem are read.
    """
    try:
        commands.run("e2fsck", "-fp" if force else "-p", device, timeout=_CHECK_SECONDS)
    except commands.CommandFailed as error:
        if error.status not in _REPAIRED:
            raise
        return True
    return False


def grow_checked_ext4(device: Path) -> None:
    commands.run("resize2fs", device, timeout=_CHECK_SECONDS)


def _freeze(fd: int) -> bool:
    """False if it is frozen already."""
    try:
        fcntl.ioctl(fd, _FREEZE)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def _thaw(fd: int) -> bool:
    try:
        fcntl.ioctl(fd, _THAW)
    except OSError as error:
        if error.errno != errno.EINVAL:  # not frozen
            raise StillFrozen(f"A filesystem can't be thawed: {error.strerror}.") from error
        return False
    return True


def _grow_ext4(root: int, size: int) -> None:
    fcntl.ioctl(root, _EXT4_RESIZE, struct.pack("=Q", size // os.fstatvfs(root).f_frsize))


def _grow_xfs(root: int, size: int) -> None:
    geometry = fcntl.ioctl(root, _XFS_GEOMETRY, bytes(112))
    block, inode_percent = struct.unpack_from("=I24xI", geometry)
    fcntl.ioctl(root, _XFS_GROW, struct.pack("=QI4x", size // block, inode_percent))


def _grow_btrfs(root: int, size: int) -> None:
    if size >= MIN_GROWN_BTRFS:
        fcntl.ioctl(root, _BTRFS_RESIZE, bytearray(struct.pack("=8x4088s", b"max")))


_GROWERS: dict[str, Callable[[int, int], None]] = {
    "ext4": _grow_ext4,
    "xfs": _grow_xfs,
    "btrfs": _grow_btrfs,
}
