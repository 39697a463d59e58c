"""Snapshots, restores and clones when things are full, odd or wrong."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.disks import findmnt, write_durably
from tests.support.driver import Code, file_pool, refused


def test_a_frozen_copy_that_takes_too_long_fails_thawed_and_uncharged(start_driver, home):
    disk = disks.make_filesystem(home / "disk", GiB, "ext4")
    driver = start_driver([file_pool(disk, size="512Mi", freezeSeconds="0.000001")])
    volume = driver.create()
    with volume.mounted() as path:
        with refused(Code.FAILED_PRECONDITION, "frozen", "freezeSeconds"):
            volume.snapshot("late")
        assert not disks.is_frozen(path)
    driver.wait_until_wiped()
    assert driver.free() == 512 * MiB - volume.size
    assert volume.snapshot("late").ready_to_use  # unmounted, it needs no freeze


def test_without_reflinks_a_raw_volume_is_snapshotted_only_when_idle(driver):
    volume = driver.create(MiB, "block", pool="no-reflinks")
    with volume.mounted() as device:
        write_durably(device, b"data", "r+b")
        with refused(Code.FAILED_PRECONDITION, "is in use", "Stop its pods"):
            volume.snapshot()
    with driver.create(MiB, "block", source=volume.snapshot()).mounted() as device:
        assert device.read_bytes() == b"data".ljust(MiB, b"\0")


def test_a_freeze_that_someone_else_made_is_left_to_them(driver):
    volume = driver.create()
    with volume.mounted() as path:
        disks.freeze(path)
        try:
            volume.snapshot()
            driver.restart()
        finally:
            disks.run("fsfreeze", "--unfreeze", path)  # fails unless it is still frozen


@pytest.mark.parametrize("fstype", ["xfs", "btrfs"])
def test_reflinks_are_charged_for_all_that_they_can_come_to_need(start_driver, home, fstype):
    disk = disks.make_filesystem(home / "disk", 512 * MiB, fstype)
    driver = start_driver([file_pool(disk, reserve="16Mi")])
    free, volume = driver.free(), driver.create(64 * MiB, "block")
    with volume.mounted() as device:
        write_durably(device, os.urandom(volume.size), "r+b")
    snapshot = volume.snapshot()
    clone = driver.create(64 * MiB, "block", source=snapshot)
    assert driver.free() == pytest.approx(free - 3 * volume.size, abs=MiB)

    filler = driver.create(driver.free() // MiB * MiB, "block")
    with refused(Code.RESOURCE_EXHAUSTED, "The snapshot needs 64Mi"):
        volume.snapshot()
    for one in (filler, volume, clone):
        with one.mounted() as device:
            write_durably(device, b"x" * one.size, "r+b")


def test_a_full_pool_can_still_be_cloned_from(driver):
    volume = driver.create()
    driver.create(driver.free())
    with volume.mounted() as path:
        (path / "note").write_text("rescued")
        clone = driver.create(pool="no-reflinks", source=volume)
    with clone.mounted() as path:
        assert (path / "note").read_text() == "rescued"


def test_a_restore_may_change_the_mode_and_is_never_formatted(driver):
    volume = driver.create(kind="xfs")
    with volume.mounted() as path:
        (path / "note").write_text("kept")
    raw = driver.create(kind="block", source=volume)
    with raw.mounted() as device, device.open("rb") as file:
        assert file.read(4) == b"XFSB"
    back = driver.create(kind="ext4", source=raw)
    assert back.context == {"filesystem": "xfs"}
    with back.mounted() as path:
        assert (findmnt("FSTYPE", path), (path / "note").read_text()) == ("xfs", "kept")

    noise, data = driver.create(16 * MiB, "block"), os.urandom(MiB)
    with noise.mounted() as device:
        write_durably(device, data, "r+b", offset=8 * MiB)
    unmountable = driver.create(16 * MiB, source=noise)
    with refused(Code.FAILED_PRECONDITION, "can't be mounted"):
        unmountable.stage()
    with driver.create(16 * MiB, "block", source=unmountable).mounted() as device:
        assert device.read_bytes() == bytes(8 * MiB) + data + bytes(7 * MiB)


def test_a_copy_of_a_volume_that_was_never_used_is_formatted_as_that_would_be(driver):
    clone = driver.create(kind="ext4", source=driver.create(kind="btrfs"))
    with clone.mounted() as path:
        assert findmnt("FSTYPE", path) == "btrfs"


def test_a_btrfs_that_was_never_cleanly_unmounted_is_cloned(driver):
    volume = driver.create(128 * MiB, "block")
    with volume.mounted() as device:
        disks.run("mkfs.btrfs", "-qK", device)
        inside = volume.directory / "inside"
        inside.mkdir()
        disks.run("mount", disks.node_of(device), inside)
        write_durably(inside / "note", b"only in the log")
        clone = driver.create(128 * MiB, "btrfs", source=volume)
        with clone.mounted() as path:
            assert (path / "note").read_bytes() == b"only in the log"
        disks.run("umount", inside)


def test_names_and_sources_are_not_mixed_up(driver):
    volume, other = driver.create(name="one"), driver.create(name="other")
    snapshot = volume.snapshot("monday")
    restored = driver.create(name="restored", source=snapshot)
    for call, reason in [
        (lambda: other.snapshot("monday"), "made from v1:default:one"),
        (lambda: other.snapshot("one"), "can't share a name"),
        (lambda: driver.create(name="restored", source=other), "made from v1:default:monday"),
    ]:
        with refused(Code.ALREADY_EXISTS, reason):
            call()
    driver.call("DeleteVolume", volume_id=snapshot.snapshot_id)
    driver.call("DeleteSnapshot", snapshot_id=volume.id)
    assert (len(driver.volume_ids()), len(driver.snapshot_ids())) == (3, 1)
    driver.delete_snapshot(snapshot)
    assert driver.create(name="restored", source=snapshot).id == restored.id

    for missing in (snapshot.snapshot_id, "v1:elsewhere:monday", volume.id):
        with refused(Code.NOT_FOUND):
            driver.create(volume_content_source={"snapshot": {"snapshot_id": missing}})


def test_many_restores_of_one_snapshot_run_together(driver):
    snapshot = driver.create(pool="no-reflinks").snapshot()
    with ThreadPoolExecutor(10) as threads:
        made = threads.map(lambda _: driver.create(source=snapshot).id, range(10))
        assert len(set(made)) == 10
