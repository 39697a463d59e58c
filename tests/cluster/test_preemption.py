"""A pod with priority evicts no more pods than it must to run where its volumes fit."""

import pytest

from moorage.util.quantity import MiB
from tests.support.api import name_of
from tests.support.cluster import IDLE, IMAGE, from_claim, prefer
from tests.support.waiting import until

STOCK, EXTENDED = "default-scheduler", "moorage-scheduler"
# It outlasts the 15 s that steering waits for an answer.
LONG_GRACE = 17


def priority(cluster, value, policy="PreemptLowerPriority"):
    name = f"{cluster.namespace}-{value}"
    if not cluster.get("priorityclass", name):
        cluster.create("priorityclass", name, value=value, preemptionPolicy=policy)
        cluster.undo.callback(cluster.delete, "priorityclass", name)
    return name


def most_of_a_node(cluster):
    cores = int(cluster.get("node", "node-1")["status"]["allocatable"]["cpu"])
    return {"cpu": f"{cores * 600}m"}


def occupy(cluster, *nodes, grace=1, **spec):
    """On each node, a Deployment named after it that holds its CPU. It uses its whole grace."""
    container = {"name": "main", "image": IMAGE, "resources": {"requests": most_of_a_node(cluster)}}
    container["command"] = ["sh", "-c", IDLE if grace == 1 else "sleep 3600 & wait"]
    spec |= {"containers": [container], "terminationGracePeriodSeconds": grace}
    spec |= {"automountServiceAccountToken": False}
    for node in nodes:
        template = {"metadata": {"labels": {"on": node}}}
        template["spec"] = spec | {"nodeSelector": {"kubernetes.io/hostname": node}}
        selector = {"matchLabels": {"on": node}}
        cluster.create("deployment", node, spec={"selector": selector, "template": template})
    for node in nodes:
        (pod,) = until(lambda node=node: cluster.list("pod", labelSelector=f"on={node}"))
        cluster.running(name_of(pod))


def vacate(cluster):
    """Remove those Deployments, without waiting out their pods' grace."""

    def gone():
        cluster.delete("pod", labelSelector="on", gracePeriodSeconds=0)
        return not cluster.list("deployment")

    cluster.delete("deployment", propagationPolicy="Foreground")
    until(gone)


def urgent(cluster, name, *claims, value=1000, policy="PreemptLowerPriority", **spec):
    wants = {"priorityClassName": priority(cluster, value, policy)}
    return cluster.pod(name, *claims, requests=most_of_a_node(cluster), **wants, **spec)


def two_claims(cluster):
    """node-1 has room for either, but not for both."""
    cluster.leave_free("node-1", 600 * MiB)
    return [name_of(cluster.claim(name, "400Mi")) for name in "ab"]


def evictions(cluster):
    """The node of each pod that was preempted. The scheduler may say so twice of one pod."""
    events = cluster.list("event", fieldSelector="reason=Preempted")
    nodes = {event["involvedObject"]["uid"]: event["message"].split()[-1] for event in events}
    return sorted(nodes.values())


def nominated(cluster, pod):
    return cluster.get("pod", pod)["status"].get("nominatedNodeName")


@pytest.mark.parametrize("scheduler", [STOCK, EXTENDED])
def test_two_claims_take_one_eviction_from_the_node_that_holds_both(cluster, scheduler):
    cluster.cordon("node-3")
    # The extender is also asked about preemption, so it spares a node that is short of room.
    busy = ["node-2"] if scheduler == STOCK else ["node-2", "node-1"]
    # A victim that went at once would be gone before steering could mistake the wait.
    occupy(cluster, *busy, grace=4, schedulerName=scheduler)
    urgent(cluster, "app", *two_claims(cluster), schedulerName=scheduler)
    assert cluster.running("app") == "node-2"
    assert evictions(cluster) == ["node-2"]
    vacate(cluster)


@pytest.mark.long
def test_slow_victims_and_a_new_leader_cost_no_second_eviction(cluster):
    cluster.claim("source", node="node-3")
    cluster.bound("source")
    cluster.leave_free("node-3", 600 * MiB)
    occupy(cluster, "node-2", "node-3", grace=LONG_GRACE)
    cluster.claim("clone", **from_claim("source"))
    urgent(cluster, "pair", *two_claims(cluster))
    until(lambda: nominated(cluster, "pair") == "node-2")
    urgent(cluster, "lone", "clone")
    until(lambda: nominated(cluster, "lone") == "node-3")

    cluster.sandbox.restart("controller")

    assert cluster.on_disk("node-2") == []
    assert cluster.get("pvc", "clone")["status"]["phase"] == "Pending"
    assert [cluster.running("pair"), cluster.running("lone")] == ["node-2", "node-3"]
    assert evictions(cluster) == ["node-2", "node-3"]
    vacate(cluster)


def test_a_node_with_spare_cpu_is_proposed_before_one_with_more_room(cluster):
    cluster.leave_free("node-3", 900 * MiB)
    occupy(cluster, "node-2")
    urgent(cluster, "app", *two_claims(cluster), affinity=prefer("node-1"))
    assert cluster.running("app") == "node-3"
    assert evictions(cluster) == []


@pytest.mark.long
def test_an_eviction_from_a_node_that_cannot_hold_the_sum_is_not_repeated(cluster):
    cluster.cordon("node-3")
    occupy(cluster, "node-1")
    occupy(cluster, "node-2", priorityClassName=priority(cluster, 2000))
    urgent(cluster, "app", *two_claims(cluster))
    cluster.event("a", "node-2: the scheduler won't put the pod there")
    cluster.delete("deployment", "node-2")
    assert cluster.running("app") == "node-2"
    assert evictions(cluster) == ["node-1"]


def test_a_pod_whose_nomination_is_cleared_has_left_nothing_on_that_node(cluster):
    cluster.claim("source", node="node-2")
    cluster.bound("source")
    cluster.cordon("node-3")
    occupy(cluster, "node-2", grace=600)
    cluster.claim("clone", **from_claim("source"))
    urgent(cluster, "app", "clone")
    cluster.event("clone", "evict other pods from node-2")

    urgent(cluster, "rival", value=2000, node="node-2")

    assert cluster.running("app") == "node-1"
    assert evictions(cluster) == ["node-2"]
    vacate(cluster)


def test_a_pod_that_never_preempts_is_told_why_it_waits(cluster):
    cluster.cordon("node-3")
    occupy(cluster, "node-2")
    urgent(cluster, "app", *two_claims(cluster), policy="Never")
    cluster.event("a", "node-2: the scheduler won't put the pod there")
    assert evictions(cluster) == cluster.on_disk("node-2") == []
