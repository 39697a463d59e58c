"""Volumes on a node whose /dev is a tmpfs, as in kind and k3d, where the kernel adds no node."""

import os
import stat
from pathlib import Path

import pytest

from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.driver import Driver, file_pool

# In a mount namespace of its own: a copy of /dev as it is now, less the unused loop devices.
WITH_TMPFS_DEV = """
    set -e; dev=$1; shift
    mkdir "$dev"; mount -t tmpfs tmpfs "$dev"
    cp -a /dev/null /dev/urandom /dev/loop-control "$dev"
    for device; do shift; [ "$device" = -- ] && break; cp -a "$device" "$dev"; done
    mount --move "$dev" /dev; exec "$@"
"""


class DriverWithTmpfsDev(Driver):
    devices = ()

    @property
    def command(self):
        script = ["sh", "-c", WITH_TMPFS_DEV, "sh", self.home / "dev", *self.devices, "--"]
        return ["unshare", "--mount", *script, *super().command]

    def seen(self, path):
        return Path(f"/proc/{self.process.pid}/root{path}")


@pytest.mark.parametrize("kind", ["file", "disk", pytest.param("lvm", marks=pytest.mark.guest)])
def test_every_kind_of_device_gets_its_node(home, kind):
    link = disks.make_device(home / "a.dev", 67 * MiB)
    pool = {
        "file": file_pool(home / "pool", size="64Mi", reserve="1Mi"),
        "disk": {"name": "default", "type": "disk", "devices": [str(link)]},
        "lvm": {"name": "default", "type": "lvm", "volumeGroup": "tmpfs", "devices": [str(link)]},
    }[kind]
    driver = DriverWithTmpfsDev(home, [pool])
    driver.devices = [link.resolve()]
    with driver.running():
        volume = driver.create(16 * MiB)
        with volume.mounted() as path:
            (driver.seen(path) / "note").write_text("kept")
        if kind == "disk":  # its node is left, and its number has gone to another device
            stale = driver.seen(f"{link.resolve()}p2")
            stale.unlink()
            os.mknod(stale, stat.S_IFBLK | 0o600, link.stat().st_rdev)
        with volume.mounted() as path:
            assert (driver.seen(path) / "note").read_text() == "kept"
        volume.delete()
        driver.wait_until_wiped()

        raw = driver.create(16 * MiB, "block").stage()
        disks.write_durably(driver.seen(raw.publish()), b"raw", "r+b")
        assert driver.seen(raw.publish("reader", readonly=True)).read_bytes()[:3] == b"raw"
        raw.unpublish("reader")
        raw.unpublish()
        raw.unstage()
