"""Placement's state machine, on a clock that the test sets.

Each claim takes 400Mi. The node `small` has room for one, `exact` for two and `large` for five.
"""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.api import names
from moorage.controller.placement.preemption import PodsByNode, PodsNotListed
from moorage.controller.placement.state_machine import (
    ANSWER_SECONDS,
    Admit,
    Assume,
    Nudge,
    Observation,
    Phase,
    PlacementState,
    PostEvent,
    Propose,
    Rejection,
    Release,
    on_failure,
    on_filter,
    on_pod_change,
    step,
)
from moorage.kube.core import Pod
from moorage.util.quantity import MiB
from tests.controller.builders import FREE, claim, plan, volume
from tests.support.objects import make

ERROR, UNSCHEDULABLE = "SchedulerError", "Unschedulable"
FULL = dict.fromkeys(FREE, 0)
NO_ROOM_FOR_TWO = dict.fromkeys(FREE, 600 * MiB)
PROVISIONER = {"volume.kubernetes.io/storage-provisioner": names.DRIVER}
VICTIM = make(
    Pod,
    metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"},
    spec={},
    status={"conditions": [{"type": "T", "status": "True", "reason": "PreemptionByScheduler"}]},
)


def observe(
    *selected,
    marked=False,
    says="",
    nominated="",
    victims=False,
    pod_age=0,
    class_name="own",
    others=(),
    free=FREE,
    **spec,
):
    """A pod with a claim for each selected node. `marked` makes the first one our proposal."""
    claims = []
    for name, node in zip("abc", selected, strict=False):
        annotations = PROVISIONER | ({} if node is None else {names.SELECTED_NODE: node})
        annotations |= {names.PROPOSAL: "uid-it"} if marked and name == "a" else {}
        claims.append(claim(name, class_name, {"annotations": annotations}))
    conditions = [{"type": "PodScheduled", "status": "False", "reason": says}] if says else []
    status = {"conditions": conditions, "nominatedNodeName": nominated}
    planner, group = plan(*claims, *others, spec=spec, status=status, free=free)
    pods_on = PodsByNode.fromkeys(FREE, [VICTIM] * victims)
    return Observation(claims[0], group, planner, pod_age, pods_on)


class Placement:
    """One pod's state through time. It tells the machine of each change to the pod."""

    def __init__(self, **state):
        self.state, self._pod = PlacementState(**state), None

    def hear(self, now, seen):
        if seen.group.pod != self._pod:
            self.state = on_pod_change(self.state, self._pod, seen.group.pod, now)
            self._pod = seen.group.pod

    def step(self, now, seen):
        """The actions other than Events."""
        self.hear(now, seen)
        self.last = step(self.state, seen, now)
        self.state, actions = self.last.state, self.last.actions
        self.events = [action.message for action in actions if isinstance(action, PostEvent)]
        return [action for action in actions if not isinstance(action, PostEvent)]

    def at(self, now, *selected, **observed):
        return self.step(now, observe(*selected, **observed))

    def answer(self, now, *selected, **observed):
        """What becomes of the proposal of `large`."""
        match self.at(now, *selected, marked=True, **observed):
            case [Admit(_, "large")]:
                return "accepted"
            case [Release()] if self.state.rejected["large"] is Rejection.BY_SCHEDULER:
                return "refused"
            case [Nudge()]:
                return "nudged"
            case []:
                return "none yet"
            case other:
                return other


def proposal(claims, pod_age=0, **state):
    """A placement that proposed `large` at time 0."""
    placement = Placement(handed_back=frozenset({"small"}), **state)
    free = FREE | {"small": 0}
    assert placement.at(0, *["small"] * claims, pod_age=pod_age, free=free) == [Propose("large")]
    return placement


def test_the_schedulers_choice_is_awaited_and_then_admitted_if_all_claims_fit():
    placement = Placement()
    assert placement.at(0, None, None) == []
    (admit,) = placement.at(1, "exact", "exact")
    assert ([one.name for one in admit.group.claims], admit.node) == (["a", "b"], "exact")


