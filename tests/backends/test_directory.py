"""What is particular to directories with quotas."""

import os
import subprocess

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.disks import write_durably
from tests.support.driver import Code, file_pool, refused
from tests.support.waiting import until

NOBODY = 65534


def directory_pool(path, name="default", **settings):
    return {"name": name, "type": "directory", "path": str(path), **settings}


def as_tenant(path, *argv):
    # Not subprocess's `user`, which forks: gRPC's threads then restart, and may crash the child.
    nobody = "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"
    return subprocess.run([*nobody, *argv], cwd=path, capture_output=True).returncode


def test_a_filesystem_that_cannot_enforce_a_size_is_refused_with_the_fix(start_driver, home):
    points = {name: disks.make_filesystem(home / name, GiB, name) for name in ("ext4", "xfs")}
    driver = start_driver([directory_pool(point / "pool", name) for name, point in points.items()])
    with refused(Code.RESOURCE_EXHAUSTED, "is on ext4", "btrfs, or on XFS mounted with prjquota"):
        driver.create(pool="ext4")
    with refused(Code.RESOURCE_EXHAUSTED, "no project quotas", "the option prjquota"):
        driver.create(pool="xfs")
    assert not any((point / "pool").exists() for point in points.values())


def test_a_btrfs_tenant_cannot_lift_its_limit_or_copy_its_way_round_it(driver):
    volume = driver.create(4 * MiB, pool="subvolumes")
    with volume.mounted() as path:
        os.chown(path, NOBODY, NOBODY)
        for command in ("qgroup limit none .", "quota disable .", "subvolume snapshot . copy"):
            assert as_tenant(path, "btrfs", *command.split()) == 1
        assert as_tenant(path, "touch", "allowed") == 0
        with pytest.raises(OSError, match="quota exceeded"):
            write_durably(path / "too-much", bytes(5 * MiB))


def test_a_tenants_own_subvolume_is_reported_never_half_copied_and_removed(driver):
    volume, top = driver.create(pool="subvolumes"), driver.home / "btrfs" / "pool" / "volumes"
    with volume.mounted() as path:
        for nested in ("one", "one/two"):
            disks.run("btrfs", "subvolume", "create", path / nested)
        until(lambda: f"{volume.name} holds btrfs subvolumes" in driver.pool("subvolumes").message)
        with refused(Code.FAILED_PRECONDITION, "would leave out"):
            volume.snapshot()
    volume.delete()
    driver.wait_until_wiped()
    assert list(top.iterdir()) == []


def test_a_tree_is_restored_into_another_pool_as_it_was(start_driver, home):
    disk = disks.make_filesystem(home / "disk", GiB, "btrfs")
    images = disks.make_filesystem(home / "images", GiB)
    pools = [directory_pool(disk / "a"), directory_pool(disk / "b", "b")]
    driver = start_driver([*pools, file_pool(images, "images")])
    volume = driver.create()
    with volume.mounted() as path:
        write_durably(path / "sparse", b"end", offset=GiB)
        os.chown(path / "sparse", 12, 34)
        os.setxattr(path / "sparse", "user.mark", b"kept")
        os.link(path / "sparse", path / "hard")
        (path / "soft").symlink_to(home)
        path.chmod(0o2770)
        snapshot = volume.snapshot()
        copies = [driver.create(pool="b", source=source) for source in (snapshot, volume)]
    for copy in copies:
        with copy.mounted() as path:
            status = (path / "hard").stat()
            assert (status.st_uid, status.st_nlink, status.st_size) == (12, 2, GiB + 3)
            assert os.getxattr(path / "hard", "user.mark") == b"kept"
            assert (path / "soft").readlink() == home
            assert path.stat().st_mode & 0o7777 == 0o2770
    with refused(Code.INVALID_ARGUMENT, "holds directories", "in a class whose pool"):
        driver.create(pool="images", source=snapshot)


@pytest.mark.guest
def test_an_xfs_directory_shows_its_own_size_and_limits_its_inodes(driver):
    volume = driver.create(4 * MiB, pool="projects")
    with volume.mounted() as path:
        assert disks.filesystem_size(path) == volume.size
        with pytest.raises(OSError, match=r"No space left|quota exceeded"):
            any((path / str(number)).touch() for number in range(1100))
        inodes = volume.stats()[1]
        assert (inodes.total, inodes.available) == (1024, 0)
    volume.delete()
    driver.wait_until_wiped()
    assert disks.run("xfs_quota", "-xc", "report -pN -L 1", driver.home / "xfs").strip() == ""
