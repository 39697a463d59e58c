"""What is particular to image files: allocation, records, and recovery from damage."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.driver import Code, file_pool, refused
from tests.support.waiting import until


def image(driver, volume):
    return driver.home / "disk" / "pool" / "volumes" / f"{volume.name}.img"


def record(driver, volume):
    return driver.home / "disk" / "pool" / "records" / f"{volume.name}.json"


def restart_with(driver, volume, **changes):
    """Leave the record as a crash, or another version, would have."""
    driver.kill()
    path = record(driver, volume)
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
    driver.start()


@pytest.fixture
def disk(home):
    return disks.make_filesystem(home / "disk", GiB)


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_an_image_stays_allocated_through_mkfs_and_fstrim(driver, kind):
    volume = driver.create(320 * MiB, kind)
    with volume.mounted() as path:
        subprocess.run(["fstrim", path], capture_output=True)
        (device,) = disks.loops_under(image(driver, volume).parent)
        settings = Path("/sys/block", device.name)
        assert (settings / "loop/dio").read_text() == "1\n"
        assert (settings / "queue/logical_block_size").read_text() == "4096\n"
    assert disks.allocated(image(driver, volume)) >= volume.size
    assert not device.exists()


def test_holes_that_a_discard_punches_before_linux_5_19_are_allocated_again(driver):
    volume = driver.create(kind="block")
    with volume.mounted() as device:
        disks.write_durably(device, b"x" * 2 * MiB, "r+b")
        driver.kill()
        disks.run("fallocate", "--punch-hole", "--offset=1M", "--length=16M", image(driver, volume))
        left = disks.allocated(image(driver, volume))
        driver.start()
        assert left < volume.size
        until(lambda: disks.allocated(image(driver, volume)) >= volume.size)
        assert device.read_bytes() == (b"x" * MiB).ljust(volume.size, b"\0")


@pytest.mark.parametrize("damage", [bytes(MiB), b"\xff" * MiB], ids=["zeroed", "garbled"])
def test_a_volume_that_looks_odd_is_never_formatted_again(driver, damage):
    volume = driver.create()
    with volume.mounted() as path:
        (path / "note").write_text("precious")
    with image(driver, volume).open("r+b") as file:
        file.write(damage)
    before = image(driver, volume).read_bytes()
    with refused(Code.FAILED_PRECONDITION, "can't be mounted as ext4"):
        volume.stage()
    assert image(driver, volume).read_bytes() == before


def test_data_under_a_record_that_says_blank_is_not_formatted(driver):
    volume = driver.create()
    volume.stage().unstage()
    restart_with(driver, volume, contents="blank")
    with refused(Code.FAILED_PRECONDITION, "holds data"):
        volume.stage()


def test_an_interrupted_mkfs_is_run_again(driver):
    volume = driver.create()
    with image(driver, volume).open("r+b") as file:
        file.write(os.urandom(volume.size))
    restart_with(driver, volume, contents="formatting")
    volume.stage().unstage()
    disks.run("e2fsck", "-fn", image(driver, volume))


@pytest.mark.parametrize("state", ["creating", "deleting"])
def test_half_done_work_is_cleared_at_start(driver, state):
    free, volume = driver.free(), driver.create()
    restart_with(driver, volume, state=state)
    driver.wait_until_wiped()
    assert not image(driver, volume).exists()
    assert not record(driver, volume).exists()
    assert driver.free() == free


def test_a_record_of_format_1_opens(start_driver, disk):
    pool = disk / "pool"
    for directory in ("volumes", "records"):
        (pool / directory).mkdir(parents=True)
    (pool / "moorage-pool.json").write_text('{"format":1,"type":"file"}')
    (pool / "volumes" / "pvc-1.img").write_bytes(b"stored".ljust(MiB, b"\0"))
    (pool / "records" / "pvc-1.json").write_text(
        '{"format":1,"id":"v1:default:pvc-1","size":1048576,"filesystem":null,'
        '"claim":{"namespace":"a","name":"b"},"created":1,"state":"ready","contents":"blank",'
        '"delivered":true}'
    )
    driver = start_driver([file_pool(pool)])
    with driver.create(MiB, "block", name="pvc-1").mounted() as device:
        assert device.read_bytes().startswith(b"stored")


@pytest.mark.parametrize(
    ("content", "reason"),
    [('{"format":99}', "format 99"), ('{"form', "damaged"), (None, "can't be read")],
)
def test_a_volume_with_no_usable_record_is_left_alone(start_driver, disk, content, reason):
    driver = start_driver([file_pool(disk / "pool", size="512Mi")])
    odd, sound = driver.create(), driver.create()
    driver.kill()
    record(driver, odd).write_text(content) if content else record(driver, odd).unlink()
    driver.start()
    for call in (odd.stage, odd.delete, lambda: driver.create(name=odd.name)):
        with refused(Code.FAILED_PRECONDITION, reason):
            call()
    assert image(driver, odd).exists()
    assert reason in driver.pool().message
    assert driver.free() == 512 * MiB - odd.size - sound.size
    assert sound.stage().publish().is_mount()


def test_a_newer_pool_and_a_newer_handle_are_refused(start_driver, disk):
    (disk / "moorage-pool.json").write_text('{"format":99,"type":"file"}')
    driver = start_driver([file_pool(disk)])
    with refused(Code.RESOURCE_EXHAUSTED, "format 99", "Upgrade"):
        driver.create()
    with refused(Code.FAILED_PRECONDITION, "newer Moorage"):
        driver.call("DeleteVolume", volume_id="v2:whatever")


def test_overcommit_makes_sparse_images_that_give_space_back(start_driver, disk):
    driver = start_driver([file_pool(disk / "pool", size="512Mi", overcommit=3)])
    assert driver.free() == 1536 * MiB
    volume = driver.create(GiB)
    assert disks.allocated(image(driver, volume)) == 0
    assert driver.free() == 512 * MiB
    with volume.mounted() as path:
        (path / "file").write_bytes(b"x" * 64 * MiB)
        os.sync()
        full = disks.allocated(image(driver, volume))
        (path / "file").unlink()
        os.sync()
        disks.run("fstrim", path)
    assert disks.allocated(image(driver, volume)) <= full - 64 * MiB


def test_pools_on_one_filesystem_share_its_space_less_the_reserve(start_driver, disk):
    driver = start_driver([file_pool(disk / name, name, reserve="200Mi") for name in ("a", "b")])
    status = os.statvfs(disk)
    free = driver.free("a")
    assert free == driver.free("b") == status.f_bavail * status.f_frsize - 200 * MiB
    driver.create(400 * MiB, pool="a")
    assert driver.free("b") == pytest.approx(free - 400 * MiB, abs=MiB)
    with refused(Code.RESOURCE_EXHAUSTED, "200Mi in reserve"):
        driver.create(400 * MiB, pool="b")


def test_a_pool_beside_kubelet_leaves_enough_free_to_prevent_eviction(start_driver, disk):
    driver = start_driver([file_pool(disk / "pool")], "--kubelet-dir", disk / "kubelet")
    driver.create(driver.free() // MiB * MiB)
    status = os.statvfs(disk)
    assert 0.15 < status.f_bavail / status.f_blocks < 0.17


def test_a_full_filesystem_harms_no_volume_and_can_be_emptied(start_driver, disk):
    driver = start_driver([file_pool(disk / "pool")])
    kept, doomed = driver.create(64 * MiB), driver.create()
    with kept.mounted() as path:
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/hog", "bs=1M"], capture_output=True)
        assert driver.free() == 0
        disks.run("dd", "if=/dev/urandom", f"of={path}/data", "bs=1M", "count=40", "conv=fsync")
    doomed.delete()
    assert driver.volume_ids() == [kept.id]


def test_a_second_process_cannot_serve_the_same_pool_or_socket(start_driver, driver):
    second = start_driver([file_pool(driver.home / "disk" / "pool")])
    assert "in use by another" in second.pool().message
    refusal = subprocess.run(driver.command, capture_output=True, text=True)
    assert refusal.returncode == 1
    assert "Another process is serving" in refusal.stderr
    assert driver.create().id in driver.volume_ids()


def test_a_pool_whose_disk_goes_missing_is_not_made_anew(start_driver, disk, home):
    other = disks.make_filesystem(home / "other", GiB)
    driver = start_driver([file_pool(disk / "pool"), file_pool(other, "other")])
    idle, busy = driver.create(), driver.create().stage()
    target = busy.publish()
    (disk / "pool").rename(disk / "away")
    until(lambda: not driver.pool().healthy)
    assert "Check that its disk is mounted" in driver.pool().message
    with refused(Code.UNAVAILABLE, "unhealthy"):
        idle.delete()
    driver.create(pool="other")
    busy.unpublish()
    busy.unstage()
    assert not target.exists()
    assert not (disk / "pool").exists()
    (disk / "away").rename(disk / "pool")
    until(lambda: driver.pool().healthy)
    busy.delete()
    assert disks.loops_under(disk / "pool") == []


def test_filesystems_use_no_feature_newer_than_linux_5_14(driver):
    ext4, xfs = driver.create(kind="ext4"), driver.create(kind="xfs")
    for volume in (ext4, xfs):
        volume.stage().unstage()

    def word(volume, offset, order):
        with image(driver, volume).open("rb") as file:
            return int.from_bytes(os.pread(file.fileno(), 4, offset), order)

    # Each superblock's words of features that a kernel must know to mount it, and to write to it.
    assert word(xfs, 216, "big") & ~0x0F == 0
    assert word(xfs, 212, "big") & ~0x0F == 0
    assert word(ext4, 1024 + 0x60, "little") == 0x2C2
    assert word(ext4, 1024 + 0x64, "little") == 0x46B


def test_a_growth_that_a_crash_cut_short_stays_charged_and_is_finished_by_a_retry(driver):
    free, volume = driver.free(), driver.create(kind="xfs")
    path = volume.stage().publish()
    restart_with(driver, volume, growing_to=400 * MiB)
    assert driver.free() == free - 400 * MiB
    with refused(Code.ABORTED):
        volume.snapshot()
    assert volume.grow(350 * MiB).capacity_bytes == 400 * MiB
    assert disks.allocated(image(driver, volume)) >= 400 * MiB
    driver.restart()
    volume.grow_on_node()
    assert disks.filesystem_size(path) > 300 * MiB
    assert driver.free() == free - 400 * MiB


def test_growth_that_finds_no_room_succeeds_once_there_is(driver):
    volume = driver.create(kind="btrfs")
    hog = driver.create(driver.free())
    with volume.mounted() as path:
        with refused(Code.OUT_OF_RANGE, "needs 128Mi more", "has 0 bytes free"):
            volume.grow(200 * MiB)  # the kernel grows btrfs to no less than 256Mi
        hog.delete()
        volume.grow(200 * MiB)
        volume.grow_on_node()
        assert disks.filesystem_size(path) == 256 * MiB


def test_a_large_volume_grows_into_the_last_free_space(start_driver, disk):
    driver = start_driver([file_pool(disk, reserve="16Mi")])
    volume = driver.create(driver.free() - 20 * MiB, "block")
    assert volume.grow(volume.size + 16 * MiB).capacity_bytes == volume.size
