"""A pool of any kind on one disk, which a test can take away, replace and put back."""

import contextlib
import shutil

from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.driver import Driver

# By the kind's name: the pool's type, and the filesystem that it lies on.
_ON_FILESYSTEMS = {
    "default": ("file", "xfs"),
    "no-reflinks": ("file", "ext4"),
    "subvolumes": ("directory", "btrfs"),
    "projects": ("directory", "xfs"),
}


class Bay:
    """Where the pool's disk goes: a mount point, or a link that the pool's glob matches."""

    def __init__(self, home, kind, group=None):
        self._home, self._kind = home, kind
        self._point, self._link = home / "bay", home / "bay.dev"
        self._type, self._filesystem = _ON_FILESYSTEMS.get(kind.name, (None, None))
        self._inserted = None
        if self._type:
            self.pool = {"type": self._type, "path": str(self._point / "pool")}
        elif kind.name == "disks":
            self.pool = {"type": "disk", "devices": [f"{home}/*.dev"]}
        else:
            self.pool = {"type": "lvm", "devices": [f"{home}/*.dev"], "thin": kind.name == "thin"}
            self.pool["volumeGroup"] = group or f"removable-{kind.name}"
        self.pool["name"] = "default"

    def insert(self, name):
        """The disk of this name, which is a new one the first time."""
        image = self._home / f"{name}.disk"
        size = None if image.exists() else (400 if self._type else 128) * MiB
        self._inserted = device = disks.attach(image, size)
        if not self._type:
            self._link.symlink_to(device)
            return
        if size:
            disks.run(f"mkfs.{self._filesystem}", "-q", device)
        self._point.mkdir(exist_ok=True)
        options = "prjquota" if self._kind.name == "projects" else "defaults"
        disks.run("mount", "-o", options, device, self._point)

    def remove(self):
        """Nothing may be using it, so the driver is stopped or hasn't opened it."""
        self._link.unlink(missing_ok=True)
        disks.clear(self._home)

    def forget_registry(self):
        """As when a node's own disk is reinstalled."""
        shutil.rmtree(self._home / "kubelet/plugins")

    @contextlib.contextmanager
    def driver(self):
        driver = Driver(self._home, [self.pool])
        try:
            yield driver.start()
        finally:
            driver.kill()
            print(driver.log.read_text())
