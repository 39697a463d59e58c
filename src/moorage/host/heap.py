"""Keeps a daemon's memory flat, which neither Python nor the C library does unasked."""

import asyncio
import ctypes
import gc

from moorage.util.quantity import KiB, MiB

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_COLLECT_SECONDS = 30

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def prepare() -> None:
    """Tune the allocators, once the modules are imported and before any thread starts."""
    gc.freeze()  # so that a collection needn't look at them
    if _IS_GLIBC:
        # Or each thread has a heap, which keeps twice the largest block that it ever held.
        _libc.mallopt(_ARENA_MAX, 1)
        _libc.mallopt(_TRIM_THRESHOLD, MiB)
        _libc.mallopt(_MMAP_THRESHOLD, 512 * KiB)  # every read of a connection asks for 256Ki


async def collect_regularly() -> None:
    """Collect garbage now and then. Python counts objects, so it overlooks a few large ones."""
    while True:
        await asyncio.sleep(_COLLECT_SECONDS)
        gc.collect()
        if _IS_GLIBC:
            _libc.malloc_trim(0)
