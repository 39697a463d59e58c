"""ext4 is checked before it is written to, and what needs a person says how to repair it."""

import re
import subprocess
from pathlib import Path

import pytest

from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.driver import Code, refused
from tests.support.kinds import devices, on
from tests.support.waiting import until

WRONG_BITMAP = ("freeb 1 2000", "ssv state 3")
BAD_GROUP_CHECKSUM = ("set_bg 0 checksum 0x1234",)
NO_ROOT = ("clri <2>", "ssv state 3")


def damage(volume, commands):
    """Through its device, while that is attached but not mounted."""
    with volume.mounted() as path:
        (path / "note").write_text("precious")
    device = disks.findmnt("SOURCE", volume.stage().staging)
    disks.run("umount", volume.staging)
    disks.run("debugfs", "-w", "-f-", device, input="\n".join(commands))
    assert subprocess.run(["e2fsck", "-fn", device], capture_output=True).returncode or (
        commands == BAD_GROUP_CHECKSUM
    )
    return device


@on(devices)
def test_errors_that_are_safe_to_mend_are_mended(driver, kind):
    for commands in (WRONG_BITMAP, BAD_GROUP_CHECKSUM)[: 1 if kind.in_guest else 2]:
        volume = driver.create(16 * MiB, pool=kind.name)
        device = damage(volume, commands)
        assert (volume.stage().staging / "note").read_text() == "precious"
        disks.run("umount", volume.staging)
        assert "invalid" not in disks.run("e2fsck", "-fn", device)
        volume.unstage()


def test_a_read_only_mount_mends_nothing(driver):
    volume = driver.create(16 * MiB)
    device = damage(volume, WRONG_BITMAP)
    volume.stage(options=["ro"])
    assert "with errors" in disks.run("dumpe2fs", "-h", device)


@on(lambda kind: devices(kind) and kind.name != "thin")
def test_what_needs_a_person_is_refused_with_steps_that_work(driver, kind):
    volume = driver.create(16 * MiB, pool=kind.name)
    damage(volume, NO_ROOT)
    with refused(Code.FAILED_PRECONDITION, "won't mend unasked", "stop its pods"):
        volume.stage()
    problem = until(lambda: driver.pool(kind.name).volumes[0].problem)

    command = re.search(r"run `(.*)`", problem)[1].split()
    assert subprocess.run([*command, "-y"], capture_output=True).returncode == 1
    with volume.mounted() as path:
        assert [one.read_text() for one in (path / "lost+found").iterdir()] == ["precious"]
    until(lambda: not driver.pool(kind.name).volumes[0].problem)


@pytest.mark.parametrize(("filesystem", "offset"), [("xfs", 0), ("btrfs", 64 * 1024)])
def test_a_filesystem_that_wont_mount_names_its_own_tool(driver, filesystem, offset):
    volume = driver.create(kind=filesystem)
    volume.stage().unstage()
    image = driver.home / f"disk/pool/volumes/{volume.name}.img"
    disks.write_durably(image, bytes(4096), "r+b", offset)
    tool = {"xfs": "xfs_repair", "btrfs": "btrfs check"}[filesystem]
    with refused(Code.FAILED_PRECONDITION, "can't be mounted", f"`{tool} {image}`"):
        volume.stage()


def test_a_filesystem_that_an_error_has_made_read_only_says_so(driver):
    volume = driver.create()
    with volume.mounted() as path:
        assert not volume.condition().abnormal
        disks.run("mount", "-o", "remount,errors=remount-ro", volume.staging)
        device = Path(disks.findmnt("SOURCE", path)).name
        Path("/sys/fs/ext4", device, "trigger_fs_error").write_text("a test")
        assert volume.condition().abnormal
        assert "has gone read-only" in volume.condition().message
    with volume.mounted() as path:
        assert not volume.condition().abnormal
        (path / "note").write_text("It has been checked, and takes writes again.")
