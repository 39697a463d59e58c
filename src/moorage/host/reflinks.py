"""Makes files that share another's blocks."""

import contextlib
import errno
import fcntl
import itertools
import os
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from moorage.host import extents, files
from moorage.host.files import opened

_FICLONE, _FICLONERANGE = 0x40049409, 0x4020940D


class Reflink:
    """A new file that is to share a source's blocks.

    A reflink holds the source's writers for as long as it takes, which grows with the number of
    extents. So `prepare` links most of them beforehand, a few at a time.
    """

    def __init__(self, source: Path, target: Path) -> None:
        files.make_image(target, 0, sparse=True)
        self._source, self._target = source, target
        self._linked: extents.Stored | None = None  # what the target has, once it is prepared

    def prepare(self, flush: Callable[[], None]) -> None:
        """Bring the target nearly up to date while the source is being written to.

        `flush` writes out what the source's user has cached, which would otherwise count as changed
        when it is frozen.
        """
        with self._opened() as (source, target):
            batches = itertools.islice(extents.allocated(source), 0, None, extents.BATCH)
            if not (starts := [start for start, _, _ in batches][1:]):
                return  # it has too few extents to be worth it
            os.ftruncate(target, size := os.fstat(source).st_size)
            whole = _link(source, target, itertools.pairwise([0, *starts, size]))
            linked = extents.Stored(extents.written(target))
            flush()
            if _link(source, target, extents.changed(linked, extents.written(source))) < whole:
                self._linked = extents.Stored(extents.written(target))
            else:  # its writer is too quick, or its filesystem too slow to list extents
                os.ftruncate(target, 0)

    def take(self, has_held: Callable[[], bool] | None) -> None:
        """Make the target what the source is now. `has_held` is given if the source is frozen."""
        with self._opened() as (source, target):
            if self._linked and has_held:
                _link(source, target, extents.changed(self._linked, extents.written(source)))
                if has_held():
                    return
            fcntl.ioctl(target, _FICLONE, source)  # of one instant, whoever is writing

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[int, int]]:
        with (
            opened(self._source, os.O_RDONLY | os.O_NOFOLLOW) as source,
            opened(self._target, os.O_RDWR | os.O_NOFOLLOW) as target,
        ):
            yield source, target


def link_whole(source: Path, target: Path) -> None:
    """Make an empty file share all of another's blocks."""
    with (
        opened(source, os.O_RDONLY | os.O_NOFOLLOW) as theirs,
        opened(target, os.O_RDWR | os.O_NOFOLLOW) as ours,
    ):
        fcntl.ioctl(ours, _FICLONE, theirs)


def try_reflink(source: int, target: int) -> bool:
    """Make one open file share another's blocks. Returns False if the filesystem won't."""
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True


def supported(file: Path) -> bool:
    """Whether the file's filesystem has reflinks. Asking changes nothing, and needs no space."""
    with opened(file, os.O_RDWR) as fd:
        try:
            fcntl.ioctl(fd, _FICLONE, fd)
        except OSError as error:
            # Only a filesystem that has reflinks gets as far as objecting to the overlap.
            return error.errno == errno.EINVAL
    return True


def _link(source: int, target: int, ranges: Iterable[extents.Range]) -> float:
    """Link these ranges, and return the processor time that finding and linking them took."""
    started = time.thread_time()
    for start, end in ranges:
        fcntl.ioctl(target, _FICLONERANGE, struct.pack("=qQQQ", source, start, end - start, start))
    return time.thread_time() - started
