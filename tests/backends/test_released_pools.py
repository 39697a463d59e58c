"""Pools that the first release wrote open whole, and get their identities.

Each archive in `released/` is the image of a disk that `moorage driver` of commit ad24fb4 filled.
It made the ext4 volume pvc-1 for the claim shop/orders, and wrote `monday` to its file `note`.
Where the pool takes snapshots it then took snapshot-1. Last, it wrote `tuesday` there.
"""

import json
from pathlib import Path

import pytest

from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.driver import Volume

ARCHIVES = Path(__file__).parent / "released"


def plug_in(home, kind):
    disks.run("tar", "-xf", ARCHIVES / f"{kind}.tar.xz", "-C", home)
    link = disks.make_device(home / f"{kind}.dev")
    if kind == "disk":
        return {"type": "disk", "devices": [str(link)]}
    if kind in ("thick", "thin"):
        group = {"volumeGroup": f"released-{kind}", "thin": kind == "thin"}
        return {"type": "lvm", "devices": [str(link)], **group}
    (home / kind).mkdir()
    options = "prjquota" if kind == "xfs" else "defaults"
    disks.run("mount", "-o", options, link.resolve(), home / kind)
    return {"type": "file" if kind == "file" else "directory", "path": f"{home}/{kind}/pool"}


@pytest.mark.parametrize(
    "kind",
    [
        *("file", "btrfs", "disk"),
        *(pytest.param(kind, marks=pytest.mark.guest) for kind in ("thick", "thin", "xfs")),
    ],
)
def test_volumes_and_snapshots_are_all_there(start_driver, home, kind):
    driver = start_driver([{"name": "default", **plug_in(home, kind)}])
    driver.wait_until_open()

    pool = driver.pool()
    (stored,) = pool.volumes
    assert (stored.id, stored.size_bytes, pool.message) == ("v1:default:pvc-1", 16 * MiB, "")
    assert (stored.claim_namespace, stored.claim_name, stored.delivered) == ("shop", "orders", True)
    registry = json.loads((driver.kubelet_dir / "plugins/csi.moorage.dev/pools.json").read_text())
    assert list(registry["pools"][0]["holds"]) == [stored.storage_id]
    with Volume(driver, stored.id, stored.size_bytes, "ext4").mounted() as path:
        assert (path / "note").read_text() == "tuesday"
    if kind not in ("disk", "xfs"):
        (snapshot,) = driver.call("ListSnapshots").entries
        with driver.create(16 * MiB, source=snapshot.snapshot).mounted() as path:
            assert (path / "note").read_text() == "monday"
