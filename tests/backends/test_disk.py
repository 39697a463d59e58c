"""What is particular to whole disks: which are taken, how they are known, and wiping."""

import contextlib
import shutil

import pytest
from msgspec.structs import replace

from moorage.backends.disk import disk_label
from moorage.host import partitions
from moorage.host.block import Device
from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.disks import make_device, unplug, write_durably
from tests.support.driver import Code, file_pool, refused
from tests.support.foreign_devices import foreign_devices
from tests.support.waiting import until

OVERHEAD = 3 * MiB


def disk_pool(*globs, name="default"):
    return {"name": name, "type": "disk", "devices": list(map(str, globs))}


def free_disks(driver, name=None):
    return [size // MiB for size in driver.pool(name).free_devices.sizes]


@contextlib.contextmanager
def matched_by_the_glob(home, device):
    """The link must not outlive the device, whose number may go to one that isn't the test's."""
    (home / "tenant.dev").symlink_to(disks.node_of(device))
    try:
        yield
    finally:
        (home / "tenant.dev").unlink()


@pytest.fixture
def start(start_driver, home):
    """Starts a driver on new disks that hold this many MiB."""

    def start(*sizes):
        for letter, size in zip("abc", sizes, strict=False):
            make_device(home / f"{letter}.dev", size * MiB + OVERHEAD)
        driver = start_driver([disk_pool(home / "*.dev")])
        until(lambda: free_disks(driver) == sorted(sizes))
        return driver

    return start


def test_a_claim_gets_the_smallest_disk_that_fits_and_a_new_disk_joins(start, home):
    driver = start(64, 16, 32)
    assert driver.create(17 * MiB).size == 32 * MiB
    with refused(Code.RESOURCE_EXHAUSTED, "2 free devices, the largest 64Mi"):
        driver.create(65 * MiB)
    make_device(home / "late.dev", 100 * MiB + OVERHEAD)
    until(lambda: free_disks(driver) == [16, 64, 100])


def test_a_device_that_may_hold_data_is_refused_by_name(start_driver, home):
    with foreign_devices(home) as reasons:
        make_device(home / "blank.dev", 16 * MiB + OVERHEAD)
        driver = start_driver([disk_pool(home / "*.dev")])
        until(lambda: free_disks(driver) == [16])
        assert [reason for reason in reasons if reason not in driver.pool().message] == []


def test_old_bytes_with_no_signature_are_wiped_before_the_disk_is_offered(start_driver, home):
    link = make_device(home / "a.dev", 16 * MiB + OVERHEAD)
    write_durably(link, b"old." * (19 * MiB // 4), "r+b")
    driver = start_driver([disk_pool(link)])
    until(driver.free)
    with driver.create(MiB, "block").mounted() as device:
        assert device.read_bytes() == bytes(16 * MiB)
    assert "PTTYPE=gpt" in disks.run("blkid", "--probe", "--output", "export", link)


def test_volumes_follow_their_disks_to_other_names(start, home):
    driver = start(16, 16)
    volumes = [driver.create(MiB), driver.create(MiB)]
    for volume in volumes:
        with volume.mounted() as path:
            (path / "note").write_text(volume.id)
    for link in (home / "a.dev", home / "b.dev"):
        unplug(link)
    until(lambda: not driver.pool().healthy)
    (home / "a.disk").rename(home / "c.disk")
    for link in (home / "b.dev", home / "c.dev"):
        make_device(link)
    for arrive in (driver.wait_until_open, driver.restart):
        arrive()
        for volume in volumes:
            with volume.mounted() as path:
                assert (path / "note").read_text() == volume.id


def test_a_missing_disk_makes_its_pool_unhealthy_and_spares_the_rest(start, home):
    driver = start(16, 32, 64)
    other = disks.make_filesystem(home / "other", 320 * MiB)
    driver.write_pools([disk_pool(home / "*.dev"), file_pool(other, "other")])
    lost, kept = driver.create(16 * MiB), driver.create(32 * MiB)
    unplug(home / "a.dev")
    until(lambda: not driver.pool().healthy and driver.pool("other"))
    assert f"The disk that holds {lost.name} is missing" in driver.pool().message
    for call in (lost.stage, lost.delete):
        with refused(Code.UNAVAILABLE, "missing"):
            call()
    assert kept.stage().publish().is_mount()
    until(lambda: driver.free("other"))
    driver.create(pool="other")
    make_device(home / "a.dev")
    driver.wait_until_open()
    assert lost.stage().publish().is_mount()


def test_a_wipe_goes_on_after_a_restart_and_its_disk_is_not_free_until_then(start, home):
    driver = start(16)
    volume = driver.create(MiB, "block")
    with volume.mounted() as device:
        write_durably(device, b"secret.." * MiB, "r+b", offset=8 * MiB)
    driver.kill()
    disk = Device.at(home / "a.dev")
    header, data = disk_label.read_header(disk, "it"), disk_label.read(disk).data
    doomed = replace(header.volume, state="deleting", wiped=8 * MiB)
    disk_label.replace_header(disk, replace(header, volume=doomed))

    with partitions.show(disk, disk_label.DATA_NUMBER, data).path.open("rb"):  # holds it up
        driver.start()
        until(lambda: "still takes space" in driver.pool().message)
        assert (driver.free(), driver.volume_ids()) == (0, [])
    until(driver.free)
    with driver.create(MiB, "block").mounted() as device:
        assert device.read_bytes() == bytes(16 * MiB)


def test_a_tenant_cannot_forge_or_damage_a_record(start, home):
    driver = start(16, 32)
    victim, forger = driver.create(16 * MiB, "block"), driver.create(32 * MiB, "block")
    with forger.mounted() as device:
        write_durably(device, (home / "a.dev").read_bytes().ljust(forger.size, b"\xff"), "r+b")
        with matched_by_the_glob(home, device):
            driver.restart()
            assert (driver.pool().message, driver.pool().total_bytes) == ("", 48 * MiB)
            assert driver.volume_ids() == sorted([victim.id, forger.id])


def test_one_torn_copy_of_a_record_is_survived_and_two_leave_the_disk_alone(start, home):
    driver = start(16, 32)
    volume = driver.create(16 * MiB)
    write_durably(home / "a.dev", b"torn", "r+b", offset=MiB + 20)
    driver.restart()
    assert driver.volume_ids() == [volume.id]
    write_durably(home / "a.dev", b"torn", "r+b", offset=MiB + MiB // 2 + 20)
    driver.restart()
    assert "damaged" in driver.pool().message
    assert free_disks(driver) == [32]


def test_a_free_disk_that_someone_has_put_to_use_is_not_given_out(start, home):
    driver = start(16, 32)
    write_durably(home / "a.dev", b"a superblock", "r+b", offset=2 * MiB + 1024)
    assert "something has written to it" in driver.pool().message
    assert driver.create(MiB).size == 32 * MiB


def test_a_copy_of_a_disk_is_not_taken_for_the_disk(start, home):
    driver = start(16, 32)
    volume = driver.create(16 * MiB)
    shutil.copy(home / "a.disk", home / "twin.disk")
    make_device(home / "twin.dev")
    until(lambda: "another device has its identity" in driver.pool().message)
    with refused(Code.UNAVAILABLE):
        volume.stage()


def test_two_pools_never_take_the_same_device(start_driver, home):
    for number in range(4):
        link = make_device(home / f"one-{number}.dev", 16 * MiB + OVERHEAD)
        (home / f"other-{number}.dev").symlink_to(link)
    names = ("one", "other")
    driver = start_driver([disk_pool(home / f"{name}-*.dev", name=name) for name in names])
    until(lambda: sum(driver.free(name) for name in names) == 64 * MiB)
    shares = [free_disks(driver, name) for name in names]
    driver.restart()
    assert [free_disks(driver, name) for name in names] == shares
    assert sum(driver.pool(name).message.count("belongs to pool") for name in names) == 4


def test_another_pools_volume_is_not_taken_though_a_glob_matches_it(start, home):
    driver = start(16)
    other = disks.make_filesystem(home / "other", 320 * MiB)
    driver.write_pools([disk_pool(home / "*.dev"), file_pool(other, "other")])
    until(lambda: driver.free("other"))
    volume = driver.create(kind="block", pool="other")
    with volume.mounted() as device, matched_by_the_glob(home, device):
        assert driver.free() == 16 * MiB
        assert device.read_bytes() == bytes(32 * MiB)
