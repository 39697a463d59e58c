"""Makes filesystems that Linux 5.14 can mount, however new the tools are."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from moorage.host import commands, direct_io
from moorage.host.files import opened
from moorage.util.quantity import MiB

_TIMEOUT_SECONDS = 900
_EXT4_FEATURES = (
    "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,"
    "sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
)


@dataclass(frozen=True)
class Option:
    """Arguments for mkfs, given only to a version that knows them."""

    words: str
    since: tuple[int, int] = (0, 0)
    needs_zeros: bool = False


# None of them discards: that would punch holes in a preallocated image.
_OPTIONS = {
    "ext4": (
        # No blocks are kept for root, or a pod that isn't root would get less than it asked for.
        Option(f"-q -F -m 0 -b 4096 -I 256 -O {_EXT4_FEATURES} -E nodiscard"),
        Option("-E nodiscard,assume_storage_prezeroed=1", since=(1, 47), needs_zeros=True),
    ),
    "xfs": (
        # With smaller sectors, a copy wouldn't mount in a pool whose devices have large ones.
        Option("-q -f -K -s size=4096 -m crc=1,reflink=1,rmapbt=0"),
        Option("-m bigtime=1,inobtcount=1", since=(5, 10)),
        Option("-i nrext64=0", since=(5, 19)),
        Option("-i exchange=0 -n parent=0", since=(6, 10)),
        Option("-m metadir=0", since=(6, 13)),
    ),
    "btrfs": (
        Option(f"-q -f -K --csum crc32c --sectorsize {os.sysconf('SC_PAGE_SIZE')}"),
        Option("-O ^block-group-tree", since=(6, 3)),
    ),
}


def arguments(fstype: str, release: tuple[int, int], *, zeroed: bool) -> list[str]:
    return [
        word
        for option in _OPTIONS[fstype]
        if release >= option.since and (zeroed or not option.needs_zeros)
        for word in option.words.split()
    ]


def make_filesystem(device: Path, fstype: str, *, zeroed: bool) -> None:
    """Overwrite the device. `zeroed` promises that all of it reads as zeros."""
    options = arguments(fstype, version(fstype), zeroed=zeroed)
    commands.run(f"mkfs.{fstype}", *options, device, timeout=_TIMEOUT_SECONDS)
    with opened(device, os.O_RDONLY) as fd:
        os.fsync(fd)


def looks_blank(device: Path) -> bool:
    """Whether the first MiB, where filesystems keep their signatures, is all zeros."""
    return direct_io.read(device, 0, MiB) == bytes(MiB)


@functools.cache
def version(fstype: str) -> tuple[int, int]:
    banner = commands.run(f"mkfs.{fstype}", "-V", with_stderr=True)
    match = re.search(r"[ v](\d+)\.(\d+)", banner)
    if not match:
        raise commands.CommandFailed(f"mkfs.{fstype} -V gave no version: {banner!r}")
    return int(match[1]), int(match[2])
