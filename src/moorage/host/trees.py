"""Copies and removes trees that tenants wrote, however deep, without following their links."""

import os
from pathlib import Path

from moorage.host import commands, syscalls
from moorage.host.direct_io import Watcher
from moorage.host.files import opened

_TIMEOUT_SECONDS = 24 * 3600


def copy(source: Path, target: Path, watch: Watcher) -> None:
    """Into an existing directory, durably, with owners, modes, links, attributes and holes."""
    arguments = ("--archive", "--reflink=auto", "--no-target-directory", source, target)
    commands.run("cp", *arguments, timeout=_TIMEOUT_SECONDS, check=lambda: watch(0))
    with opened(target, os.O_RDONLY | os.O_DIRECTORY) as fd:
        syscalls.syncfs(fd)


def remove(path: Path) -> None:
    commands.run("rm", "-rf", "--one-file-system", path, timeout=_TIMEOUT_SECONDS)
