"""Reads and zeroes devices and images past the page cache."""

import contextlib
import errno
import fcntl
import mmap
import os
import stat
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from moorage.host import block, files, syscalls
from moorage.util.quantity import GiB, KiB, MiB

# Told the offset that the work has reached. It stops the work by raising.
Watcher = Callable[[int], None]

_ZERO_STEP = 128 * MiB
_WIPE_STEP = 16 * GiB  # the most that a restart has to zero again
_SECTOR, _GRAIN = 4096, 64 * KiB
_ZERO_GRAIN = bytes(_GRAIN)
_BLKZEROOUT = 0x127F


def zero(device: Path, start: int, end: int, watch: Watcher) -> None:
    with files.opened(device, os.O_WRONLY) as fd:
        for offset in range(start, end, _ZERO_STEP):
            watch(offset)
            zero_range(fd, offset, min(_ZERO_STEP, end - offset))
        os.fsync(fd)


def wipe(device: Path, start: int, watch: Watcher) -> Iterator[int]:
    """Zero a device from an offset to its end, yielding the offsets that are durably reached."""
    size = block.size_of(device)  # an expansion that was cut short may have left it any size
    for offset in range(start, size, _WIPE_STEP):
        if offset > start:
            yield offset
        zero(device, offset, min(offset + _WIPE_STEP, size), watch)


def read(device: Path, offset: int, length: int) -> bytes:
    """The bytes on the disk itself. Both numbers must be multiples of its sector."""
    with uncached(device, os.O_RDONLY) as fd, mmap.mmap(-1, length) as buffer:
        return buffer[: os.preadv(fd, [buffer], offset)]


def is_blank(device: Path, offset: int, length: int) -> bool:
    return read(device, offset, length) == bytes(length)


@contextlib.contextmanager
def uncached(path: Path, flags: int) -> Iterator[int]:
    """Open for direct IO: a device's cache misses what is written through a filesystem on it."""
    with files.opened(path, flags) as fd:
        with contextlib.suppress(OSError):  # tmpfs has no direct IO, and nothing to bypass
            fcntl.fcntl(fd, fcntl.F_SETFL, os.O_DIRECT)
        yield fd


def is_counted(device: block.Device) -> bool:
    """Whether the kernel counts its IO, which a tuning profile may have turned off.

    Older kernels count for device-mapper although they say not, so a read settles that.
    """
    if device.attribute("queue/iostats") != "0":
        return True
    before = device.attribute("stat")
    with uncached(device.node(), os.O_RDONLY) as fd, mmap.mmap(-1, 4 * KiB) as buffer:
        os.preadv(fd, [buffer], 0)
    return device.attribute("stat").split()[0] != before.split()[0]


def zero_range(fd: int, offset: int, length: int) -> None:
    """Zero a range by the fast way if there is one. Unlike a discard, both guarantee zeros."""
    try:
        syscalls.fallocate(fd, syscalls.PUNCH_HOLE | syscalls.KEEP_SIZE, offset, length)
    except OSError:
        fcntl.ioctl(fd, _BLKZEROOUT, struct.pack("=QQ", offset, length))


def next_data(fd: int, offset: int, size: int) -> int:
    if offset >= size or not stat.S_ISREG(os.fstat(fd).st_mode):
        return offset
    try:
        return os.lseek(fd, offset, os.SEEK_DATA) // _SECTOR * _SECTOR
    except OSError as error:
        if error.errno != errno.ENXIO or os.fstat(fd).st_size < size:
            raise
        return size


def nonzero_runs(chunk: memoryview, grain: int) -> Iterator[tuple[int, int]]:
    start = 0
    for offset in range(0, len(chunk), grain):
        if _ZERO_GRAIN.startswith(chunk[offset : offset + grain]):
            if start < offset:
                yield start, offset
            start = offset + grain
    if start < len(chunk):
        yield start, len(chunk)
