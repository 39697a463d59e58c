"""The state machine that places a claim group. It does no IO and reads no clock.

The scheduler writes `selected-node` on all of a pod's claims. We answer by admitting them, by
clearing them, by proposing another node on one claim, or by writing an empty one, which parks the
pod. The scheduler accepts a proposal by writing its node on the other claims. For a lone claim it
has nothing to write, so there silence is consent. While it evicts other pods from that node, it
calls the pod Unschedulable and nominates the node. That is no refusal, however long it lasts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import NamedTuple, Self

from moorage.api import names
from moorage.controller.placement import preemption
from moorage.controller.placement.claim_group import ClaimGroup, target_of
from moorage.controller.placement.planner import Planner
from moorage.kube.core import Pod
from moorage.kube.storage import Claim

# The scheduler polls its claims each second, and then backs off for up to ten.
ANSWER_SECONDS = 15
_MIN_SILENCE, _MAX_SILENCE = 4, 11
# How long rejected nodes are left alone, once no other is left to try.
_REJECTION_SECONDS = 10
# The scheduler can retry before its cache has the change that woke it, and then sleep for minutes.
_NUDGE_SECONDS = 2
# Published capacity has caught up with the nodes' reports by then.
_MIN_PARKED_SECONDS = 5
_POLL_SECONDS, _VICTIM_POLL_SECONDS = 0.5, 2


class Phase(Enum):
    SCHEDULING = auto()  # the scheduler is to choose a node
    UNSCHEDULABLE = auto()  # it has given up, although a node has room
    SPLIT = auto()  # it writes one claim after another, and may have given up half way
    PROPOSED = auto()  # it is to answer our proposal
    PREEMPTING = auto()  # it is evicting other pods from the proposed node
    PARKED = auto()  # it is kept from choosing, because no node fits


class Rejection(StrEnum):
    BY_SCHEDULER = "the scheduler won't put the pod there"
    BY_NODE = "it gave the claim back a moment ago"


@dataclass(frozen=True)
class PlacementState:
    """What the leader knows of one group's placement. A new leader starts from the defaults."""

    phase: Phase = Phase.SCHEDULING
    since: float = 0
    nudged: bool = False
    # The proposal. Only what the scheduler says after `heard_at` is an answer to it.
    node: str = ""
    silence: float = 0  # the seconds that count as consent
    heard_at: float | None = None  # when the scheduler was seen to drop its own choice
    acknowledged: bool = False  # by the extender, or by nominatedNodeName
    victims_seen_at: float = 0
    # The history, which outlasts the phase.
    rejected: Mapping[str, Rejection] = field(default_factory=dict)  # by node
    rejected_at: float = 0
    unanswered: str = ""  # the last proposal's node, if it timed out unheard
    handed_back: frozenset[str] = frozenset()  # the scheduler's choices that we have cleared
    preempted_on: str = ""  # where the scheduler last evicted pods for this one
    may_evict: bool = False  # left to itself, it might evict pods from the wrong node

    @property
    def has_proposal(self) -> bool:
        return self.phase in (Phase.PROPOSED, Phase.PREEMPTING, Phase.PARKED)

    def enter(self, phase: Phase, now: float) -> Self:
        return replace(self, phase=phase, since=now, nudged=False, acknowledged=False)

    def reset(self) -> Self:
        return replace(self.enter(Phase.SCHEDULING, 0), unanswered="")

    def reject(self, node: str, rejection: Rejection, now: float) -> Self:
        return replace(self, rejected={**self.rejected, node: rejection}, rejected_at=now)


class Observation(NamedTuple):
    claim: Claim  # the one that was queued
    group: ClaimGroup
    planner: Planner
    pod_age: float
    pods_on: preemption.PodsByNode


@dataclass(frozen=True)
class Admit:
    group: ClaimGroup
    node: str


@dataclass(frozen=True)
class Propose:
    node: str  # empty to park the pod


