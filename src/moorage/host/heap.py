"""Has the C library give freed memory back."""

import ctypes

from moorage.quantity import KiB, MiB

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def keep_small() -> None:
    """By default each thread has a heap, which keeps twice the largest block that it ever held."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none, nor the need
        mallopt(_ARENA_MAX, 1)
        # Above the 256Ki that every read of a connection asks for.
        mallopt(_MMAP_THRESHOLD, 512 * KiB)
        mallopt(_TRIM_THRESHOLD, MiB)
