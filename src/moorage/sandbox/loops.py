"""Finds and frees a machine's loop devices, which belong to no namespace and so outlive it."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from moorage.host import loop
from moorage.host.block import Device, is_held
from moorage.host.commands import CommandFailed, run
from moorage.host.files import opened
from moorage.host.loop import Loop
from moorage.sandbox.waiting import wait_until

FileId = tuple[int, int]  # device and inode


def backed_by(root: Path) -> list[Loop]:
    """The loop devices backed by a file in this directory, however indirectly; topmost first."""
    numbers = {}
    for device in loop.attached():
        with contextlib.suppress(FileNotFoundError):
            parts = Device(device.path.name).partitions().values()
            nodes = (device.path, *(part.path for part in parts))
            numbers[device] = {node.stat().st_rdev for node in nodes}
    return stacked_on(set(_files(root)), numbers)


def stacked_on(files: set[FileId], numbers: dict[Loop, set[int]]) -> list[Loop]:
    """The devices on these files, and those on them, such as a volume's on a pool's.

    `numbers` has each device's own number and its partitions'. The paths that the kernel reports
    are no guide, because they mean something only in the machine.
    """
    found: list[Loop] = []
    layer = [device for device in numbers if (device.backing_device, device.backing_inode) in files]
    while layer:
        found = layer + found
        beneath = {number for device in layer for number in numbers[device]}
        layer = [
            device
            for device in numbers
            if device not in found and beneath & {device.backing_device, device.backing_rdev}
        ]
    return found


def release(root: Path, timeout: float) -> None:
    def all_detached() -> bool:
        devices = backed_by(root)
        for device in devices:
            # Freeing one frees those beneath it, and their numbers may be somebody else's by now.
            if loop.describe(device.path) != device:
                continue
            # Detached while in use, it would linger with whatever the driver had set on it.
            with contextlib.suppress(OSError):  # it has just gone
                if is_held(device.path) or not loop.detach(device.path):
                    break
        return not devices

    wait_until(f"the loop devices on the disks in {root} are free", all_detached, timeout=timeout)


def thaw(root: Path) -> None:
    """Thaw the machine's filesystems. A frozen one keeps its writers alive and its device busy.

    Thawing needs a mount, so each gets one that nobody else sees.
    """
    for device in reversed(backed_by(root)):
        # Held open, so that it stays the device that was checked.
        with contextlib.suppress(OSError, CommandFailed), opened(device.path, os.O_RDONLY):
            if loop.describe(device.path) == device and is_held(device.path):
                script = 'mount --no-mtab "$1" "$2" && fsfreeze --unfreeze "$2"'
                run("unshare", "--mount", "sh", "-c", script, "sh", device.path, root)


def _files(root: Path) -> Iterable[FileId]:
    for parent, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(parent, name))
                yield status.st_dev, status.st_ino
