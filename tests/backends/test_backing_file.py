"""A thin pool on a file of an ext4, which has no reflinks. `test_power_cut` reboots one."""

import pytest

from moorage.pools.backend import Missing
from moorage.util.errors import Unavailable, WrongState
from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.backends import open_backend
from tests.support.waiting import until


def pool_on(home, size, name="thin.img"):
    if not (home / "disk").exists():
        disks.make_filesystem(home / "disk", 256 * MiB, "ext4")
    fields = {"name": "default", "type": "lvm", "volumeGroup": "backed", "thin": True}
    return fields | {"backingFile": str(home / "disk/moorage" / name), "size": size}


@pytest.mark.guest
@pytest.mark.long
def test_it_has_instant_snapshots_stays_allocated_and_can_be_enlarged(start_driver, home):
    driver, file = start_driver([pool_on(home, "96Mi")]), home / "disk/moorage/thin.img"
    driver.wait_until_open()
    free, volume = driver.free(), driver.create(16 * MiB, parameters={"sectorSize": "512"})
    with volume.mounted() as path:
        (path / "note").write_text("then")
        snapshot = volume.snapshot()
        (path / "note").write_text("now")
    volume.delete()
    assert disks.allocated(file) >= file.stat().st_size == 96 * MiB

    driver.write_pools([pool_on(home, "1Gi")])
    until(lambda: "must stay free" in driver.pool().message)
    assert driver.pool().healthy
    driver.write_pools([pool_on(home, "160Mi")])
    until(lambda: driver.free() == free - volume.size + 64 * MiB)
    with driver.create(16 * MiB, source=snapshot).mounted() as path:
        assert (path / "note").read_text() == "then"

    driver.kill()
    file.rename(file.with_name("away"))
    driver.start()
    until(lambda: "thin.img is gone" in driver.pool().message)
    assert not file.exists()
    file.with_name("away").rename(file)
    until(lambda: driver.snapshot_ids() == [snapshot.snapshot_id])


@pytest.mark.root
def test_a_file_that_holds_data_or_that_would_fill_its_disk_is_not_taken(home):
    with pytest.raises(Unavailable, match="needs 1Gi more") as caught:
        open_backend(home, pool_on(home, "1Gi")).__enter__()
    assert not isinstance(caught.value, Missing)

    (home / "disk/moorage/precious").write_bytes(content := b"no signature" * 1000)
    with pytest.raises(WrongState, match="holds data"):
        open_backend(home, pool_on(home, "64Mi", "precious")).__enter__()
    assert (home / "disk/moorage/precious").read_bytes() == content
    assert disks.loops_under(home / "disk") == []
