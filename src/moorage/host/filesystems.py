"""The table of what differs between the filesystems that Moorage makes."""

import fcntl
import os
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from moorage.host import btrfs_id, e2fsprogs, mkfs_options
from moorage.host.mkfs_options import Flags, Option
from moorage.util.errors import Invalid
from moorage.util.quantity import MiB

_EXT4_RESIZE, _BTRFS_RESIZE = 0x40086610, 0x50009403
_XFS_GEOMETRY, _XFS_GROW = 0x80705864, 0x4010586E
_CAP_SYS_RESOURCE = 1 << 24
_EXT4_FEATURES = (
    "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,"
    "sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
)


class MkfsOption(NamedTuple):
    """Arguments for mkfs, given only to a version that knows them."""

    words: str
    since: tuple[int, int] = (0, 0)
    needs_zeros: bool = False


@dataclass(frozen=True, kw_only=True)
class Filesystem:
    """One row of the table."""

    name: str
    package: str
    programs: tuple[str, ...]
    repair_command: str
    min_bytes: int
    min_grown_bytes: int = 0  # the kernel grows it to nothing less
    # They keep it mountable by Linux 5.14, and never discard, which would punch holes in an image.
    mkfs_options: tuple[MkfsOption, ...]
    mkfs_flags: Flags  # those that a class may add
    grow: Callable[[int, int], None]  # through its open root directory, to so many bytes
    # Where the kernel grows it only for a process with CAP_SYS_RESOURCE, the other way.
    grow_unmounted: Callable[[Path], None] | None = None
    # Given its device, and whether to check all of it. The others check themselves as they mount.
    fsck: Callable[[Path, bool], bool] = lambda device, force: False
    # A copy has its source's ID, so it is either given another or mounted regardless.
    renew_id: Callable[[Path], None] = lambda device: None
    copy_mount_options: tuple[str, ...] = ()
    frozen_by_lvm: bool = True  # lvm freezes it for a snapshot, and may fail if it already is
    freeze_after_growth: bool = False

    @property
    def grows_while_mounted(self) -> bool:
        held = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
        return not self.grow_unmounted or bool(int(held, 16) & _CAP_SYS_RESOURCE)

    def parse_mkfs_options(self, text: str) -> list[Option]:
        try:
            return mkfs_options.parse(text, self.mkfs_flags)
        except Invalid as error:
            raise Invalid(
                f"The class parameter mkfsOptions doesn't suit {self.name}. {error}"
            ) from None


def _grow_ext4(root: int, size: int) -> None:
    fcntl.ioctl(root, _EXT4_RESIZE, struct.pack("=Q", size // os.fstatvfs(root).f_frsize))


def _grow_xfs(root: int, size: int) -> None:
    geometry = fcntl.ioctl(root, _XFS_GEOMETRY, bytes(112))
    block, inode_percent = struct.unpack_from("=I24xI", geometry)
    fcntl.ioctl(root, _XFS_GROW, struct.pack("=QI4x", size // block, inode_percent))


def _grow_btrfs(root: int, size: int) -> None:
    if size >= _BTRFS.min_grown_bytes:
        fcntl.ioctl(root, _BTRFS_RESIZE, bytearray(struct.pack("=8x4088s", b"max")))


_EXT4 = Filesystem(
    name="ext4",
    package="e2fsprogs",
    programs=("mkfs.ext4", "e2fsck", "resize2fs"),
    repair_command="e2fsck -f",
    min_bytes=16 * MiB,
    mkfs_options=(
        # No blocks are kept for root, or a pod that isn't root would get less than it asked for.
        MkfsOption(f"-q -F -m 0 -b 4096 -I 256 -O {_EXT4_FEATURES} -E nodiscard"),
        MkfsOption("-E assume_storage_prezeroed=1", since=(1, 47), needs_zeros=True),
    ),
    mkfs_flags=mkfs_options.EXT4,
    grow=_grow_ext4,
    grow_unmounted=e2fsprogs.resize2fs,
    fsck=e2fsprogs.e2fsck,
)
_XFS = Filesystem(
    name="xfs",
    package="xfsprogs",
    programs=("mkfs.xfs",),
    repair_command="xfs_repair",
    min_bytes=300 * MiB,
    mkfs_options=(
        # With smaller sectors, a copy wouldn't mount in a pool whose devices have large ones.
        MkfsOption("-q -f -K -s size=4096 -m crc=1,reflink=1,rmapbt=0"),
        MkfsOption("-m bigtime=1,inobtcount=1", since=(5, 10)),
        MkfsOption("-i nrext64=0", since=(5, 19)),
        MkfsOption("-i exchange=0 -n parent=0", since=(6, 10)),
        MkfsOption("-m metadir=0", since=(6, 13)),
    ),
    mkfs_flags=mkfs_options.XFS,
    grow=_grow_xfs,
    copy_mount_options=("nouuid",),
    # A freeze writes the new size in place. While only the log has it, a second growth and a
    # crash can leave a log that the kernel refuses to replay, and so no way to mount.
    freeze_after_growth=True,
)
_BTRFS = Filesystem(
    name="btrfs",
    package="btrfs-progs",
    programs=("mkfs.btrfs",),
    repair_command="btrfs check",
    min_bytes=128 * MiB,
    min_grown_bytes=256 * MiB,
    mkfs_options=(
        MkfsOption(f"-q -f -K --csum crc32c --sectorsize {os.sysconf('SC_PAGE_SIZE')}"),
        MkfsOption("-O ^block-group-tree", since=(6, 3)),
    ),
    mkfs_flags=mkfs_options.BTRFS,
    grow=_grow_btrfs,
    renew_id=btrfs_id.renew,
    frozen_by_lvm=False,
)
FILESYSTEMS = {filesystem.name: filesystem for filesystem in (_EXT4, _XFS, _BTRFS)}
