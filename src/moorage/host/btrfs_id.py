"""Gives a copy of a btrfs an ID of its own, as `btrfstune -m` does.

The kernel takes two devices with one ID for parts of one filesystem. btrfstune won't do, because
it commits a transaction, which ruins a copy whose log has yet to be replayed.
"""

import os
import struct
import uuid
from pathlib import Path

from moorage.host import block, direct_io
from moorage.host.files import opened
from moorage.util.quantity import GiB, KiB, MiB

_SUPERBLOCKS, _SUPERBLOCK_BYTES = (64 * KiB, 64 * MiB, 256 * GiB), 4 * KiB
_MAGIC = b"_BHRfS_M"
# Where the superblock keeps these.
_CHECKED_FROM, _MAGIC_AT, _FEATURES_AT = 0x20, 0x40, 0xBC
_ID, _METADATA_ID = slice(0x20, 0x30), slice(0x23B, 0x24B)
_HAS_METADATA_ID = 1 << 10


def renew(device: Path) -> None:
    """Write a new ID. The old one stays in every tree block, as Linux 5.0 and later expect.

    A superblock that is damaged, or has another checksum than Moorage's mkfs gives, is left alone.
    """
    new, size = uuid.uuid4().bytes, block.size_of(device)
    with opened(device, os.O_WRONLY) as fd:
        for offset in (at for at in _SUPERBLOCKS if at + _SUPERBLOCK_BYTES <= size):
            superblock = bytearray(direct_io.read(device, offset, _SUPERBLOCK_BYTES))
            if not superblock.startswith(_MAGIC, _MAGIC_AT) or superblock[:4] != _sum(superblock):
                continue
            (features,) = struct.unpack_from("<Q", superblock, _FEATURES_AT)
            if not features & _HAS_METADATA_ID:
                superblock[_METADATA_ID] = superblock[_ID]
                struct.pack_into("<Q", superblock, _FEATURES_AT, features | _HAS_METADATA_ID)
            superblock[_ID] = new
            superblock[:4] = _sum(superblock)
            os.pwrite(fd, superblock, offset)
        os.fsync(fd)


def _sum(superblock: bytearray) -> bytes:
    """CRC-32C, which the standard library lacks."""
    crc = 0xFFFFFFFF
    for byte in superblock[_CHECKED_FROM:]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return struct.pack("<I", crc ^ 0xFFFFFFFF)
