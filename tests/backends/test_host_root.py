"""Pools as an agent in a container reaches them, beneath the node's root directory."""

import os
import subprocess

import pytest

from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.driver import file_pool
from tests.support.waiting import until


@pytest.fixture
def root(home):
    """The node's root. Kubelet's directory is on another filesystem."""
    return disks.make_filesystem(home / "host", 400 * MiB)


def share_kept_free(driver, pool, disk):
    status = os.statvfs(disk)
    return (status.f_bavail - driver.free(pool) / status.f_frsize) / status.f_blocks


def test_a_pool_on_the_nodes_root_disk_keeps_kubelets_reserve(start_driver, root):
    data = disks.make_filesystem(root / "data", 1000 * MiB)
    pools = [file_pool("/srv/pool"), file_pool("/data/pool", "data")]

    driver = start_driver(pools, "--host-root", root)

    assert share_kept_free(driver, "default", root) == pytest.approx(0.16, abs=0.005)
    assert share_kept_free(driver, "data", data) == pytest.approx(0.02, abs=0.005)


def test_a_pool_is_made_where_the_nodes_symlink_leads(start_driver, root, home):
    (root / "mnt").symlink_to(home / "elsewhere")

    volume = start_driver([file_pool("/mnt/pool")], "--host-root", root).create()

    with volume.mounted():
        pool = root / home.relative_to("/") / "elsewhere/pool"
        assert (pool / "volumes" / f"{volume.name}.img").exists()
    assert not (home / "elsewhere").exists()


def test_a_pool_on_a_read_only_root_says_so_and_opens_once_its_disk_is_mounted(
    start_driver, root, home
):
    (root / "mnt").mkdir()
    disks.run("mount", "-o", "remount,ro", disks.mounted(root))
    driver = start_driver([file_pool("/mnt/pool")], "--host-root", root)
    assert driver.pool().message.startswith("/mnt/pool is on a read-only filesystem.")

    disks.run("mount", "--bind", disks.make_filesystem(home / "disk", 400 * MiB), root / "mnt")

    until(driver.free)


def test_a_pool_whose_disk_is_unmounted_is_not_made_again_on_the_root(start_driver, root):
    data = disks.make_filesystem(root / "data", 400 * MiB)
    driver = start_driver([file_pool("/data/pool")], "--host-root", root)
    driver.create()
    driver.kill()
    disks.run("umount", data)

    driver.start()

    assert "The pool at /data/pool is gone" in driver.pool().message
    assert list(data.iterdir()) == []


def test_a_root_that_is_not_mounted_is_refused(start_driver, home):
    command = [*start_driver([]).command, "--host-root", home / "nothing"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "Mount the node's / there" in result.stderr
