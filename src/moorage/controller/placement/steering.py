"""The conversation with the stock scheduler, which can only be had through `selected-node`.

The scheduler writes that annotation on all of a pod's claims. We answer by admitting them, by
clearing them, by writing another node on one claim, or by writing an empty one, which parks the
pod. The scheduler accepts our node by writing it on the other claims. For a lone claim it has
nothing to write, so there silence is consent. While it evicts other pods from our node, it calls
the pod Unschedulable and nominates the node. That is no refusal, however long it lasts.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from moorage.kube.core import Pod

PARKED = ""
_REFUSED = "the scheduler won't put the pod there"

# The scheduler polls its claims each second, and then backs off for up to ten.
_ANSWER_SECONDS = 15
_MIN_SILENCE, _MAX_SILENCE = 4, 11
# How long the nodes that refused a pod are left alone, once no other is left to try.
_SHUN_SECONDS = 10
_NUDGE_SECONDS = 2


class Answer(Enum):
    NONE_YET = auto()
    ACCEPTED = auto()
    REFUSED = auto()


@dataclass
class Proposal:
    node: str
    made_at: float
    pod_age: float
    # When the scheduler was seen to have dropped its own choice. Only later words are answers.
    heard_at: float | None = None
    acknowledged: bool = False  # by the extender, or by nominatedNodeName
    nudged: bool = False
    victims_seen_at: float | None = None  # preempted pods were still on the node then

    def hear(self, unscheduled_reason: str, now: float) -> None:
        if self.heard_at is None and unscheduled_reason == "SchedulerError":
            self.heard_at = now

    def needs_nudge(self, unscheduled_reason: str, now: float) -> bool:
        """Whether a sleeping scheduler may have retried before its cache had this proposal."""
        asleep = self.heard_at is None and unscheduled_reason == "Unschedulable"
        return asleep and not self.nudged and now - self.made_at >= _NUDGE_SECONDS

    @property
    def silence(self) -> float:
        """A young pod has failed too few times for the scheduler's back-off to be long."""
        return min(max(self.pod_age, _MIN_SILENCE), _MAX_SILENCE)

    def answer_while_preempting(
        self, selected: list[str | None], now: float, *, victims: bool
    ) -> Answer:
        """The answer while the scheduler nominates our node. Its time-outs start afterwards."""
        self.made_at = self.heard_at = now
        if victims or self.victims_seen_at is None:
            self.victims_seen_at = now
        if len(selected) == 1 and now - self.victims_seen_at >= self.silence:
            self.acknowledged = True
        return self.answer(selected, "", now)

    def answer(self, selected: list[str | None], unscheduled_reason: str, now: float) -> Answer:
        """`selected` is what each of the pod's claims says now."""
        if self.node not in selected:
            return Answer.REFUSED
        lone = len(selected) == 1
        if self.acknowledged if lone else set(selected) == {self.node}:
            return Answer.ACCEPTED
        if self.heard_at is not None:
            if unscheduled_reason == "Unschedulable":
                return Answer.REFUSED
            if lone and now - self.heard_at >= self.silence:
                return Answer.ACCEPTED
        if now - self.made_at >= _ANSWER_SECONDS and not (lone and self.heard_at is not None):
            return Answer.REFUSED
        return Answer.NONE_YET


@dataclass
class Memory:
    """What we know of one party's placement. A new leader has none, and starts it afresh."""

    proposal: Proposal | None = None
    refused: dict[str, str] = field(default_factory=dict)  # node to reason
    refused_at: float = 0
    handed_back: set[str] = field(default_factory=set)
    torn_since: float | None = None  # the claims have selected different nodes since then
    # The pod has been unschedulable since then although a node has room, and was then nudged.
    overlooked_since: float | None = None
    nudged: bool = False
    preempted_on: str = ""  # where the scheduler last evicted pods for this one
    may_evict: bool = False  # left to itself, it might evict pods from the wrong node
    unanswered: str = ""  # the last proposal's node, if it was given up with no word

    def refuse(self, node: str, reason: str, now: float) -> None:
        self.refused[node], self.refused_at = reason, now

    def give_up(self, proposal: Proposal, now: float) -> None:
        self.refuse(proposal.node, _REFUSED, now)
        self.unanswered = proposal.node if proposal.heard_at is None else ""

    def hear(self, old: Pod | None, pod: Pod, now: float) -> None:
        """Note what the scheduler has written on the pod, which it may soon write over."""
        # Newer schedulers also nominate the node that they bind to, but write no condition then.
        if not old or old.status.conditions != pod.status.conditions:
            self.preempted_on = pod.preempting_on or self.preempted_on
            if pod.unscheduled_reason == "SchedulerError":
                # It was waiting for volumes, so it had accepted the node that we gave up.
                self.refused.pop(self.unanswered, None)
                self.unanswered = ""
        if self.refused.get(pod.preempting_on) == _REFUSED:
            del self.refused[pod.preempting_on]
        if proposal := self.proposal:
            proposal.hear(pod.unscheduled_reason, now)
            if not pod.preempting_on:
                proposal.victims_seen_at = None
                proposal.acknowledged |= pod.status.nominated_node_name == proposal.node

    def forgive(self, now: float) -> float | None:
        """Forget the refusals if it is time. Otherwise return how long that will be."""
        if self.refused and (left := self.refused_at + _SHUN_SECONDS - now) > 0:
            return left
        self.refused.clear()
        return None

    def expect_scheduler(self) -> None:
        self.proposal = self.torn_since = self.overlooked_since = None
        self.nudged, self.unanswered = False, ""

    def time_to_nudge(self, now: float) -> float | None:
        """The change that wakes the scheduler can get there before its own cache, or our ledger,
        has it. Its attempt then fails, and nothing would wake it again for five minutes.
        """
        if self.overlooked_since is None:
            self.overlooked_since = now
        return None if self.nudged else max(0, self.overlooked_since + _NUDGE_SECONDS - now)

    def patience_with_torn(self, now: float) -> float:
        """The scheduler writes one claim after another, and may have given up half way."""
        if self.torn_since is None:
            self.torn_since = now
        return self.torn_since + _ANSWER_SECONDS - now