@dataclass(frozen=True)
class Release:
    """Clearing the claims, which leaves the choice to the scheduler again."""


@dataclass(frozen=True)
class Assume:
    node: str | None  # where the ledger is to hold the group's room


@dataclass(frozen=True)
class Nudge:
    """A change to a claim, which makes the scheduler try its pod again."""


@dataclass(frozen=True)
class PostEvent:
    claim: Claim
    message: str
    warning: bool = False


Action = Admit | Propose | Release | Assume | Nudge | PostEvent


class Blocked(NamedTuple):
    """A claim to look at again when its group changes, or the answer of the nodes does."""

    claim: Claim
    weighed: ClaimGroup | None = None  # the group, if the outcome depends on the nodes
    fits: bool = False  # whether some node can take it
    seems_to_fit: bool = False  # it is parked only because the scheduler would think so


class Transition(NamedTuple):
    state: PlacementState
    actions: Sequence[Action] = ()
    retry_after: float | None = None
    blocked: Blocked | None = None


def step(state: PlacementState, seen: Observation, now: float) -> Transition:
    """The group's next state, and the actions that take it there.

    Raises PodsNotListed if it needs a node's pods, to be called again with those observed too.
    """
    group, pod = seen.group, seen.group.pod
    if group.refusals or group.unsettled:
        warnings = [PostEvent(claim, str(error), warning=True) for claim, error in group.refusals]
        release = [Release()] if state.has_proposal else []
        return Transition(state.reset(), [*warnings, *release], blocked=Blocked(seen.claim))
    if all(claim.uid != seen.claim.uid for claim in group.claims):
        return Transition(state, blocked=Blocked(seen.claim))  # it is to get an existing PV
    proposed_for = {claim.annotations.get(names.PROPOSAL) for claim in group.claims} - {None}
    if proposed_for and not (pod and proposed_for == {pod.uid}):
        return _release(state)
    if proposed_for and not state.has_proposal:
        return _resume(state, seen, now)
    if state.has_proposal and not proposed_for:  # the claim that held it has gone
        return Transition(state.reset(), [Assume(None)], retry_after=0)
    if group.immediate or (pod and pod.spec.node_name):
        return _place_without_scheduler(state, seen, now)
    if state.phase is Phase.PARKED:
        return _unpark(state, seen, now)
    if state.has_proposal:
        return _await_answer(state, seen, now)
    return _answer_scheduler(state, seen, now)


def on_pod_change(state: PlacementState, old: Pod | None, pod: Pod, now: float) -> PlacementState:
    """The state after a change to the pod, which the scheduler may undo before the next step."""
    rejected, waited = dict(state.rejected), pod.unscheduled_reason == "SchedulerError"
    # Newer schedulers also nominate the node that they bind to, but write no condition then.
    if not old or old.status.conditions != pod.status.conditions:
        state = replace(state, preempted_on=pod.preempting_on or state.preempted_on)
        if waited:  # for volumes, so it had accepted the proposal that timed out
            rejected.pop(state.unanswered, None)
            state = replace(state, unanswered="")
    if rejected.get(pod.preempting_on) is Rejection.BY_SCHEDULER:
        del rejected[pod.preempting_on]
    if waited and state.heard_at is None:
        state = replace(state, heard_at=now)
    if state.phase in (Phase.PROPOSED, Phase.PREEMPTING) and not pod.preempting_on:
        acknowledged = state.acknowledged or pod.status.nominated_node_name == state.node
        state = replace(state, phase=Phase.PROPOSED, acknowledged=acknowledged)
    return replace(state, rejected=rejected)


def on_filter(state: PlacementState, nodes: list[str]) -> PlacementState:
    """The state after a call to the extender, whose nodes have passed the scheduler's checks."""
    return replace(state, acknowledged=True) if nodes == [state.node] else state


def on_failure(state: PlacementState, action: Action) -> PlacementState:
    """The state after the action has failed."""
    if isinstance(action, Propose):
        return state.enter(Phase.SCHEDULING, 0)
    return replace(state, nudged=False) if isinstance(action, Nudge) else state


