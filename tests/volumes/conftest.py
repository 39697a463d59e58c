import pytest

from moorage.util.quantity import MiB
from tests.guest import plugin
from tests.support import disks
from tests.support.copying_driver import CopyingDriver
from tests.support.disks import scratch_directory
from tests.support.driver import file_pool
from tests.support.kinds import KINDS


@pytest.fixture(scope="package")
def both():
    """One driver that plays both nodes of a copy."""
    with scratch_directory() as home:
        if plugin.BOOT:
            pools = [file_pool(disks.make_filesystem(home / "disk", 512 * MiB, "ext4") / "pool")]
            for name in ("thick", "thin"):
                device = str(disks.make_device(home / f"{name}.dev", 512 * MiB))
                settings = {
                    "volumeGroup": f"far-{name}",
                    "devices": [device],
                    "thin": name == "thin",
                }
                pools.append({"name": name, "type": "lvm", **settings})
        else:
            pools = [kind.pool(home) for kind in KINDS if not kind.in_guest]
            trees = disks.make_filesystem(home / "more", 512 * MiB, "btrfs") / "pool"
            pools.append({"name": "more-subvolumes", "type": "directory", "path": str(trees)})
        with CopyingDriver(home, pools).running() as driver:
            yield driver
