"""Missing is not empty, on every kind of pool."""

import json
import shutil

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.disks import make_device, unplug
from tests.support.driver import Code, file_pool, refused
from tests.support.kinds import on
from tests.support.removable import Bay
from tests.support.waiting import until

FORGET = "moorage forget-pool node-1/default"


def registry(driver):
    return driver.kubelet_dir / "plugins/csi.moorage.dev/pools.json"


def fill(driver, note):
    until(driver.free)
    volume = driver.create(16 * MiB)
    with volume.mounted() as path:
        (path / "note").write_text(note)
    return volume


def swap(driver, bay, disk):
    """As across a reboot."""
    driver.kill()
    bay.remove()
    if disk:
        bay.insert(disk)
    driver.start()


def require_missing(driver, volume):
    until(lambda: FORGET in driver.pool().message)
    assert (driver.pool().healthy, driver.free()) == (False, 0)
    with refused(Code.RESOURCE_EXHAUSTED, "unhealthy"):
        driver.create()
    for call in (volume.delete, volume.stage):
        with refused(Code.UNAVAILABLE, FORGET):
            call()
    with refused(Code.UNAVAILABLE):
        driver.call("DeleteSnapshot", snapshot_id="v1:default:monday")


@on()
@pytest.mark.long_with("thick", "projects")
def test_a_pool_is_missing_until_its_disk_returns_or_is_given_up(home, kind):
    bay = Bay(home, kind)
    bay.insert("first")
    with bay.driver() as driver:
        volume = fill(driver, "kept")

        swap(driver, bay, None)
        require_missing(driver, volume)
        assert not (home / "bay/pool").exists()
        bay.insert("first")
        driver.wait_until_open()
        with volume.mounted() as path:
            assert (path / "note").read_text() == "kept"

        swap(driver, bay, "blank")
        require_missing(driver, volume)
        token = driver.pool().forget_token
        driver.call("Forget", pool="default", token="of another time")
        require_missing(driver, volume)
        driver.call("Forget", pool="default", token=token)
        driver.wait_until_open()
        fill(driver, "new").delete()
        driver.wait_until_wiped()

        # The new pool holds nothing, so the old one is taken back without a word.
        swap(driver, bay, "first")
        driver.wait_until_open()
        assert (driver.volume_ids(), driver.pool().message) == ([volume.id], "")


@on(lambda kind: kind.name in ("default", "subvolumes", "thick"))
@pytest.mark.long_with("thick")
def test_another_pool_is_not_taken_for_the_one_that_is_missing(home, kind):
    bay = Bay(home, kind)
    bay.insert("theirs")
    with bay.driver() as driver:
        theirs = fill(driver, "theirs")
        driver.kill()
        bay.forget_registry()
        swap(driver, bay, "ours")
        ours = fill(driver, "ours")

        swap(driver, bay, "theirs")
        require_missing(driver, ours)
        assert "is not the one" in driver.pool().message
        assert [one.id for one in driver.pool().volumes] == [theirs.id]
        with refused(Code.UNAVAILABLE):
            theirs.delete()


def test_a_renamed_pool_is_missed_though_another_has_taken_its_name(start_driver, home):
    disk = disks.make_filesystem(home / "disk", GiB)
    driver = start_driver([file_pool(disk / "a")])
    volume = driver.create()
    driver.kill()
    driver.write_pools([file_pool(disk / "a", "old"), file_pool(disk / "b")])
    (disk / "a").rename(disk / "away")
    driver.start()
    assert (driver.pool().healthy, driver.pool("old").former_names) == (True, ["default"])
    with refused(Code.UNAVAILABLE, "forget-pool node-1/old"):
        volume.delete()

    driver.kill()
    driver.write_pools([file_pool(disk / "b")])
    driver.start()
    with refused(Code.UNAVAILABLE, f"the pool at {disk}/a", "Put the pool back"):
        volume.delete()

    driver.write_pools([file_pool(disk / "away", "old"), file_pool(disk / "b")])
    until(lambda: driver.volume_ids() == [volume.id])
    volume.delete()
    volume.delete()


def test_a_path_that_changes_across_a_restart_must_lead_to_the_same_pool(start_driver, home):
    disk = disks.make_filesystem(home / "disk", GiB)
    driver = start_driver([file_pool(disk / "a")])
    volume = driver.create()
    driver.kill()
    driver.write_pools([file_pool(disk / "b")])
    driver.start()
    require_missing(driver, volume)
    (disk / "a").rename(disk / "b")
    driver.wait_until_open()
    assert driver.volume_ids() == [volume.id]


def test_one_disk_of_several_is_missed_after_a_restart_and_can_be_given_up(start_driver, home):
    for letter, size in (("a", 19), ("b", 35), ("c", 67)):
        make_device(home / f"{letter}.dev", size * MiB)
    driver = start_driver([{"name": "default", "type": "disk", "devices": [f"{home}/*.dev"]}])
    until(lambda: driver.free() == 112 * MiB)
    lost, kept = driver.create(16 * MiB), driver.create(32 * MiB)
    driver.kill()
    unplug(home / "a.dev")
    unplug(home / "c.dev")  # it was free, so nobody misses it
    driver.start()
    require_missing(driver, lost)
    assert f"The disk that holds {lost.name} is missing" in driver.pool().message
    assert kept.stage().publish().is_mount()

    driver.call("Forget", pool="default", token=driver.pool().forget_token)
    driver.wait_until_open()
    assert driver.volume_ids() == [kept.id]
    make_device(home / "a.dev")
    until(lambda: driver.volume_ids() == sorted([kept.id, lost.id]))


def test_a_disk_whose_record_is_damaged_reports_no_delete_as_done(start_driver, home):
    link = make_device(home / "a.dev", 19 * MiB)
    make_device(home / "b.dev", 35 * MiB)
    driver = start_driver([{"name": "default", "type": "disk", "devices": [f"{home}/*.dev"]}])
    until(lambda: driver.free() == 48 * MiB)
    volume = driver.create(16 * MiB)
    driver.kill()
    disks.write_durably(link, bytes(MiB), "r+b", offset=MiB)
    driver.start()
    with refused(Code.UNAVAILABLE, FORGET):
        volume.delete()


def test_a_released_pool_that_is_full_opens_and_gets_its_identity_later(start_driver, home):
    disk = disks.make_filesystem(home / "disk", 128 * MiB, "ext4")
    driver = start_driver([file_pool(disk / "pool")])
    volume = driver.create()
    driver.kill()
    identity = disk / "pool/moorage-identity.json"
    identity.unlink()
    shutil.rmtree(registry(driver).parent)
    with pytest.raises(OSError, match="No space"), (disk / "hog").open("wb", buffering=0) as hog:
        any(not hog.write(bytes(1024)) for _ in range(128 * 1024))
    driver.start()
    assert (driver.volume_ids(), identity.exists()) == ([volume.id], False)
    (disk / "hog").unlink()
    until(lambda: identity.exists() and json.loads(identity.read_text())["id"])
    until(lambda: json.loads(identity.read_text())["id"] in registry(driver).read_text())


def test_a_newer_registry_is_refused_and_a_damaged_one_is_made_again(start_driver, home):
    driver = start_driver([file_pool(disks.make_filesystem(home / "disk", GiB))])
    volume = driver.create()
    for content, healthy in (('{"format":2}', False), ('{"form', True)):
        driver.kill()
        registry(driver).write_text(content)
        driver.start()
        assert driver.pool().healthy == healthy
        assert (registry(driver).read_text() == content) == ("format 2" in driver.pool().message)
    assert driver.volume_ids() == [volume.id]
