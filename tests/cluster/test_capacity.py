"""What each node publishes."""

from moorage.sandbox.node import POOLS_FILE
from moorage.util.quantity import GiB
from tests.support.api import labels, name_of
from tests.support.cluster import DRIVER, NODE_LABEL
from tests.support.waiting import until


def versions(cluster):
    found = cluster.list("capacity", "moorage")
    return {one["metadata"]["uid"]: one["metadata"]["resourceVersion"] for one in found}


def test_capacity_follows_volumes_and_classes(cluster):
    def figures(storage_class):
        published = cluster.capacities(storage_class)["node-1"]
        return published["capacity"], published["maximumVolumeSize"]

    cluster.claim("data", "1800Mi", node="node-1")
    until(lambda: figures("ext4") == ("248Mi", "248Mi"))
    until(lambda: figures("moorage") == ("248Mi", "0"), what="no room for the smallest XFS")
    until(lambda: "248Mi" in cluster.sandbox.kubectl("get", "nodestorage", "node-1"))

    added = cluster.storage_class()
    until(lambda: sorted(cluster.capacities(added)) == cluster.nodes)
    cluster.delete("class", added)
    until(lambda: not cluster.capacities(added))


def test_objects_are_reused_repaired_and_never_rewritten_for_nothing(cluster):
    ours = cluster.capacities()["node-1"]
    assert labels(ours) == {
        "csi.storage.k8s.io/drivername": DRIVER,
        "csi.storage.k8s.io/managed-by": "external-provisioner-node-1",
    }
    assert "ownerReferences" not in ours["metadata"]
    until(lambda: all(one["capacity"] == "2Gi" for one in cluster.list("capacity", "moorage")))
    before = versions(cluster)

    def add(name, storage_class, marks):
        fields = {"storageClassName": storage_class, "nodeTopology": ours["nodeTopology"]}
        return cluster.create(
            "capacity", name, "moorage", {"labels": marks}, capacity="1", **fields
        )

    with cluster.stopped(cluster.agent("node-1")):
        add("zz-duplicate", "ext4", labels(ours))
        add("obsolete", "gone", labels(ours))
        add("foreign", "gone", labels(ours) | {"csi.storage.k8s.io/managed-by": "someone"})
    until(
        lambda: (
            not any(
                cluster.get("capacity", name, "moorage") for name in ("zz-duplicate", "obsolete")
            )
        )
    )
    assert cluster.get("capacity", "foreign", "moorage")["capacity"] == "1"
    cluster.delete("capacity", "foreign", "moorage")
    assert versions(cluster) == before

    cluster.patch("capacity", name_of(ours), "moorage", capacity="1")
    until(lambda: cluster.capacities()["node-1"]["capacity"] == "2Gi")
    cluster.delete("capacity", name_of(ours), "moorage")
    cluster.delete("nodestorage", "node-1")
    until(lambda: "node-1" in cluster.capacities() and cluster.get("nodestorage", "node-1"))


def test_a_pending_pod_runs_when_a_pool_appears_by_label_or_grows(cluster):
    pool = {
        "name": "ssd",
        "type": "file",
        "path": "/var/lib/moorage/ssd",
        "nodeSelector": {"disk": "ssd"},
    }
    pool["reserve"] = 0
    cluster.add_pools("node-2", pool | {"size": "16Mi"})
    cluster.claim("data", "32Mi", cluster.storage_class({"pool": "ssd"}))
    cluster.pod("app", "data")
    cluster.event("data", "No node has the pool 'ssd'")
    cluster.patch("node", "node-2", metadata={"labels": {"disk": "ssd"}})
    cluster.undo.callback(cluster.patch, "node", "node-2", metadata={"labels": {"disk": None}})
    cluster.event("data", "node-2: pool ssd has 16Mi free")
    cluster.add_pools("node-2", pool | {"size": "64Mi"})
    assert cluster.running("app") == "node-2"


def test_a_bad_pools_file_is_reported_and_the_old_one_stays(cluster):
    cluster.add_pools("node-1")
    cluster.sandbox.machine("node-1").write(POOLS_FILE, "pools: [{name: default, type: flie}]")
    cluster.event("node-1", "pools[0].type", "Did you mean file?", namespace="default")
    until(
        lambda: (
            "stays in force" in cluster.get("nodestorage", "node-1")["status"].get("message", "")
        )
    )
    cluster.claim("data", node="node-1")
    cluster.bound("data")


def test_deleting_a_node_removes_its_reports_and_no_data(cluster):
    cluster.claim("data", GiB, node="node-3")
    volume = name_of(cluster.bound("data"))
    kubelet = cluster.sandbox.nodes["node-3"].kubelet
    with cluster.stopped(kubelet):
        cluster.remove("node", "node-3")
        until(
            lambda: (
                "node-3" not in cluster.capacities() and not cluster.get("nodestorage", "node-3")
            )
        )
    cluster.sandbox.nodes["node-3"].wait_until_volumes_can_be_made()
    until(lambda: NODE_LABEL in labels(cluster.get("node", "node-3")))
    cluster.sandbox.nodes["node-3"].wait_until_ready()
    assert cluster.current_pool("node-3")["volumes"] == [volume]
    assert cluster.running(cluster.pod("app", "data")) == "node-3"
