"""A tenant's own `fsfreeze`, as a backup hook runs it."""

import contextlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.driver import Code, file_pool, refused
from tests.support.kinds import on
from tests.support.waiting import until
from tests.volumes.test_slow_work import held_up


@contextlib.contextmanager
def frozen(path):
    """Whatever happens, it is thawed afterwards if it is still mounted."""
    disks.freeze(path)
    try:
        yield
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", path], capture_output=True)


@pytest.mark.parametrize("filesystem", ["ext4", "xfs", "btrfs"])
@pytest.mark.parametrize(
    ("hook_first", "again"),
    [(True, False), (True, True), (False, False)],
    ids=["its own freeze", "and freezes again", "our freeze"],
)
def test_a_copy_that_a_hook_thaws_is_not_kept(driver, filesystem, hook_first, again):
    volume = driver.create(kind=filesystem, pool="no-reflinks")
    path = volume.stage().publish()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:
        if hook_first:
            stack.enter_context(frozen(path))
        with stalled_snapshot(driver, threads, volume) as taken:
            disks.run("fsfreeze", "--unfreeze", path)
            disks.write_durably(path / "late", b"written in the middle")
            if again:
                disks.freeze(path)
        with refused(Code.FAILED_PRECONDITION, "was thawed"):
            taken.result()
        assert disks.is_frozen(path) == again
        assert driver.snapshot_ids() == []
        snapshot = volume.snapshot("monday")
    with driver.create(volume.size, filesystem, source=snapshot).mounted() as restored:
        assert (restored / "late").read_bytes() == b"written in the middle"


@contextlib.contextmanager
def stalled_snapshot(driver, threads, volume):
    """Yields the snapshot's future, once its source is frozen and before anything is copied."""
    images = driver.home / "ext4/pool/volumes"
    other = driver.create(16 * MiB, pool="no-reflinks").snapshot("other")
    with contextlib.ExitStack() as stack:

        def hold_up_its_image():
            with contextlib.suppress(OSError):  # not made yet, or still open
                return stack.enter_context(held_up(images / "monday.img"))

        # Other copies take all of the pool's turns, so its image is made well before it begins.
        with held_up(images / "other.img"):
            copies = [
                threads.submit(driver.create, 16 * MiB, source=other, pool="no-reflinks")
                for _ in range(4)
            ]
            until(lambda: sum(not one.ready for one in driver.pool("no-reflinks").volumes) == 4)
            taken = threads.submit(volume.snapshot, "monday")
            reached = until(hold_up_its_image)
        assert all(copy.result() for copy in copies)
        until(reached)
        driver.delete_snapshot(other)
        yield taken


@on()
def test_a_freeze_ends_with_its_pod_but_not_with_a_visitor(driver, kind):
    volume = driver.create(16 * MiB, pool=kind.name).stage()
    with frozen(volume.publish("old")), contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, ["fsfreeze", "-u", volume.staging], capture_output=True)
        volume.publish("visitor")
        volume.unpublish("visitor")
        assert disks.is_frozen(volume.staging)
        new = volume.publish("new")
        volume.unpublish("old")
        assert not disks.is_frozen(new)

        disks.freeze(new)
        driver.call("Thaw", volume_id=volume.id)
        assert not disks.is_frozen(new)


@pytest.mark.parametrize("filesystem", ["ext4", "xfs", "btrfs"])
def test_a_filesystem_that_was_unmounted_while_frozen_comes_back_thawed(driver, filesystem):
    volume = driver.create(kind=filesystem).stage()
    disks.freeze(volume.staging)
    disks.run("umount", volume.staging)
    with volume.mounted() as path:
        assert not disks.is_frozen(path)
    assert disks.loops_under(driver.home / "disk/pool") == []


@pytest.mark.parametrize("filesystem", ["xfs", "btrfs"])
def test_a_frozen_volume_grows_once_it_is_thawed(driver, filesystem):
    volume = driver.create(kind=filesystem)
    path = volume.stage().publish()
    with frozen(path):
        volume.grow(400 * MiB)
        with refused(Code.ABORTED, "is frozen"):
            volume.grow_on_node()
        assert disks.is_frozen(path)
    volume.grow_on_node()
    assert disks.filesystem_size(path) > 300 * MiB


def test_an_operation_that_is_stuck_holds_up_new_settings_and_no_other_volume(start_driver, home):
    disk = disks.make_filesystem(home / "disk", GiB)
    driver = start_driver([file_pool(disk, size="100Mi")])
    stuck, image = driver.create(name="stuck"), disk / "volumes/stuck.img"
    with ThreadPoolExecutor() as threads, held_up(image) as reached:
        staging = threads.submit(stuck.stage)
        until(reached)
        driver.write_pools([file_pool(disk, size="200Mi")])
        until(lambda: "new settings apply once" in driver.pool().message)
        with driver.create().mounted() as path:
            assert os.path.ismount(path)
    staging.result()
    until(lambda: (driver.pool().total_bytes, driver.pool().message) == (200 * MiB, ""))


@on(lambda kind: kind.snapshots and not kind.directories and not kind.in_guest)
def test_a_snapshot_between_two_hooks_has_all_that_was_written(driver, kind):
    volume = driver.create(16 * MiB, pool=kind.name)
    path = volume.stage().publish()
    (path / "note").write_text("never synced")
    with frozen(path):
        snapshot = volume.snapshot()
        assert disks.is_frozen(path)
    with driver.create(16 * MiB, source=snapshot).mounted() as restored:
        assert (restored / "note").read_text() == "never synced"
