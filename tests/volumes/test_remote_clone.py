"""Copies over TLS between kinds of pool. One driver plays both nodes."""

import os
import sys

import pytest

from moorage.host.block import Device
from moorage.util.quantity import MiB
from tests.support import disks, trees, workloads
from tests.support.copying_driver import CopyingDriver
from tests.support.driver import Code, file_pool, refused

pytestmark = pytest.mark.root


@pytest.mark.parametrize(
    "route",
    [
        pytest.param(["default", "disks", "no-reflinks", "default"], id="files-and-disks"),
        pytest.param(["thin", "thick", "default", "thin"], id="lvm", marks=pytest.mark.guest),
    ],
)
def test_an_image_passes_between_all_the_pools_that_hold_one(both, route):
    content, volume = os.urandom(3 * MiB), both.create(16 * MiB, pool=route[0])
    with volume.mounted() as path:
        disks.write_durably(path / "data", content)
    for pool in route[1:]:
        volume = both.copy_from(both, volume, volume.size + 4 * MiB, "ext4", pool)
    with volume.mounted() as path:
        assert (path / "data").read_bytes() == content
        status = os.statvfs(path)
        assert status.f_blocks * status.f_frsize > 16 * MiB


def test_a_directory_keeps_owners_modes_links_attributes_and_holes(both):
    source = both.create(32 * MiB, pool="subvolumes")
    with source.mounted() as path:
        trees.plant(path)
        copy = both.copy_from(both, source, 32 * MiB, "ext4", "subvolumes")
        with copy.mounted() as copied:
            assert trees.describe(copied) == trees.describe(path)
            assert disks.allocated(copied / "sparse") < MiB


class Garbling(CopyingDriver):
    """It changes a bit of the first chunk that it receives, as bad memory might."""

    SCRIPT = """if True:
        import runpy
        from moorage.transfer import wire
        receive = wire.Link.receive
        def garble_once(link):
            if isinstance(piece := receive(link), wire.Data):
                piece.content[100] ^= 1
                wire.Link.receive = receive
            return piece
        wire.Link.receive = garble_once
        runpy.run_module("tests.support.copying_driver", run_name="__main__")
    """

    @property
    def command(self):
        return [sys.executable, "-c", self.SCRIPT, self.home]


class Older(Garbling):
    """Its requests name no features, as those of earlier releases don't."""

    SCRIPT = """if True:
        import runpy
        from moorage.transfer import client
        client.FEATURES = ()
        runpy.run_module("tests.support.copying_driver", run_name="__main__")
    """


def test_small_sectors_are_kept_and_an_agent_that_would_lose_them_gets_no_copy(both, home):
    source = both.create(4 * MiB, "block", parameters={"sectorSize": "512"})
    with both.copy_from(both, source, 4 * MiB, "block", "no-reflinks").mounted() as device:
        assert Device.at(device).sector == 512
    with Older(home, [file_pool(home / "pool", size="16Mi", reserve="1Mi")]).running() as older:
        source = older.create(4 * MiB, "block", parameters={"sectorSize": "512"})
        with refused(Code.UNAVAILABLE, "sectorSize", "Upgrade it"):
            older.copy_from(older, source, 4 * MiB, "block")


def test_a_chunk_that_is_damaged_on_its_way_has_the_copy_made_again(home):
    pool = file_pool(disks.make_filesystem(home / "disk", 512 * MiB))
    with Garbling(home, [pool]).running() as driver:
        content, source = os.urandom(4 * MiB), driver.create(4 * MiB, "block")
        with source.mounted() as device:
            disks.write_durably(device, content, "r+b")
        with driver.copy_from(driver, source.snapshot(), 4 * MiB, "block").mounted() as device:
            assert device.read_bytes() == content
        assert "checksum is not its source's" in driver.log.read_text()


def test_one_pods_clones_are_of_one_instant_or_wait_until_their_sources_are_idle(both):
    sources = [both.create(pool=pool) for pool in ("default", "no-reflinks")]
    with workloads.in_turn([one.stage().publish() / "counter" for one in sources]) as writer:
        written = writer.wait_for(3)
        clones = both.copy_together(both, sources)
    assert workloads.checked_turns([one.stage().publish() / "counter" for one in clones]) >= written

    whole_disk = both.create(16 * MiB, pool="disks")
    with refused(Code.FAILED_PRECONDITION, "of one instant", "takes no snapshots"):
        both.copy_together(both, [sources[0], whole_disk])
    assert len(both.copy_together(both, [both.create(), whole_disk])) == 2


def test_what_cannot_be_copied_is_refused_with_the_reason(both):
    with refused(Code.INVALID_ARGUMENT, "holds block devices", "holds directories"):
        both.copy_from(both, both.create(), 32 * MiB, "ext4", "subvolumes")
    busy = both.create(pool="no-reflinks").stage()
    before = both.volume_ids()
    with refused(Code.FAILED_PRECONDITION, "in use", "Stop its pods"):
        both.copy_from(both, busy, 32 * MiB, "ext4")
    assert both.volume_ids() == before
