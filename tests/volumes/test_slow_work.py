"""Copies that take long, and a driver that is ended in the middle of one."""

import contextlib
import fcntl
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.driver import Code, file_pool, refused
from tests.support.waiting import until

MORE_THAN_A_POOL_HAS_THREADS = 24


@contextlib.contextmanager
def held_up(image):
    """A lease on a file makes whoever opens it wait. Yields a test of whether someone does."""
    with image.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored, unlike SIGIO
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK


def image_of(driver, name):
    return driver.home / "ext4" / "pool" / "volumes" / f"{name}.img"


@pytest.fixture
def threads():
    with ThreadPoolExecutor(MORE_THAN_A_POOL_HAS_THREADS) as threads:
        yield threads


@pytest.fixture
def driver(driver):
    driver.default_pool = "no-reflinks"
    yield driver
    driver.default_pool = "default"


def test_copies_protect_their_source_and_delay_no_mount_pool_or_probe(driver, threads):
    volume = driver.create(16 * MiB)
    snapshot = volume.snapshot("monday")
    with held_up(image_of(driver, "monday")):
        restores = [
            threads.submit(driver.create, 16 * MiB, source=snapshot)
            for _ in range(MORE_THAN_A_POOL_HAS_THREADS)
        ]
        until(lambda: len(driver.pool().volumes) == len(restores) + 1)
        with refused(Code.FAILED_PRECONDITION, "once it has been copied"):
            driver.delete_snapshot(snapshot)
        assert driver.create().stage().publish().is_mount()
        assert driver.create(pool="default").snapshot().ready_to_use
        assert driver.call("Probe").ready.value
        assert not any(restore.done() for restore in restores)
    assert all(restore.result() for restore in restores)
    driver.delete_snapshot(snapshot)


def test_a_retry_joins_the_copy_that_its_first_try_started(driver, threads):
    snapshot = driver.create().snapshot("monday")
    free = driver.free()
    with held_up(image_of(driver, "monday")) as reached:
        with refused(Code.DEADLINE_EXCEEDED):
            driver.create(name="restored", source=snapshot, timeout=0.5)
        until(reached)
        retry = threads.submit(driver.create, name="restored", source=snapshot)
        assert driver.free() == free - snapshot.size_bytes
    assert retry.result().id in driver.volume_ids()
    assert driver.free() == free - snapshot.size_bytes


def test_a_copy_that_a_kill_cuts_short_leaves_nothing(driver, threads):
    snapshot = driver.create().snapshot("monday")
    free = driver.free()
    with held_up(image_of(driver, "monday")) as reached:
        threads.submit(driver.create, name="restored", source=snapshot)
        until(reached)
        driver.restart()
    driver.wait_until_wiped()
    assert driver.free() == free
    assert not image_of(driver, "restored").exists()


def test_deleting_a_volume_that_is_being_copied_leaves_nothing(driver, threads):
    snapshot = driver.create().snapshot("monday")
    free = driver.free()
    with held_up(image_of(driver, "monday")) as reached:
        restore = threads.submit(driver.create, name="restored", source=snapshot)
        until(reached)
        deletion = threads.submit(driver.call, "Discard", volume_id="v1:no-reflinks:restored")
    deletion.result()
    with contextlib.suppress(grpc.RpcError):  # whichever came first
        restore.result()
    driver.wait_until_wiped()
    assert driver.free() == free


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda one: one.name)
def test_a_driver_that_ends_during_a_freeze_leaves_nothing_frozen(
    start_driver, home, threads, ending
):
    pool = disks.make_filesystem(home / "disk", GiB, "ext4")
    driver = start_driver([file_pool(pool)])
    volume = driver.create(128 * MiB)
    path, record = volume.stage().publish(), pool / "records" / f"{volume.name}.json"
    disks.write_durably(path / "data", os.urandom(MiB) * 96)

    def stopped_while_frozen():
        copy = threads.submit(volume.snapshot)
        while not copy.done():
            if '"frozen":true' in record.read_text():
                driver.process.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, driver.process.pid, os.WSTOPPED)
                if disks.is_frozen(path):
                    return True
                driver.process.send_signal(signal.SIGCONT)
        driver.delete_snapshot(copy.result())
        return False

    until(stopped_while_frozen)
    try:
        driver.process.send_signal(ending)
        driver.process.send_signal(signal.SIGCONT)
        driver.process.wait()
        assert disks.is_frozen(path) == (ending == signal.SIGKILL)
        driver.restart()
        assert not disks.is_frozen(path)
    finally:
        if disks.is_frozen(path):
            disks.run("fsfreeze", "--unfreeze", path)
    driver.wait_until_wiped()
    assert volume.snapshot().ready_to_use
