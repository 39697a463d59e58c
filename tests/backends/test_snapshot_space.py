"""Snapshots that are charged what they hold, in pools that have promised all the rest."""

import os

import pytest

from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.driver import Code, file_pool, refused
from tests.support.rollbacks import RollbackOrder
from tests.support.waiting import until


@pytest.fixture(params=["xfs", "btrfs", pytest.param("thin", marks=pytest.mark.guest)])
def pool(request, home):
    if request.param == "thin":
        devices = [str(disks.make_device(home / "a.dev", 512 * MiB))]
        fields = {"type": "lvm", "volumeGroup": "spaced", "thin": True, "devices": devices}
        return {"name": "default", **fields}
    return file_pool(disks.make_filesystem(home / "disk", 640 * MiB, request.param), reserve="16Mi")


def overwrite(device, start, length):
    disks.write_durably(device, os.urandom(MiB) * length, "r+b", start * MiB)


def held(driver):
    return {one.name: round(one.held_bytes / MiB) for one in driver.pool().snapshots if one.ready}


@pytest.mark.long_with("thin")
def test_it_warns_then_refuses_and_then_gives_up_the_busy_volumes_oldest(start_driver, pool):
    driver = start_driver([pool])
    driver.wait_until_open()
    busy, quiet = driver.create(32 * MiB, "block"), driver.create(4 * MiB, "block")
    device, free = busy.stage().publish(), driver.free()
    overwrite(device, 0, 32)
    busy.snapshot("in-full")
    driver.write_pools([pool | {"snapshotSpace": "20Mi"}])
    until(lambda: driver.pool().snapshot_space_bytes)

    quiet.snapshot("quiet")
    for day in range(3):
        busy.snapshot(f"day-{day}")
        overwrite(device, 5 * day, 5)
    until(lambda: "snapshotSpace holds 15Mi of 20Mi" in driver.pool().message)
    assert held(driver) == {"in-full": 32, "quiet": 0, "day-0": 5, "day-1": 5, "day-2": 5}
    assert driver.free() == pytest.approx(free - 52 * MiB, abs=8 * MiB)

    overwrite(device, 15, 2)
    until(lambda: held(driver)["day-2"] == 7)
    with refused(Code.RESOURCE_EXHAUSTED, "takes no new snapshots from 80%"):
        quiet.snapshot()
    overwrite(device, 17, 2)
    until(lambda: held(driver) == {"in-full": 32, "quiet": 0, "day-1": 5, "day-2": 9})

    busy.unpublish()
    busy.unstage()
    busy.delete()
    until(lambda: held(driver) == {"in-full": 32, "quiet": 0, "day-1": 5, "day-2": 32})


@pytest.mark.long_with("thin")
def test_a_heavy_writer_never_sees_an_error_and_groups_go_whole(start_driver, pool):
    driver = start_driver([pool | {"snapshotSpace": "128Mi"}])
    driver.wait_until_open()
    busy, other = driver.create(224 * MiB, "block"), driver.create(4 * MiB, "block")
    device = busy.stage().publish()
    overwrite(device, 0, 224)
    filler = driver.create(driver.free() // (4 * MiB) * 4 * MiB, "block")
    overwrite(filler.stage().publish(), 0, filler.size // MiB)

    driver.group_snapshot([busy, other])
    for start in range(0, 224, 8):
        overwrite(device, start, 8)
        # So small a space is no margin at a disk's full speed, which a benchmark tries.
        until(lambda: driver.pool().snapshot_space_used_bytes < 0.9 * 128 * MiB)
        driver.wait_until_wiped()
    until(lambda: not driver.snapshot_ids())
    assert driver.pool().healthy


def test_without_reflinks_the_field_is_said_to_do_nothing(start_driver, home):
    disk = disks.make_filesystem(home / "disk", 256 * MiB, "ext4")
    driver = start_driver([file_pool(disk / "pool", size="128Mi", snapshotSpace="25%")])
    driver.create(16 * MiB).snapshot()
    assert driver.free() == 96 * MiB
    assert "no reflinks, so snapshots are charged in full" in driver.pool().message


def test_a_snapshot_that_a_rollback_waits_for_is_not_given_up(start_driver, home):
    disk = disks.make_filesystem(home / "disk", 640 * MiB)
    driver = start_driver([file_pool(disk, snapshotSpace="20Mi")])
    volume = driver.create(32 * MiB, "block")
    overwrite(device := volume.stage().publish(), 0, 32)
    before, order = (
        device.read_bytes(),
        RollbackOrder(driver, (volume, volume.snapshot("old")), keep=False),
    )
    with refused(Code.ABORTED):
        order.send()
    overwrite(device, 0, 32)
    until(lambda: held(driver) == {"old": 32})
    volume.unpublish()
    assert order.send().done
    assert volume.publish().read_bytes() == before
    # It holds nothing now, and the figure from before must not cost it its place.
    until(lambda: held(driver) == {"old": 0})


@pytest.mark.parametrize(
    ("changed", "room", "kept_mib"), [(12, 32, 32), (4, 0, 4), (12, 0, None)], ids=str
)
def test_keeping_what_a_rollback_replaces_costs_no_snapshot(
    start_driver, home, changed, room, kept_mib
):
    disk = disks.make_filesystem(home / "disk", 640 * MiB)
    driver = start_driver([file_pool(disk, snapshotSpace="20Mi", size=f"{52 + room}Mi")])
    volume = driver.create(32 * MiB, "block")
    overwrite(device := volume.stage().publish(), 0, 32)
    order = RollbackOrder(driver, (volume, volume.snapshot("old")))
    overwrite(device, 0, changed)
    volume.unpublish()
    if kept_mib is None:
        with refused(Code.RESOURCE_EXHAUSTED, "snapshotSpace holds 24Mi of 20Mi", "--no-keep"):
            order.send()
        return
    (kept,) = order.send().kept.values()
    until(lambda: held(driver) == {"old": changed, kept.rpartition(":")[2]: kept_mib})
