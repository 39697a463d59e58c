"""What is particular to LVM. One driver serves them all, because starting one is slow there."""

import fcntl
import re
from pathlib import Path
from unittest import mock

import grpc
import pytest
import yaml

from moorage.backends.lvm.backend import record_tag
from moorage.host import commands
from moorage.host import lvm as host_lvm
from moorage.host.block import Device
from moorage.host.commands import CommandFailed
from moorage.pools.record import Volume
from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.backends import open_backend
from tests.support.disks import lvm, make_device, write_durably
from tests.support.driver import Code, refused
from tests.support.foreign_devices import foreign_devices
from tests.support.waiting import until

pytestmark = pytest.mark.guest


@pytest.fixture
def add_pool(home, driver):
    """Adds a pool to the shared driver's file, and has the driver's helpers use it."""
    original = driver.pools_file.read_text()

    def add(name, **settings):
        pool = {"name": name, "type": "lvm", "volumeGroup": name, **settings}
        driver.write_pools([*yaml.safe_load(original)["pools"], pool])
        driver.default_pool = name
        until(driver.pool)

    yield add
    driver.delete_everything()
    driver.write_pools(original)
    until(lambda: not driver.pool())


def test_an_existing_group_is_shared_and_its_old_bytes_never_show(driver, add_pool, home):
    device = make_device(home / "a.dev", 64 * MiB)
    write_durably(device, b"old." * (16 * MiB), "r+b")
    lvm("vgcreate", "shared", device)
    lvm("lvcreate", "--name", "theirs", "--size", "8m", "--zero", "n", "shared")
    add_pool("shared")
    until(lambda: driver.free() == 52 * MiB)

    volume = driver.create(MiB, "block")
    with volume.mounted() as raw:
        assert raw.read_bytes() == bytes(4 * MiB)
        volume.grow(12 * MiB)
        assert raw.read_bytes() == bytes(12 * MiB)
        write_durably(raw, b"secret.." * MiB, "r+b")
    volume.delete()
    driver.wait_until_wiped()
    assert b"secret.." not in device.with_suffix(".disk").read_bytes()
    assert lvm("lvs", "--noheadings", "--options", "lv_name", "shared").split() == ["theirs"]
    assert Path("/dev/mapper/shared-theirs").read_bytes() == b"old." * (2 * MiB)
    assert not Path("/etc/lvm/archive").exists()


def test_a_group_is_made_of_blank_devices_only_and_grows_by_new_ones(driver, add_pool, home):
    lvm("vgcreate", "strangers", make_device(home / "stranger.dev", 16 * MiB))
    with foreign_devices(home) as reasons:
        make_device(home / "first.dev", 64 * MiB)
        add_pool("made", devices=[f"{home}/*.dev"], thin=True)
        free = until(driver.free)
        reasons.append("stranger.dev is not used: it belongs to volume group strangers")
        assert [reason for reason in reasons if reason not in driver.pool().message] == []
        # The thin pool has taken all of the group, and it is the thin pool's room that counts.
        assert lvm("vgs", "--noheadings", "--options", "vg_free_count", "made").strip() == "0"
        make_device(home / "second.dev", 64 * MiB)
        until(lambda: driver.free() >= free + 48 * MiB)


def test_an_overcommitted_thin_pool_warns_and_stops_before_it_is_full(driver, add_pool, home):
    device = make_device(home / "a.dev", 128 * MiB)
    add_pool("over", devices=[str(device)], thin=True, overcommit=4, size="20Mi")
    until(lambda: driver.free() == 72 * MiB)
    volume = driver.create(40 * MiB, "block")
    with volume.mounted() as raw:
        write_durably(raw, b"x" * 19 * MiB, "r+b")
        until(lambda: not driver.free())
        with refused(Code.RESOURCE_EXHAUSTED, "data is 95% full", "Add a disk"):
            driver.create(MiB, "block")
    volume.delete()
    until(lambda: driver.free() == 72 * MiB)


def test_a_group_inside_a_tenants_volume_is_never_seen(driver, add_pool):
    volume = driver.create(16 * MiB, "block", pool="thick")
    with volume.mounted() as raw:
        lvm("vgcreate", "--config", "devices/scan_lvs=1", "inner", disks.node_of(raw))
        add_pool("inner")
        until(lambda: "There is no volume group inner" in driver.pool().message)


def test_a_suspended_volume_is_resumed_and_a_missing_disk_spares_the_rest(driver, add_pool, home):
    make_device(home / "a.dev", 32 * MiB)
    add_pool("pair", devices=[f"{home}/*.dev"])
    until(driver.free)
    volume = driver.create(MiB, "block").stage()
    mapped = Path("/sys/block", disks.node_of(volume.publish()).name, "dm")
    # As an lvm that is killed while it takes a snapshot leaves it.
    disks.run("dmsetup", "suspend", (mapped / "name").read_text().strip())
    make_device(home / "b.dev", 32 * MiB)
    add_pool("pair", devices=[f"{home}/?.dev"])  # the change has it opened again
    until(lambda: (mapped / "suspended").read_text() == "0\n")

    until(lambda: driver.free() > 32 * MiB)
    disks.unplug(home / "b.dev")
    until(lambda: "1 of the disks of volume group pair is missing" in driver.pool().message)
    assert not driver.pool().healthy
    assert driver.pool("thick").healthy
    assert volume.publish("second").read_bytes() == bytes(volume.size)
    make_device(home / "b.dev")
    until(lambda: driver.pool().healthy)


