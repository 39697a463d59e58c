"""System calls that Python doesn't wrap."""

import ctypes
import os

KEEP_SIZE, PUNCH_HOLE = 1, 2
_MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def syscall(*arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    """Make a system call. Only those from 424 on have the same number on every architecture."""
    return libc("syscall", *(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))


def fallocate(fd: int, mode: int, offset: int, length: int) -> None:
    libc("fallocate64", fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length))


def memory_file(name: str, content: bytes) -> int:
    """The descriptor of a file that is on no disk. Conda's Python lacks `os.memfd_create`."""
    fd = libc("memfd_create", name.encode(), _MFD_CLOEXEC)
    os.write(fd, content)
    return fd


def libc(function: str, *arguments: object) -> int:
    """Call the C library, and raise OSError if that fails."""
    if (result := int(getattr(_libc, function)(*arguments))) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result
