"""Makes and removes the files and directories that volumes are mounted on."""

import errno
import os
from pathlib import Path

from moorage.util.errors import Invalid, WrongState

# A raw volume is staged as this file in the staging directory, so it too is in the mount table.
STAGED_DEVICE = "device"


def make_mount_point(path: Path, *, file: bool) -> None:
    if not path.parent.is_dir():
        raise Invalid(f"{path} can't be made, because {path.parent} is no directory.")
    if not os.path.lexists(path):
        path.touch(0o600, exist_ok=False) if file else path.mkdir(0o750)
    elif not _is_empty(path, file=file):
        kind = "file" if file else "directory"
        raise Invalid(f"{path} is not an empty {kind}. Mounting there would hide what it holds.")


def remove_mount_point(path: Path) -> None:
    """Remove what `make_mount_point` makes, and never anything that holds data."""
    try:
        path.unlink() if _is_empty(path, file=True) else path.rmdir()
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.ENOTDIR):
            raise
        raise WrongState(f"{path} holds data that is not the volume's, so it stays.") from None


def _is_empty(path: Path, *, file: bool) -> bool:
    if file:
        return path.is_file() and not path.is_symlink() and path.stat().st_size == 0
    return path.is_dir() and not path.is_symlink() and not any(path.iterdir())
