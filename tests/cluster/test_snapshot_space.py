"""What users see when a pool gives a snapshot up."""

from tests.support.api import annotations
from tests.support.cluster import from_snapshot
from tests.support.waiting import until


def test_a_snapshot_that_is_given_up_says_so_and_restores_nothing(cluster):
    cluster.add_pools("node-1", snapshotSpace="16Mi")
    until(lambda: cluster.pool("node-1").get("snapshotSpaceBytes"))
    cluster.claim("data", volumeMode="Block")
    cluster.running(cluster.pod("db", "data", node="node-1"))
    overwrite = "dd if=/dev/urandom of=/data bs=1M conv=fsync count="
    cluster.sh("db", f"{overwrite}32")
    cluster.ready(cluster.snapshot("monday", "data"))
    cluster.sh("db", f"{overwrite}12")
    until(lambda: "snapshotSpace holds 12Mi of 16Mi" in cluster.pool("node-1")["message"])
    assert " 12Mi " in cluster.moorage("snapshots")

    cluster.ready(cluster.snapshot("tuesday", "data"))
    cluster.sh("db", f"{overwrite}4")
    cluster.event("monday", "gave it up")
    assert "moorage.dev/given-up" in annotations(cluster.get("snapshot", "monday"))
    assert "moorage.dev/given-up" not in annotations(cluster.get("snapshot", "tuesday"))
    assert "gave it up" in cluster.moorage("explain", "snapshot/monday")
    assert "GivenUp" in cluster.moorage("snapshots")
    assert 'moorage_snapshots_given_up_total{pool="default"} 1' in cluster.metrics("node-1")
    cluster.claim("back", volumeMode="Block", **from_snapshot("monday"))
    cluster.pod("reader", "back")
    cluster.event("back", "gave it up")
    cluster.add_pools("node-1")  # or the pool would never be all free