def test_a_lone_claim_goes_back_to_the_scheduler_once_and_is_then_steered():
    placement, free = Placement(), FREE | {"small": 0}
    assert placement.at(0, "small", free=free) == [Release()]
    assert placement.events[0].endswith("The claim goes back to the scheduler.")
    assert placement.at(1, "small", free=free) == [Propose("large")]


def test_only_a_nodes_own_rejection_outweighs_the_schedulers_choice():
    by_node, by_scheduler = (
        Placement(rejected={"large": rejection})
        for rejection in (Rejection.BY_NODE, Rejection.BY_SCHEDULER)
    )
    assert by_node.at(0, "large", "large") == [Propose("exact")]
    assert "gave the claim back" in by_node.events[0]
    assert by_scheduler.at(0, "large", "large")[0].node == "large"


def test_a_selection_that_stays_split_is_cleared():
    placement = Placement()
    assert placement.at(5, "large", None) == []
    assert (placement.state.phase, placement.last.retry_after) == (Phase.SPLIT, 15)
    assert placement.at(19, "large", None) == []
    assert placement.at(20, "large", None) == [Release()]


def test_an_unschedulable_pod_that_has_room_is_nudged_once_unless_that_fails():
    placement = Placement()
    nudges = [placement.at(now, None, says=UNSCHEDULABLE) for now in (10, 11, 12, 13)]
    assert nudges == [[], [], [Nudge()], []]
    placement.state = on_failure(placement.state, Nudge())
    assert placement.at(14, None, says=UNSCHEDULABLE) == [Nudge()]


def test_room_is_held_where_the_scheduler_evicts_of_its_own_accord():
    assert Placement().at(0, None, says=UNSCHEDULABLE, nominated="exact") == [Assume("exact")]


def test_a_pod_is_parked_until_a_node_holds_the_sum():
    placement = Placement()
    assert placement.at(0, "small", "small", free=NO_ROOM_FOR_TWO) == [Propose("")]
    assert placement.at(1, "", None, marked=True, free=NO_ROOM_FOR_TWO) == []
    assert (placement.state.phase, placement.last.blocked.claim.name) == (Phase.PARKED, "a")
    assert placement.events[0].startswith("No node can take a and b together.")
    assert placement.at(2, "", None, marked=True) == [Release()]


@pytest.mark.parametrize(
    ("others", "observed", "released"),
    [
        ([], {"free": FULL}, True),
        ([None], {"free": FULL}, True),
        ([None], {"free": NO_ROOM_FOR_TWO}, False),
        ([None], {"free": FULL, "priority": 1}, False),
        ([None], {"free": FULL, "others": [claim("static", "local"), volume("small")]}, False),
    ],
)
def test_a_parked_pod_is_left_to_an_autoscaler_if_the_scheduler_sees_that_nothing_fits(
    others, observed, released
):
    placement = Placement(phase=Phase.PARKED)
    assert placement.at(1, "", *others, marked=True, **observed) == []
    assert placement.last.retry_after == (4 if released else None)
    assert placement.at(5, "", *others, marked=True, **observed) == [Release()] * released


def test_a_pod_with_a_static_claim_is_parked_before_the_scheduler_can_strand_it():
    others = claim("static", "local"), volume("small")
    assert Placement().at(0, None, None, says=UNSCHEDULABLE, others=others) == [Propose("")]


def test_several_claims_are_accepted_only_by_the_schedulers_own_writes():
    def heard():
        placement = proposal(2)
        assert placement.answer(1, "large", None, says=ERROR) == "none yet"
        return placement

    assert heard().answer(14, "large", None, says=ERROR) == "none yet"
    assert heard().answer(2, "large", "large", says=ERROR) == "accepted"
    assert heard().answer(15, "large", None, says=ERROR) == "refused"


def test_an_unschedulable_from_before_the_proposal_is_no_answer():
    placement = proposal(1)
    assert placement.answer(1, "large", says=UNSCHEDULABLE) == "none yet"
    placement.hear(1, observe("large", says=ERROR))
    assert placement.answer(2, "large", says=UNSCHEDULABLE) == "refused"


@pytest.mark.parametrize(("pod_age", "silence"), [(0, 4), (7, 7), (600, 11)])
def test_a_lone_claim_is_accepted_by_silence_that_outlasts_the_back_off(pod_age, silence):
    placement = proposal(1, pod_age)
    placement.hear(10, observe("large", says=ERROR))
    assert placement.answer(10 + silence - 0.1, "large", says=ERROR) == "none yet"
    assert placement.answer(10 + silence, "large", says=ERROR) == "accepted"


