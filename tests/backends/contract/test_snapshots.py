"""Snapshots, restores and clones."""

import os

import pytest

from moorage.util.quantity import MiB
from tests.support import disks, workloads
from tests.support.disks import findmnt, write_durably
from tests.support.driver import Code, refused
from tests.support.kinds import devices, on, on_filesystems


def snapshots(kind):
    return kind.snapshots


def device_snapshots(kind):
    return kind.snapshots and not kind.directories


@on(snapshots)
def test_a_snapshot_keeps_its_moment_is_charged_once_and_outlives_its_source(driver):
    free, volume = driver.free(), driver.create(16 * MiB)
    with volume.mounted() as path:
        (path / "note").write_text("then")  # and not flushed
        snapshot = volume.snapshot("monday")
        write_durably(path / "note", b"now")
    assert volume.snapshot("monday") == snapshot
    assert snapshot.snapshot_id == f"v1:{driver.default_pool}:monday"
    assert (snapshot.ready_to_use, snapshot.size_bytes) == (True, volume.size)
    assert driver.free() == free - 2 * volume.size
    assert [one.id for one in driver.pool().snapshots] == [snapshot.snapshot_id]

    volume.delete()
    assert volume.snapshot("monday") == snapshot
    restored = driver.create(64 * MiB, source=snapshot)
    driver.delete_snapshot(snapshot)
    with restored.mounted() as path:
        assert (path / "note").read_text() == "then"
        write_durably(path / "more than the source could hold", bytes(20 * MiB))
    driver.wait_until_wiped()
    assert driver.free() == free - restored.size


@on(snapshots)
def test_sqlite_under_constant_writes_restores_with_every_committed_transaction(driver):
    volume = driver.create()
    with volume.mounted() as path, workloads.sqlite(path / "db") as writer:
        committed = writer.wait_for(20)
        snapshot = volume.snapshot()
        writer.wait_for(5)
    with driver.create(source=snapshot).mounted() as path:
        assert workloads.checked_transactions(path / "db") >= committed


@on_filesystems(devices, "btrfs", "xfs")
def test_a_larger_clone_of_a_busy_filesystem_mounts_beside_its_source(driver, filesystem):
    volume = driver.create(kind=filesystem)
    with volume.mounted() as original, workloads.appending(original / "log") as writer:
        written = writer.wait_for(3)
        clone = driver.create(volume.size + 64 * MiB, "ext4", source=volume)
        assert clone.context == {"filesystem": filesystem}
        with clone.mounted() as path:
            assert findmnt("FSTYPE", path) == filesystem
            assert (path / "log").stat().st_size >= written * workloads.BLOCK
            assert disks.filesystem_size(path) > disks.filesystem_size(original) + 32 * MiB
            (path / "only here").touch()
            assert not (original / "only here").exists()


@on(lambda kind: device_snapshots(kind) and kind.name != "no-reflinks")
def test_a_raw_volume_in_use_is_cloned_and_the_rest_is_zeros(driver):
    volume, data = driver.create(4 * MiB, "block"), os.urandom(MiB)
    with volume.mounted() as device:
        write_durably(device, data, "r+b", offset=3 * MiB)
        clone = driver.create(8 * MiB, "block", source=volume)
        write_durably(device, b"later", "r+b")
    with clone.mounted() as device:
        assert device.read_bytes() == bytes(3 * MiB) + data + bytes(4 * MiB)


@on(lambda kind: not kind.snapshots)
def test_a_pool_that_takes_no_snapshots_says_so_but_clones_an_idle_volume(driver, kind):
    volume = driver.create()
    with volume.mounted() as path:
        (path / "note").write_text("copied")
        with refused(Code.INVALID_ARGUMENT, f"Pool {kind.name} takes no snapshots"):
            volume.snapshot()
        if not kind.clones_live:
            with refused(Code.FAILED_PRECONDITION, "Stop its pods"):
                driver.create(source=volume)
    with driver.create(source=volume).mounted() as path:
        assert (path / "note").read_text() == "copied"


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("default", "no-reflinks"),
        ("no-reflinks", "disks"),
        ("disks", "default"),
        pytest.param("thin", "thick", marks=pytest.mark.guest),
        pytest.param("thick", "thin", marks=pytest.mark.guest),
    ],
)
def test_a_mounted_volume_is_cloned_into_another_pool(driver, source, target):
    free, volume = driver.free(source), driver.create(16 * MiB, pool=source)
    with volume.mounted() as path:
        (path / "note").write_text("moved")
        clone = driver.create(32 * MiB, pool=target, source=volume)
    driver.wait_until_wiped()
    assert driver.free(source) == free - volume.size
    with clone.mounted() as path:
        assert (path / "note").read_text() == "moved"
        assert disks.filesystem_size(path) > volume.size
