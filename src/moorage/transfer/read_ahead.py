"""Lets a disk and a network work at the same time, in a fixed amount of memory."""

import collections
import contextlib
import itertools
import mmap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_DEPTH = 4

_Item = TypeVar("_Item")


def buffers(size: int) -> Iterator[memoryview]:
    """Page-aligned buffers for direct IO, enough that none is reused while `ahead` holds it."""
    return itertools.cycle([memoryview(mmap.mmap(-1, size)) for _ in range(_DEPTH + 2)])


@contextlib.contextmanager
def ahead(items: Iterator[_Item]) -> Iterator[Iterator[_Item]]:
    """The same items, of which another thread gets the next few ready."""
    thread = ThreadPoolExecutor(1, "read-ahead")

    def ready() -> Iterator[_Item]:
        coming = collections.deque(thread.submit(next, items, None) for _ in range(_DEPTH))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item

    try:
        yield ready()
    finally:
        thread.shutdown(cancel_futures=True)