def _answer_scheduler(state: PlacementState, seen: Observation, now: float) -> Transition:
    selected = {claim.selected_node for claim in seen.group.claims}
    if len(selected) > 1:
        state = state if state.phase is Phase.SPLIT else state.enter(Phase.SPLIT, now)
        left = state.since + ANSWER_SECONDS - now
        return Transition(state, retry_after=left) if left > 0 else _release(state)
    if state.phase is Phase.SPLIT:
        state = state.enter(Phase.SCHEDULING, now)
    if (node := selected.pop()) is not None:
        return _admit_or_steer(state, seen, now, node)
    if seen.group.pod and seen.group.pod.unscheduled_reason == "Unschedulable":
        return _help_unschedulable(state, seen, now, seen.group.pod.preempting_on)
    return Transition(state)


def _admit_or_steer(state: PlacementState, seen: Observation, now: float, node: str) -> Transition:
    """The answer to a node that the scheduler has chosen or accepted."""
    group, planner = seen.group, seen.planner
    unfit = planner.unfit_reason(group, node)
    # The scheduler's own rejection doesn't count, now that it has chosen the node.
    if not unfit and group.pod and state.rejected.get(node) is Rejection.BY_NODE:
        unfit = Rejection.BY_NODE
    has_source = any(pending.source for pending in group.pending_claims)
    # Once pods have been evicted from a node, a copy is better than evicting more.
    follows_source = group.pod and has_source and state.preempted_on != node
    best = planner.best(group, state.rejected) if follows_source else None
    if unfit:
        reason = f"{node} can't take the volumes: {unfit}."
    elif best and group.sources_on(best) > group.sources_on(node):
        reason = f"{node} would need a copy of the source."
    else:
        return Transition(state.enter(Phase.SCHEDULING, now), [Admit(group, node)])
    # One plain claim is what the scheduler can judge by itself, once capacity is published.
    plain = len(group.needs) == 1 and not has_source and not state.preempted_on
    known = node if planner.caches.nodes.named(node) else ""  # a tenant can select any text
    if group.pod and (not plain or known in state.handed_back):
        return _steer(state, seen, now, reason)
    state = replace(state, handed_back=state.handed_back | {known})
    message = f"{reason} The claim goes back to the scheduler."
    return _release(state, PostEvent(group.claims[0], message, warning=True))


def _help_unschedulable(
    state: PlacementState, seen: Observation, now: float, nominated: str
) -> Transition:
    group, planner = seen.group, seen.planner
    unfit = planner.unfit_reason(group, nominated) if nominated else None
    if nominated and not unfit:
        return Transition(state, [Assume(nominated)])  # or the evictions may be for nothing
    unplaceable = not any(planner.candidates(group, {}))
    if group.may_strand_pod and (unfit or unplaceable or group.movable):
        reason = f"{nominated} can't take the volumes: {unfit}." if unfit else ""
        return _steer(state, seen, now, reason)
    if unplaceable:
        return _report_unplaceable(state.reset(), seen, now)
    if state.phase is not Phase.UNSCHEDULABLE:
        state = state.enter(Phase.UNSCHEDULABLE, now)
    # It stays blocked, so that we see the room go again, as it does when a rival takes it.
    blocked = Blocked(group.claims[0], group, fits=True)
    if (left := state.since + _NUDGE_SECONDS - now) > 0:
        return Transition(state, retry_after=left, blocked=blocked)
    nudge = [] if state.nudged else [Nudge()]
    return Transition(replace(state, nudged=True), nudge, blocked=blocked)


