"""An image or a directory tree as a stream of pieces, with a checksum of all that it holds.

The stream depends only on the contents, not on how they are stored. So it can be taken up again at
any mark, and a copy can be checked up to any mark by streaming the copy too.
"""

import contextlib
import errno
import os
import struct
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from zlib_ng.zlib_ng import crc32  # the same sum as zlib's, several times as fast

from moorage.host import direct_io
from moorage.pools.record import Mark
from moorage.transfer import read_ahead
from moorage.transfer.tree import Entry, Found, Leave, walk
from moorage.util.quantity import KiB, MiB

CHUNK_BYTES = 2 * MiB

# Zeros are left out in runs of this many. A tree's are finer, since filled holes cost quota.
IMAGE_GRAIN, TREE_GRAIN = 64 * KiB, 4 * KiB


class Data(NamedTuple):
    """A run of bytes in an image, or in the last entry."""

    offset: int
    content: memoryview  # valid only for the next few pieces

    @property
    def length(self) -> int:
        return len(self.content)

    def added_to(self, checksum: int) -> int:
        return crc32(self.content, crc32(struct.pack("<Q", self.offset), checksum))


Piece = Entry | Leave | Mark | Data
# Offered the last entry's open file. Returns True if it has shared its blocks, so none are read.
Reflink = Callable[[int], bool]


class Reader:
    """Reads an image or a tree once, from a mark on. Nothing may be changing it."""

    def __init__(self, since: Mark) -> None:
        self._since = self._mark = since
        self._buffers = read_ahead.buffers(CHUNK_BYTES)

    def image(self, path: Path, size: int, *, dense: bool = False) -> Generator[Piece, None, None]:
        """The image's pieces. With `dense`, they include its zeros."""
        with direct_io.uncached(path, os.O_RDONLY) as fd:
            yield from self._data(fd, size, None if dense else IMAGE_GRAIN)

    def tree(self, root: Path, reflink: Reflink = lambda fd: False) -> Generator[Piece, None, None]:
        """The tree's pieces. Entries before the mark are repeated, without their data."""
        number = 0
        with contextlib.closing(walk(root)) as entries:
            for found in entries:
                if isinstance(found, Leave):
                    yield found
                else:
                    yield from self._visit(found, number := number + 1, reflink)
        yield self._mark

    def _visit(self, found: Found, number: int, reflink: Reflink) -> Iterator[Piece]:
        """Yield one entry with its data."""
        entry, path, fd = found
        yield entry
        if number > self._since.entry:
            # Without its times, which some filesystems round.
            plain = msgspec.msgpack.encode((path, msgspec.structs.replace(entry, times=(0, 0))))
            self._mark = Mark(number, 0, crc32(plain, self._mark.checksum), self._mark.done)
        yield self._mark
        if entry.size and fd is not None and number >= self._since.entry and not reflink(fd):
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)  # so that the disk is read
            yield from self._data(fd, entry.size, TREE_GRAIN)

    def _data(self, fd: int, size: int, grain: int | None) -> Iterator[Piece]:
        entry, offset, checksum, done = msgspec.structs.astuple(self._mark)
        done -= offset
        while offset < size:
            if (start := direct_io.next_data(fd, offset, size) if grain else offset) < size:
                # Chunks lie on a fixed grid, so that runs are cut alike whatever the holes.
                start -= start % CHUNK_BYTES
                chunk = next(self._buffers)[: min(CHUNK_BYTES, size - start)]
                if os.preadv(fd, [chunk], start) != len(chunk):
                    raise OSError(errno.EIO, f"The data ends before byte {start + len(chunk)}")
                runs = direct_io.nonzero_runs(chunk, grain) if grain else [(0, len(chunk))]
                for first, last in runs:
                    run = Data(start + first, chunk[first:last])
                    checksum = run.added_to(checksum)
                    yield run
            offset = min(start + CHUNK_BYTES, size)
            self._mark = Mark(entry, offset, checksum, done + offset)
            yield self._mark
        yield self._mark
