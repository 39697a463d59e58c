"""Every kind of pool, on disks of the test's own, with what it should be able to do."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.driver import file_pool


@dataclass(frozen=True)
class Kind:
    name: str  # also its pool's
    make: Callable  # from a directory to keep its disks in, to its entry in the pools file
    in_guest: bool = False
    directories: bool = False
    snapshots: bool = True
    clones_live: bool = True  # a mounted volume
    grows: bool = True

    def pool(self, home):
        return {**self.make(home), "name": self.name}


def _reflinked_files(home):
    return file_pool(disks.make_filesystem(home / "disk", 8 * GiB) / "pool", size="4Gi")


def _plain_files(home):
    return file_pool(disks.make_filesystem(home / "ext4", 4 * GiB, "ext4") / "pool", size="2Gi")


def _directories(fstype, options="defaults"):
    def make(home):
        point = disks.make_filesystem(home / fstype, 4 * GiB, fstype, options)
        return {"type": "directory", "path": str(point / "pool"), "size": "2Gi"}

    return make


def _whole_disks(home):
    for number, size in enumerate([16, 16, 32, 32, 32, 64, 128, 128, 300, 300, 400]):
        disks.make_device(home / f"whole-{number}.dev", (size + 3) * MiB)
    return {"type": "disk", "devices": [f"{home}/whole-*.dev"]}


def _lvm(group, **settings):
    def make(home):
        device = disks.make_device(home / f"{group}.dev", 2 * GiB)
        return {"type": "lvm", "volumeGroup": group, "devices": [str(device)], **settings}

    return make


KINDS = [
    Kind("default", _reflinked_files),
    Kind("no-reflinks", _plain_files),
    Kind("subvolumes", _directories("btrfs"), directories=True),
    Kind("disks", _whole_disks, snapshots=False, grows=False),
    Kind("thick", _lvm("thick"), in_guest=True),
    Kind("thin", _lvm("thin", thin=True), in_guest=True),
    Kind(
        "projects",
        _directories("xfs", "prjquota"),
        in_guest=True,
        directories=True,
        snapshots=False,
        clones_live=False,
    ),
]


def on(condition=lambda kind: True):
    """Run a test of the contract on the kinds that meet the condition."""
    chosen = [
        pytest.param(kind, id=kind.name, marks=[pytest.mark.guest] * kind.in_guest)
        for kind in KINDS
        if condition(kind)
    ]
    return pytest.mark.parametrize("kind", chosen)


def on_filesystems(condition, *filesystems):
    """With each of these filesystems, of which the kinds in the slow guest take one each."""
    turns = itertools.cycle(filesystems)
    chosen = [
        pytest.param(kind, one, id=f"{kind.name}-{one}", marks=[pytest.mark.guest] * kind.in_guest)
        for kind in filter(condition, KINDS)
        for one in ([next(turns)] if kind.in_guest else filesystems)
    ]
    return pytest.mark.parametrize(("kind", "filesystem"), chosen)


def devices(kind):
    return not kind.directories
