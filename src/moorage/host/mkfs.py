"""Makes filesystems that Linux 5.14 can mount, however new the tools are."""

import functools
import re
from pathlib import Path

from moorage.host import commands, files, mkfs_options
from moorage.host.filesystems import FILESYSTEMS

_TIMEOUT_SECONDS = 900
_OWN_OPTION = re.compile(r"(-\S+)(?: ([^-]\S*))?")


def arguments(fstype: str, release: tuple[int, int], *, zeroed: bool, given: str = "") -> list[str]:
    """Moorage's own options, joined with those `given` by a class."""
    filesystem = FILESYSTEMS[fstype]
    own = [
        (flag, item)
        for option in filesystem.mkfs_options
        if release >= option.since and (zeroed or not option.needs_zeros)
        for flag, items in _OWN_OPTION.findall(option.words)
        for item in items.split(",")
    ]
    options = [*own, *filesystem.parse_mkfs_options(given)]
    return mkfs_options.arguments(options, filesystem.mkfs_flags)


def make_filesystem(device: Path, fstype: str, *, zeroed: bool, given: str = "") -> None:
    """Overwrite the device. `zeroed` promises that all of it reads as zeros."""
    options = arguments(fstype, version(fstype), zeroed=zeroed, given=given)
    commands.run(f"mkfs.{fstype}", *options, device, timeout=_TIMEOUT_SECONDS)
    files.sync(device)


@functools.cache
def version(fstype: str) -> tuple[int, int]:
    banner = commands.run(f"mkfs.{fstype}", "-V", with_stderr=True)
    match = re.search(r"[ v](\d+)\.(\d+)", banner)
    if not match:
        raise commands.CommandFailed(f"mkfs.{fstype} -V gave no version: {banner!r}")
    return int(match[1]), int(match[2])
