"""Snapshots, restores and clones, with Moorage binding them itself."""

from moorage.util.quantity import MiB
from tests.support.api import annotations, finalizers, labels, name_of
from tests.support.cluster import DRIVER, NODE_LABEL, from_claim, from_snapshot, prefer
from tests.support.waiting import until

PREFIX = "snapshot.storage.kubernetes.io/"


def written(cluster, node="node-1", storage_class="ext4"):
    """A claim named source, in use on the node, that holds a note."""
    cluster.claim("source", storage_class=storage_class)
    cluster.running(cluster.pod("source", "source", node=node))
    cluster.sh("source", "echo first > /source/note")


def error_of(cluster, snapshot):
    status = until(lambda: cluster.get("snapshot", snapshot).get("status", {}).get("error"))
    return status["message"]


def test_a_restore_has_the_data_of_its_moment_and_outlives_its_source(cluster):
    written(cluster, storage_class="moorage")
    content = cluster.ready(cluster.snapshot("backup", "source"))
    assert labels(content) == {NODE_LABEL: "node-1", f"{PREFIX}managed-by": "node-1"}
    assert cluster.get("snapshot", "backup")["status"]["restoreSize"] == "300Mi"
    cluster.sh("source", "echo second > /source/note")

    # Larger, in a class that names another filesystem, and beside its busy source.
    cluster.claim("larger", "600Mi", **from_snapshot("backup"))
    cluster.running(cluster.pod("beside", "source", "larger"))
    assert cluster.sh("beside", "cat /larger/note /source/note") == "first\nsecond"
    assert int(cluster.sh("beside", "df -k /larger | awk 'NR==2 {print $2}'")) * 1024 > 500 * MiB

    cluster.remove("pod", "source", "beside")
    cluster.remove("pvc", "source", "larger")
    until(lambda: not cluster.list("pv"))
    cluster.claim("later", "300Mi", **from_snapshot("backup"))
    cluster.running(cluster.pod("later", "later", node="node-1"))
    assert cluster.sh("later", "cat /later/note") == "first"


def test_restores_and_clones_run_on_the_sources_node_though_their_pods_prefer_another(cluster):
    written(cluster, "node-2")
    cluster.ready(cluster.snapshot("backup", "source"))
    pods = []
    for index in range(10):
        scheduler = "moorage-scheduler" if index % 2 else "default-scheduler"
        for kind, source in [("restore", from_snapshot("backup")), ("clone", from_claim("source"))]:
            name = name_of(cluster.claim(f"{kind}-{index}", **source))
            script = f"grep -q first /{name}/note"
            spec = {
                "affinity": prefer("node-3"),
                "schedulerName": scheduler,
                "restartPolicy": "Never",
            }
            pods.append(cluster.pod(name, name, script=script, **spec))
    until(
        lambda: all(cluster.get("pod", pod)["status"]["phase"] == "Succeeded" for pod in pods), 120
    )
    assert {cluster.get("pod", pod)["spec"]["nodeName"] for pod in pods} == {"node-2"}


def test_a_restore_that_cannot_run_on_the_sources_node_says_why_and_holds_its_source(cluster):
    cluster.claim("source", node="node-1")
    cluster.bound("source")
    cluster.ready(cluster.snapshot("backup", "source"))
    only_there = cluster.storage_class({"restore": "source-only"})
    cluster.cordon("node-1")
    cluster.claim("restore", storage_class=only_there, **from_snapshot("backup"))
    cluster.claim("clone", storage_class=only_there, **from_claim("source"))
    cluster.pod("app", "restore", "clone")
    cluster.event("restore", "node-1: it is cordoned", "is on node-1")

    until(lambda: any("cloning" in name for name in finalizers(cluster.get("pvc", "source"))))
    cluster.delete("pvc", "source")
    cluster.delete("snapshot", "backup")
    cluster.event("backup", "stays until the claim restore")
    cluster.patch("node", "node-1", spec={"unschedulable": None})
    assert cluster.running("app") == "node-1"
    until(lambda: not cluster.get("pvc", "source") and not cluster.get("snapshot", "backup"))


