import pytest

from moorage.controller.placement.planner import scheduler_unfit_reason
from moorage.controller.placement.preemption import requests
from moorage.controller.placement.steering import Answer, Memory, Proposal
from moorage.kube.core import Node, Pod
from tests.support.objects import make


def proposal(pod_age=0):
    return Proposal("b", made_at=0, pod_age=pod_age)


def test_several_claims_are_accepted_only_by_the_schedulers_own_writes():
    asked = proposal()
    asked.hear("SchedulerError", 1)
    assert asked.answer(["b", None], "SchedulerError", 14) is Answer.NONE_YET
    assert asked.answer(["b", "b"], "SchedulerError", 2) is Answer.ACCEPTED
    assert asked.answer(["b", None], "SchedulerError", 15) is Answer.REFUSED


def test_an_unschedulable_from_before_the_proposal_is_no_answer():
    asked = proposal()
    asked.hear("Unschedulable", 0)
    assert asked.answer(["b"], "Unschedulable", 1) is Answer.NONE_YET
    asked.hear("SchedulerError", 1)
    assert asked.answer(["b"], "Unschedulable", 2) is Answer.REFUSED


@pytest.mark.parametrize(("pod_age", "silence"), [(0, 4), (7, 7), (600, 11)])
def test_a_lone_claim_is_accepted_by_silence_that_outlasts_the_back_off(pod_age, silence):
    asked = proposal(pod_age)
    asked.hear("SchedulerError", 10)
    assert asked.answer(["b"], "SchedulerError", 10 + silence - 0.1) is Answer.NONE_YET
    assert asked.answer(["b"], "SchedulerError", 10 + silence) is Answer.ACCEPTED


def test_silence_from_a_scheduler_that_never_heard_is_not_consent():
    assert proposal().answer(["b"], "", 15) is Answer.REFUSED


def test_preemption_is_no_refusal_however_long_it_takes():
    asked = proposal()
    for now in (1, 20, 600):
        assert asked.answer_while_preempting(["b", None], now, victims=False) is Answer.NONE_YET
    assert asked.answer(["b", None], "SchedulerError", 601) is Answer.NONE_YET
    assert asked.answer_while_preempting(["b", "b"], 602, victims=False) is Answer.ACCEPTED


def test_a_lone_claims_silence_counts_from_when_the_victims_have_gone():
    asked = proposal()
    for now in (1, 600):
        assert asked.answer_while_preempting(["b"], now, victims=True) is Answer.NONE_YET
    assert asked.answer_while_preempting(["b"], 603, victims=False) is Answer.NONE_YET
    assert asked.answer_while_preempting(["b"], 604, victims=False) is Answer.ACCEPTED


def test_a_scheduler_that_may_have_missed_a_proposal_is_nudged_unless_it_is_preempting():
    asked = proposal()
    assert [asked.needs_nudge("Unschedulable", now) for now in (1, 2)] == [False, True]
    asked.answer_while_preempting(["b"], 3, victims=True)
    assert not asked.needs_nudge("Unschedulable", 9)


def test_a_cleared_nomination_is_a_refusal():
    asked = proposal()
    asked.answer_while_preempting(["b"], 1, victims=True)
    assert asked.answer(["b"], "Unschedulable", 2) is Answer.REFUSED


def test_a_node_that_was_given_up_while_the_scheduler_waited_there_is_tried_again():
    memory = Memory(refused={"a": "no"})
    memory.give_up(proposal(), now=15)
    assert "b" in memory.refused
    failed = {"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}
    memory.hear(None, make(Pod, spec={}, status={"conditions": [failed]}), now=16)
    assert memory.refused == {"a": "no"}


def test_a_pods_requests_are_counted_as_the_scheduler_counts_them():
    def container(cpu, **fields):
        return {"resources": {"requests": {"cpu": cpu}}, **fields}

    def cpu(**spec):
        return requests(make(Pod, spec=spec))["cpu"]

    main, sidecar = [container("1"), container("250m")], container("100m", restartPolicy="Always")
    assert cpu(containers=main, initContainers=[sidecar], overhead={"cpu": "5m"}) == 1355
    assert cpu(containers=main, initContainers=[sidecar, container("2")]) == 2100
    assert cpu(containers=[container("1e400")]) == 0


def test_refusals_are_forgotten_after_a_while():
    memory = Memory()
    memory.refuse("a", "no", now=0)
    assert memory.forgive(4) == 6
    assert memory.forgive(10) is None
    assert memory.refused == {}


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
