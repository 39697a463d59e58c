"""An image or a directory tree as a stream of pieces, with a checksum of all that it holds.

The stream depends only on the contents, not on how they are stored. So it can be taken up again at
any mark, and a copy can be checked up to any mark by streaming the copy too.
"""

import errno
import itertools
import os
import stat
import struct
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from zlib_ng.zlib_ng import crc32  # the same sum as zlib's, several times as fast

from moorage.host import direct_io
from moorage.host.files import opened
from moorage.pools.record import Mark
from moorage.transfer import read_ahead
from moorage.util.errors import OutOfRange
from moorage.util.quantity import KiB, MiB

CHUNK_BYTES = 2 * MiB
MAX_DEPTH = 2048  # the most that a path of PATH_MAX bytes can name
DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

# Zeros are left out in runs of this many. A tree's are finer, since filled holes cost quota.
_IMAGE_GRAIN, _TREE_GRAIN = 64 * KiB, 4 * KiB
# These say where a file is, not what it is.
_LOCAL_ATTRIBUTES = ("security.selinux", "btrfs.", "trusted.SGI_")
# The nanoseconds that msgpack can hold: the years 1677 to 2554. btrfs allows any.
_MIN_TIME, _MAX_TIME = -(2**63), 2**64 - 1


class Entry(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """A name in a tree, whose root is `.`. Its data, or its entries and a Leave, come next."""

    name: bytes
    mode: int
    uid: int
    gid: int
    size: int = 0
    device: int = 0
    points_to: bytes = b""
    same_as: tuple[bytes, ...] = ()  # a hard link to this earlier path
    attributes: tuple[tuple[bytes, bytes], ...] = ()
    times: tuple[int, int] = (0, 0)


class Leave(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """The end of a directory."""


class Data(NamedTuple):
    """A run of bytes in an image, or in the last entry."""

    offset: int
    content: memoryview  # valid only for the next few pieces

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
        self._numbers = itertools.count(1)
        self._links: dict[tuple[int, int], tuple[bytes, ...]] = {}

    def image(self, path: Path, size: int, *, dense: bool = False) -> Generator[Piece, None, None]:
        """The image's pieces. With `dense`, they include its zeros."""
        with direct_io.uncached(path, os.O_RDONLY) as fd:
            yield from self._data(fd, size, None if dense else _IMAGE_GRAIN)

    def tree(self, root: Path, reflink: Reflink = lambda fd: False) -> Generator[Piece, None, None]:
        """The tree's pieces. Entries before the mark are repeated, without their data."""
        path: list[bytes] = []  # of the directory that is being read, from the root's `.`
        levels = [(os.open(root, DIRECTORY), iter([b"."]))]
        try:
            while levels:
                parent, names = levels[-1]
                if (name := next(names, None)) is None:
                    os.close(levels.pop()[0])
                    if path:
                        path.pop()
                        yield Leave()
                    continue
                at = within(parent, name)
                if (yield from self._visit(at, name, (*path, name)[1:], reflink)):
                    if len(path) > MAX_DEPTH:
                        raise OutOfRange(
                            f"Its directories are nested past the limit of {MAX_DEPTH}."
                        )
                    fd = os.open(at, DIRECTORY | os.O_NOATIME)
                    levels.append((fd, _sorted_names(fd)))
                    path.append(name)
        finally:
            for fd, _ in levels:
                os.close(fd)
        yield self._mark

    def _visit(
        self, at: bytes, name: bytes, path: tuple[bytes, ...], reflink: Reflink
    ) -> Generator[Piece, None, bool]:
        """Yield one entry with its data, and return whether it is a directory."""
        entry, number = self._describe(at, name, path), next(self._numbers)
        yield entry
        if number > self._since.entry:
            # Without its times, which some filesystems round.
            plain = msgspec.msgpack.encode((path, msgspec.structs.replace(entry, times=(0, 0))))
            self._mark = Mark(number, 0, crc32(plain, self._mark.checksum), self._mark.done)
        yield self._mark
        if entry.size and not entry.same_as and number >= self._since.entry:
            with opened(at, os.O_RDONLY | os.O_NOFOLLOW | os.O_NOATIME) as fd:
                if not reflink(fd):
                    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)  # so that the disk is read
                    yield from self._data(fd, entry.size, _TREE_GRAIN)
        return stat.S_ISDIR(entry.mode)

    def _describe(self, at: bytes, name: bytes, path: tuple[bytes, ...]) -> Entry:
        status = os.lstat(at)
        mode, first = status.st_mode, path
        if status.st_nlink > 1 and not stat.S_ISDIR(mode):
            first = self._links.setdefault((status.st_dev, status.st_ino), path)
        return Entry(
            name=name,
            mode=mode,
            uid=status.st_uid,
            gid=status.st_gid,
            size=status.st_size if stat.S_ISREG(mode) else 0,
            device=status.st_rdev,
            points_to=os.readlink(at) if stat.S_ISLNK(mode) else b"",
            same_as=() if first == path else first,
            attributes=_attributes(at),
            times=(_clamped(status.st_atime_ns), _clamped(status.st_mtime_ns)),
        )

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


def within(directory: int, name: bytes) -> bytes:
    """A path to a name in an open directory, for the calls that take no descriptor."""
    return b"/proc/self/fd/%d/%s" % (directory, name)


def _sorted_names(directory: int) -> Iterator[bytes]:
    yield from sorted(map(os.fsencode, os.listdir(directory)))


def _clamped(time: int) -> int:
    return min(max(time, _MIN_TIME), _MAX_TIME)


def _attributes(at: bytes) -> tuple[tuple[bytes, bytes], ...]:
    try:
        names = os.listxattr(at, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return ()
    kept = sorted(os.fsencode(name) for name in names if not name.startswith(_LOCAL_ATTRIBUTES))
    return tuple((name, os.getxattr(at, name, follow_symlinks=False)) for name in kept)
