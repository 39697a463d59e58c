"""Freezes and thaws mounted filesystems."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from moorage.host import files, syscalls
from moorage.host.block import Device
from moorage.util.errors import MoorageError

_FREEZE, _THAW = 0xC0045877, 0xC0045878
# The filesystems that this process is holding frozen, by their device numbers.
_own_freezes: set[int] = set()


class StillFrozen(MoorageError):
    """A thaw that failed."""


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
        syscalls.libc("syncfs", fd)  # most of the flushing, while writers can still run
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


def _freeze(fd: int) -> bool:
    """Freeze the filesystem, and return False if it was frozen already."""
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
