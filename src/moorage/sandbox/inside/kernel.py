"""The namespace calls that Python 3.11 lacks."""

import ctypes
import os
from pathlib import Path

MOUNT, CGROUP, UTS, IPC = 0x00020000, 0x02000000, 0x04000000, 0x08000000
PID, NETWORK = 0x20000000, 0x40000000
PRIVATE, SHARED = 0x40000, 0x100000

_RECURSIVE, _DETACH = 0x4000, 0x2

_libc = ctypes.CDLL(None, use_errno=True)


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def set_propagation(propagation: int) -> None:
    """Set the propagation of every mount in this namespace."""
    _call("mount", None, b"/", None, ctypes.c_ulong(propagation | _RECURSIVE), None)


def pivot_root(root: Path) -> None:
    """Make this mount the root, and detach all of the host's mounts."""
    os.chdir(root)
    _call("pivot_root", b".", b".")
    _call("umount2", b".", _DETACH)
    os.chdir("/")


def _call(name: str, *arguments: object) -> None:
    if getattr(_libc, name)(*arguments) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
