"""The image's modprobe, in the guest, whose kernel has modules."""

import subprocess
from pathlib import Path

import pytest

from tests.support.admin import ROOT
from tests.support.disks import run


@pytest.mark.guest
def test_the_kernel_loads_a_target_that_the_container_has_no_module_for():
    module = Path("/sys/module/dm_delay")  # one that no other test uses
    hidden = 'mount -t tmpfs tmpfs /lib/modules && exec "$@"'
    in_container = ("unshare", "--mount", "sh", "-c", hidden, "sh")
    assert subprocess.run([*in_container, "modprobe", "dm-delay"], check=False).returncode
    assert not module.exists()

    run(*in_container, ROOT / "image/modprobe", "dm-delay")

    assert module.exists()
