"""Group snapshots, and one pod's clones, of volumes that are written in a strict order."""

import dataclasses

from moorage.sandbox.plan import CONTROL_PLANE
from tests.support.api import name_of
from tests.support.cluster import DRIVER, from_claim, from_snapshot
from tests.support.programs import KUBECONFIG, Programs, needs_upstream
from tests.support.waiting import until

CLAIMS = ("wal", "data")
# Each number is durable in the first volume before it is written to the second.
WRITER = """trap exit TERM; n=0; while :; do n=$((n + 1))
    for volume in wal data; do echo $n >> /$volume/log; fsync /$volume/log; done; done"""


def busy_database(cluster, nodes=("node-1", "node-1")):
    for claim, node in zip(CLAIMS, nodes, strict=True):
        cluster.claim(claim, node=node, metadata={"labels": {"app": "db"}})
        cluster.bound(claim)
    if len(set(nodes)) == 1:
        cluster.running(cluster.pod("db", *CLAIMS, script=WRITER))
        until(lambda: cluster.sh("db", "cat /data/log 2>/dev/null; true"))


def check_order(cluster, name, sources, node):
    claims = [f"{name}-{claim}" for claim in CLAIMS]
    for claim, source in zip(claims, sources, strict=True):
        cluster.claim(claim, **source)
    cluster.running(cluster.pod(name, *claims, node=node))
    wal, data = (int(cluster.sh(name, f"tail -n 1 /{claim}/log")) for claim in claims)
    assert wal - data in (0, 1)


def snapshot_restore_and_delete(cluster):
    busy_database(cluster)
    members = cluster.members(cluster.group_snapshot("nightly", app="db"))
    assert cluster.current_pool("node-1")["orphans"] == []
    check_order(cluster, "restored", [from_snapshot(members[claim]) for claim in CLAIMS], "node-2")

    cluster.delete("snapshot", members["wal"])
    cluster.event(members["wal"], "group")
    assert len(cluster.current_pool("node-1")["snapshots"]) == 2
    cluster.remove("group", "nightly")
    until(lambda: not any(map(cluster.list, ("snapshot", "content", "groupcontent"))))
    until(lambda: not cluster.pool("node-1")["snapshots"])


def test_a_group_snapshot_restores_in_order_and_is_deleted_whole(cluster):
    snapshot_restore_and_delete(cluster)


@needs_upstream("snapshot-controller")
def test_group_snapshots_work_behind_upstreams_controller(cluster):
    binding = cluster.sandbox.control_plane.controller
    argv = [word for word in binding.argv if word != "--bind-snapshots"]
    binding.stop()
    dataclasses.replace(binding, argv=argv).start()
    cluster.undo.callback(binding.restart)
    flags = f"--kubeconfig={KUBECONFIG}", "--feature-gates=CSIVolumeGroupSnapshot=true"
    Programs(cluster).upstream(CONTROL_PLANE, "snapshot-controller", *flags)
    snapshot_restore_and_delete(cluster)


def test_one_pods_clones_are_of_one_instant_on_any_node(cluster):
    busy_database(cluster)
    for node in ("node-1", "node-2"):
        check_order(cluster, node, list(map(from_claim, CLAIMS)), node)
    until(lambda: not cluster.pool("node-1")["snapshots"])


def test_a_group_that_cannot_be_taken_says_why_and_can_be_deleted(cluster):
    busy_database(cluster, ("node-1", "node-2"))
    cluster.group_snapshot("apart", app="db")
    cluster.group_snapshot("empty", app="none")
    cluster.event("apart", "one node", "data is on node-2, wal is on node-1")
    cluster.event("empty", "matches no claim")
    assert "one node" in cluster.get("group", "apart")["status"]["error"]["message"]
    cluster.remove("group", "apart", "empty")
    assert cluster.list("groupcontent") == []


def test_a_retained_group_is_bound_again_by_its_handles(cluster):
    busy_database(cluster)
    cluster.create("groupclass", "kept", driver=DRIVER, deletionPolicy="Retain")
    cluster.undo.callback(cluster.delete, "groupclass", "kept")
    cluster.members(cluster.group_snapshot("first", "kept", app="db"))
    (status,) = (one["status"] for one in cluster.list("groupcontent"))
    cluster.remove("group", "first")
    for kind in ("groupcontent", "content"):
        cluster.remove(kind, *map(name_of, cluster.list(kind)))
    until(lambda: len(cluster.pool("node-1")["orphans"]) == 2)

    handles = {
        "volumeGroupSnapshotHandle": status["volumeGroupSnapshotHandle"],
        "volumeSnapshotHandles": [m["snapshotHandle"] for m in status["volumeSnapshotInfoList"]],
    }
    spec = {
        "driver": DRIVER,
        "deletionPolicy": "Delete",
        "source": {"groupSnapshotHandles": handles},
    }
    spec["volumeGroupSnapshotRef"] = {"namespace": cluster.namespace, "name": "again"}
    cluster.create("groupcontent", "again", spec=spec)
    cluster.create("group", "again", spec={"source": {"volumeGroupSnapshotContentName": "again"}})
    until(lambda: cluster.get("group", "again").get("status", {}).get("readyToUse"))
    cluster.remove("group", "again")
    until(lambda: not cluster.pool("node-1")["snapshots"])
