"""Volumes go back to snapshots in place, all or none, and only once for each order."""

import json
import os

import pytest

from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.driver import Code, file_pool, refused
from tests.support.kinds import devices, on, on_filesystems
from tests.support.rollbacks import RollbackOrder
from tests.support.waiting import until


def snapshots(kind):
    return kind.snapshots


def write(volume, note):
    with volume.mounted() as path:
        disks.write_durably(path / "note", note)


def read(volume):
    with volume.mounted() as path:
        return (path / "note").read_bytes()


def with_two_states(driver, kind="ext4", size=16 * MiB):
    volume = driver.create(size, kind)
    write(volume, b"old")
    snapshot = volume.snapshot()
    write(volume, b"new")
    return volume, snapshot


@on_filesystems(snapshots, "ext4", "btrfs", "xfs")
def test_it_waits_for_the_pods_and_keeps_what_it_replaces(driver, kind, filesystem):
    volume, snapshot = with_two_states(driver, filesystem)
    path = volume.stage().publish()
    order = RollbackOrder(driver, (volume, snapshot))
    with refused(Code.ABORTED, "waits for its pods to stop"):
        order.send()
    assert volume.stage().publish() == path  # as a restarted kubelet asks
    with refused(Code.FAILED_PRECONDITION, "being rolled back"):
        volume.publish("replacement")
    with refused(Code.FAILED_PRECONDITION, "once the rollback to it has ended"):
        driver.delete_snapshot(snapshot)
    disks.write_durably(path / "note", b"last")
    volume.unpublish()

    kept = order.send().kept[volume.id]
    # Kubelet never unstaged it, so it only publishes.
    assert (volume.publish("replacement") / "note").read_bytes() == b"old"
    assert read(driver.create(volume.size, filesystem, source=driver.snapshot(kept))) == b"last"
    assert read(driver.create(volume.size, filesystem, source=snapshot)) == b"old"


@on(lambda kind: snapshots(kind) and devices(kind))
def test_a_raw_volume_from_before_a_resize_has_zeros_past_its_old_end(driver, kind):
    volume, old = driver.create(4 * MiB, "block"), os.urandom(MiB)
    with volume.mounted() as device:
        disks.write_durably(device, old, "r+b", MiB)
    snapshot = volume.snapshot()
    volume.grow(8 * MiB)
    disks.write_durably(volume.stage().publish(), os.urandom(8 * MiB), "r+b")
    volume.unpublish()
    free = driver.free()

    assert not RollbackOrder(driver, (volume, snapshot), keep=False).send().kept
    assert volume.publish().read_bytes() == bytes(MiB) + old + bytes(6 * MiB)
    assert driver.free() == free


@on(lambda kind: snapshots(kind) and not kind.in_guest)
def test_a_filesystem_from_before_a_resize_is_grown(driver, kind):
    volume, snapshot = with_two_states(driver)
    volume.grow(64 * MiB)
    write(volume, b"grown")
    RollbackOrder(driver, (volume, snapshot)).send()
    with volume.mounted() as path:
        assert (path / "note").read_bytes() == b"old"
        disks.write_durably(path / "large", os.urandom(32 * MiB))


def test_a_replayed_order_changes_nothing_and_removes_nothing(driver):
    volume, snapshot = with_two_states(driver)
    first = RollbackOrder(driver, (volume, snapshot))
    kept = first.send().kept[volume.id]
    write(volume, b"later")
    assert first.send().kept == {volume.id: kept}
    assert read(volume) == b"later"

    RollbackOrder(driver, (volume, driver.snapshot(kept)), keep=False).send()
    with refused(Code.ALREADY_EXISTS, "generation 0", "which is at 2"):
        first.send()
    assert not first.cancel().done
    assert read(volume) == b"new"
    assert kept in driver.snapshot_ids()
    assert driver.create(volume.size, name=volume.name).id == volume.id  # its claim is replayed too


