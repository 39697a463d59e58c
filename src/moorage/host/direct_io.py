"""Zeroes and copies devices and images, in steps that can be watched and stopped."""

import contextlib
import errno
import fcntl
import mmap
import os
import stat
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from moorage.host import files, syscalls
from moorage.util.quantity import KiB, MiB

# Told the offset that the work has reached. It stops the work by raising.
Watcher = Callable[[int], None]

_ZERO_STEP = 128 * MiB
_COPY_STEP = 2 * MiB
_SECTOR, _GRAIN = 4096, 64 * KiB
_ZERO_GRAIN = bytes(_GRAIN)
_BLKZEROOUT = 0x127F


def zero(device: Path, start: int, end: int, watch: Watcher) -> None:
    with files.opened(device, os.O_WRONLY) as fd:
        for offset in range(start, end, _ZERO_STEP):
            watch(offset)
            _zero_range(fd, offset, min(_ZERO_STEP, end - offset))
        os.fsync(fd)


def copy(source: Path, target: Path, size: int, watch: Watcher, *, onto_zeros: bool) -> None:
    """Copy the first `size` bytes; `files.sync` makes them durable.

    `onto_zeros` promises that the target reads as zeros, so that zeros needn't be written to it.
    """
    with (
        uncached(source, os.O_RDONLY) as reader,
        uncached(target, os.O_WRONLY) as writer,
    ):
        buffer = memoryview(mmap.mmap(-1, _COPY_STEP))  # page-aligned, as direct IO needs
        offset = 0
        while (offset := next_data(reader, offset, size) if onto_zeros else offset) < size:
            watch(offset)
            chunk = buffer[: min(_COPY_STEP, size - offset)]
            _whole(os.preadv(reader, [chunk], offset), chunk, source)
            for start, end in nonzero_runs(chunk, _GRAIN) if onto_zeros else [(0, len(chunk))]:
                run = chunk[start:end]
                _whole(os.pwrite(writer, run, offset + start), run, target)
            offset += len(chunk)


def read(device: Path, offset: int, length: int) -> bytes:
    """What is on the disk itself. Both numbers must be multiples of its sector."""
    with uncached(device, os.O_RDONLY) as fd, mmap.mmap(-1, length) as buffer:
        return buffer[: os.preadv(fd, [buffer], offset)]


@contextlib.contextmanager
def uncached(path: Path, flags: int) -> Iterator[int]:
    """A device's cache doesn't see what is written through a filesystem or partition on it."""
    with files.opened(path, flags) as fd:
        with contextlib.suppress(OSError):  # tmpfs has no direct IO, and nothing to bypass
            fcntl.fcntl(fd, fcntl.F_SETFL, os.O_DIRECT)
        yield fd


def _zero_range(fd: int, offset: int, length: int) -> None:
    """Unlike a discard, both ways guarantee zeros. The first works only where it is fast."""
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


def _whole(done: int, wanted: memoryview, path: Path) -> None:
    if done != len(wanted):
        raise OSError(errno.EIO, f"Only {done} of {len(wanted)} bytes were transferred", str(path))
