"""The admin commands that change things. tests/install has `recover` after etcd is really lost."""

from moorage.util.quantity import MiB
from tests.support.api import name_of
from tests.support.cluster import node_of
from tests.support.repairs import orphans, wait_until_delivered
from tests.support.waiting import until


def abandon(cluster, claim, storage_class, node, **spec):
    """Leave a delivered volume on the node, with neither claim nor PV."""
    cluster.claim(claim, storage_class=storage_class, node=node, **spec)
    volume = name_of(cluster.bound(claim))
    wait_until_delivered(cluster, node, volume)
    cluster.remove("pvc", claim)
    cluster.remove("pv", volume)
    return volume


def test_a_retained_volume_is_listed_then_adopted_or_deleted_on_request(cluster, admin, keep):
    for claim in ("wanted", "unwanted"):
        cluster.claim(claim, storage_class=keep, node="node-1")
    wanted, unwanted = (name_of(cluster.bound(claim)) for claim in ("wanted", "unwanted"))
    assert "is not an orphan" in admin.fails("orphans", "delete", wanted, "--yes")
    cluster.remove("pvc", "wanted", "unwanted")
    assert orphans(admin, wanted, unwanted)[wanted]["claim"] == "wanted"

    assert f"Did you mean {wanted}?" in admin.fails("orphans", "adopt", "wanted")
    assert "Did you mean default?" in admin.fails("orphans", "adopt", wanted, "-n", "defualt")
    admin("orphans", "adopt", wanted, "--as", "renamed")
    cluster.claim("renamed", storage_class=keep)
    assert name_of(cluster.bound("renamed")) == wanted

    assert f"Destroy the volume {unwanted}" in admin("orphans", "delete", unwanted, "--dry-run")
    assert "Nothing was changed" in admin.fails("orphans", "delete", unwanted, answer="n\n")
    admin.fails("orphans", "delete", unwanted, answer="")
    assert cluster.get("pv", unwanted)["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    admin("orphans", "delete", unwanted, answer="y\n")
    assert cluster.on_disk() == [f"{wanted}.img", f"{wanted}.json"]


def test_a_snapshot_with_no_object_is_adopted_or_deleted(cluster, admin):
    cluster.claim("data", node="node-2")
    cluster.bound("data")
    content = cluster.ready(cluster.snapshot("lost", "data"))
    handle = content["status"]["snapshotHandle"]
    name = handle.rpartition(":")[2]

    def lose(snapshot, content):
        cluster.patch("content", name_of(content), spec={"deletionPolicy": "Retain"})
        cluster.remove("snapshot", snapshot)
        cluster.remove("content", name_of(content))
        assert orphans(admin, name)[name]["kind"] == "snapshot"

    lose("lost", content)
    assert "snapshot default/it of" in admin("orphans", "adopt", name, "--as", "it", "--dry-run")
    admin("orphans", "adopt", name, "-n", cluster.namespace, "--as", "found")
    adopted = cluster.ready("found")
    assert adopted["status"]["snapshotHandle"] == handle
    assert adopted["spec"]["sourceVolumeMode"] == "Filesystem"
    orphans(admin)

    lose("found", adopted)
    admin("orphans", "delete", name, "--yes")
    assert not [file for file in cluster.on_disk() if name in file]


def test_recover_refuses_to_choose_between_two_volumes_of_one_name(cluster, admin, keep):
    first, second = (abandon(cluster, "twice", keep, node) for node in ("node-1", "node-2"))
    raw = abandon(cluster, "raw", keep, "node-3", volumeMode="Block")
    orphans(admin, first, second, raw)

    assert f"Reserve {raw}" in admin.fails("recover", "--dry-run")
    assert cluster.list("pv") == []
    said = admin.fails("recover")
    assert all(word in said for word in ("2 volumes were made for", first, second))
    (volume,) = cluster.list("pv")
    assert (name_of(volume), node_of(volume)) == (raw, "node-3")
    assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"

    cluster.claim("raw", 64 * MiB, storage_class=keep, volumeMode="Block")
    assert "at most 32Mi, Block" in admin("explain", "pvc/raw", "-n", cluster.namespace)
    cluster.remove("pvc", "raw")
    cluster.claim("raw", storage_class=keep, volumeMode="Block")
    assert name_of(cluster.bound("raw")) == raw

    admin("orphans", "adopt", second)
    said = admin.fails("recover", "--dry-run")
    assert f"has the PV {second}" in said
    assert "nothing to do" not in said
    cluster.claim("twice", storage_class=keep)
    assert name_of(cluster.bound("twice")) == second
    admin("orphans", "delete", first, "--yes")
    assert cluster.on_disk("node-1") == []


def test_recover_waits_for_a_node_that_may_hold_another_volume_of_the_name(cluster, admin, keep):
    volume = abandon(cluster, "data", keep, "node-1")
    orphans(admin, volume)
    cluster.create("node", "silent", spec={"unschedulable": True})
    cluster.undo.callback(cluster.delete, "node", "silent")

    assert "Not every pool can be read on silent" in admin.fails("recover")
    assert cluster.list("pv") == []
    admin("recover", "--skip-unread", "--access-mode", "ReadOnlyMany")
    cluster.claim("data", storage_class=keep, accessModes=["ReadOnlyMany"])
    assert name_of(cluster.bound("data")) == volume


def test_forget_node_releases_a_dead_nodes_objects_and_no_data(cluster, admin):
    node = cluster.sandbox.nodes["node-3"]
    cluster.claim("data", node="node-3")
    cluster.claim("elsewhere", node="node-1")
    volume, other = (name_of(cluster.bound(claim)) for claim in ("data", "elsewhere"))
    snapshot = cluster.ready(cluster.snapshot("backup", "data"))["status"]["snapshotHandle"]
    wait_until_delivered(cluster, "node-3", volume)
    assert "still in the cluster" in admin.fails("forget-node", "node-3", "--yes")

    with cluster.stopped(node.kubelet, node.agent):
        cluster.claim("waiting", node="node-3")
        until(lambda: "admitted to node-3" in admin("explain", "waiting", "-n", cluster.namespace))
        cluster.remove("node", "node-3")
        assert "forget-node node-3" in admin("explain", "data", "-n", cluster.namespace)
        assert "Did you mean node-3?" in admin.fails("forget-node", "nod-3", "--yes")
        (row,) = admin.items("volumes", "-A", "--node", "node-3")
        assert row["status"] == "NodeGone"
        assert len(admin.json("forget-node", "node-3", "--dry-run")["steps"]) == 3
        assert not cluster.get("pvc", "data")["metadata"].get("deletionTimestamp")

        admin("forget-node", "node-3", answer="y\n")

        until(lambda: list(map(name_of, cluster.list("pv"))) == [other])
        until(lambda: not cluster.list("snapshot") and not cluster.list("content"))
        assert list(map(name_of, cluster.list("pvc"))) == ["elsewhere", "waiting"]
        assert cluster.selected_node("waiting") is None

    node.wait_until_volumes_can_be_made()
    node.wait_until_ready()
    admin("orphans", "delete", *orphans(admin, volume, snapshot.rpartition(":")[2]), "--yes")
