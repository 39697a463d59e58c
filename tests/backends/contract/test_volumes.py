"""Making, using and deleting volumes."""

import errno
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from moorage.util.quantity import MiB, TiB
from tests.support import disks
from tests.support.disks import findmnt, write_durably
from tests.support.driver import Code, refused
from tests.support.kinds import devices, on


@on()
def test_a_volume_costs_its_size_and_deleting_it_gives_that_back(driver):
    before = driver.pool()
    assert 0 < before.max_volume_bytes <= before.free_bytes == before.total_bytes
    volume = driver.create(32 * MiB)
    assert volume.size == 32 * MiB
    assert driver.free() == before.free_bytes - volume.size
    assert driver.pool().total_bytes == before.total_bytes
    with refused(Code.RESOURCE_EXHAUSTED, "needs 1Ti", f"pool {driver.default_pool} has"):
        driver.create(TiB)
    volume.delete()
    volume.delete()
    driver.wait_until_wiped()
    assert driver.free() == before.free_bytes
    assert driver.volume_ids() == []


@on()
def test_concurrent_requests_take_exactly_the_room_that_there_is(driver):
    pool = driver.pool()
    size = pool.max_volume_bytes // 3 // pool.unit_bytes * pool.unit_bytes
    whole = [device for device in pool.free_devices.sizes if device >= size]
    fitting = len(whole) or 3

    def create(number):
        try:
            return driver.create(size, name=f"racer-{number}").id
        except grpc.RpcError as error:
            return error.code()

    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(create, range(fitting + 2)))
    assert results.count(Code.RESOURCE_EXHAUSTED) == 2
    assert len(driver.volume_ids()) == fitting
    # A retry isn't refused for the space that its own first try took.
    assert list(map(create, range(fitting + 2))) == results


@on()
def test_a_filesystem_volume_from_first_stage_to_deletion(driver):
    volume = driver.create()
    for call in (volume.stage, volume.stage, volume.publish, volume.publish):
        call()
    assert len(disks.mounts_under(volume.directory)) == 2
    writer, reader = volume.directory / "pod", volume.publish("reader", readonly=True)
    assert not any(writer.iterdir())
    (writer / "note").write_text("kept")
    assert (reader / "note").read_text() == "kept"
    with pytest.raises(OSError, match="Read-only"):
        (reader / "note").write_text("changed")
    with refused(Code.FAILED_PRECONDITION, "in use"):
        volume.delete()

    volume.unpublish("reader")
    for call in (volume.unpublish, volume.unpublish, volume.unstage, volume.unstage):
        call()
    assert disks.mounts_under(volume.directory) == []
    with volume.mounted() as path:
        assert (path / "note").read_text() == "kept"
    volume.delete()


@on(devices)
def test_a_raw_volume_from_first_stage_to_deletion(driver):
    volume = driver.create(kind="block").stage().stage()
    writer, reader = volume.publish("writer"), volume.publish("reader", readonly=True)
    assert disks.device_size(writer) == volume.stats("writer")[0].total == volume.size
    write_durably(writer, b"data", "r+b")
    assert reader.read_bytes()[:4] == b"data"
    with pytest.raises(OSError, match=r"not permitted|Read-only") as caught:
        write_durably(reader, b"lost", "r+b")
    assert caught.value.errno in (errno.EPERM, errno.EROFS)

    with disks.node_of(writer).open("rb"):
        volume.unpublish("reader")
        volume.unpublish("writer")
        volume.unstage()
        with refused(Code.FAILED_PRECONDITION, "something has it open"):
            volume.delete()
    volume.delete()


@on()
def test_a_volume_is_held_to_its_size_and_its_stats_say_so(driver):
    greedy, neighbour = driver.create(16 * MiB), driver.create(16 * MiB)
    free = driver.free()
    with greedy.mounted() as full, neighbour.mounted() as other:
        with pytest.raises(OSError, match=r"No space left|quota exceeded"):
            write_durably(full / "too-much", bytes(greedy.size + MiB))
        before = neighbour.stats()[0]
        write_durably(other / "fine", bytes(4 * MiB))
        disks.run("sync", "--file-system", other)  # btrfs counts at each commit
        after = neighbour.stats()[0]
    assert 0.6 * neighbour.size < after.total <= neighbour.size
    assert after.used - before.used == pytest.approx(4 * MiB, abs=MiB)
    assert before.available - after.available == pytest.approx(4 * MiB, abs=MiB)
    assert driver.free() == free


@on(devices)
def test_a_new_volume_reads_as_zeros_after_another_tenant(driver):
    first = driver.create(16 * MiB, "block", name="reused")
    with first.mounted() as device:
        write_durably(device, b"secret.." * (first.size // 8), "r+b")
    first.delete()
    driver.wait_until_wiped()
    with driver.create(16 * MiB, "block", name="reused").mounted() as device:
        assert device.read_bytes() == bytes(first.size)


@on(lambda kind: kind.directories)
def test_a_directory_pool_refuses_what_only_a_device_can_do(driver):
    with refused(Code.INVALID_ARGUMENT, "holds directories", "volumeMode"):
        driver.create(kind="block")
    volume = driver.create(MiB, "xfs")
    assert volume.size == MiB
    with refused(Code.FAILED_PRECONDITION, "'discard'", "mountOptions"):
        volume.stage(options=["discard"])
    path = volume.stage(options=["noexec"]).publish()
    assert "noexec" in findmnt("VFS-OPTIONS", path).split(",")