def test_a_lone_claim_is_accepted_at_once_by_the_extender_or_a_nomination():
    placement = proposal(1)
    placement.state = on_filter(placement.state, ["exact", "large"])
    assert placement.answer(1, "large") == "none yet"
    placement.state = on_filter(placement.state, ["large"])
    assert placement.answer(1, "large") == "accepted"
    assert proposal(1).answer(1, "large", nominated="large") == "accepted"


def test_silence_from_a_scheduler_that_never_heard_is_not_consent():
    assert proposal(1).answer(15, "large") == "refused"


PREEMPTING = {"says": UNSCHEDULABLE, "nominated": "large"}


def test_preemption_is_no_refusal_however_long_it_takes():
    placement = proposal(2)
    for now in (1, 20, 600):
        assert placement.answer(now, "large", None, **PREEMPTING) == "none yet"
        assert placement.state.phase is Phase.PREEMPTING
    assert placement.answer(601, "large", None, says=ERROR) == "none yet"
    assert placement.answer(602, "large", "large", **PREEMPTING) == "accepted"


def test_a_lone_claims_silence_counts_from_when_the_victims_have_gone():
    placement = proposal(1)
    for now in (1, 600):
        assert placement.answer(now, "large", victims=True, **PREEMPTING) == "none yet"
    assert placement.answer(603, "large", **PREEMPTING) == "none yet"
    assert placement.answer(604, "large", **PREEMPTING) == "accepted"


def test_a_scheduler_that_may_have_missed_a_proposal_is_nudged_unless_it_is_preempting():
    placement = proposal(1)
    answers = [placement.answer(now, "large", says=UNSCHEDULABLE) for now in (1, 2, 3)]
    assert answers == ["none yet", "nudged", "none yet"]
    placement = proposal(1)
    for now in (3, 9):
        assert placement.answer(now, "large", victims=True, **PREEMPTING) == "none yet"


def test_a_cleared_nomination_is_a_refusal():
    placement = proposal(1)
    placement.answer(1, "large", victims=True, **PREEMPTING)
    assert placement.answer(2, "large", says=UNSCHEDULABLE) == "refused"


def test_a_pod_that_has_evicted_others_goes_from_one_proposal_to_the_next():
    placement = proposal(2)
    placement.answer(1, "large", None, **PREEMPTING)
    assert placement.answer(2, "large", None, says=UNSCHEDULABLE) == [Propose("exact")]


def test_a_node_that_was_given_up_while_the_scheduler_waited_there_is_tried_again():
    placement = proposal(2, may_evict=True, rejected={"exact": Rejection.BY_NODE})
    assert placement.answer(15, "large", None) == [Propose("")]
    assert "large" in placement.state.rejected
    placement.hear(16, observe("", None, says=ERROR))
    assert placement.state.rejected == {"exact": Rejection.BY_NODE}


def test_rejections_are_forgotten_after_a_while():
    placement = Placement(rejected={"large": Rejection.BY_NODE}, rejected_at=0)
    placement.at(4, None, says=UNSCHEDULABLE, free=FULL)
    assert placement.last.retry_after == 6
    placement.at(10, None, says=UNSCHEDULABLE, free=FULL)
    assert placement.state.rejected == {}
    placement.at(11, None, says=UNSCHEDULABLE, free=FULL)
    assert placement.last.retry_after is None


def test_a_proposal_that_was_not_written_or_has_gone_is_dropped():
    assert not on_failure(proposal(2).state, Propose("large")).has_proposal
    placement = proposal(2)
    assert placement.at(1, None) == [Assume(None)]
    assert not placement.state.has_proposal


@pytest.mark.parametrize(
    ("second", "observed", "action"),
    [
        (None, {}, Release()),
        ("large", {}, Assume("large")),
        (None, {"priority": 1}, Assume("large")),
        (None, PREEMPTING, Assume("large")),
    ],
)
def test_a_new_leader_keeps_a_proposal_only_if_accepted_or_it_may_evict(second, observed, action):
    placement = Placement()
    assert placement.at(0, "large", second, marked=True, **observed) == [action]
    assert placement.state.has_proposal == (action != Release())