def _steer(state: PlacementState, seen: Observation, now: float, reason: str) -> Transition:
    """A proposal of another node, or the pod parked if there is none."""
    group, planner = seen.group, seen.planner
    node = preemption.choose_node(planner, group, state.rejected, seen.pods_on)
    if node is None:
        return Transition(_proposing(state, seen, now, ""), [Propose("")])
    if planner.needs(group, node).keys() <= group.populated.keys():
        return _release(state)  # all would get existing PVs, so none can hold the proposal
    event = PostEvent(group.claims[0], f"{reason} Proposing {node}.".lstrip())
    return Transition(_proposing(state, seen, now, node), [event, Propose(node)])


def _proposing(state: PlacementState, seen: Observation, now: float, node: str) -> PlacementState:
    # If the pod says SchedulerError already, saying it again will change nothing that we see.
    heard = seen.group.pod and seen.group.pod.unscheduled_reason == "SchedulerError"
    # A young pod has failed too few times for the scheduler's back-off to be long.
    silence = min(max(seen.pod_age, _MIN_SILENCE), _MAX_SILENCE)
    state = state.enter(Phase.PROPOSED if node else Phase.PARKED, now)
    return replace(state, node=node, silence=silence, heard_at=now + 1 if heard else None)


def _resume(state: PlacementState, seen: Observation, now: float) -> Transition:
    """An earlier leader's proposal, taken up only where starting afresh could cost an eviction."""
    claims, pod = seen.group.claims, seen.group.pod
    assert pod
    node = next(claim.selected_node for claim in claims if names.PROPOSAL in claim.annotations)
    accepted = len(claims) > 1 and all(claim.selected_node == node for claim in claims)
    if node is None or not (accepted or pod.has_priority or node == pod.preempting_on):
        return _release(state)
    state = replace(_proposing(state, seen, now, node), may_evict=pod.has_priority)
    return Transition(state, [Assume(node)], retry_after=0)


def _await_answer(state: PlacementState, seen: Observation, now: float) -> Transition:
    group, pod, node = seen.group, seen.group.pod, state.node
    assert pod
    selected = [claim.selected_node for claim in group.claims]
    lone = len(selected) == 1
    if lone and (
        any(claim.selected_node == node for claim in group.movable)
        or seen.planner.is_pinned_to(group, node)
    ):
        state = replace(state, acknowledged=True)
    if node not in selected:
        return _on_refusal(state, seen, now)
    if state.acknowledged if lone else set(selected) == {node}:
        return _admit_or_steer(state, seen, now, node)
    if pod.preempting_on == node:
        return _await_victims(state, seen, now)
    unschedulable = pod.unscheduled_reason == "Unschedulable"
    if state.heard_at is not None and unschedulable:
        return _on_refusal(state, seen, now)
    if state.heard_at is not None and lone:
        if now - state.heard_at >= state.silence:
            return _admit_or_steer(state, seen, now, node)
    elif now - state.since >= ANSWER_SECONDS:
        return _on_refusal(state, seen, now)
    if unschedulable and not state.nudged and now - state.since >= _NUDGE_SECONDS:
        return Transition(replace(state, nudged=True), [Nudge()], _POLL_SECONDS)
    return Transition(state, retry_after=_POLL_SECONDS)


def _await_victims(state: PlacementState, seen: Observation, now: float) -> Transition:
    """The wait while the scheduler nominates our node. Its timeouts start afterwards."""
    claims, node = seen.group.claims, state.node
    lone = len(claims) == 1
    if state.phase is Phase.PROPOSED or (lone and any(pod.preempted for pod in seen.pods_on[node])):
        state = replace(state, victims_seen_at=now)
    state = replace(state, phase=Phase.PREEMPTING, since=now, heard_at=now)
    if lone and now - state.victims_seen_at >= state.silence:
        return _admit_or_steer(state, seen, now, node)
    event = PostEvent(claims[0], f"Waiting for the scheduler to evict other pods from {node}.")
    return Transition(state, [event], _VICTIM_POLL_SECONDS)


def _on_refusal(state: PlacementState, seen: Observation, now: float) -> Transition:
    state = replace(state, unanswered=state.node if state.heard_at is None else "")
    return _withdraw(state.reject(state.node, Rejection.BY_SCHEDULER, now), seen, now)


