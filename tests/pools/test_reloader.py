"""The pools file changing under a running driver."""

import subprocess

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.driver import Code, Driver, file_pool, refused
from tests.support.waiting import until


@pytest.fixture
def disk(home):
    return disks.make_filesystem(home / "disk", GiB)


def test_a_wrong_file_stops_the_driver_with_one_line(home):
    driver = Driver(home, [file_pool(home / "pool", size="20GB")])
    done = subprocess.run(driver.command, capture_output=True, text=True)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "pools[0].size: '20GB' is not a size. Write it like 20Gi" in line


def test_changes_apply_and_a_bad_file_keeps_the_old_one(start_driver, disk):
    driver = start_driver([file_pool(disk / "a", size="100Mi")])
    volume = driver.create()
    driver.write_pools(
        [file_pool(disk / "a", size="200Mi"), file_pool(disk / "b", "b", size="50Mi")]
    )
    until(lambda: driver.free() == 200 * MiB - volume.size and driver.free("b") == 50 * MiB)

    for pools, complaint in [
        ("pools: [", "not valid YAML"),
        ([file_pool(disk / "moved")], "holds volumes"),
    ]:
        driver.write_pools(pools)
        until(lambda complaint=complaint: complaint in driver.report().complaint)
        assert driver.free("b") == 50 * MiB
    driver.write_pools([file_pool(disk / "a", size="200Mi")])
    until(lambda: not driver.report().complaint and not driver.pool("b"))


def test_removing_a_pool_deletes_nothing(start_driver, disk):
    pools = [file_pool(disk / "a")]
    driver = start_driver(pools)
    volume = driver.create()
    driver.write_pools([])
    until(lambda: "no longer in the pools file" in driver.pool().message)
    with refused(Code.RESOURCE_EXHAUSTED, "no longer in the pools file"):
        driver.create()
    with volume.mounted() as path:
        (path / "note").write_text("kept")

    driver.restart()
    with refused(Code.UNAVAILABLE, "Put the pool back"):
        volume.delete()
    driver.write_pools(pools)
    until(lambda: driver.volume_ids() == [volume.id] and driver.pool().healthy)
    with volume.mounted() as path:
        assert (path / "note").read_text() == "kept"


def test_a_renamed_pool_keeps_its_volumes(start_driver, disk):
    driver = start_driver([file_pool(disk / "a")])
    volume = driver.create()
    driver.write_pools([file_pool(disk / "a", "renamed")])
    until(lambda: driver.pool("renamed"))
    driver.restart()
    assert volume.stage().publish().is_mount()


def test_node_selectors_pick_the_pools(start_driver, disk):
    pools = [
        file_pool(disk / "ssd", size="100Mi", nodeSelector={"disk": "ssd"}),
        file_pool(disk / "hdd", size="200Mi", nodeSelector={"disk": "hdd"}),
        file_pool(disk / "far", "far", nodeSelector={"rack": "9"}),
    ]
    driver = start_driver(pools, "--node-label", "disk=hdd")
    assert driver.free() == 200 * MiB
    with refused(Code.RESOURCE_EXHAUSTED, "nodeSelector"):
        driver.create(pool="far")
    assert [path.name for path in disk.iterdir()] == ["hdd"]