def test_raw_volumes_restore_and_only_an_admin_can_change_the_mode(cluster):
    cluster.claim("raw", volumeMode="Block")
    written(cluster)
    cluster.running(cluster.pod("raw", "raw", node="node-1"))
    cluster.sh("raw", "echo bytes | dd of=/raw conv=fsync")
    cluster.ready(cluster.snapshot("of-raw", "raw"))
    content = cluster.ready(cluster.snapshot("of-files", "source"))

    cluster.claim("small", "16Mi", volumeMode="Block", **from_snapshot("of-raw"))
    cluster.event("small", "needs 32Mi", "make it again with at least")
    cluster.claim("same", volumeMode="Block", **from_snapshot("of-raw"))
    cluster.claim("changed", volumeMode="Block", **from_snapshot("of-files"))
    cluster.pod("app", "same", "changed", node="node-1")
    cluster.event("changed", "with volumeMode Filesystem", "allow-volume-mode-change")
    allowed = {"annotations": {f"{PREFIX}allow-volume-mode-change": "true"}}
    cluster.patch("content", name_of(content), metadata=allowed)
    cluster.running("app")
    assert cluster.sh("app", "head -c 5 /same") == "bytes"
    assert cluster.sh("app", "od -An -tx1 -j1080 -N2 /changed") == "53 ef", "ext4's magic number"


def test_a_retained_snapshot_comes_back_through_a_pre_provisioned_content(cluster):
    default = {"annotations": {f"{PREFIX}is-default-class": "true"}}
    written(cluster, "node-3")
    cluster.snapshot("kept", "source", snapshot_class=None)
    assert "0 default VolumeSnapshotClasses" in error_of(cluster, "kept")
    cluster.create(
        "snapshotclass", "retain", metadata=default, driver=DRIVER, deletionPolicy="Retain"
    )
    cluster.undo.callback(cluster.delete, "snapshotclass", "retain")
    content = cluster.ready("kept")
    assert "error" not in cluster.get("snapshot", "kept")["status"]
    handle = content["status"]["snapshotHandle"]
    cluster.remove("snapshot", "kept")
    assert f"{PREFIX}volumesnapshot-being-deleted" in annotations(
        cluster.get("content", name_of(content))
    )
    cluster.remove("content", name_of(content))

    cluster.ready_made_snapshot("unknown", "v1:default:snapshot-nowhere", "Retain")
    assert (
        labels(cluster.ready(cluster.ready_made_snapshot("found", handle)))[NODE_LABEL] == "node-3"
    )
    cluster.claim("restore", **from_snapshot("found"))
    cluster.running(cluster.pod("app", "restore", node="node-3"))
    assert cluster.sh("app", "cat /restore/note") == "first"
    assert "No node reports" in error_of(cluster, "unknown")
    cluster.remove("snapshot", "unknown")
    cluster.remove("content", "unknown")


def test_a_snapshot_waits_for_its_node_and_for_room_and_holds_its_source_meanwhile(cluster):
    cluster.claim("source", "600Mi", node="node-1")
    cluster.bound("source")
    cluster.leave_free("node-1", 100 * MiB)
    with cluster.stopped(cluster.agent("node-1")):
        cluster.snapshot("backup", "source")
        until(
            lambda: f"{PREFIX}pvc-as-source-protection" in finalizers(cluster.get("pvc", "source"))
        )
        cluster.delete("pvc", "source")
    assert "100Mi free" in error_of(cluster, "backup")
    cluster.snapshot("typo", "sorce")
    assert "sorce doesn't exist" in error_of(cluster, "typo")
    cluster.delete("pvc", "filler-node-1")
    cluster.ready("backup")
    until(lambda: not cluster.get("pvc", "source"))
