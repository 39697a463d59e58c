"""Reads and compares the extents of files that are reflinks of one another.

A reflink puts a shared block at the same offset in both files, and a write to it goes to a new
block. So two files hold the same bytes wherever they have the same block.
"""

import fcntl
import itertools
import os
import struct
from array import array
from collections.abc import Iterable, Iterator

# Its start and end in the file, and what to add to either for the place on the disk.
Extent = tuple[int, int, int]
Range = tuple[int, int]  # start and end

BATCH = 1024

_FIEMAP = 0xC020660B
_REQUEST = struct.Struct("=QQIII4x")  # start, length, flags, extents found, room for extents
_EXTENT = struct.Struct("=QQQ16xI12x")  # in the file, on the disk, length, flags
_SYNC = 1  # or a write that is only cached would be missed
_UNWRITTEN, _SHARED = 0x800, 0x2000
_NO_TRUE_PLACE = 0x2 | 0x4 | 0x8 | 0x100  # unknown, delayed, compressed or inline
_NOWHERE = -(2**63)
_END: Extent = (2**63, 2**63, 0)


def written(fd: int) -> Iterator[Extent]:
    """The extents that hold data. What is only preallocated reads as zeros, like a hole."""
    return _read(fd, _UNWRITTEN, 0)


def allocated(fd: int) -> Iterator[Extent]:
    return _read(fd, 0, 0)


def shared(fd: int) -> Iterator[Extent]:
    return _read(fd, _SHARED, _SHARED)


def changed(first: Iterable[Extent], second: Iterable[Extent]) -> Iterator[Range]:
    """The ranges in which two files may differ, in order, and joined where they touch."""
    return joined((start, end) for _, (start, end, _) in _differences(first, second))


def only_in(first: Iterable[Extent], second: Iterable[Extent]) -> Iterator[Extent]:
    """The parts of the first file that the second certainly doesn't share."""
    found = _differences(first, second)
    return (extent for in_first, extent in found if in_first and extent[2] != _NOWHERE)


def total(extents: Iterable[Extent]) -> int:
    return sum(end - start for start, end, _ in extents)


def joined(ranges: Iterable[Range]) -> Iterator[Range]:
    first = last = 0
    for start, end in ranges:
        if start > last:
            if last:
                yield first, last
            first = start
        last = max(last, end)
    if last:
        yield first, last


class Stored:
    """Extents that are kept for a while, in 24 bytes each."""

    def __init__(self, extents: Iterable[Extent]) -> None:
        self._numbers = array("q", itertools.chain.from_iterable(extents))

    def __iter__(self) -> Iterator[Extent]:
        numbers = iter(self._numbers)
        return zip(numbers, numbers, numbers, strict=True)


def _differences(
    first: Iterable[Extent], second: Iterable[Extent]
) -> Iterator[tuple[bool, Extent]]:
    """The parts that only one of two files has, in order, and whether that is the first."""
    firsts, seconds = iter(first), iter(second)
    one, other = next(firsts, _END), next(seconds, _END)
    while one is not _END or other is not _END:
        if one == other and one[2] != _NOWHERE:  # as nearly all are
            one, other = next(firsts, _END), next(seconds, _END)
            continue
        start = min(one[0], other[0])
        end = min(one[1], other[1]) if one[0] == other[0] else max(one[0], other[0])
        same = one[0] == other[0] and one[2] == other[2] != _NOWHERE
        if one[0] == start:
            if not same:
                yield True, (start, min(end, one[1]), one[2])
            one = (end, one[1], one[2]) if end < one[1] else next(firsts, _END)
        if other[0] == start:
            if not same:
                yield False, (start, min(end, other[1]), other[2])
            other = (end, other[1], other[2]) if end < other[1] else next(seconds, _END)


def _read(fd: int, mask: int, wanted: int) -> Iterator[Extent]:
    """The extents whose flags under the mask are as wanted, read a batch at a time."""
    buffer = bytearray(_REQUEST.size + BATCH * _EXTENT.size)
    offset, size = 0, os.fstat(fd).st_size
    while offset < size:
        _REQUEST.pack_into(buffer, 0, offset, size - offset, 0 if offset else _SYNC, 0, BATCH)
        fcntl.ioctl(fd, _FIEMAP, buffer)
        if not (found := _REQUEST.unpack_from(buffer)[3]):
            return
        listed = memoryview(buffer)[_REQUEST.size :][: found * _EXTENT.size]
        for start, place, length, flags in _EXTENT.iter_unpack(listed):
            shift, end = _NOWHERE if flags & _NO_TRUE_PLACE else place - start, start + length
            # The first may begin before the offset, and the last may go on past the file's end.
            if flags & mask == wanted and end > offset:
                yield start if start > offset else offset, end if end < size else size, shift
        if end <= offset:
            return
        offset = end
