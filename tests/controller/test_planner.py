import pytest

from moorage.controller.placement.planner import scheduler_unfit_reason
from moorage.controller.placement.preemption import requests
from moorage.kube.core import Node, Pod
from tests.support.objects import make


def test_a_pods_requests_are_counted_as_the_scheduler_counts_them():
    def container(cpu, **fields):
        return {"resources": {"requests": {"cpu": cpu}}, **fields}

    def cpu(**spec):
        return requests(make(Pod, spec=spec))["cpu"]

    main, sidecar = [container("1"), container("250m")], container("100m", restartPolicy="Always")
    assert cpu(containers=main, initContainers=[sidecar], overhead={"cpu": "5m"}) == 1355
    assert cpu(containers=main, initContainers=[sidecar, container("2")]) == 2100
    assert cpu(containers=[container("1e400")]) == 0


def affinity(operator, *values, key="disks"):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"affinity": {"nodeAffinity": required}}


TAINTED = {"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}


@pytest.mark.parametrize(
    ("pod", "node", "allowed"),
    [
        ({}, {"unschedulable": True}, False),
        ({"tolerations": [{"operator": "Exists"}]}, {"unschedulable": True}, True),
        ({"nodeName": "a"}, {"unschedulable": True}, True),
        ({}, TAINTED, False),
        ({"tolerations": [{"key": "gpu", "value": "yes"}]}, TAINTED, True),
        ({"tolerations": [{"key": "gpu", "value": "no"}]}, TAINTED, False),
        ({}, {"taints": [{"key": "gpu", "effect": "PreferNoSchedule"}]}, True),
        ({"nodeSelector": {"disks": "5"}}, {}, False),
        (affinity("In", "4"), {}, True),
        (affinity("NotIn", "4"), {}, False),
        (affinity("NotIn", "4", key="absent"), {}, True),
        (affinity("Gt", "3"), {}, True),
        (affinity("Lt", "3"), {}, False),
        (affinity("DoesNotExist"), {}, False),
    ],
)
def test_cordons_taints_and_affinity_rule_a_node_out_before_it_is_proposed(pod, node, allowed):
    labelled = make(Node, "a", {"labels": {"disks": "4"}}, spec=node)
    assert (scheduler_unfit_reason(make(Pod, spec=pod), labelled) is None) == allowed
