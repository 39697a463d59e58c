"""What a class asks of a new volume: its root's mode, its sectors and its mkfs options."""

import errno
import json
import mmap
import os
import stat

import pytest

from moorage.host.block import Device
from moorage.host.files import opened
from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.driver import Code, refused
from tests.support.kinds import devices, on, on_filesystems


def create(driver, size=32 * MiB, filesystem="ext4", source=None, name=None, **given):
    given = {"pool": driver.default_pool, **given}
    return driver.create(size, filesystem, name, source=source, parameters=given)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def write_one_sector(path, content):
    """Write 512 bytes directly, at an offset that is no multiple of 4096."""
    with opened(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd, mmap.mmap(-1, 512) as buffer:
        buffer.write(content * 512)
        os.pwrite(fd, buffer, 512)
        os.fsync(fd)


@on_filesystems(lambda kind: kind.name != "no-reflinks", "ext4", "xfs", "btrfs")
def test_a_new_volume_is_empty_and_anyone_can_write_to_it(driver, kind, filesystem):
    with create(driver, filesystem=filesystem).mounted() as path:
        assert (os.listdir(path), mode_of(path)) == ([], 0o2777)
        disks.run(*disks.as_user(1000, 1000), "touch", "note", cwd=path)


@on(lambda kind: kind.name in ("default", "subvolumes"))
def test_the_roots_mode_is_set_once_and_a_copy_keeps_its_sources(driver, kind):
    volume = create(driver, rootMode="0750")
    with volume.mounted() as path:
        assert mode_of(path) == 0o750
        path.chmod(0o700)
    for one in (volume, create(driver, source=volume, rootMode="0777")):
        with one.mounted() as path:
            assert mode_of(path) == 0o700


def test_a_volume_is_still_empty_after_the_check_that_comes_before_growing(driver):
    volume = create(driver)
    volume.stage().unstage()
    with create(driver, 64 * MiB, source=volume).mounted() as path:
        assert disks.filesystem_size(path) > 32 * MiB
        assert os.listdir(path) == []


@pytest.mark.parametrize("filesystem", ["ext4", "xfs", "block"])
def test_512_byte_sectors_outlast_a_snapshot_a_copy_and_a_restart(driver, filesystem):
    def data(path):
        return path if filesystem == "block" else path / "data"

    volume = create(driver, filesystem=filesystem, sectorSize="512")
    with volume.mounted() as path:
        write_one_sector(data(path), b"a")
        snapshot = volume.snapshot()
        write_one_sector(data(path), b"b")  # its image now shares blocks
    restored = create(driver, volume.size, filesystem, snapshot, sectorSize="4096")
    copied = create(driver, volume.size, filesystem, volume, pool="no-reflinks")
    driver.restart()
    for one, content in ((volume, b"b"), (restored, b"a"), (copied, b"b")):
        with one.mounted() as path:
            with data(path).open("rb") as file:
                assert file.read(1024) == bytes(512) + content * 512
            write_one_sector(data(path), b"c")
    stored = json.loads((driver.home / f"disk/pool/records/{volume.name}.json").read_text())
    assert (stored["format"], stored["requires"]) == (2, ["sector_size"])


def test_without_the_parameter_an_images_sectors_are_as_they_always_were(driver):
    volume = create(driver, name="it")
    with volume.mounted() as path, pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
        write_one_sector(path / "data", b"a")
    with refused(Code.ALREADY_EXISTS, "another sector size"):
        create(driver, name="it", sectorSize="512")


def test_a_raw_volumes_readers_see_its_sectors(driver):
    volume = create(driver, filesystem="block", sectorSize="512").stage()
    assert Device.at(volume.publish(readonly=True)).sector == 512


@on(lambda kind: kind.name in ("disks", "thick", "thin", "projects"))
def test_a_pool_whose_disks_have_other_sectors_says_so_and_offers_no_room(driver, kind):
    with refused(Code.RESOURCE_EXHAUSTED, "sectorSize of 512", "4096-byte sectors"):
        create(driver, sectorSize="512")
    asked = {"pool": kind.name, "sectorSize": "512"}
    assert driver.call("GetCapacity", parameters=asked).available_capacity == 0
    assert create(driver, 16 * MiB, sectorSize="4096").size == 16 * MiB


def test_a_1gi_ext4_can_have_more_inodes(driver):
    def inodes(**given):
        with create(driver, GiB, **given).mounted() as path:
            return os.statvfs(path).f_files

    assert inodes() < 70_000
    assert inodes(mkfsOptions="-i 4096") == GiB // 4096


@pytest.mark.parametrize(
    ("filesystem", "options", "inspect", "shown"),
    [
        ("ext4", "-E stride=8 -O ^huge_file,inline_data -L data", "dumpe2fs -h", "inline_data"),
        ("xfs", "-K -m reflink=0 -i size=1024", "xfs_db -r -c info", "isize=1024"),
        ("btrfs", "--nodesize=32k -m single", "btrfs inspect-internal dump-super", "\t32768"),
    ],
)
def test_options_reach_mkfs_and_spoil_neither_the_image_nor_a_larger_copy(
    driver, filesystem, options, inspect, shown
):
    volume = create(driver, filesystem=filesystem, mkfsOptions=options)
    driver.restart()
    with volume.mounted() as path:
        (path / "note").write_text("kept")
        with create(driver, 400 * MiB, filesystem, volume).mounted() as copy:
            assert (copy / "note").read_text() == "kept"
            assert disks.filesystem_size(copy) > disks.filesystem_size(path)
    image = driver.home / f"disk/pool/volumes/{volume.name}.img"
    assert shown in disks.run(*inspect.split(), image)
    assert disks.allocated(image) >= volume.size


def test_a_value_that_mkfs_refuses_is_traced_to_the_class(driver):
    volume = create(driver, mkfsOptions="-i 1")
    with refused(Code.FAILED_PRECONDITION, "mkfsOptions '-i 1'", "invalid inode ratio"):
        volume.stage()
    volume.delete()


@on(lambda kind: kind.name in ("default", "subvolumes", "thin"))
def test_a_read_only_many_volume_is_read_by_several_pods_and_written_by_none(driver, kind):
    source, many = create(driver, 16 * MiB), {"mode": "MULTI_NODE_READER_ONLY"}
    with source.mounted() as path:
        (path / "note").write_text("kept")
        restored = create(driver, source=source.snapshot()).stage(**many).stage(**many)
    for pod in ("first", "second"):
        path = restored.publish(pod, **many)
        if devices(kind):  # as a container runtime may
            disks.run("mount", "-o", "remount,bind,rw", path)
        assert (path / "note").read_text() == "kept"
        with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
            (path / "note").write_text("changed")
