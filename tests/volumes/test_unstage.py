"""Pods can leave a pool whatever has become of it, and leave no device behind."""

import json
import shutil

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.driver import Code, file_pool, refused
from tests.support.kinds import on
from tests.support.waiting import until


def in_use(driver, kind, home):
    """At paths that don't name the volume, so that only the kernel can tell whose they are."""
    volume = driver.create(16 * MiB, kind)
    volume.directory = home / f"pod-of-{kind}"
    volume.staging = volume.directory / "staging"
    volume.stage().publish()
    volume.publish("reader", readonly=True)
    return volume


def damage_records(driver, disk):
    driver.kill()
    for record in disk.glob("pool/records/*"):
        record.write_text("{")
    driver.start()


def remove_images(driver, disk):
    for image in disk.glob("pool/volumes/*"):
        image.unlink()


def remove_pool(driver, disk):
    shutil.rmtree(disk / "pool")
    driver.restart()


def fail_disk(driver, disk):
    disks.crash(disk)
    until(lambda: not driver.pool().healthy)


def drop_from_pools_file(driver, disk):
    driver.write_pools([file_pool(disk / "other", "other")])
    driver.restart()


@pytest.mark.parametrize(
    "harm", [damage_records, remove_images, remove_pool, fail_disk, drop_from_pools_file]
)
def test_volumes_are_unstaged_and_their_loop_devices_freed(start_driver, home, harm):
    disk = disks.make_filesystem(home / "disk", GiB)
    driver = start_driver([file_pool(disk / "pool")])
    volumes = [in_use(driver, kind, home) for kind in ("ext4", "xfs", "btrfs", "block")]
    devices = disks.loops_under(disk / "pool")
    assert len(devices) == 5

    harm(driver, disk)

    for volume in volumes:
        volume.unpublish()
        volume.unpublish("reader")
        volume.unstage()
        assert disks.mounts_under(volume.directory) == []
    assert disks.loops_under(disk / "pool") == []


@on()
@pytest.mark.long_with("thick", "projects")
def test_every_kind_is_unstaged_by_a_driver_that_has_no_pools(driver, start_driver, home, kind):
    driver.default_pool = kind.name
    try:
        kinds = ["ext4"] + ["block"] * (not kind.directories)
        volumes = [in_use(driver, one, home) for one in kinds]
    finally:
        driver.default_pool = "default"
    other = start_driver([])
    for volume in volumes:
        volume.driver = other
        volume.unpublish()
        volume.unpublish("reader")
        volume.unstage()
        assert disks.mounts_under(volume.directory) == []
    assert not [path for path in disks.loop_backings().values() if path.stem == volume.name]


def test_kubelets_own_note_proves_whose_a_dead_mount_is(start_driver, home):
    driver = start_driver([])
    target = driver.kubelet_dir / "pods/1/volumes/kubernetes.io~csi/by-hand/mount"
    target.mkdir(parents=True)
    disks.run("mount", "-t", "tmpfs", "none", target)
    (target.parent / "vol_data.json").write_text(json.dumps({"volumeHandle": "v1:default:mine"}))
    with refused(Code.NOT_FOUND, "is not volume"):
        driver.call("NodeUnpublishVolume", volume_id="v1:default:other", target_path=str(target))
    driver.call("NodeUnpublishVolume", volume_id="v1:default:mine", target_path=str(target))
    assert not target.exists()


@on(lambda kind: kind.name in ("default", "subvolumes", "thick", "thin"))
def test_data_that_is_removed_behind_our_back_is_noticed_and_can_be_deleted(driver, kind):
    lost, kept = (driver.create(16 * MiB, pool=kind.name) for _ in range(2))
    if kind.in_guest:
        disks.lvm("lvremove", "--yes", f"{kind.name}/moorage-{lost.name}")
    elif kind.directories:
        (driver.home / f"btrfs/pool/volumes/{lost.name}/data").rmdir()
    else:
        (driver.home / f"disk/pool/volumes/{lost.name}.img").unlink()

    until(lambda: f"The data of {lost.name} is missing" in driver.pool(kind.name).message)
    pool = driver.pool(kind.name)
    assert {one.id: one.without_data for one in pool.volumes} == {lost.id: True, kept.id: False}
    assert pool.healthy
    lost.delete()
    until(lambda: not driver.pool(kind.name).message)
