"""System calls that Python doesn't wrap."""

import ctypes
import os

KEEP_SIZE, PUNCH_HOLE = 1, 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def syscall(*arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    """Make a system call. Only those from 424 on have the same number on every architecture."""
    return _checked(
        _libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    )


def fallocate(fd: int, mode: int, offset: int, length: int) -> None:
    _checked(_libc.fallocate64(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def syncfs(fd: int) -> None:
    _checked(_libc.syncfs(fd))


def umount(target: bytes, flags: int) -> None:
    _checked(_libc.umount2(target, flags))


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