def test_a_claim_that_cannot_be_made_says_why_and_ends_its_pods_proposal():
    placement, others = proposal(2), [claim("shared", accessModes=["ReadWriteMany"])]
    assert placement.at(1, "large", None, marked=True, others=others) == [Release()]
    assert "ReadWriteOnce" in placement.events[0]


def test_immediate_claims_and_pods_with_a_node_name_need_no_scheduler():
    assert Placement().at(0, None, class_name="prompt")[0].node == "large"
    assert Placement().at(0, None, None, nodeName="exact")[0].node == "exact"
    assert Placement().at(0, None, None, nodeName="small") == []


def test_a_nodes_pods_are_listed_only_to_choose_among_equals():
    def choose(pods_on, **spec):
        seen = observe("small", "small", **spec)._replace(pods_on=PodsByNode(pods_on))
        return Placement().step(0, seen)

    assert choose({}) == [Propose("large")]
    wants = {"resources": {"requests": {"cpu": "1"}}}
    with pytest.raises(PodsNotListed, match="large"):
        choose({}, **wants)
    assert choose({"large": []}, **wants) == [Propose("large")]
    assert choose({"large": [make(Pod, spec=wants)], "exact": []}, **wants) == [Propose("exact")]


nodes = st.sampled_from(sorted(FREE))
moments = st.fixed_dictionaries(
    {
        "pause": st.sampled_from([0, 0.5, 2, 4, ANSWER_SECONDS]),
        # Mostly nobody else writes, so that our proposals stand long enough to be answered.
        "writes": st.sampled_from(["none", "none", "none", "all", "all", "last"]),
        "node": nodes,
        "new_leader": st.sampled_from([False] * 7 + [True]),
        "says": st.sampled_from(["", ERROR, UNSCHEDULABLE]),
        "nominated": st.just("") | nodes,
        "victims": st.booleans(),
        "free": st.sampled_from([FREE, FREE, FREE | {"small": 0}, NO_ROOM_FOR_TWO, FULL]),
    }
)


@settings(max_examples=100)
@given(st.integers(1, 3), st.integers(0, 1), st.lists(moments, min_size=10, max_size=20))
def test_whatever_happens_only_a_fitting_choice_is_admitted_and_no_pod_is_forgotten(
    count, priority, history
):
    placement, now, selected, marked = Placement(), 0, [None] * count, False
    for moment in history:
        observed = {key: moment[key] for key in ("says", "nominated", "victims", "free")}
        now += moment["pause"]
        if moment["new_leader"]:
            placement = Placement()
        if moment["writes"] != "none":
            for index in range(count) if moment["writes"] == "all" else [count - 1]:
                # The scheduler keeps to a node that a claim selects already.
                selected[index] = selected[0] if marked else moment["node"]
        seen = observe(*selected, marked=marked, priority=priority, **observed)
        placement.hear(now, seen)
        before, unchanged = placement.state, copy.deepcopy(placement.state)
        actions = placement.step(now, seen)
        state, fits = placement.state, {n for n in FREE if moment["free"][n] >= count * 400 * MiB}

        assert before == unchanged
        assert step(before, seen, now) == placement.last
        match actions:
            case [Admit(group, node)]:
                assert node in fits
                assert selected == [node] * len(group.claims) == [node] * count
                if marked and count == 1:
                    assert before.acknowledged or before.heard_at is not None
                selected, marked = [None] * count, False
            case [Propose(node)]:
                assert node in (fits - state.rejected.keys() or {""})
                selected, marked = [node] + [None] * (count - 1), True
            case [Release()]:
                selected, marked = [None] * count, False
            case [] | [Nudge()] | [Assume()] if any(node is not None for node in selected):
                # The scheduler may never write again, so only a timer or a change can go on.
                assert placement.last.retry_after is not None or placement.last.blocked
                if state.phase in (Phase.PROPOSED, Phase.SPLIT):
                    started = max(state.since, state.heard_at or 0)
                    assert now - started < ANSWER_SECONDS
        assert state.has_proposal == marked
