"""btrfs subvolumes and their quota groups, by ioctl."""

import contextlib
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from moorage.host.files import opened

_CREATE, _SNAPSHOT, _DESTROY = 0x5000940E, 0x50009417, 0x5000943F
_SEARCH, _LOOKUP = 0xD0009411, 0xD0009412
_QUOTA_CONTROL, _RESCAN = 0xC0109428, 0x4040942C
_GROUP_CREATE, _GROUP_LIMIT = 0x4010942A, 0x8030942B
_BY_ID, _ENABLE, _LIMIT_REFERENCED = 1 << 4, 1, 1
_ROOT_TREE, _QUOTA_TREE, _ROOT_INODE = 1, 8, 256
_CHILD_KEY, _STATUS_KEY, _USAGE_KEY = 156, 240, 242
_ON, _RESCANNING, _INCONSISTENT, _SIMPLE = 1, 2, 4, 8
_ARGUMENT_BYTES, _LAST = 4096, 2**64 - 1
# Tree; least and most object, offset, transaction and type; number of items.
_QUERY = struct.Struct("=7Q3I36x")
_ITEM = struct.Struct("=8x8xQ4xI")  # its key's offset, and its length


class QuotaStatus(NamedTuple):
    on: bool = False
    simple: bool = False  # charges a shared block to its first writer alone
    stale: bool = False  # the kernel has stopped counting, and no rescan is running


class QuotaGroup(NamedTuple):
    referenced: int = 0
    exclusive: int = 0


def create_subvolume(path: Path) -> None:
    _call(path.parent, _CREATE, struct.pack("=8x4088s", os.fsencode(path.name)))


def snapshot(source: Path, path: Path) -> None:
    """Snapshot a subvolume atomically, with all that was written before, flushed or not."""
    with opened(source, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as fd:
        _call(path.parent, _SNAPSHOT, struct.pack("=q48x4040s", fd, os.fsencode(path.name)))


def subvolume_id(path: Path) -> int:
    """The ID of the subvolume whose root this is. Any other directory would give its parent's."""
    if path.lstat().st_ino != _ROOT_INODE:
        raise OSError(errno.EINVAL, "Not a btrfs subvolume", str(path))
    reply = _call(path, _LOOKUP, struct.pack("=QQ4080x", 0, _ROOT_INODE))
    return int(struct.unpack_from("=Q", reply)[0])


def children(on: Path, subvolume: int) -> list[int]:
    """The subvolumes directly within this one. `on` is any directory of the filesystem."""
    return [child for child, _ in _items(on, _ROOT_TREE, subvolume, _CHILD_KEY)]


def destroy(on: Path, subvolume: int) -> None:
    """Remove a subvolume, those within it, and their quota groups."""
    nested = [subvolume]
    for parent in nested:
        nested += children(on, parent)
    for one in reversed(nested):
        _call(on, _DESTROY, struct.pack("=16xQ32xQ4032x", _BY_ID, one))
        with contextlib.suppress(OSError):  # newer kernels refuse, and remove it themselves
            _call(on, _GROUP_CREATE, struct.pack("=QQ", 0, one))


def limit(subvolume: Path, size: int) -> None:
    _call(subvolume, _GROUP_LIMIT, struct.pack("=QQQ24x", 0, _LIMIT_REFERENCED, size))


def groups(on: Path) -> dict[int, QuotaGroup]:
    """The bytes that each subvolume held at the last commit."""
    items = _items(on, _QUOTA_TREE, 0, _USAGE_KEY)
    return {number: QuotaGroup(*struct.unpack_from("<8xQ8xQ", item)) for number, item in items}


def quotas(on: Path) -> QuotaStatus:
    with contextlib.suppress(FileNotFoundError):  # no quota tree
        for _, item in _items(on, _QUOTA_TREE, 0, _STATUS_KEY):
            (flags,) = struct.unpack_from("<16xQ", item)
            stale = flags & (_INCONSISTENT | _RESCANNING) == _INCONSISTENT
            return QuotaStatus(bool(flags & _ON), bool(flags & _SIMPLE), stale)
    return QuotaStatus()


def enable_quotas(on: Path) -> None:
    _call(on, _QUOTA_CONTROL, struct.pack("=Q8x", _ENABLE))


def rescan(on: Path) -> None:
    """Start a rescan of the quotas, which the kernel finishes in the background."""
    with contextlib.suppress(BlockingIOError):  # EINPROGRESS
        _call(on, _RESCAN, bytes(64))


def _items(on: Path, tree: int, owner: int, kind: int) -> Iterator[tuple[int, bytes]]:
    first = 0
    while True:
        query = _QUERY.pack(tree, owner, owner, first, _LAST, 0, _LAST, kind, kind, 4096)
        reply = _call(on, _SEARCH, query.ljust(_ARGUMENT_BYTES, b"\0"))
        if not (found := _QUERY.unpack_from(reply)[-1]):
            return
        position = _QUERY.size
        for _ in range(found):
            offset, length = _ITEM.unpack_from(reply, position)
            position += _ITEM.size + length
            yield offset, reply[position - length : position]
            first = offset + 1


def _call(directory: Path, request: int, argument: bytes) -> bytes:
    buffer = bytearray(argument)
    with opened(directory, os.O_RDONLY | os.O_DIRECTORY) as fd:
        fcntl.ioctl(fd, request, buffer)
    return bytes(buffer)
