"""The chart's udev rules, under a real udev with the host's rules for lvm."""

import shutil
from pathlib import Path

import pytest

from moorage.host import loop
from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.driver import file_pool

pytestmark = pytest.mark.guest(2)

RULES = Path(__file__).parents[2] / "charts/moorage/files/12-moorage.rules"
INSTALLED = Path("/run/udev/rules.d", RULES.name)


def probed(devices):
    """Those of the devices in which udev finds a filesystem, as it looks at them afresh."""
    disks.run("udevadm", "control", "--reload")
    disks.run("udevadm", "trigger", "--settle", "--action=change", *devices)
    return [one for one in devices if "ID_FS_TYPE=ext4" in disks.run("udevadm", "info", one)]


@pytest.mark.long
def test_the_host_probes_no_volume_and_still_probes_its_own_devices(start_driver, home):
    for_lvm, whole = (str(disks.make_device(home / f"{n}.dev", 35 * MiB)) for n in "ab")
    driver = start_driver(
        [
            file_pool(home / "pool", size="16Mi", reserve="1Mi"),
            {"name": "lvm", "type": "lvm", "volumeGroup": "probed", "devices": [for_lvm]},
            {"name": "disk", "type": "disk", "devices": [whole]},
        ]
    )
    driver.wait_until_open()
    driver.wait_until_wiped()
    volumes = []
    for pool in ("default", "lvm", "disk"):
        volume = driver.create(4 * MiB, "block", pool=pool).stage()
        disks.run("mkfs.ext4", "-q", raw := volume.publish())
        volumes += [disks.node_of(raw), disks.node_of(volume.publish("reader", readonly=True))]
    kubelets = home / "plugins/kubernetes.io/csi/volumeDevices/pv/dev/pod"
    kubelets.parent.mkdir(parents=True)
    kubelets.touch()
    disks.run("mount", "--bind", volumes[0], kubelets)
    volumes.append(loop.attach(kubelets))
    disks.lvm("lvcreate", "--name=moorage-data", "--size=4m", "probed")
    hosts = [Path("/dev/mapper/probed-moorage--data"), disks.attach(home / "other.img", 4 * MiB)]
    for device in hosts:
        disks.run("mkfs.ext4", "-q", device)
    assert probed(volumes + hosts) == volumes + hosts

    INSTALLED.parent.mkdir(exist_ok=True)
    shutil.copy(RULES, INSTALLED)
    try:
        assert probed(volumes + hosts) == hosts
    finally:
        INSTALLED.unlink()
        for device in (volumes[3], volumes[-1]):  # the two that `home` doesn't know of
            loop.detach(device)
