"""Growing volumes."""

from moorage.host.filesystems import FILESYSTEMS
from moorage.util.quantity import MiB, PiB, TiB
from tests.support import disks, workloads
from tests.support.disks import write_durably
from tests.support.driver import Code, refused
from tests.support.kinds import on, on_filesystems


def growing_devices(kind):
    return kind.grows and not kind.directories


@on_filesystems(growing_devices, "xfs", "ext4")
def test_a_filesystem_grows_under_a_writer(driver, filesystem):
    volume = driver.create(kind=filesystem)
    with volume.mounted() as path, workloads.appending(path / "log") as writer:
        writer.wait_for(3)
        wanted = disks.filesystem_size(path) + 32 * MiB
        assert volume.grow(volume.size + 64 * MiB).node_expansion_required
        if FILESYSTEMS[filesystem].grows_while_mounted:
            assert volume.grow_on_node().capacity_bytes == volume.size
            assert disks.filesystem_size(path) > wanted
        else:
            with refused(Code.FAILED_PRECONDITION, "mounted ext4", "next mounted"):
                volume.grow_on_node()
        written = writer.wait_for(3)
    with volume.mounted() as path:
        assert disks.filesystem_size(path) > wanted
        assert (path / "log").stat().st_size >= written * workloads.BLOCK
        volume.grow_on_node()


def test_xfs_that_grew_twice_mounts_after_a_crash(driver):
    volume = driver.create(kind="xfs")
    with volume.mounted() as path:
        for _ in range(2):
            volume.grow(volume.size + 32 * MiB)
            volume.grow_on_node()
        write_durably(path / "note", b"kept")
        disks.crash(path)
    with volume.mounted() as path:
        assert (path / "note").read_bytes() == b"kept"


@on(growing_devices)
def test_a_raw_volume_and_its_read_only_view_grow_under_a_writer(driver):
    volume = driver.create(4 * MiB, "block").stage()
    device, view = volume.publish(), volume.publish("reader", readonly=True)
    with workloads.overwriting(device) as writer:
        writer.wait_for(3)
        volume.grow(12 * MiB)
        volume.grow_on_node()
        writer.wait_for(3)
    assert disks.device_size(device) == disks.device_size(view) == 12 * MiB
    assert view.read_bytes()[4 * MiB :] == bytes(8 * MiB)


@on(lambda kind: kind.directories)
def test_a_directory_grows_at_once(driver):
    volume = driver.create(4 * MiB)
    with volume.mounted() as path:
        assert not volume.grow(16 * MiB).node_expansion_required
        write_durably(path / "file", bytes(8 * MiB))
        assert volume.stats()[0].total == 16 * MiB


@on(lambda kind: kind.grows)
def test_growth_is_charged_once_and_refused_with_the_numbers(driver):
    free, volume = driver.free(), driver.create(16 * MiB)
    for size in (32 * MiB, 32 * MiB, 20 * MiB):
        assert volume.grow(size).capacity_bytes == 32 * MiB
    with refused(Code.OUT_OF_RANGE, "Growing to 1Ti needs", "free of"):
        volume.grow(TiB)
    with refused(Code.INVALID_ARGUMENT, "limit of 1Pi"):
        volume.grow(2 * PiB)
    with refused(Code.INVALID_ARGUMENT, "past its limit"):
        volume.grow(40 * MiB + 1, limit_bytes=40 * MiB + 1)
    assert driver.free() == free - 32 * MiB


@on(lambda kind: not kind.grows)
def test_a_pool_that_cannot_grow_says_so(driver):
    volume = driver.create(20 * MiB)
    assert volume.grow(30 * MiB).capacity_bytes == 32 * MiB  # which it already had
    with refused(Code.INVALID_ARGUMENT, "can't grow", "whole disk"):
        volume.grow(33 * MiB)
