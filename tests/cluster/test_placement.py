"""A pod lands where all of its volumes fit."""

import json
from collections import Counter

import pytest

from moorage.sandbox.plan import CONTROL_PLANE
from moorage.util.quantity import MiB
from tests.support.api import name_of
from tests.support.cluster import NODE_LABEL, SELECTED_NODE, claim_spec, node_of, prefer
from tests.support.programs import Programs
from tests.support.waiting import until

SCHEDULERS = pytest.mark.parametrize("scheduler", ["default-scheduler", "moorage-scheduler"])


def retries(cluster, scheduler):
    """What shows that a node, or with the extender anyone, sent a claim back."""
    signs = ["gave the claim back"] + ["can't take the volumes"] * (
        scheduler == "moorage-scheduler"
    )
    said = [event["message"] for event in cluster.list("event")]
    return [message for message in said if any(sign in message for sign in signs)]


def burst(cluster, count, size, **spec):
    pods = [f"p{index}" for index in range(count)]
    for name in pods:
        cluster.claim(name, size)
    for name in pods:
        cluster.pod(name, name, affinity=prefer("node-1"), **spec)
    return pods


@SCHEDULERS
@pytest.mark.long_with("moorage-scheduler")
def test_a_burst_fills_every_pool_exactly_and_one_more_waits_for_room(cluster, scheduler):
    pods = burst(cluster, 12, "512Mi", schedulerName=scheduler)
    assert Counter(map(cluster.running, pods)) == dict.fromkeys(cluster.nodes, 4)

    cluster.claim("extra", "512Mi")
    cluster.pod("extra", "extra", schedulerName=scheduler)
    cluster.event("extra", "No node can take extra", "has 0 bytes free", "512Mi is needed")
    freed = cluster.running("p0")
    cluster.delete("pod", "p0")
    cluster.delete("pvc", "p0")
    assert cluster.running("extra") == freed
    assert retries(cluster, scheduler) == []


@SCHEDULERS
def test_claims_that_fit_the_preferred_node_singly_but_not_together_go_elsewhere(
    cluster, scheduler
):
    cluster.leave_free("node-1", 600 * MiB)
    cluster.claim("data", "400Mi", "moorage")
    scratch = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("400Mi")}}}
    cluster.pod(
        "app", "data", volumes=[scratch], affinity=prefer("node-1"), schedulerName=scheduler
    )
    assert cluster.running("app") != "node-1"
    assert retries(cluster, scheduler) == []


@SCHEDULERS
def test_if_no_node_holds_the_sum_nothing_is_made_until_one_does(cluster, scheduler):
    for node in cluster.nodes:
        cluster.leave_free(node, 600 * MiB)
    before = cluster.on_disk()
    cluster.claim("a", "400Mi")
    cluster.claim("b", "400Mi")
    cluster.pod("app", "a", "b", schedulerName=scheduler)
    cluster.event("b", "a and b together", "has 600Mi free, and 800Mi is needed (400Mi + 400Mi)")
    assert cluster.on_disk() == before
    cluster.delete("pvc", "filler-node-3")
    assert cluster.running("app") == "node-3"
    assert retries(cluster, scheduler) == []


def test_nothing_is_made_on_a_node_that_the_scheduler_would_refuse(cluster):
    cluster.leave_free("node-1", 600 * MiB)
    cluster.leave_free("node-3", 900 * MiB)
    # node-2 has the most room, and only the scheduler knows that this pod keeps ours away from it.
    cluster.pod("rival", node="node-2")
    cluster.patch("pod", "rival", metadata={"labels": {"role": "rival"}})
    cluster.running("rival")
    apart = {"labelSelector": {"matchLabels": {"role": "rival"}}, "topologyKey": NODE_LABEL}
    affinity = prefer("node-1") | {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
    }
    cluster.claim("a", "400Mi")
    cluster.claim("b", "400Mi")
    assert cluster.running(cluster.pod("app", "a", "b", affinity=affinity)) == "node-3"
    cluster.event("a", "Proposing node-2")
    assert cluster.on_disk("node-2") == []


def test_our_claims_mix_with_a_static_pv_a_bound_claim_and_another_drivers(cluster):
    def local_volume(name, storage_class, node, **spec):
        rule = {"key": NODE_LABEL, "operator": "In", "values": [node]}
        spec |= {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "32Mi"}}
        spec |= {"hostPath": {"path": "/tmp"}, "storageClassName": storage_class}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
        cluster.create("pv", name, spec=spec)

    static_class = cluster.storage_class(provisioner="kubernetes.io/no-provisioner")
    local_volume("static", static_class, "node-2")
    cluster.claim("static", storage_class=static_class)
    cluster.claim("bound", node="node-3")
    cluster.bound("bound")
    foreign_class = cluster.storage_class(provisioner="other.example.com")
    foreign = cluster.claim("foreign", storage_class=foreign_class)
    for other in ("static", "bound", "foreign"):
        cluster.claim(f"with-{other}")
        cluster.pod(other, other, f"with-{other}")

    node = until(lambda: cluster.selected_node("foreign"))
    assert node_of(cluster.bound("with-foreign")) == node
    reference = {key: foreign["metadata"][key] for key in ("namespace", "name", "uid")}
    local_volume("foreign", foreign_class, node, claimRef=reference)
    assert list(map(cluster.running, ("static", "bound", "foreign"))) == ["node-2", "node-3", node]


