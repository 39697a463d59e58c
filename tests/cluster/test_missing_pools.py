"""A pool's disk that fails to mount, is lost for good, or moves to another node."""

import shutil

from moorage.sandbox.node import POOL_PATH
from tests.support.api import labels, name_of
from tests.support.cluster import NODE_LABEL, from_snapshot, node_of
from tests.support.repairs import SPARE, SpareDisk, orphans, problems, wait_until_delivered
from tests.support.waiting import until

REGISTRY = "/var/lib/kubelet/plugins/csi.moorage.dev/pools.json"


def fill(cluster, disk, node):
    """The PV of the claim `data`, which holds a note and has the snapshot `backup`."""
    cluster.claim("data", storage_class=disk.storage_class)
    cluster.running(cluster.pod("app", "data", node=node))
    cluster.sh("app", "echo precious > /data/note")
    cluster.ready(cluster.snapshot("backup", "data"))
    cluster.remove("pod", "app")
    until(lambda: "spare/volumes" not in cluster.sandbox.exec(node, "losetup"), what="the unstage")
    return name_of(cluster.bound("data"))


def wait_until_missing(cluster, node):
    until(lambda: f"forget-pool {node}/spare" in cluster.pool(node, "spare").get("message", ""))
    assert not cluster.pool(node, "spare")["healthy"]


def test_a_pool_that_failed_to_mount_deletes_nothing_until_its_disk_is_back(cluster, admin):
    disk, machine = SpareDisk(cluster, "node-1"), cluster.sandbox.machine("node-1")
    volume = fill(cluster, disk, "node-1")
    assert "is missing nothing" in admin.fails("forget-pool", "node-1/spare", "--yes")
    cluster.remove("snapshot", "backup")

    with disk.unmounted("node-1"):
        machine.path(REGISTRY).unlink()  # so that only its PV tells of it
    wait_until_missing(cluster, "node-1")
    assert list(machine.path(SPARE).iterdir()) == []
    assert f"Pool spare is missing the data of {cluster.namespace}/data" in problems(admin)
    assert "Pool spare is unhealthy" in problems(admin)
    assert "forget-pool node-1/spare" in admin("explain", "data", "-n", cluster.namespace)
    cluster.claim("new", storage_class=disk.storage_class, node="node-1")
    cluster.event("new", "pool spare is unhealthy")
    cluster.remove("pvc", "data", "new")
    cluster.event(volume, "Check that its disk is mounted", namespace="default")

    disk.mount("node-1")
    until(lambda: not cluster.get("pv", volume))
    assert list(machine.path(SPARE).glob("*/*")) == []


def test_forget_pool_gives_up_a_lost_disk_whose_volumes_return_as_orphans(cluster, admin):
    disk = SpareDisk(cluster, "node-2")
    volume = fill(cluster, disk, "node-2")
    snapshot = cluster.ready("backup")["status"]["snapshotHandle"].rpartition(":")[2]
    cluster.claim("unharmed", node="node-2")
    other = name_of(cluster.bound("unharmed"))
    with disk.unmounted("node-2"):  # as a cloud's NVMe comes back from a stop
        disk.format("node-2", "spare-blank")
        disk.mount("node-2", "spare-blank")
    wait_until_missing(cluster, "node-2")
    cluster.pod("app", "data")
    cluster.event("app", "forget-pool node-2/spare")

    assert "NODE/POOL" in admin.fails("forget-pool", "node-2")
    assert "Did you mean spare?" in admin.fails("forget-pool", "node-2/spar")
    assert len(admin.json("forget-pool", "node-2/spare", "--dry-run")["steps"]) == 4
    admin.fails("forget-pool", "node-2/spare", answer="n\n")
    assert not cluster.get("pvc", "data")["metadata"].get("deletionTimestamp")
    admin("forget-pool", "node-2/spare", answer="y\n")

    until(lambda: list(map(name_of, cluster.list("pv"))) == [other])
    until(lambda: not any(map(cluster.list, ("pod", "snapshot", "content"))))
    until(lambda: cluster.pool("node-2", "spare")["healthy"])
    assert problems(admin) == ""
    cluster.claim("data", storage_class=disk.storage_class, node="node-2")
    fresh = name_of(cluster.bound("data"))
    cluster.remove("pvc", "data")
    until(lambda: not cluster.get("pv", fresh))

    disk.mount("node-2")
    admin("orphans", "delete", *orphans(admin, volume, snapshot), "--yes")


