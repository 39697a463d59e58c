"""`moorage move`, `moorage drain` and the VolumeMove, under running pods."""

import pytest

from tests.support import writers
from tests.support.api import name_of
from tests.support.cluster import from_snapshot, node_of
from tests.support.waiting import until


@pytest.fixture
def moorage(cluster, admin):
    return lambda *words, code=0: (admin.fails if code else admin)(*words, "-n", cluster.namespace)


def others(cluster, node):
    return [one for one in cluster.nodes if one != node]


def second_pool(cluster, node, **settings):
    pool = {"name": "other", "type": "file", "path": "/var/lib/moorage/other", "size": "256Mi"}
    cluster.add_pools(node, pool | settings)
    until(lambda: (found := cluster.pool(node, "other")) and found["healthy"])


def test_a_pods_claims_move_together_and_its_snapshots_still_restore_and_roll_back(
    cluster, moorage
):
    (writer,) = writers.stateful_set(cluster)
    source, target = writer.node, others(cluster, writer.node)[1]
    cluster.sh("db-0", "echo old > /data/note")
    cluster.ready(cluster.snapshot("nightly", "data-db-0"))
    cluster.sh("db-0", "echo new > /data/note")
    plan = moorage("move", "pvc/data-db-0", "--to", f"node/{target}", "--dry-run")
    assert f"data-db-0 (32Mi), wal-db-0 (32Mi) from {source} to pool default on {target}" in plan
    assert "evict db-0. The downtime is about that of a restart." in plan
    assert f"Leave these snapshots on {source}, where they still work: nightly." in plan

    moorage("move", "pvc/data-db-0", "--to", target, "--yes")
    writer.verify()
    assert (writer.node, cluster.running("db-0")) == (target, target)
    cluster.event("wal-db-0", f"These snapshots stay on {source}: nightly")
    assert "nothing to do" in moorage("move", "data-db-0", "--to", target, "--yes")
    cluster.request("data-db-0", "64Mi")
    until(lambda: cluster.bound("data-db-0")["spec"]["capacity"]["storage"] == "64Mi")

    cluster.claim("restored", **from_snapshot("nightly"))
    cluster.running(cluster.pod("reader", "restored"))
    assert cluster.sh("reader", "cat /restored/note") == "old"
    done = moorage("rollback", "pvc/data-db-0", "--to", "nightly", "--yes")
    assert f"Move the snapshot nightly (32Mi) from {source}" in done
    assert until(lambda: writer.writing() and cluster.sh("db-0", "cat /data/note")) == "old"


def test_a_deployment_moves_to_another_node_and_out_of_a_full_pool(cluster, moorage):
    writer = writers.deployment(cluster)
    source = writer.node
    moorage("move", "pvc/wal-app", "--yes")
    writer.verify()
    node = writer.node
    assert node != source

    second_pool(cluster, node)
    cluster.leave_free(node, 0)
    claims = "pvc/data-app", "pvc/wal-app"
    done = moorage("move", *claims, "--pool", "other", "--yes")
    assert "up to 64Mi is compared while they are down" in done
    writer.verify()
    assert len(cluster.pool(node, "other")["volumes"]) == 2


def test_what_cant_work_is_refused_before_any_copying(cluster, moorage):
    apart = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "db"}},
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    first, second = writers.stateful_set(cluster, replicas=2, affinity=affinity)
    (free,) = set(cluster.nodes) - {first.node, second.node}
    cluster.claim("bare")
    cluster.claim("unbound")
    cluster.running(cluster.pod("bare", "bare"))
    cluster.leave_free(free, 48 * 2**20)

    def refusal(*words):
        return moorage("move", *words, "--yes", code=1)

    said = refusal("pvc/data-db-0")
    assert f"{second.node}: pod anti-affinity keeps db-0 away from db-1" in said
    assert f"{free}: pool default has 48Mi free, and 64Mi is needed" in said
    assert "Nothing would replace the pod bare" in refusal("pvc/bare")
    cluster.remove("pod", "bare")
    for node in others(cluster, node_of(cluster.bound("bare"))):
        cluster.patch("node", node, spec={"taints": [{"key": "gpu", "effect": "NoSchedule"}]})
        cluster.undo.callback(cluster.patch, "node", node, spec={"taints": None})
    assert "it has the taint gpu" in refusal("pvc/bare")
    assert "not bound" in refusal("pvc/unbound")
    assert "Did you mean data-db-0?" in refusal("pvc/dta-db-0")
    assert "Did you mean node-1?" in refusal("pvc/bare", "--to", "node1")
    assert "Did you mean default?" in refusal("pvc/bare", "--pool", "defualt")
    assert "one source" in refusal("pvc/data-db-0", "pvc/data-db-1")
    assert "Write pvc/NAME" in refusal("pod/db-0")

    selector = {"matchLabels": {"app": "db"}}
    cluster.create("budget", "all", spec={"selector": selector, "minAvailable": 2})
    until(lambda: cluster.get("budget", "all")["status"]["expectedPods"])
    status = writers.ended(cluster, made := writers.move(cluster, "data-db-0"))
    assert (status["phase"], "members" in status) == ("Failed", False)
    cluster.event("data-db-0", "Nothing was moved", "never lets db-0 stop")
    with pytest.raises(AssertionError, match="can't be changed"):
        cluster.patch("move", name_of(made), spec={"node": free})