@pytest.mark.long
def test_a_disk_that_is_gone_for_good_is_given_up_by_the_steps_in_the_message(
    driver, add_pool, home
):
    make_device(home / "a.dev", 32 * MiB)
    add_pool("halves", devices=[f"{home}/*.dev"])
    lost = driver.create(until(driver.free), "block")
    make_device(home / "b.dev", 32 * MiB)
    kept = driver.create(until(driver.free) // 2, "block")
    lvm("lvchange", "--activate=n", f"halves/moorage-{lost.name}")
    disks.unplug(home / "a.dev")

    until(lambda: "forget-pool node-1/halves" in driver.pool().message)
    pool = driver.pool()
    assert {one.id: one.without_data for one in pool.volumes} == {lost.id: True, kept.id: False}
    with refused(Code.UNAVAILABLE, "is missing"):
        lost.delete()
    lvm(*re.search(r"`(vgreduce .*?)`", pool.message)[1].split())
    until(lambda: driver.pool().healthy)
    driver.call("Forget", pool="halves", token=driver.pool().forget_token)
    until(lambda: driver.volume_ids() == [kept.id] and driver.free())
    assert driver.create(MiB, "block")


def test_a_frozen_volume_is_snapshotted_whole_or_not_until_its_thaw(driver):
    volume = driver.create(16 * MiB, pool="thin")
    path = volume.stage().publish()
    (path / "note").write_text("never synced")
    disks.freeze(path)
    try:
        volume.snapshot("monday")
    except grpc.RpcError as error:
        print(error.details())
    finally:
        disks.run("fsfreeze", "--unfreeze", path)  # fails unless it is still frozen
    with driver.create(16 * MiB, pool="thin", source=volume.snapshot("monday")).mounted() as copy:
        assert (copy / "note").read_text() == "never synced"


def test_a_volume_is_found_at_the_location_in_its_record(driver, add_pool, home):
    add_pool("placed", devices=[str(make_device(home / "a.dev", 32 * MiB))])
    until(driver.free)
    volume = Volume(
        id="v1:placed:far",
        location="other",
        size=4 * MiB,
        filesystem=None,
        created=1,
        state="ready",
    )
    for name in ("other", "renamed"):  # the second carries a tag that is not of itself
        lvm("lvcreate", f"--name={name}", "--size=4m", f"--addtag={record_tag(volume)}", "placed")
    add_pool("placed", devices=[f"{home}/*.dev"])  # the change has it opened again
    until(lambda: volume.id in driver.volume_ids())
    driver.call("DeleteVolume", volume_id=volume.id)
    driver.wait_until_wiped()
    assert lvm("lvs", "--noheadings", "--options", "lv_name", "placed").split() == ["renamed"]


def test_a_thick_copy_needs_room_for_changes_and_says_so(driver, add_pool, home):
    add_pool("tight", devices=[str(make_device(home / "a.dev", 24 * MiB))])
    volume = driver.create(until(driver.free) // 2, "block")
    with refused(Code.RESOURCE_EXHAUSTED, "needs some free space"):
        volume.snapshot()


def test_lvm_waits_for_the_hosts_lock_and_is_killed_at_its_deadline(driver):
    runner = host_lvm.Lvm("thick", timeout=2)
    runner.devices = {Device.at(driver.home / "thick.dev")}
    with (host_lvm.LOCKS / "V_thick").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(CommandFailed, match="killed after 2 s"):
            runner.run("lvcreate", "--name=late", "--size=4m", "thick")
    assert "late" not in lvm("lvs", "thick")


def test_only_moorage_activates_a_thin_pool_and_it_waits_for_a_long_thin_check(home):
    device = make_device(home / "a.dev", 64 * MiB)
    pool = {"type": "lvm", "volumeGroup": "slow", "devices": [str(device)], "thin": True}
    with open_backend(home, pool):
        lvm("vgchange", "--activate=n", "slow")
    lvm("vgchange", "--activate=ay", "slow")  # as the host does when it boots
    assert not list(Path("/dev/mapper").glob("slow-*"))

    deadlines, run = {}, commands.run

    def timed(*argv, timeout, **options):
        deadlines[argv[1:3]] = timeout
        return run(*argv, timeout=timeout, **options)

    with mock.patch.object(commands, "run", timed), open_backend(home, pool) as again:
        assert not again.measure([]).fault
    assert deadlines.pop(("lvchange", "--activate=y")) >= 3600
    assert set(deadlines.values()) == {120}