def test_immediate_claims_spread_by_free_space_within_allowed_topologies(cluster):
    allowed = [{"matchLabelExpressions": [{"key": NODE_LABEL, "values": ["node-1", "node-3"]}]}]
    immediate = cluster.storage_class(volumeBindingMode="Immediate", allowedTopologies=allowed)
    names = [name_of(cluster.claim(f"c{index}", "512Mi", immediate)) for index in range(6)]
    assert Counter(node_of(cluster.bound(name)) for name in names) == {"node-1": 3, "node-3": 3}


def test_a_pod_that_names_its_node_gets_volumes_there_or_the_reason(cluster):
    for name in ("a", "b", "large", "larger"):
        cluster.claim(name, "32Mi" if len(name) == 1 else "1500Mi")
    assert cluster.running(cluster.pod("app", "a", "b", nodeName="node-2")) == "node-2"
    cluster.pod("greedy", "large", "larger", nodeName="node-3")
    cluster.event("large", "node-3: pool default has 2Gi free")
    assert cluster.on_disk("node-3") == []


def test_killing_the_leader_in_a_burst_overcommits_and_strands_nothing(cluster):
    pods = [f"p{index}" for index in range(6)]
    for name in pods:
        cluster.claim(f"{name}-a", "512Mi")
        cluster.claim(f"{name}-b", "512Mi")
    for name in pods:
        cluster.pod(name, f"{name}-a", f"{name}-b", affinity=prefer("node-1"))
    until(lambda: any(event["reason"] == "Steering" for event in cluster.list("event")))
    cluster.sandbox.restart("controller")
    assert Counter(map(cluster.running, pods)) == dict.fromkeys(cluster.nodes, 2)
    assert not [event for event in cluster.list("event") if "needs 512Mi" in event["message"]]


def test_pods_schedule_while_the_extender_is_down(cluster):
    with cluster.stopped(cluster.sandbox.control_plane.controller):
        cluster.claim("data")
        cluster.pod("app", "data", schedulerName="moorage-scheduler")
        until(lambda: cluster.selected_node("data"))
    cluster.running("app")


def test_room_that_was_held_for_a_proposal_is_given_up_when_its_pod_goes(cluster):
    cluster.leave_free("node-1", 0)
    cluster.cordon("node-3")
    # With no scheduler to answer, the proposal of node-2 stands.
    cluster.pod(
        "app",
        volumes=[{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in "ab"],
        schedulerName="none",
    )
    cluster.claim("a", "1Gi")
    cluster.claim("b", "1Gi")
    for name in "ab":
        cluster.patch("pvc", name, metadata={"annotations": {SELECTED_NODE: "node-1"}})
    cluster.event("a", "Proposing node-2")
    cluster.remove("pod", "app")
    until(lambda: cluster.selected_node("a") is None)
    cluster.claim("everything", "2Gi", node="node-2")
    assert node_of(cluster.bound("everything")) == "node-2"


def test_a_standby_answers_the_scheduler_by_its_own_policy_and_leads_once_the_lease_is_free(
    cluster,
):
    control_plane = cluster.sandbox.control_plane
    flags = ("--kubeconfig=/etc/kubernetes/moorage-controller.conf", "--namespace=moorage")
    flags += ("--http-endpoint=127.0.0.1:8097", "--extender-policy=pack")
    standby = Programs(cluster).moorage(CONTROL_PLANE, "controller", *flags, POD_NAME="standby")
    cluster.leave_free("node-1", 512 * MiB)
    cluster.leave_free("node-2", 0)
    cluster.claim("data")
    pod = cluster.get("pod", cluster.pod("app", "data", schedulerName="none"))

    def ask(port, verb, **nodes):
        script = (
            f"busybox wget -qO- --post-file=/dev/stdin http://127.0.0.1:{port}/{verb} || echo null"
        )
        return json.loads(
            cluster.sandbox.exec(
                CONTROL_PLANE, "sh", "-c", script, stdin=json.dumps({"Pod": pod, **nodes})
            )
        )

    def scores(port):
        return [
            one["Score"] for one in ask(port, "prioritize", NodeNames=["node-1", "node-3"]) or ()
        ]

    until(lambda: (scores(8099), scores(8097)) == ([2, 10], [8, 0]))
    answer = ask(8097, "filter", Nodes={"items": cluster.list("node")})
    assert list(map(name_of, answer["Nodes"]["items"])) == ["node-1", "node-3"]
    assert "has 0 bytes free" in answer["FailedAndUnresolvableNodes"]["node-2"]

    def holder():
        return cluster.get("lease", "moorage-controller", "moorage")["spec"].get("holderIdentity")

    with cluster.stopped(control_plane.controller):
        cluster.patch("lease", "moorage-controller", "moorage", spec={"holderIdentity": None})
        until(lambda: holder() == "standby")
        cluster.claim("later", node="node-3")
        cluster.bound("later")
        standby.stop()
        cluster.patch("lease", "moorage-controller", "moorage", spec={"holderIdentity": None})
