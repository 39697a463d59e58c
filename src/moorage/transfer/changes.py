"""Reads what another copy lacks: by known ranges, or by comparing hashes of its blocks.

Unlike `stream`, this can say that something has become zeros, and its source may be changing.
The pieces then make no consistent copy, but a later pass over a still source mends that.
"""

import contextlib
import hashlib
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from moorage.host import direct_io
from moorage.host.extents import Range
from moorage.pools.record import Mark
from moorage.transfer import read_ahead
from moorage.transfer.stream import CHUNK_BYTES, IMAGE_GRAIN, TREE_GRAIN, Data
from moorage.transfer.tree import Entry, Leave, TreePath, walk
from moorage.util.quantity import KiB, round_up

BLOCK_BYTES = 64 * KiB  # has one hash

_HASH_BYTES = 16
_SECTOR = 4 * KiB
_MARK_BYTES = 256 * KiB  # between the marks of small ranges, each of which costs as much as one
_BATCH_BYTES, _BATCH_SECONDS = 16 * KiB, 0.5


class Zeros(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """A run of zeros, of a chunk at the most, where the other copy may hold something else."""

    offset: int
    length: int


class Keep(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """The next entry is a file that the other copy has, and only its changes follow."""


class Chunk(NamedTuple):
    """The hashes of one chunk's blocks. Holes have none, and each file starts with an empty one."""

    path: TreePath
    offset: int
    hashes: bytes


class Hashes(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """A batch of a copy's chunks, in order. An empty batch is the last."""

    chunks: list[Chunk]


Change = Entry | Leave | Keep | Zeros | Data | Mark

_FILE = -1  # the offset of a file's first Chunk


def hash_contents(
    path: Path, size: int, start: int, *, tree: bool
) -> Generator[Hashes, None, None]:
    """The hashes of a tree, or of an image from an offset on. What is behind them may change."""
    batch: list[Chunk] = []
    weight, begun = 0, time.monotonic()
    with contextlib.closing(_chunks(path, size, start, tree=tree)) as chunks:
        for chunk in chunks:
            batch.append(chunk)
            weight += len(chunk.hashes) + sum(map(len, chunk.path)) + _HASH_BYTES
            if weight >= _BATCH_BYTES or time.monotonic() - begun > _BATCH_SECONDS:
                yield Hashes(batch)
                batch, weight, begun = [], 0, time.monotonic()
    if batch:
        yield Hashes(batch)
    yield Hashes([])


def _chunks(root: Path, size: int, start: int, *, tree: bool) -> Generator[Chunk, None, None]:
    buffer = next(read_ahead.buffers(CHUNK_BYTES))

    def of_file(fd: int, path: TreePath, offset: int, end: int) -> Iterator[Chunk]:
        while (offset := _next_data(fd, offset, end)) < end:
            offset -= offset % CHUNK_BYTES
            try:
                content = _read(fd, buffer, offset, end)
            except _Shortened:  # by this very pass. With no hashes at all it would pass for a hole
                yield Chunk(path, offset, b"")
                return
            yield Chunk(path, offset, b"".join(map(_hash, _blocks(content))))
            offset += CHUNK_BYTES

    if not tree:
        with direct_io.uncached(root, os.O_RDONLY) as fd:
            yield from of_file(fd, (), start, size)
        return
    with contextlib.closing(walk(root, live=True)) as entries:
        for found in entries:
            if not isinstance(found, Leave) and found.file is not None:
                yield Chunk(found.path, _FILE, b"")
                yield from of_file(found.file, found.path, 0, found.entry.size)


class OtherCopy:
    """The hashes of the copy that is being brought up to date. They are fetched as needed."""

    def __init__(self, fetch: Callable[[], Hashes]) -> None:
        self._fetch, self._ended = fetch, False
        self._chunks: deque[Chunk] = deque()

    def first_from(self, path: TreePath, offset: int) -> Chunk | None:
        """The first chunk of this file at or past the offset. All that lies before is forgotten."""
        while True:
            if not self._chunks and not self._ended:
                self._chunks.extend(self._fetch().chunks)
                self._ended = not self._chunks
            if not self._chunks or self._chunks[0][:2] >= (path, offset):
                return self._chunks[0] if self._chunks and self._chunks[0].path == path else None
            self._chunks.popleft()


class ChangeReader:
    """Reads one pass. Its marks hold the offset that it has reached, and the sum of its data."""

    def __init__(self) -> None:
        self._buffers = read_ahead.buffers(CHUNK_BYTES)
        self._checksum = self._done = 0

    def ranges(
        self, image: Path, size: int, start: int, changed: Iterable[Range]
    ) -> Generator[Change, None, None]:
        """These ranges of an image, from an offset on."""
        unmarked = 0
        with direct_io.uncached(image, os.O_RDONLY) as fd:
            for first, last in changed:
                first, last = (
                    max(start, first - first % _SECTOR),
                    min(size, round_up(last, _SECTOR)),
                )
                for offset in range(first, last, CHUNK_BYTES):
                    content = _read(fd, next(self._buffers), offset, last)
                    yield from self._exactly(offset, content, IMAGE_GRAIN)
                    if (unmarked := unmarked + len(content)) >= _MARK_BYTES:
                        unmarked = 0
                        yield self._mark(offset + len(content))
        yield self._mark(size)

    def image(
        self, image: Path, size: int, start: int, other: OtherCopy
    ) -> Generator[Change, None, None]:
        """The blocks of an image, from an offset on, that differ from the other copy's."""
        with direct_io.uncached(image, os.O_RDONLY) as fd:
            yield from self._compare(fd, (), start, size, other, IMAGE_GRAIN)
        yield self._mark(size)

    def tree(self, root: Path, other: OtherCopy, *, live: bool) -> Generator[Change, None, None]:
        """Every entry of a tree, with the blocks that differ from the other copy's."""
        with contextlib.closing(walk(root, live=live)) as entries:
            for found in entries:
                if isinstance(found, Leave):
                    yield found
                    continue
                entry, path, fd = found
                if fd is not None and other.first_from(path, _FILE):
                    yield Keep()
                yield entry
                if fd is not None:
                    with contextlib.suppress(*[_Shortened] * live):
                        yield from self._compare(fd, path, 0, entry.size, other, TREE_GRAIN)
                self._done += (entry.size if fd is not None else 0) or 1
                yield self._mark(0)

    def _compare(
        self, fd: int, path: TreePath, offset: int, size: int, other: OtherCopy, grain: int
    ) -> Iterator[Change]:
        while offset < size:
            theirs = other.first_from(path, offset - offset % CHUNK_BYTES)
            # Where both have a hole, there is nothing to read.
            offset = min(_next_data(fd, offset, size), theirs.offset if theirs else size)
            if offset >= size:
                return
            offset -= offset % CHUNK_BYTES
            content = _read(fd, next(self._buffers), offset, size)
            if theirs and theirs.offset == offset:
                for first, last in _differing(content, theirs.hashes):
                    yield from self._exactly(offset + first, content[first:last], grain)
            else:
                for first, last in direct_io.nonzero_runs(content, grain):
                    yield self._data(offset + first, content[first:last])
            yield self._mark(offset := offset + len(content))

    def _exactly(self, offset: int, content: memoryview, grain: int) -> Iterator[Zeros | Data]:
        reached = 0
        for first, last in [*direct_io.nonzero_runs(content, grain), (len(content),) * 2]:
            if first > reached:
                self._checksum = zeros(offset + reached, first - reached).added_to(self._checksum)
                yield Zeros(offset + reached, first - reached)
            if (reached := last) > first:
                yield self._data(offset + first, content[first:last])

    def _data(self, offset: int, content: memoryview) -> Data:
        self._checksum = (data := Data(offset, content)).added_to(self._checksum)
        return data

    def _mark(self, offset: int) -> Mark:
        return Mark(0, offset, self._checksum, self._done + offset)


def zeros(offset: int, length: int) -> Data:
    return Data(offset, memoryview(bytes(length)))


class _Shortened(OSError):
    """The error for a file that ends before the size that it had."""


def _next_data(fd: int, offset: int, size: int) -> int:
    try:
        return direct_io.next_data(fd, offset, size)
    except OSError:
        return offset  # reading there says what is wrong


def _read(fd: int, buffer: memoryview, offset: int, end: int) -> memoryview:
    content = buffer[: min(CHUNK_BYTES, end - offset)]
    if os.preadv(fd, [content], offset) != len(content):
        raise _Shortened(f"The data ends before byte {offset + len(content)}")
    return content


def _blocks(content: memoryview) -> Iterator[memoryview]:
    return (content[at : at + BLOCK_BYTES] for at in range(0, len(content), BLOCK_BYTES))


def _hash(block: memoryview) -> bytes:
    return hashlib.sha256(block).digest()[:_HASH_BYTES]


def _differing(content: memoryview, hashes: bytes) -> Iterator[Range]:
    start = 0
    for index, block in enumerate(_blocks(content)):
        if _hash(block) == hashes[index * _HASH_BYTES :][:_HASH_BYTES]:
            if start < index * BLOCK_BYTES:
                yield start, index * BLOCK_BYTES
            start = (index + 1) * BLOCK_BYTES
    if start < len(content):
        yield start, len(content)