def test_a_group_waits_for_all_and_a_cancel_is_final(driver):
    pairs = with_two_states(driver), with_two_states(driver)
    (idle, _), (busy, _) = pairs
    idle.stage()
    busy.stage().publish()
    order = RollbackOrder(driver, *pairs)
    with refused(Code.ABORTED, busy.name):
        order.send()
    with refused(Code.FAILED_PRECONDITION, "being rolled back"):
        idle.publish()
    with refused(Code.ALREADY_EXISTS, "another rollback"):
        RollbackOrder(driver, pairs[0]).send()

    assert not order.cancel().done
    busy.unpublish()
    assert not order.send().done
    assert [(one.publish() / "note").read_bytes() for one in (idle, busy)] == [b"new"] * 2


def test_a_snapshot_that_does_not_suit_one_member_fences_none(driver):
    (volume, snapshot), other = with_two_states(driver), driver.create(16 * MiB)
    unsuitable = {
        "raw blocks": driver.create(16 * MiB, "block"),
        "Resize the claim": driver.create(32 * MiB),
        "is in pool no-reflinks": driver.create(16 * MiB, pool="no-reflinks"),
        "sectorSize": driver.create(16 * MiB, parameters={"sectorSize": "512"}),
    }
    for words, source in unsuitable.items():
        with refused(Code.INVALID_ARGUMENT, words):
            RollbackOrder(driver, (volume, snapshot), (other, source.snapshot())).send()
    assert read(volume) == b"new"


@pytest.mark.parametrize("fstype", ["xfs", "ext4"])
def test_a_full_pool_needs_no_room_unless_the_present_state_is_kept(start_driver, home, fstype):
    disk = disks.make_filesystem(home / "disk", 400 * MiB, fstype)
    driver = start_driver([file_pool(disk / "pool", reserve="16Mi")])
    volume, snapshot = with_two_states(driver, size=128 * MiB)
    driver.create(driver.free() - 8 * MiB, "block")
    with refused(Code.RESOURCE_EXHAUSTED, "--no-keep"):
        RollbackOrder(driver, (volume, snapshot)).send()
    assert RollbackOrder(driver, (volume, snapshot), keep=False).send().done
    with volume.mounted() as path:
        assert (path / "note").read_bytes() == b"old"
        disks.write_durably(path / "large", os.urandom(100 * MiB))


def edit_rollback(record, **fields):
    stored = json.loads(record.read_text())
    assert (stored["format"], stored["requires"]) == (2, ["rollback"])  # for older agents
    record.write_text(json.dumps(stored | {"rollback": stored["rollback"] | fields}))


@pytest.fixture
def waiting(start_driver, home):
    """An order for a volume in each of two pools, whose pods have just gone. The driver is down."""
    disk = disks.make_filesystem(home / "disk", 400 * MiB)
    driver = start_driver([file_pool(disk / name, name) for name in ("default", "other")])
    pairs = [with_two_states(driver)]
    driver.default_pool = "other"
    pairs.append(with_two_states(driver))
    volumes, order = [volume for volume, _ in pairs], RollbackOrder(driver, *pairs)
    volumes[0].stage().publish()
    with refused(Code.ABORTED):
        order.send()
    volumes[0].unpublish()
    volumes[0].unstage()
    driver.kill()
    return driver, order, volumes, disk


def test_an_order_that_has_waited_too_long_never_starts(waiting):
    driver, order, volumes, disk = waiting
    edit_rollback(disk / f"default/records/{volumes[0].name}.json", ordered=0)
    driver.start().wait_until_open()
    assert "could not start within 15 minutes" in order.send().message
    assert list(map(read, volumes)) == [b"new"] * 2


def test_a_member_that_has_started_in_a_missing_pool_keeps_the_others_from_a_cancel(waiting):
    driver, order, volumes, disk = waiting
    edit_rollback(disk / f"other/records/{volumes[1].name}.json", phase="started")
    (disk / "other").rename(disk / "away")
    driver.start()
    until(lambda: driver.pool("default").healthy)
    with refused(Code.UNAVAILABLE):
        order.cancel()
    with refused(Code.FAILED_PRECONDITION, "being rolled back"):
        volumes[0].stage()

    (disk / "away").rename(disk / "other")
    driver.wait_until_open()
    assert order.cancel().done
    assert list(map(read, volumes)) == [b"old"] * 2
