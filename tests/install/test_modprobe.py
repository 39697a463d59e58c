"""The image's modprobe, in the guest, whose kernel has modules."""

import subprocess
from pathlib import Path

import pytest

from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.admin import ROOT

# As in the agent's container, which has no modules.
_CREATE = """
mount -t tmpfs tmpfs /lib/modules
mount --bind "$1" /sbin/modprobe
DM_DISABLE_UDEV=1 lvm lvcreate --type zero --size 4m --name zeros modules \
    --config 'devices/obtain_device_list_from_udev=0 backup/archive=0 global/use_aio=0'
"""


@pytest.mark.guest
def test_lvm_gets_a_target_whose_module_only_the_node_can_load(home):
    def create_with(modprobe):
        command = ["unshare", "--mount", "sh", "-ec", _CREATE, "sh", modprobe]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    module = Path("/sys/module/dm_zero")
    disks.run("modprobe", "--remove", module.name)
    disks.lvm("vgcreate", "modules", disks.make_device(home / "a.dev", 16 * MiB))
    assert "not detected in your kernel" in create_with("/sbin/modprobe").stderr
    assert not module.exists()

    result = create_with(ROOT / "image/modprobe")

    assert result.returncode == 0, result.stderr
    assert module.exists()
    disks.lvm("vgremove", "--force", "modules")
