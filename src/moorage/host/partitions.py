"""Reads and writes GUID partition tables, and tells the kernel of single partitions."""

import ctypes
import errno
import fcntl
import os
import struct
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID, uuid5

from moorage.host import direct_io
from moorage.host.block import Device
from moorage.host.files import opened
from moorage.util.errors import Unavailable

# Signature, revision, size, checksum; this header's sector and the other's; the first and last
# usable sectors; the disk's ID; the entries' sector, count, size and checksum.
_HEADER = struct.Struct("<8sIII4xQQQQ16sQIII")
_ENTRY = struct.Struct("<16s16sQQQ72s")  # type, ID, first sector, last sector, flags, name
_SIGNATURE, _REVISION, _ENTRIES = b"EFI PART", 0x10000, 128
_ENTRIES_BYTES = _ENTRIES * _ENTRY.size
_SECTOR_SIZES = (512, 4096)
_PROTECTIVE_TYPE, _BOOT_SIGNATURE = 0xEE, b"\x55\xaa"
_BLKPG, _ADD, _DELETE = 0x1269, 1, 2
_RELEASE_SECONDS = 2


class Partition(NamedTuple):
    type: UUID
    start: int
    size: int
    name: str


class Table(NamedTuple):
    id: UUID
    partitions: Sequence[Partition]


def read_table(disk: Device) -> Table | None:
    """The table at the start of the disk, if that is whole."""
    head = direct_io.read(disk.path, 0, 2 * max(_SECTOR_SIZES) + _ENTRIES_BYTES)
    if head[510:512] != _BOOT_SIGNATURE or head[450] != _PROTECTIVE_TYPE:
        return None
    for sector in _SECTOR_SIZES:  # a disk in another enclosure may show another size
        entries = head[2 * sector :][:_ENTRIES_BYTES]
        if len(entries) < _ENTRIES_BYTES:
            break
        signature, *_, disk_id, _, _, _, checksum = _HEADER.unpack_from(head, sector)
        if signature == _SIGNATURE and checksum == zlib.crc32(entries):
            partitions = [
                Partition(
                    UUID(bytes_le=kind),
                    first * sector,
                    (last + 1 - first) * sector,
                    name.decode("utf-16-le", "replace").rstrip("\0"),
                )
                for kind, _, first, last, _, name in _ENTRY.iter_unpack(entries)
                if any(kind)
            ]
            return Table(UUID(bytes_le=disk_id), partitions)
    return None


def write_table(fd: int, disk: Device, table: Table) -> None:
    """Write a table. Nothing recognises it until the last write, so a crash leaves none."""
    sector = disk.sector
    last, span = disk.size // sector - 1, _ENTRIES_BYTES // sector
    entries = b"".join(
        _ENTRY.pack(
            part.type.bytes_le,
            uuid5(table.id, part.name).bytes_le,
            part.start // sector,
            (part.start + part.size) // sector - 1,
            0,
            part.name.encode("utf-16-le"),
        )
        for part in table.partitions
    ).ljust(_ENTRIES_BYTES, b"\0")

    for here, other, entries_at in ((last, 1, last - span), (1, last, 2)):
        start = (_SIGNATURE, _REVISION, _HEADER.size)
        listing = (entries_at, _ENTRIES, _ENTRY.size, zlib.crc32(entries))
        rest = (here, other, 2 + span, last - span - 1, table.id.bytes_le, *listing)
        header = _HEADER.pack(*start, zlib.crc32(_HEADER.pack(*start, 0, *rest)), *rest)
        os.pwrite(fd, entries, entries_at * sector)
        os.pwrite(fd, header.ljust(sector, b"\0"), here * sector)
    os.fsync(fd)
    cover = (b"\0\2\0", _PROTECTIVE_TYPE, b"\xff" * 3, 1, min(last, 2**32 - 1))
    os.pwrite(fd, struct.pack("<447x3sB3sII48x2s", *cover, _BOOT_SIGNATURE), 0)
    os.fsync(fd)


def shown(disk: Device, number: int, partition: Partition) -> Device | None:
    """The kernel's device for exactly this partition, if it has one, with a node in /dev."""
    found = disk.partitions().get(number)
    if not found or (found.start, found.size) != partition[1:3]:
        return None
    found.node()
    return found


def show(disk: Device, number: int, partition: Partition) -> Device:
    """Have the kernel show one partition, even if it reads no tables or others are in use."""
    deadline = time.monotonic() + _RELEASE_SECONDS
    while not ((found := shown(disk, number, partition)) and found.path.exists()):
        if time.monotonic() > deadline:
            raise Unavailable(f"The kernel won't show partition {number} of {disk.path}.")
        # Either may be refused while udev is having the table read again.
        if found or not (hide(disk, number) and _change(disk, _ADD, number, *partition[1:3])):
            time.sleep(0.01)
    return found


def hide(disk: Device, number: int) -> bool:
    """Have the kernel drop a partition. Returns False if something has it open."""
    deadline = time.monotonic() + _RELEASE_SECONDS  # udev opens it for a moment after each change
    while not _change(disk, _DELETE, number):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def _change(disk: Device, operation: int, number: int, start: int = 0, size: int = 0) -> bool:
    details = ctypes.create_string_buffer(struct.pack("=qqi132x", start, size, number))
    request = struct.pack("iiiP", operation, 0, len(details), ctypes.addressof(details))
    with opened(disk.path, os.O_RDONLY) as fd:
        try:
            fcntl.ioctl(fd, _BLKPG, request)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENXIO):
                raise
            return error.errno == errno.ENXIO and operation == _DELETE
    return True
