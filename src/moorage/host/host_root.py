"""The node's files, as a container sees them when the node's root directory is mounted in it."""

import errno
import os
from pathlib import Path

from moorage.host.mount_table import MountTable

_MAX_SYMLINKS = 40  # as in the kernel


def resolve(root: Path, path: str) -> Path:
    """The place here of a path on the node, whose symlinks are followed as the node follows them.

    The path need not exist.
    """
    found = root = root.resolve()
    remaining, links = path.split("/"), 0
    while remaining:
        name = remaining.pop(0)
        if name == "..":
            found = found if found == root else found.parent
        elif not (found / name).is_symlink():
            found /= name
        elif (links := links + 1) > _MAX_SYMLINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        else:
            target = os.readlink(found / name)
            found = root if target.startswith("/") else found
            remaining[:0] = target.split("/")
    return found


def system_filesystems(table: MountTable, root: Path, kubelet_dir: Path) -> set[str]:
    """The filesystems that hold the node's root, kubelet's directory and the containers' images."""
    # This container is kept with the images: as an overlay's upper directory, or directly.
    upper = table.containing(Path("/")).upper_directory
    images = resolve(root, upper) if upper else Path("/")
    return {table.place(path.resolve()).filesystem for path in (root, kubelet_dir, images)}