def _unpark(state: PlacementState, seen: Observation, now: float) -> Transition:
    group = seen.group
    if not any(seen.planner.candidates(group, state.rejected)):
        return _stay_parked(state, seen, now)
    if group.pod and group.pod.has_priority and len(group.claims) > 1:
        state = replace(state, may_evict=True)
    return _withdraw(state, seen, now)


def _stay_parked(state: PlacementState, seen: Observation, now: float) -> Transition:
    """The warnings that no node fits, or a release if the scheduler can see that for itself.

    No node suits a parked pod, not even one that an autoscaler thinks of adding.
    """
    group, planner = seen.group, seen.planner
    several = len(group.needs) > 1
    evicts = several and (state.may_evict or (group.pod and group.pod.has_priority))
    if evicts or state.preempted_on or group.may_strand_pod or state.rejected:
        return _report_unplaceable(state, seen, now)
    if any(planner.seems_to_fit(group, node.name) for node in planner.caches.nodes):
        blocked = Blocked(group.claims[0], group, seems_to_fit=True)
        return _report_unplaceable(state, seen, now)._replace(blocked=blocked)
    if (left := state.since + _MIN_PARKED_SECONDS - now) > 0:
        return _report_unplaceable(state, seen, now)._replace(retry_after=left)
    return _release(state)


def _withdraw(state: PlacementState, seen: Observation, now: float) -> Transition:
    """The choice left to the scheduler again, unless a wrong one would do lasting harm.

    Proposing again is slower: a second refusal looks just like the first, so it times out.
    """
    harmful = state.may_evict or state.preempted_on or seen.group.may_strand_pod
    if harmful and seen.planner.has_wrong_choice(seen.group):
        return _steer(state, seen, now, "")
    return _release(state)


def _place_without_scheduler(state: PlacementState, seen: Observation, now: float) -> Transition:
    """Our own choice of a node, for Immediate claims or a pod with a nodeName."""
    group, pod, planner = seen.group, seen.group.pod, seen.planner
    has_node = pod and pod.spec.node_name
    # Until a claim names its provisioner, Kubernetes is still looking for an existing PV.
    if not all(one.claim.provisioner for one in group.immediate) or (has_node and group.missing):
        return Transition(state)
    if group.awaited and not has_node:
        awaited = " and ".join(group.awaited)
        message = f"Waiting for the pod's {awaited} to be bound, which may decide the node."
        return Transition(state, [PostEvent(group.immediate[0].claim, message)])
    group = replace(group, target=target_of(planner.caches, group))
    node = None if pod else seen.claim.selected_node
    if not node or node in state.rejected or planner.unfit_reason(group, node):
        node = planner.best(group, state.rejected)
    if node is None:
        return _report_unplaceable(state, seen._replace(group=group), now)
    # The scheduler waits for Immediate claims, so they go first, where the rest will fit too.
    return Transition(state, [Admit(group if has_node else ClaimGroup(pod, group.immediate), node)])


def _report_unplaceable(state: PlacementState, seen: Observation, now: float) -> Transition:
    """The warnings that no node fits. Rejections lapse here, to give those nodes another try."""
    message, claims = seen.planner.explain(seen.group, state.rejected), seen.group.claims
    message = " ".join([message, *(seen.planner.explain_pinning(seen.group) or ())])
    left = max(state.rejected_at + _REJECTION_SECONDS - now, 0) if state.rejected else None
    # With many claims blocked, an Event's figures are renewed only every few minutes.
    message += " `moorage explain` gives the present figures."
    warnings = [PostEvent(claim, message, warning=True) for claim in claims]
    state = state if left else replace(state, rejected={})
    return Transition(state, warnings, left, Blocked(claims[0], seen.group))


def _release(state: PlacementState, *events: PostEvent) -> Transition:
    return Transition(state.reset(), [*events, Release()])
