"""The label of a whole disk: a partition table, and a record in a partition of its own.

The tenant gets the other partition, so it can't reach the record, and nothing slows its IO. The
table also tells installers and other storage systems that the disk is taken.
"""

import os
import struct
import zlib
from dataclasses import dataclass
from uuid import UUID, uuid4

import msgspec

from moorage.host import direct_io, partitions
from moorage.host.block import Device
from moorage.host.files import opened
from moorage.host.partitions import Partition, Table
from moorage.pools import record
from moorage.pools.record import Volume
from moorage.util.errors import WrongState
from moorage.util.quantity import KiB, MiB

RECORD_NUMBER, DATA_NUMBER = 1, 2

_RECORD = Partition(UUID("6d6f6f72-6167-4500-8000-7265636f7264"), MiB, MiB, "moorage-record")
_DATA_TYPE = UUID("6d6f6f72-6167-4500-8000-766f6c756d65")
_DATA_START, _TAIL = 2 * MiB, MiB
# Two copies, so that a torn write spoils only one.
_COPIES, _COPY_BYTES = (0, 512 * KiB), 4 * KiB
_FRAME = struct.Struct("<8sII")  # magic, length, CRC-32
_MAGIC = b"MOORAGE\n"


class Header(msgspec.Struct, frozen=True, kw_only=True):
    format: int = record.FORMAT
    requires: tuple[str, ...] = ()
    pool: str
    volume: Volume | None = None  # None: the disk is free, and its data partition is all zeros


@dataclass(frozen=True)
class Label:
    id: UUID  # the disk's identity, whatever the kernel calls it today
    data: Partition


def capacity(disk: Device) -> int:
    return int((disk.size - _DATA_START - _TAIL) // MiB * MiB)


def read(disk: Device) -> Label | None:
    table = partitions.read_table(disk)
    if not table or [part.type for part in table.partitions] != [_RECORD.type, _DATA_TYPE]:
        return None
    return Label(table.id, table.partitions[1]) if table.partitions[0] == _RECORD else None


def write(fd: int, disk: Device, header: Header) -> None:
    """Label a blank disk. The table goes last, because it is what makes the disk ours."""
    _write_header(fd, _RECORD.start, header)
    data = Partition(_DATA_TYPE, _DATA_START, capacity(disk), "moorage-volume")
    partitions.write_table(fd, disk, Table(uuid4(), [_RECORD, data]))


def read_header(disk: Device, where: str) -> Header:
    for offset in _COPIES:
        frame = direct_io.read(disk.path, _RECORD.start + offset, _COPY_BYTES)
        magic, length, checksum = _FRAME.unpack_from(frame)
        content = frame[_FRAME.size :][:length]
        if magic == _MAGIC and zlib.crc32(content) == checksum:
            header = record.decode(content, Header, f"The record on {where}")
            if header.volume:
                record.checked(header.volume, f"The record on {where}")
            return header
    raise WrongState(f"The record on {where} is damaged.")


def replace_header(disk: Device, header: Header) -> None:
    # Not through the whole disk: udev would have the kernel drop and remake its partitions.
    with opened(partitions.show(disk, RECORD_NUMBER, _RECORD).path, os.O_WRONLY) as fd:
        _write_header(fd, 0, header)


def _write_header(fd: int, start: int, header: Header) -> None:
    if header.volume:  # an older reader looks only at the header's format
        volume = header.volume.stamped()
        header = Header(
            format=volume.format, requires=volume.requires, pool=header.pool, volume=volume
        )
    content = record.encode(header)
    frame = _FRAME.pack(_MAGIC, len(content), zlib.crc32(content)) + content
    assert len(frame) <= _COPY_BYTES, "A record's fields have limits that keep it shorter."
    # The copy that is read first goes last, so the other is never older than a finished write.
    for offset in reversed(_COPIES):
        os.pwrite(fd, frame.ljust(_COPY_BYTES, b"\0"), start + offset)
        os.fsync(fd)
