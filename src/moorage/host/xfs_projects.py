"""XFS project quotas, by system call."""

import ctypes
import errno
import fcntl
import os
import struct
from pathlib import Path
from typing import NamedTuple

from moorage.host.files import opened
from moorage.host.syscalls import syscall

_QUOTACTL_FD, _PROJECTS = 443, 2
_GET_QUOTA, _SET_LIMITS, _GET_STATE = 0x5803, 0x5804, 0x5805
_ENFORCING, _PROJECT_QUOTA, _ALL_LIMITS = 1 << 5, 2, 0xF
_GET_ATTRIBUTES, _SET_ATTRIBUTES, _INHERIT = 0x801C581F, 0x401C5820, 0x200
_BLOCK = 512
# Version, kind, fields to set, project; hard and soft limits of blocks, then inodes; both counts.
_QUOTA = struct.Struct("=bbHI6Q56x")
_ATTRIBUTES = struct.Struct("=5I8x")  # flags, extent size, extents, project, CoW extent size


class Quota(NamedTuple):
    limit: int = 0
    used: int = 0
    inode_limit: int = 0
    inodes: int = 0


def enforced(on: Path) -> bool:
    """Whether project quotas are enforced on the filesystem that holds this directory."""
    try:
        (flags,) = struct.unpack_from("=2xH", _quotactl(on, _GET_STATE, 0, bytes(256)))
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ESRCH, errno.EINVAL):
            raise
        return False
    return bool(flags & _ENFORCING)


def project_of(directory: Path) -> int:
    with opened(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as fd:
        return _attributes(fd)[3]


def assign(directory: Path, project: int) -> None:
    """Give the project all that is made beneath the directory from now on."""
    with opened(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as fd:
        flags, extent, extents, _, cow = _attributes(fd)
        changed = _ATTRIBUTES.pack(flags | _INHERIT, extent, extents, project, cow)
        fcntl.ioctl(fd, _SET_ATTRIBUTES, changed)


def quota(on: Path, project: int) -> Quota:
    try:
        reply = _quotactl(on, _GET_QUOTA, project, bytes(_QUOTA.size))
    except FileNotFoundError:
        return Quota()
    *_, limit, _, inode_limit, _, used, inodes = _QUOTA.unpack(reply)
    return Quota(limit * _BLOCK, used * _BLOCK, inode_limit, inodes)


def limit(on: Path, project: int, size: int, inodes: int) -> None:
    """Set a project's limits. Zero lifts one."""
    quota = _QUOTA.pack(1, _PROJECT_QUOTA, _ALL_LIMITS, project, size // _BLOCK, 0, inodes, 0, 0, 0)
    _quotactl(on, _SET_LIMITS, project, quota)


def _attributes(fd: int) -> tuple[int, ...]:
    return _ATTRIBUTES.unpack(fcntl.ioctl(fd, _GET_ATTRIBUTES, bytes(_ATTRIBUTES.size)))


def _quotactl(on: Path, command: int, project: int, argument: bytes) -> bytes:
    buffer = ctypes.create_string_buffer(argument, len(argument))
    with opened(on, os.O_RDONLY | os.O_DIRECTORY) as fd:
        syscall(_QUOTACTL_FD, fd, command << 8 | _PROJECTS, project, buffer)
    return buffer.raw