def test_a_disk_that_moves_to_another_node_takes_its_claims_along(cluster, admin):
    disk, old = SpareDisk(cluster, "node-3", "node-1"), cluster.sandbox.nodes["node-3"]
    volume = fill(cluster, disk, "node-3")
    before = cluster.get("pvc", "data")["metadata"]["uid"]

    with disk.unmounted("node-3"), cluster.stopped(old.kubelet):
        cluster.remove("node", "node-3")
        disk.image("node-3").rename(disk.image("node-1"))
        disk.mount("node-1")
        cluster.pod("app", "data")
        until(lambda: "node-1: Pool spare has moved here from node-3" in problems(admin))
        assert "moorage recover" in admin("explain", "data", "-n", cluster.namespace)
        assert "node-1 now has the data" in admin.fails("forget-node", "node-3", "--yes")
        assert "Run `moorage recover` first" in admin.fails("orphans", "delete", volume, "--yes")

        admin("recover")

        assert cluster.running("app") == "node-1"
        assert cluster.sh("app", "cat /data/note") == "precious"
        moved = cluster.bound("data")
        assert (name_of(moved), node_of(moved), moved["spec"]["claimRef"]["uid"]) == (
            volume,
            "node-1",
            before,
        )
        assert moved["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        assert labels(cluster.ready("backup"))[NODE_LABEL] == "node-1"
        cluster.event("data", "no data was lost")
        cluster.claim("restored", storage_class=disk.storage_class, **from_snapshot("backup"))
        cluster.running(cluster.pod("reader", "restored", node="node-1"))
        assert cluster.sh("reader", "cat /restored/note") == "precious"
        assert "nothing to do" in admin("recover") + admin("forget-node", "node-3", "--yes")

    old.wait_until_volumes_can_be_made()
    old.wait_until_ready()
    wait_until_missing(cluster, "node-3")
    assert len(admin.json("forget-pool", "node-3/spare", "--yes")["steps"]) == 1
    assert node_of(cluster.bound("data")) == "node-1"


def test_recover_refuses_a_pool_that_two_live_nodes_report(cluster, admin):
    disk = SpareDisk(cluster, "node-1", "node-2")
    cluster.claim("data", storage_class=disk.storage_class, node="node-1")
    volume = name_of(cluster.bound("data"))
    wait_until_delivered(cluster, "node-1", volume, SPARE)
    with disk.unmounted("node-1"):
        shutil.copy(disk.image("node-1"), disk.image("node-2"))
        disk.mount("node-1")
    disk.mount("node-2")

    until(lambda: "node-1/spare and node-2/spare are the same pool" in problems(admin))
    assert "are the same pool" in admin.fails("recover")
    assert node_of(cluster.bound("data")) == "node-1"
    admin("orphans", "delete", volume, "--node", "node-2", "--yes")


def test_a_volume_of_the_same_name_on_another_node_is_not_taken_for_a_moved_one(cluster, admin):
    """As after etcd is restored, when a claim that is pending again is placed elsewhere."""
    cluster.claim("data", node="node-1")
    original = cluster.bound("data")
    wait_until_delivered(cluster, "node-1", name_of(original))
    cluster.patch("pv", name_of(original), spec={"persistentVolumeReclaimPolicy": "Retain"})
    cluster.remove("pvc", "data")
    cluster.remove("pv", name_of(original))
    spec = {
        key: original["spec"][key] for key in ("accessModes", "capacity", "csi", "nodeAffinity")
    }
    spec["csi"]["volumeAttributes"]["storageId"] = "of-another-pool"
    spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] = [
        "gone"
    ]
    cluster.create("pv", "twin", spec=spec)
    until(lambda: labels(cluster.get("pv", "twin")))
    orphans(admin, name_of(original))

    assert problems(admin) == ""
    assert admin.json("forget-node", "gone", "--yes")["steps"] == ["Delete the PV twin."]
    admin("orphans", "delete", name_of(original), "--yes")


def test_a_dead_agents_pools_are_not_shown_as_healthy(cluster, admin):
    def health():
        return {row["node"]: row["healthy"] for row in admin.items("status")}

    lease = ("lease", "moorage-node-node-2", "moorage")
    until(lambda: all(health().values()))
    with cluster.stopped(cluster.agent("node-2")):
        cluster.patch(*lease, spec={"leaseDurationSeconds": 1})  # rather than wait for 30
        until(lambda: health() == {"node-1": True, "node-2": False, "node-3": True})
        assert "Unhealthy: Its agent was last heard from" in admin("status")
        assert "node-2: Its agent was last heard from" in problems(admin)
        assert "Only a live agent" in admin.fails("forget-pool", "node-2/default", "--yes")
    until(lambda: all(health().values()))


def test_doctor_and_the_claim_tell_of_data_that_was_removed_by_hand(cluster, admin):
    cluster.claim("data")
    cluster.running(cluster.pod("app", "data", node="node-3"))
    volume, machine = name_of(cluster.bound("data")), cluster.sandbox.machine("node-3")
    machine.path(f"{POOL_PATH}/volumes/{volume}.img").unlink()

    cluster.event("data", f"The data of {volume} is missing")
    assert f"node-3: Pool default is missing the data of {cluster.namespace}/data" in problems(
        admin
    )
    cluster.remove("pod", "app")
    until(lambda: volume not in machine.run("losetup"))
