"""Checks a volume's filesystem before it is mounted, and says how to mend what it can't."""

import logging
from pathlib import Path

from moorage.host import filesystems
from moorage.host.commands import CommandFailed
from moorage.pools.pool import Pool
from moorage.pools.record import Volume
from moorage.util.errors import WrongState

log = logging.getLogger(__name__)

_REPAIR_COMMANDS = {"ext4": "e2fsck -f", "xfs": "xfs_repair", "btrfs": "btrfs check"}


class Damaged(WrongState):
    """A filesystem needs a person."""


def preen(pool: Pool, volume: Volume, device: Path) -> None:
    """Mend what is safe to mend unasked. XFS and btrfs check themselves as they are mounted."""
    # Without a superblock e2fsck would go looking for an old one, and write what it makes of it.
    if volume.filesystem != "ext4" or not filesystems.has_ext4_superblock(device):
        return
    try:
        if filesystems.check_ext4(device, force=False):
            log.warning("e2fsck has mended the filesystem of volume %s.", volume.name)
    except CommandFailed as error:
        if error.status is None:
            raise
        log.warning("%s", error)
        cause = f"Volume {volume.name} has ext4 errors that e2fsck won't mend unasked."
        raise damaged(pool, volume, cause) from None


def damaged(pool: Pool, volume: Volume, cause: str) -> Damaged:
    """The error, with the steps. The claim is told them too, until the volume mounts."""
    assert volume.filesystem
    backup = "copy it elsewhere" if pool.backend.no_snapshots else "take a VolumeSnapshot of it"
    command = f"{_REPAIR_COMMANDS[volume.filesystem]} {pool.backend.contents(volume)}"
    message = (
        f"{cause} To repair it: stop its pods, {backup}, run `{command}` on the node or in its "
        "agent's pod, and start the pods again."
    )
    pool.damaged[volume.name] = message
    return Damaged(message)
