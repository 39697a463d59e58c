"""Every claim of a pod counts in its placement, whoever binds or fills it."""

import pytest

from moorage.util.quantity import MiB
from tests.support.admin import Admin
from tests.support.api import name_of
from tests.support.cluster import NODE_LABEL, node_of, prefer
from tests.support.waiting import until

EXTENDED = {"schedulerName": "moorage-scheduler"}
POPULATED = {"dataSourceRef": {"apiGroup": "example.com", "kind": "Archive", "name": "it"}}


def local_volume(cluster, storage_class, node, size="32Mi"):
    rule = {"key": NODE_LABEL, "operator": "In", "values": [node]}
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}
    spec |= {"local": {"path": "/tmp"}, "storageClassName": storage_class}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    cluster.create("pv", f"local-{node}", spec=spec)
    until(lambda: cluster.get("pv", f"local-{node}")["status"]["phase"] == "Available")


def two_claims_and_a_static_one(cluster, storage_class="ext4"):
    """node-1 and node-3 have a PV, and node-1 has no room for the pair. node-2 has most room."""
    cluster.leave_free("node-1", 600 * MiB)
    cluster.leave_free("node-3", 900 * MiB)
    static_class = cluster.storage_class(provisioner="kubernetes.io/no-provisioner")
    for node in ("node-1", "node-3"):
        local_volume(cluster, static_class, node)
    cluster.claim("static", storage_class=static_class)
    return ["static", *(name_of(cluster.claim(name, "400Mi", storage_class)) for name in "ab")]


def test_the_extender_keeps_a_static_claim_off_a_node_that_cannot_hold_the_others(cluster):
    claims = two_claims_and_a_static_one(cluster)
    cluster.pod("app", *claims, affinity=prefer("node-1"), **EXTENDED)
    assert cluster.running("app") == "node-3"


def test_a_stranded_pod_is_told_why_and_a_way_out_that_works(cluster):
    claims = two_claims_and_a_static_one(cluster)
    cluster.pod("app", *claims, affinity=prefer("node-1"))
    cluster.event("a", "tied to node-1 by static", "Only the scheduler extender")
    said = Admin(cluster.sandbox.kubeconfig).json("explain", "pvc/a", "-n", cluster.namespace)
    assert "800Mi is needed" in said["reason"]
    assert "tied to node-1 by static" in said["reason"]
    for words in ("Make room on node-1", "delete the pod and static", "node-3", "extender"):
        assert words in said["fix"]

    static_class = cluster.get("pvc", "static")["spec"]["storageClassName"]
    cluster.remove("pod", "app")
    cluster.remove("pvc", "static")
    cluster.claim("static", storage_class=static_class)
    assert cluster.running(cluster.pod("app", *claims, node="node-3")) == "node-3"


def test_a_waiting_pod_is_parked_before_its_static_claim_can_strand_it(cluster):
    claims = two_claims_and_a_static_one(cluster)
    cluster.cordon("node-1")
    cluster.cordon("node-3")
    cluster.pod("app", *claims, affinity=prefer("node-1"))
    until(lambda: cluster.selected_node("a") == "")
    for node in ("node-1", "node-3"):
        cluster.patch("node", node, spec={"unschedulable": None})
    assert cluster.running("app") == "node-3"


def test_immediate_claims_go_where_the_pods_static_claim_can_be_bound(cluster):
    immediate = f"{cluster.namespace}-later"
    cluster.pod("app", *two_claims_and_a_static_one(cluster, immediate))
    cluster.event("app", "unbound immediate")
    cluster.create("class", immediate, provisioner="csi.moorage.dev")
    cluster.undo.callback(cluster.delete, "class", immediate)
    assert cluster.running("app") == "node-3"


def test_a_static_pv_of_our_own_class_takes_no_room(cluster):
    own_class = cluster.storage_class()
    cluster.leave_free("node-1", 600 * MiB)
    local_volume(cluster, own_class, "node-1", "400Mi")
    claims = [name_of(cluster.claim(name, "400Mi", own_class)) for name in "ab"]
    assert cluster.running(cluster.pod("app", *claims, node="node-1", **EXTENDED)) == "node-1"


@pytest.mark.parametrize("scheduler", ["default-scheduler", "moorage-scheduler"])
def test_a_populated_claim_counts_once_and_its_room_is_held_for_the_prime_claim(cluster, scheduler):
    cluster.leave_free("node-1", 600 * MiB)
    cluster.leave_free("node-2", 800 * MiB)
    cluster.cordon("node-3")
    target = cluster.claim("filled", "400Mi", **POPULATED)["metadata"]
    cluster.claim("plain", "400Mi")
    cluster.pod("app", "filled", "plain", affinity=prefer("node-1"), schedulerName=scheduler)
    assert node_of(cluster.bound("plain")) == "node-2"
    cluster.claim("rival", "400Mi", node="node-2")
    cluster.event("rival", "node-2 can't take the volumes")

    # What a populator does.
    prime = cluster.claim(f"prime-{target['uid']}", "400Mi", node=cluster.selected_node("filled"))
    volume = cluster.bound(name_of(prime))
    reference = {key: target[key] for key in ("namespace", "name", "uid", "resourceVersion")}
    cluster.patch("pv", name_of(volume), spec={"claimRef": reference})
    assert cluster.running("app") == "node-2"
