"""Reflinks on real filesystems: taken in steps, compared, and counted."""

import contextlib
import itertools
import os
import random

import pytest
from msgspec.structs import replace

from moorage.backends.sharing import ImageFigures
from moorage.host import extents, files
from moorage.host.reflinks import Reflink
from moorage.pools.record import Volume
from moorage.util.quantity import GiB, KiB, MiB
from tests.support import disks, workloads
from tests.support.backends import open_backend

pytestmark = pytest.mark.root

BLOCK = 4 * KiB


@pytest.fixture(params=["xfs", "btrfs"])
def disk(home, request):
    return disks.make_filesystem(home / "disk", GiB, request.param)


def scribble(path, numbers):
    with files.opened(path, os.O_WRONLY) as fd:
        for number in numbers:
            os.pwrite(fd, os.urandom(BLOCK), number * BLOCK)
        os.fsync(fd)


def fragmented(path):
    files.make_image(path, 48 * MiB, sparse=False)
    scribble(path, range(0, 48 * MiB // BLOCK, 2))
    return path


def test_a_reflink_that_is_taken_in_steps_misses_no_change(disk, monkeypatch):
    monkeypatch.setattr("time.thread_time", itertools.accumulate([0, 9, 0, 1, 0, 0]).__next__)
    source = fragmented(disk / "source")
    reflink = Reflink(source, disk / "target")
    reflink.prepare(flush=lambda: scribble(source, [0, 1, 5001]))
    assert (disk / "target").read_bytes() == source.read_bytes()

    disks.run("fallocate", "--punch-hole", "--offset=1M", "--length=64K", source)
    scribble(source, [2, 3, 9000])
    with source.open("r+b") as file:
        file.write(b"only cached")
    reflink.take(has_held=lambda: True)
    assert (disk / "target").read_bytes() == source.read_bytes()


def test_a_thaw_during_the_last_step_has_it_taken_again_at_one_instant(disk, monkeypatch):
    monkeypatch.setattr("time.thread_time", itertools.accumulate([0, 9, 0, 1, 0, 0]).__next__)
    source = fragmented(disk / "source")
    reflink = Reflink(source, disk / "target")
    reflink.prepare(flush=lambda: None)
    reflink.take(has_held=lambda: scribble(source, [7]))
    assert (disk / "target").read_bytes() == source.read_bytes()


def test_a_busy_database_on_a_volume_of_many_extents_is_snapshotted_whole(driver):
    volume = driver.create(128 * MiB)
    with volume.mounted() as path:
        fragmented(path / "ballast")
        with workloads.sqlite(path / "db") as writer:
            taken = [(writer.wait_for(10), volume.snapshot()) for _ in range(3)]
        ballast = (path / "ballast").read_bytes()
    for committed, snapshot in taken:
        with driver.create(volume.size, source=snapshot).mounted() as path:
            assert workloads.checked_transactions(path / "db") >= committed
            assert (path / "ballast").read_bytes() == ballast


class Images:
    """A pool's images, without the pool."""

    def __init__(self, directory):
        self.directory, self.volumes, self._clock = directory, [], itertools.count()

    def path(self, volume):
        return self.directory / volume.name

    def add(self, source=None, *, snapshot=False):
        now = next(self._clock)
        volume = Volume(id=f"v1:p:{now}", size=MiB, filesystem=None, created=now, state="ready")
        volume = replace(volume, snapshot=snapshot, source=source and source.id)
        if source:
            Reflink(self.path(source), self.path(volume)).take(None)
        else:
            files.make_image(self.path(volume), MiB, sparse=True)
        self.volumes.append(volume)
        return volume

    def remove(self, volume):
        self.path(volume).unlink()
        self.volumes.remove(volume)

    def places(self, volume):
        with files.opened(self.path(volume), os.O_RDONLY) as fd:
            found = list(extents.allocated(fd))
        return {at + shift for start, end, shift in found for at in range(start, end, BLOCK)}

    def counted(self, sharing):
        return sharing.total(self.volumes, lambda volume: len(self.places(volume)) * BLOCK)

    def real(self):
        return len(set().union(*map(self.places, self.volumes))) * BLOCK


def test_no_history_makes_the_count_too_high_however_old_its_figures_are(disk):
    for seed in range(6):
        (disk / str(seed)).mkdir()
        images, chance = Images(disk / str(seed)), random.Random(seed)
        sharing = ImageFigures(images.path)
        for _ in range(60):
            live = [one for one in images.volumes if not one.snapshot] or [images.add()]
            match chance.choices(["write", "snapshot", "copy", "remove", "new"], [8, 5, 2, 4, 1]):
                case ["write"]:
                    scribble(images.path(chance.choice(live)), chance.sample(range(256), 40))
                case ["snapshot"]:
                    images.add(chance.choice(live), snapshot=True)
                case ["copy"]:
                    images.add(chance.choice(images.volumes))
                case ["remove"]:
                    images.remove(chance.choice(images.volumes))
                case _:
                    images.add()
            if chance.random() < 0.6:
                sharing.count(images.volumes)
            assert images.counted(sharing) <= images.real(), seed


def test_the_count_is_exact_and_a_new_snapshot_has_only_its_neighbours_read(disk, monkeypatch):
    monkeypatch.setattr("moorage.backends.sharing._STEP_SECONDS", 3600)
    images, read = Images(disk), []
    volume = images.add()
    for day in range(8):
        scribble(images.path(volume), range(day * 10, day * 10 + 100))
        images.add(volume, snapshot=True)
    restored = images.add(images.volumes[3])
    for day in range(2):
        scribble(images.path(restored), range(day, day + 30))
        images.add(restored, snapshot=True)
    sharing = ImageFigures(lambda one: read.append(one) or images.path(one))
    sharing.count(images.volumes)
    assert images.counted(sharing) == images.real()

    read.clear()
    sharing.count(images.volumes)
    assert not [one for one in read if one.snapshot]
    previous, latest = images.volumes[8], images.add(volume, snapshot=True)
    sharing.count(images.volumes)
    assert {one for one in read if one.snapshot} == {previous, latest}
    for gone in (images.volumes[3], volume):
        images.remove(gone)
        sharing.count(images.volumes)
        assert images.counted(sharing) == images.real()


def write_at(device, offset, content):
    disks.write_durably(device, content, "r+b", offset)


@pytest.mark.parametrize("kind", ["xfs", "btrfs", pytest.param("thin", marks=pytest.mark.guest)])
def test_the_ranges_in_which_two_snapshots_differ_are_all_that_a_copy_needs(home, kind):
    if kind == "thin":
        device = str(disks.make_device(home / "a.dev", 64 * MiB))
        pool = {"type": "lvm", "volumeGroup": "delta", "thin": True, "devices": [device]}
    else:
        pool = {"type": "file", "path": str(disks.make_filesystem(home / "disk", GiB, kind))}
    with open_backend(home, pool) as backend:
        volume = Volume(id="v1:default:it", size=8 * MiB, filesystem=None, created=1)
        base, later = (replace(volume, id=f"v1:default:{n}", snapshot=True) for n in "ab")
        backend.allocate(volume)
        device = backend.attach(volume)
        write_at(device, 0, os.urandom(4 * MiB))
        backend.prepare_clone(volume, base).take(contextlib.nullcontext())
        for offset in (64 * KiB, 128 * KiB, 6 * MiB):
            write_at(device, offset, os.urandom(64 * KiB))
        backend.prepare_clone(volume, later).take(contextlib.nullcontext())
        write_at(device, 0, b"afterwards")

        ranges = [(64 * KiB, 192 * KiB), (6 * MiB, 6 * MiB + 64 * KiB)]
        assert list(backend.changed_ranges(base, later)) == ranges
        assert list(backend.changed_ranges(later, base)) == ranges
        copy, wanted = (bytearray(backend.contents(one).read_bytes()) for one in (base, later))
        for start, end in ranges:
            copy[start:end] = wanted[start:end]
        assert copy == wanted
