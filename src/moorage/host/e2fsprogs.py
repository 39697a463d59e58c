"""Checks and grows an ext4 that is not mounted."""

from pathlib import Path

from moorage.host import commands, direct_io

_REPAIRED = 1, 2, 3  # e2fsck's statuses
_MAGIC, _MAGIC_AT = b"\x53\xef", 1080
_TIMEOUT_SECONDS = 6 * 3600


def e2fsck(device: Path, force: bool) -> bool:
    """Mend what is safe to mend unasked, and return whether anything was.

    Without `force`, only the superblock and group descriptors of a clean filesystem are read.
    """
    # Without a superblock e2fsck would go looking for an old one, and write what it makes of it.
    if not direct_io.read(device, 0, 4096).startswith(_MAGIC, _MAGIC_AT):
        return False
    try:
        commands.run("e2fsck", "-fp" if force else "-p", device, timeout=_TIMEOUT_SECONDS)
    except commands.CommandFailed as error:
        if error.status not in _REPAIRED:
            raise
        return True
    return False


def resize2fs(device: Path) -> None:
    commands.run("resize2fs", device, timeout=_TIMEOUT_SECONDS)
