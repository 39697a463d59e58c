"""Staging and publishing, which are the same for every kind of pool."""

import os

import pytest

from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.disks import findmnt, write_durably
from tests.support.driver import Code, capability, refused

FILESYSTEMS = ["ext4", "xfs", "btrfs"]


@pytest.mark.parametrize("kind", FILESYSTEMS)
def test_data_outlives_the_mount(driver, kind):
    volume = driver.create(kind=kind)
    with volume.mounted() as path:
        assert findmnt("FSTYPE", path) == kind
        (path / "note").write_text("kept")
    with volume.mounted() as path:
        assert (path / "note").read_text() == "kept"


@pytest.mark.parametrize("kind", ["ext4", "block"])
def test_every_call_can_be_repeated(driver, kind):
    volume = driver.create(kind=kind)
    for call in (volume.stage, volume.publish):
        call()
        call()
    assert len(disks.mounts_under(volume.directory)) == 2
    for call in (volume.unpublish, volume.unstage):
        call()
        call()
    assert disks.mounts_under(volume.directory) == []


def test_pods_share_one_staged_filesystem(driver):
    volume = driver.create().stage()
    one, other = volume.publish("one"), volume.publish("other")
    (one / "note").write_text("shared")
    volume.unpublish("one")
    assert (other / "note").read_text() == "shared"


def test_read_write_once_pod_admits_one_pod_at_a_time(driver):
    volume = driver.create().stage()
    exclusive = {"mode": "SINGLE_NODE_SINGLE_WRITER"}
    volume.publish("one", **exclusive)
    volume.publish("one", **exclusive)
    with refused(Code.FAILED_PRECONDITION, "ReadWriteOncePod"):
        volume.publish("other", **exclusive)
    volume.unpublish("one")
    assert volume.publish("other", **exclusive).is_mount()


def test_a_reader_cannot_write_while_a_writer_can(driver):
    volume = driver.create().stage()
    reader, writer = volume.publish("reader", readonly=True), volume.publish("writer")
    (writer / "note").write_text("seen")
    assert (reader / "note").read_text() == "seen"
    with pytest.raises(OSError, match="Read-only"):
        (reader / "note").write_text("changed")
    with refused(Code.ALREADY_EXISTS, "other options"):
        volume.publish("reader")


def test_mount_options_reach_the_kernel(driver):
    options = ["noatime,nodev", "commit=17", "defaults"]
    path = driver.create().stage(options=options).publish(options=options)
    assert {"noatime", "nodev", "commit=17"} <= set(findmnt("OPTIONS", path).split(","))


@pytest.mark.parametrize("option", ["no_such_option", "journal_path=/dev/null", "bind"])
def test_a_bad_mount_option_is_named_and_leaves_nothing_mounted(driver, option):
    volume = driver.create()
    with refused(Code.INVALID_ARGUMENT, option, "mountOptions"):
        volume.stage(options=[option])
    assert disks.mounts_under(volume.directory) == []
    assert disks.loops_under(driver.home / "disk" / "pool") == []
    assert volume.stage().publish().is_mount()


def test_unpublish_fails_until_the_target_is_really_gone(driver):
    volume = driver.create().stage()
    target = volume.publish()
    with (target / "open").open("w"):
        with refused(Code.FAILED_PRECONDITION, "busy"):
            volume.unpublish()
        assert target.is_mount()
    volume.unpublish()
    assert not target.exists()


@pytest.mark.parametrize("kind", ["ext4", "block"])
def test_a_published_volume_is_not_unstaged(driver, kind):
    volume = driver.create(kind=kind).stage()
    target = volume.publish()
    with refused(Code.FAILED_PRECONDITION, str(target)):
        volume.unstage()


def test_a_mount_that_propagation_shows_twice_counts_once(driver):
    volume = driver.create()
    twin = driver.kubelet_dir / "twin"
    for directory in (volume.directory, twin):
        directory.mkdir()
    disks.run("mount", "--bind", "--make-shared", volume.directory, volume.directory)
    disks.run("mount", "--bind", volume.directory, twin)
    volume.stage().publish(mode="SINGLE_NODE_SINGLE_WRITER", readonly=True)
    assert "ro" in findmnt("VFS-OPTIONS", twin / "pod").split(",")
    volume.unpublish()
    volume.unstage()
    assert disks.mounts_under(twin) == [str(twin)]


def test_an_unstaged_volume_is_not_published(driver):
    volume = driver.create()
    volume.staging.mkdir(parents=True)
    with refused(Code.FAILED_PRECONDITION, "not staged"):
        volume.publish()
    assert not (volume.directory / "pod").exists()


@pytest.mark.parametrize(
    ("made", "asked", "fix"),
    [("ext4", "xfs", "with fsType ext4"), ("block", "ext4", "with volumeMode Block")],
)
def test_a_volume_is_never_staged_as_something_else(driver, made, asked, fix):
    with refused(Code.FAILED_PRECONDITION, fix):
        driver.create(kind=made).stage(asked)


def test_a_capability_that_a_volume_cannot_meet_has_the_code_that_csi_gives_each_call(driver):
    volume, everywhere = driver.create(), {"mode": "MULTI_NODE_MULTI_WRITER"}
    with refused(Code.FAILED_PRECONDITION, "lives on one node"):
        volume.stage(**everywhere)
    with refused(Code.FAILED_PRECONDITION, "lives on one node"):
        volume.stage().publish(**everywhere)
    with refused(Code.INVALID_ARGUMENT, "access type and a mode"):
        volume.publish(mode="UNKNOWN")
    raw = {"volume_id": volume.id, "volume_capability": capability("block")}
    with refused(Code.INVALID_ARGUMENT, "made as Filesystem"):
        driver.call("ControllerExpandVolume", capacity_range={"required_bytes": 64 * MiB}, **raw)
    with refused(Code.INVALID_ARGUMENT, "made as Filesystem"):
        driver.call("NodeExpandVolume", volume_path=str(volume.publish()), **raw)


def test_stats_follow_what_is_written(driver):
    volume = driver.create(64 * MiB)
    with volume.mounted() as path:
        space, inodes = volume.stats()
        write_durably(path / "file", os.urandom(8 * MiB))
        fuller, fewer = volume.stats()
        assert 0.8 * volume.size < space.total <= volume.size
        assert fuller.used - space.used == pytest.approx(8 * MiB, abs=MiB)
        assert fewer.used == inodes.used + 1
        with refused(Code.NOT_FOUND):
            volume.stats("elsewhere")


def test_an_inline_volume_is_refused_with_the_alternative(driver):
    with refused(Code.INVALID_ARGUMENT, "volumeClaimTemplate"):
        driver.call(
            "NodePublishVolume",
            volume_id="csi-0123",
            target_path=str(driver.kubelet_dir / "inline"),
            volume_capability=capability(),
            volume_context={"csi.storage.k8s.io/ephemeral": "true"},
        )
