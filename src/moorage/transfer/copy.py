"""The copy engine: reads contents as pieces, writes pieces, and verifies what was written.

A local copy joins the two ends directly. Between nodes, `server` and `client` carry the pieces.
"""

import contextlib
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from moorage.host.direct_io import Watcher
from moorage.pools.record import Mark
from moorage.transfer.read_ahead import ahead
from moorage.transfer.stream import Piece, Reader
from moorage.transfer.writers import TreeWriter, Writer, writing
from moorage.util.errors import Busy

_CHECKPOINT_SECONDS = 2

_Item = TypeVar("_Item")


class StartOver(Busy):
    """The error for a copy whose data so far is of no use."""


class Contents(NamedTuple):
    """One end of a copy: an image or a device of this size, or a tree that holds about as much."""

    path: Path
    size: int
    tree: bool


def copy_locally(source: Contents, target: Contents, watch: Watcher, *, dense: bool) -> None:
    """Copy, without making it durable. `dense` is for a target that may hold old bytes."""
    start, reader = Mark(), Reader(Mark())
    with writing(target.path, source.size, start, tree=target.tree) as writer:
        if isinstance(writer, TreeWriter):  # in step with the writer, whose open file it shares
            with contextlib.closing(reader.tree(source.path, writer.reflink)) as entries:
                _write(entries, writer, start, watch)
        else:
            with reading_ahead(reader.image(source.path, source.size, dense=dense)) as pieces:
                _write(pieces, writer, start, watch)


def reading(source: Contents, since: Mark) -> contextlib.AbstractContextManager[Iterator[Piece]]:
    return reading_ahead(_pieces(source, since))


def write(
    pieces: Generator[Piece, None, None],
    target: Contents,
    since: Mark,
    watch: Watcher,
    checkpoint: Callable[[Mark], None],
) -> Mark:
    """Write the pieces that follow a mark, with checkpoints, and return the last mark."""
    with (
        writing(target.path, target.size, since, tree=target.tree) as writer,
        reading_ahead(pieces) as some,
    ):
        return _write(some, writer, since, watch, checkpoint)


def verify(target: Contents, wanted: Mark, watch: Watcher) -> None:
    """Read a whole tree back, or an image up to the mark, and compare its checksum."""
    found = Mark()
    with contextlib.closing(_pieces(target._replace(size=wanted.offset), found)) as pieces:
        for piece in pieces:
            if isinstance(piece, Mark):
                watch((found := piece).done)
    if found != wanted:
        raise damaged()


def _pieces(source: Contents, since: Mark) -> Generator[Piece, None, None]:
    reader = Reader(since)
    return reader.tree(source.path) if source.tree else reader.image(source.path, source.size)


@contextlib.contextmanager
def reading_ahead(
    pieces: Generator[_Item, None, None], threaded: bool = True
) -> Iterator[Iterator[_Item]]:
    # Closed at once, because a snapshot can't be removed while its device is open.
    with (
        contextlib.closing(pieces),
        ahead(pieces) if threaded else contextlib.nullcontext(pieces) as ready,
    ):
        yield ready


def _write(
    pieces: Iterable[Piece],
    writer: Writer,
    last: Mark,
    watch: Watcher,
    checkpoint: Callable[[Mark], None] = lambda mark: None,
) -> Mark:
    saved = time.monotonic()
    for piece in pieces:
        if not isinstance(piece, Mark):
            writer.write(piece)
            continue
        watch((last := piece).done)
        if time.monotonic() - saved > _CHECKPOINT_SECONDS:
            checkpoint(last)
            saved = time.monotonic()
    if writer.contradicts(last):
        raise damaged()
    return last


def damaged() -> StartOver:
    return StartOver("The copy's checksum is not its source's, so it starts again.")
