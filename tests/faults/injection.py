"""Makes the host layer's next side effects countable, and one of them go wrong.

It wraps the system calls and commands from outside, so the product has no hooks for it.
"""

import errno
import fcntl
import mmap
import os
import signal
import struct
import sys
import threading
from enum import IntEnum
from pathlib import Path

from moorage.host import commands, files, syscalls
from moorage.host.reflinks import Reflink

_CHANGING_CALLS = (
    *("fsync", "pwrite", "posix_fallocate", "ftruncate", "replace", "unlink", "mkdir", "rmdir"),
    *("chmod", "chown", "utime", "setxattr", "link", "symlink", "mknod"),
)
# Any request that isn't listed counts as a side effect, so that a new one can't be missed.
_READING_IOCTLS = {
    0xC020660B,  # FS_IOC_FIEMAP
    0x80086601,  # FS_IOC_GETFLAGS
    0x801C581F,  # FS_IOC_FSGETXATTR
    0x80705864,  # XFS_IOC_FSGEOMETRY
    0x4C05,  # LOOP_GET_STATUS64
    0xD0009411,  # BTRFS_IOC_TREE_SEARCH
    0xD0009412,  # BTRFS_IOC_INO_LOOKUP
    0xC138FD07,  # DM_DEV_STATUS
}
_READING_COMMANDS = {"fullreport", "lvs", "blkid", "-V"}
_MOVE_MOUNT, _FSCONFIG, _QUOTACTL = 429, 431, 443
_FSCONFIG_CREATE, _SET_QUOTA_LIMITS = 6, 0x5804
# A loop that writes piece after piece is struck at its first and second only.
_MAX_REPEATS = 2

_STATE = struct.Struct("=ii200s")  # steps left until the fault, the fault, the step it struck


class Fault(IntEnum):
    KILL = 1
    POWER_CUT = 2  # killed, and the disks keep only what had reached them
    ENOSPC = 3
    EIO = 4
    HANG = 5  # a command does its work, but never ends

    @property
    def fatal(self):
        return self in (Fault.KILL, Fault.POWER_CUT)


class Fuse:
    """Shared by a test and its driver, through a file in their home."""

    def __init__(self, home):
        with files.opened(home / "fuse", os.O_RDWR | os.O_CREAT) as fd:
            os.ftruncate(fd, _STATE.size)
            self._state = mmap.mmap(fd, _STATE.size)

    def close(self):
        self._state.close()

    def light(self, fault, step):
        self._state[:] = _STATE.pack(step, fault, b"")

    def put_out(self):
        """The step that was struck, if one was."""
        self._state[:4] = bytes(4)
        return _STATE.unpack(self._state)[2].rstrip(b"\0").decode()

    def burn(self, step, is_command):
        """The fault, if this is the step for it."""
        left, fault, _ = _STATE.unpack(self._state)
        # Only a command can hang, and it fails alike whatever the error.
        if not left or fault == (Fault.ENOSPC if is_command else Fault.HANG):
            return None
        self._state[:] = _STATE.pack(left - 1, fault, b"" if left > 1 else step.encode())
        return None if left > 1 else Fault(fault)


def keep_disks_as_they_are(home):
    """A reflink is atomic, and under a direct-IO loop device it lacks what was only cached."""
    for image in home.glob("*.disk"):
        Reflink(image, image.with_suffix(".kept")).take(None)


class Injector:
    def __init__(self, home):
        self._home, self._fuse = home, Fuse(home)
        self._lock = threading.RLock()
        self._last, self._repeats = "", 0

    def install(self):
        for name in _CHANGING_CALLS:
            self._wrap(os, name, lambda *_: True)
        self._wrap(os, "open", lambda path, flags, *_: flags & os.O_CREAT)
        self._wrap(Path, "write_text", lambda *_: True)
        self._wrap(fcntl, "ioctl", lambda fd, request, *_: request not in _READING_IOCTLS)
        for name in ("fallocate64", "syncfs", "umount2"):
            self._wrap(syscalls._libc, name, lambda *_: True)
        self._wrap(syscalls._libc, "syscall", _is_changing_syscall)
        self._wrap_commands()

    def _wrap(self, owner, name, is_side_effect):
        real = getattr(owner, name)

        def wrapped(*arguments, **options):
            if is_side_effect(*arguments) and (fault := self._before(name)):
                code = getattr(errno, fault.name)
                raise OSError(code, os.strerror(code))
            return real(*arguments, **options)

        setattr(owner, name, wrapped)

    def _wrap_commands(self):
        real = commands.run

        def run(*argv, **options):
            reads = not _READING_COMMANDS.isdisjoint(argv)
            fault = None if reads else self._before(f"{argv[0]} {argv[1]}", is_command=True)
            if fault is Fault.HANG:
                real(*argv, **options)
                return real("sleep", "600", **{**options, "timeout": 0.01})
            if fault:
                reason = os.strerror(getattr(errno, fault.name))
                raise commands.CommandFailed(f"`{argv[0]}` exited with 5: {reason}", 5)
            return real(*argv, **options)

        commands.run = run

    def _before(self, call, is_command=False):
        step = f"{call} in {_callers()}"
        with self._lock:
            self._repeats = self._repeats + 1 if step == self._last else 1
            self._last = step
            fault = self._fuse.burn(step, is_command) if self._repeats <= _MAX_REPEATS else None
            if fault is Fault.POWER_CUT:
                keep_disks_as_they_are(self._home)
            if fault and fault.fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return fault


def _is_changing_syscall(number, *arguments):
    if number.value == _FSCONFIG:
        return arguments[1].value == _FSCONFIG_CREATE
    if number.value == _QUOTACTL:
        return arguments[1].value >> 8 == _SET_QUOTA_LIMITS
    return number.value == _MOVE_MOUNT


def _callers():
    frame, names = sys._getframe(), []
    while (frame := frame.f_back) and len(names) < 5:
        module, function = frame.f_globals["__name__"], frame.f_code.co_name
        if module.startswith("moorage.") and function not in ("opened", "syscall", "libc"):
            names.append(f"{module.rpartition('.')[2]}.{function}")
    return " < ".join(names)