def test_explain_names_the_move_that_brings_a_pods_claims_together(cluster, moorage):
    cluster.claim("large", "64Mi", node="node-1")
    cluster.claim("small", node="node-2")
    for claim in ("large", "small"):
        cluster.current_pool(node_of(cluster.bound(claim)))  # the report follows the binding
    cluster.pod("mover", "large", "small")
    command = moorage("explain", "pod/mover").partition("Run `moorage ")[2]
    words = command.partition("`")[0].split()
    assert words[:4] == ["move", "pvc/small", "--to", "node-1"]
    moorage(*words, "--yes")
    assert cluster.running("mover") == "node-1"


@pytest.mark.long
def test_a_drain_empties_a_node_of_volumes_and_snapshots(cluster, moorage):
    (writer,) = writers.stateful_set(cluster, metadata={"labels": {"app": "db"}})
    node = writer.node
    cluster.undo.callback(cluster.patch, "node", node, spec={"unschedulable": None})
    cluster.claim("idle", node=node)
    cluster.sh("db-0", "echo kept > /data/note")
    members = cluster.members(cluster.group_snapshot("nightly", app="db"))
    cluster.bound("idle")
    cluster.ready(cluster.snapshot("alone", "idle"))
    cluster.claim(
        "retained", storage_class=cluster.storage_class(reclaimPolicy="Retain"), node=node
    )
    left = name_of(cluster.bound("retained"))
    cluster.remove("pvc", "retained")
    cluster.current_pool(node)

    said = moorage("drain", node, "--yes", code=1)
    assert f"Cordon {node}" in said
    assert f"PersistentVolume {left} has no owner" in said
    assert f"{node} can't be removed yet" in said
    writer.verify()
    assert node not in (writer.node, node_of(cluster.bound("idle")))
    cluster.patch("pv", left, spec={"persistentVolumeReclaimPolicy": "Delete"})
    until(lambda: not cluster.on_disk(node) and not cluster.pool(node)["volumes"])
    assert "so it can be removed" in moorage("drain", node, "--yes")

    with cluster.stopped(cluster.agent(node)):
        cluster.claim("restored", **from_snapshot(members["data-db-0"]))
        assert cluster.running(cluster.pod("reader", "restored"))
        assert cluster.sh("reader", "cat /restored/note") == "kept"
        until(
            lambda: (
                cluster.list("groupcontent")[0]["metadata"]["labels"]["moorage.dev/node"] != node
            )
        )
        cluster.remove("group", "nightly")
        cluster.remove("snapshot", "alone")
        until(lambda: not [one for one in cluster.on_disk() if one.startswith("snapshot-")])


def test_a_drain_empties_one_disk(cluster, admin, moorage):
    machine = cluster.sandbox.machine("node-1")
    for name in ("a", "b"):
        machine.run("truncate", "--size=35M", f"/var/lib/disks/{name}.img")
        device = machine.run("losetup", "--find", "--show", f"/var/lib/disks/{name}.img").strip()
        machine.run("ln", "-s", device, f"/var/lib/disks/{name}.dev")
        cluster.undo.callback(
            machine.run, "rm", *(f"/var/lib/disks/{name}.{x}" for x in ("img", "dev"))
        )
        cluster.undo.callback(machine.run, "losetup", "--detach", device)
    cluster.add_pools(
        "node-1", {"name": "disks", "type": "disk", "devices": ["/var/lib/disks/*.dev"]}
    )
    until(lambda: len((cluster.pool("node-1", "disks") or {}).get("freeDevices", ())) == 2)
    whole = cluster.storage_class({"pool": "disks"})
    for claim in ("one", "two"):
        cluster.claim(claim, storage_class=whole, node="node-1")
        cluster.bound(claim)
    until(lambda: all(disk.get("holds") for disk in cluster.pool("node-1", "disks")["disks"]))

    assert "Did you mean" in moorage("drain", "node-1", "--device", "/dev/disks/a.dev", code=1)
    said = admin.remarks("drain", "node-1", "--device", "/var/lib/disks/a.dev", "--yes")
    assert "/var/lib/disks/a.dev on node-1 holds no volume and no snapshot" in said
    assert [len(pool["volumes"]) for pool in cluster.pools("node-1")] == [1, 1]
    assert not cluster.get("node", "node-1")["spec"].get("unschedulable")
