"""The guest's power is cut with volumes in use. It comes back with udev, and its disks renamed."""

import json
import tempfile
from pathlib import Path

import pytest

from moorage.util.quantity import MiB
from tests.guest import machine
from tests.guest.plugin import BOOT
from tests.support import disks
from tests.support.disks import lvm, write_durably
from tests.support.driver import LONGEST_CLAIM, Driver, Volume
from tests.support.waiting import until

POOLS = ("thick", "thin", "xfs", "disk")
NOTES = machine.EXCHANGE / "before-the-power-cut.json"


def pools(home):
    """By the links that udev makes, which the first boot has to make for itself."""
    links = Path("/dev/disk/by-id")
    if BOOT == 1:
        links.mkdir(parents=True)
        for name in POOLS:
            (links / f"virtio-{name}").symlink_to(machine.disk(name))
        disks.run("mkfs.xfs", "-q", machine.disk("xfs"))
    (home / "xfs").mkdir()
    disks.run("mount", "-o", "prjquota", machine.disk("xfs"), home / "xfs")
    lvm_pools = [
        {"name": name, "type": "lvm", "volumeGroup": f"kept-{name}", "thin": name == "thin"}
        | {"devices": [f"{links}/virtio-{name}"]}
        for name in ("thick", "thin")
    ]
    backed = {"name": "backed", "type": "lvm", "volumeGroup": "kept-backed", "thin": True}
    return [
        *lvm_pools,
        backed | {"backingFile": f"{home}/xfs/thin.img", "size": "192Mi"},
        {"name": "xfs", "type": "directory", "path": f"{home}/xfs/pool"},
        {"name": "disk", "type": "disk", "devices": [f"{links}/virtio-disk*"]},
    ]


def disk_of(pool):
    return str(machine.disk("xfs" if pool == "backed" else pool))


def before(driver):
    notes = {}
    for pool in (*POOLS, "backed"):
        until(lambda pool=pool: driver.free(pool))
        volume = driver.create(16 * MiB, parameters={"pool": pool, **LONGEST_CLAIM})
        path = volume.stage().publish()
        write_durably(path / "note", pool.encode())
        disks.run("sync", path)
        notes[pool] = {"id": volume.id, "size": volume.size, "device": disk_of(pool)}
        if pool in ("thick", "thin", "backed"):
            notes[pool]["snapshot"] = volume.snapshot().snapshot_id
    # As an lvm that is killed while it takes a snapshot leaves things.
    origin = f"kept-thick/moorage-{notes['thick']['id'].rpartition(':')[2]}"
    lvm("lvcreate", "-sKn", "moorage_view-1", "-L4m", "--addtag=moorage.temporary", origin)
    NOTES.write_text(json.dumps(notes))


def after(driver):
    assert "moorage_view" not in lvm("lvs", "kept-thick")
    for pool, note in json.loads(NOTES.read_text()).items():
        assert disk_of(pool) != note["device"]
        (stored,) = driver.pool(pool).volumes
        assert (stored.claim_name, stored.delivered) == ("c" * 253, True)
        volume = Volume(driver, note["id"], note["size"], "ext4")
        with volume.mounted() as path:
            assert (path / "note").read_text() == pool
            assert disks.filesystem_size(path) <= volume.size
            if pool != "disk":
                volume.grow(32 * MiB)
                volume.grow_on_node()
                assert disks.filesystem_size(path) > 16 * MiB
            if "snapshot" in note:
                volume.snapshot()  # with udev opening each device that lvm makes
        if "snapshot" in note:
            source = {"snapshot": {"snapshot_id": note["snapshot"]}}
            with driver.create(16 * MiB, pool=pool, volume_content_source=source).mounted() as path:
                assert (path / "note").read_text() == pool
    # Only udev makes a link to this disk, and udev has its table read again once it is labelled.
    until(lambda: driver.free("disk"))
    with driver.create(MiB, "block", pool="disk").mounted() as device:
        write_durably(device, b"usable", "r+b")
    driver.delete_everything()


@pytest.mark.guest(1, 2)
@pytest.mark.long
def test_volumes_and_snapshots_are_found_after_a_power_cut():
    home = Path(tempfile.mkdtemp())  # not cleared: its mounts must be there when the power goes
    driver = Driver(home, pools(home))
    try:
        driver.start().wait_until_open()
        before(driver) if BOOT == 1 else after(driver)
    finally:
        driver.kill()
