"""Admits a pod's claims together, to a node where all of them fit."""

import asyncio
import time
from collections import defaultdict

from moorage.api import names
from moorage.controller.caches import PENDING_PODS
from moorage.controller.placement import preemption
from moorage.controller.placement.claim_group import ClaimGroup, build_group, is_waiting, target_of
from moorage.controller.placement.claim_writer import ClaimWriter
from moorage.controller.placement.planner import Planner
from moorage.controller.placement.steering import PARKED, Answer, Memory, Proposal
from moorage.controller.placement.stranding import stranding
from moorage.kube import admission
from moorage.kube.client import ApiError, Kube, Selector
from moorage.kube.core import Node, Pod
from moorage.kube.events import Recorder
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim
from moorage.kube.timestamps import age
from moorage.util import metrics

_WAKE_SECONDS = 0.2
_POLL_SECONDS = 0.5
_VICTIM_POLL_SECONDS = 2
_CACHE_LAG_SECONDS = 60
# Kubernetes is about to name the provisioner on the claim, and warns the user if we write first.
_PROVISIONER_DELAY_SECONDS = 0.05
_GAVE_BACK = "it gave the claim back a moment ago"


class PlacementReconciler:
    def __init__(self, kube: Kube, events: Recorder, planner: Planner) -> None:
        self.queue = WorkQueue("placement", self._reconcile)
        self._kube, self._events, self._planner, self._caches = (
            kube,
            events,
            planner,
            planner.caches,
        )
        self._writer = ClaimWriter(kube, planner)
        self._memories: defaultdict[str, Memory] = defaultdict(Memory)  # by pod's or claim's UID
        self._busy: set[Key] = set()
        self._blocked: set[Key] = set()  # claims that any change in the cluster might let through
        metrics.CLAIMS_BLOCKED.set_function(lambda: len(self._blocked))
        caches = self._caches
        caches.claims.on_change(self._claim_changed)
        caches.pods.on_change(self._pod_changed)
        caches.nodes.on_change(self._node_changed)
        caches.classes.on_object(lambda _: self._consider_all())
        for informer in (caches.reports, caches.volumes, caches.snapshots, caches.contents):
            informer.on_change(lambda old, new: self._wake())

    def scheduler_considers(self, pod_uid: str, nodes: list[str]) -> None:
        """The extender is asked only about nodes that passed all of the scheduler's own checks."""
        memory = self._memories.get(pod_uid)
        if memory and memory.proposal and nodes == [memory.proposal.node]:
            memory.proposal.acknowledged = True

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        claim = new or old
        assert claim
        pods = self._caches.pods_by_claim[claim.key]
        if claim.prime_for:
            successor = claim.uid if new and is_waiting(self._caches, new) else None
            self._planner.ledger.reassign(claim.prime_for, successor)
        if new is None or not new.wants_volume:
            self._memories.pop(claim.uid, None)
            self._planner.ledger.assume(claim.uid, None)
            self._blocked.discard(claim.key)
            self._wake()
        elif old and (revoked := admission.of(old)) and not admission.of(new):
            for owner in [pod.uid for pod in pods] or [claim.uid]:
                self._memories[owner].refuse(revoked.node, _GAVE_BACK, time.monotonic())
            self._wake()
        for key in {claim.key, *(key for pod in pods for key in pod.claim_keys())}:
            self._consider(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        if new is None:
            if self._memories.pop(pod.uid, Memory()).proposal or pod.preempting_on:
                self._drop_assumed(pod.claim_keys())
        elif new.preempting_on or new.uid in self._memories:
            memory = self._memories[new.uid]
            memory.hear(old, new, time.monotonic())
            if old and old.preempting_on not in ("", new.preempting_on) and not memory.proposal:
                self._drop_assumed(pod.claim_keys())
        for claim in filter(None, map(self._caches.claims.get, pod.claim_keys())):
            for one in (claim, *self._caches.primes[claim.uid]):
                self._consider(one.key)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if not old or not new or (old.spec, old.labels) != (new.spec, new.labels):
            self._wake()

    def _consider_all(self) -> None:
        for claim in self._caches.claims:
            self._consider(claim.key)

    def _consider(self, key: Key) -> None:
        if (claim := self._caches.claims.get(key)) and is_waiting(self._caches, claim):
            if claim.selected_node and not claim.provisioner:
                self.queue.add_after(key, _PROVISIONER_DELAY_SECONDS)
            else:
                self.queue.add(key)

    def _forget_later(self, pod: Pod) -> None:
        """Drop what is known of a pod that the cache never comes to show."""

        def forget() -> None:
            if (cached := self._caches.pods.get(pod.key)) is None or cached.uid != pod.uid:
                self._memories.pop(pod.uid, None)

        asyncio.get_running_loop().call_later(_CACHE_LAG_SECONDS, forget)

    def _drop_assumed(self, keys: list[Key]) -> None:
        for claim in filter(None, map(self._caches.claims.get, keys)):
            self._planner.ledger.assume(claim.uid, None)
        self._wake()

    def _wake(self) -> None:
        for key in self._blocked:
            self.queue.add_after(key, _WAKE_SECONDS)

    async def _reconcile(self, key: Key) -> float | None:
        self._blocked.discard(key)
        group = await self._group_of(key)
        if group is None:
            return None
        keys = {claim.key for claim in group.claims}
        if not self._busy.isdisjoint(keys):
            return _WAKE_SECONDS
        self._busy |= keys
        try:
            if group.refusals or group.unsettled:
                for claim, error in group.refusals:
                    self._events.warning(claim, "ProvisioningFailed", str(error))
                if group.pod and self._memories[group.pod.uid].proposal:
                    self._drop_assumed(group.pod.claim_keys())
                    await self._release(group, self._memories[group.pod.uid])
                self._blocked.add(key)
                return None
            if key not in keys:
                self._blocked.add(key)  # it is to get an existing PV, unless that goes
                return None
            return await self._place(group, self._memories[(group.pod or group.claims[0]).uid])
        except ApiError as error:
            if error.code == 422 and group.claims:  # as when its annotations are at their limit
                message = f"The claim can't be annotated for its node. {error}"
                self._events.warning(group.claims[0], "ProvisioningFailed", message)
            raise
        finally:
            self._busy -= keys
            if group.pod and not self._caches.pods.get(group.pod.key):  # only a live read showed it
                self._forget_later(group.pod)

    async def _group_of(self, key: Key) -> ClaimGroup | None:
        caches = self._caches
        claim = caches.claims.get(key)
        if claim is None or not is_waiting(caches, claim):
            return None
        pods = caches.pods_by_claim[key]
        if not pods and claim.selected_node and names.PROPOSAL not in claim.annotations:
            # The scheduler has seen a pod that our cache may not have yet.
            listed, _ = await self._kube.list(
                Pod, Selector(fields=PENDING_PODS, namespace=key.namespace)
            )
            pods = [pod for pod in listed if key in pod.claim_keys()]
            if caches.claims.get(key) is not claim:
                return None  # the change brings us back
        groups = [build_group(caches, pod, pod.claim_keys()) for pod in pods if not pod.deleting]
        return max(groups, key=_precedence) if groups else build_group(caches, None, [key])

    async def _place(self, group: ClaimGroup, memory: Memory) -> float | None:
        pod = group.pod
        immediate = [pending for pending in group.pending_claims if pending.storage_class.immediate]
        marks = {claim.annotations.get(names.PROPOSAL) for claim in group.claims} - {None}
        if pod and marks == {pod.uid} and not memory.proposal:
            self._resume(group, pod, memory)
        if marks and not (pod and marks == {pod.uid} and memory.proposal):
            await self._release(group, memory)
        elif not all(pending.claim.provisioner for pending in immediate):
            pass  # Kubernetes is still looking for an existing PV
        elif pod and pod.spec.node_name:
            if not group.missing:
                return await self._place_unscheduled(group, group, memory)
        elif immediate and group.awaited:
            awaited = " and ".join(group.awaited)
            message = f"Waiting for the pod's {awaited} to be bound, which may decide the node."
            self._events.normal(immediate[0].claim, "Steering", message)
        elif immediate:
            # The scheduler waits for these, so they go first, where the rest will fit too.
            return await self._place_unscheduled(group, ClaimGroup(pod, immediate), memory)
        elif marks:
            return await self._hear_answer(group, memory)
        else:
            return await self._answer_scheduler(group, memory)
        return None

    def _resume(self, group: ClaimGroup, pod: Pod, memory: Memory) -> None:
        """Take up an earlier leader's proposal where starting afresh could cost an eviction."""
        marked = next(claim for claim in group.claims if names.PROPOSAL in claim.annotations)
        node, selected = marked.selected_node, [claim.selected_node for claim in group.claims]
        accepted = len(selected) > 1 and set(selected) == {node}
        if node is not None and (accepted or pod.has_priority or node == pod.preempting_on):
            now = time.monotonic()
            memory.proposal = Proposal(node, now, age(pod.metadata.creation_timestamp))
            memory.proposal.hear(pod.unscheduled_reason, now)
            memory.may_evict = pod.has_priority
            self._writer.assume(group, node)

    async def _place_unscheduled(
        self, group: ClaimGroup, admitted: ClaimGroup, memory: Memory
    ) -> float | None:
        """Choose the node ourselves, because no scheduler will."""
        group.target = target_of(self._caches, group)
        chosen = {claim.selected_node for claim in group.claims} - {None}
        node = chosen.pop() if len(chosen) == 1 and not group.pod else None
        if not node or node in memory.refused or self._planner.unfit_reason(group, node):
            node = self._planner.best(group, memory.refused)
        if node is None:
            return self._starve(group, memory)
        await self._writer.admit(admitted, node)
        return None

    async def _answer_scheduler(self, group: ClaimGroup, memory: Memory) -> float | None:
        selected = {claim.selected_node for claim in group.claims}
        if len(selected) > 1:
            if (timeout := memory.patience_with_torn(time.monotonic())) > 0:
                return timeout
            await self._release(group, memory)
            return None
        memory.torn_since = None
        if (node := selected.pop()) is None:
            return await self._await_scheduler(group, memory)
        return await self._admit_or_steer(group, memory, node)

    async def _await_scheduler(self, group: ClaimGroup, memory: Memory) -> float | None:
        if not group.pod or group.pod.unscheduled_reason != "Unschedulable":
            return None
        nominated = group.pod.preempting_on
        unfit_reason = self._planner.unfit_reason(group, nominated) if nominated else None
        if nominated and not unfit_reason:
            self._writer.assume(group, nominated)  # or the evictions may be for nothing
            return None
        starved = not any(self._planner.candidates(group, {}))
        if group.unbound and len(group.needs) > 1 and (unfit_reason or starved or group.movable):
            # Before the scheduler ties the pod to a node that can't hold the sum.
            reason = f"{nominated} can't take the volumes: {unfit_reason}." if unfit_reason else ""
            await self._steer(group, memory, reason)
            return None
        if starved:
            memory.expect_scheduler()
            return self._starve(group, memory)
        # Still blocked, so that we see the room go again, as it does when a rival takes it.
        self._blocked.add(group.claims[0].key)
        if (wait := memory.time_to_nudge(time.monotonic())) == 0:
            await self._writer.nudge(group)
            memory.nudged = True
        return wait or None

    async def _hear_answer(self, group: ClaimGroup, memory: Memory) -> float | None:
        proposal, pod, now = memory.proposal, group.pod, time.monotonic()
        assert proposal
        assert pod
        if proposal.node == PARKED:
            if not any(self._planner.candidates(group, memory.refused)):
                return self._starve(group, memory)
            memory.may_evict |= pod.has_priority and len(group.pending_claims) > 1
            await self._move_on(group, memory)
            return None
        selected = [claim.selected_node for claim in group.claims]
        lone, preempting = len(selected) == 1, pod.preempting_on == proposal.node
        proposal.acknowledged |= lone and (
            any(claim.selected_node == proposal.node for claim in group.movable)
            or self._planner.is_pinned_to(group, proposal.node)
        )
        if preempting:
            message = f"Waiting for the scheduler to evict other pods from {proposal.node}."
            self._events.normal(group.claims[0], "Steering", message)
            victims = lone and await preemption.has_victims(self._kube, proposal.node)
            answer = proposal.answer_while_preempting(selected, now, victims=victims)
        else:
            answer = proposal.answer(selected, pod.unscheduled_reason, now)
        match answer:
            case Answer.NONE_YET:
                if proposal.needs_nudge(pod.unscheduled_reason, now):
                    await self._writer.nudge(group)
                    proposal.nudged = True
                return _VICTIM_POLL_SECONDS if preempting else _POLL_SECONDS
            case Answer.ACCEPTED:
                return await self._admit_or_steer(group, memory, proposal.node)
            case Answer.REFUSED:
                memory.give_up(proposal, now)
                await self._move_on(group, memory)
                return None

    async def _move_on(self, group: ClaimGroup, memory: Memory) -> None:
        """Leave the choice to the scheduler again, unless a wrong one would do lasting harm.

        Going straight on is slower: a second refusal looks just like the first, so it times out.
        """
        evicts = memory.may_evict or memory.preempted_on
        strands = group.unbound and len(group.needs) > 1
        if (evicts or strands) and self._planner.has_wrong_choice(group):
            await self._steer(group, memory, "")
        else:
            await self._release(group, memory)

    async def _admit_or_steer(self, group: ClaimGroup, memory: Memory, node: str) -> float | None:
        unfit_reason = self._planner.unfit_reason(group, node)
        # The scheduler's earlier refusal doesn't count, now that it has chosen the node itself.
        if not unfit_reason and group.pod and memory.refused.get(node) == _GAVE_BACK:
            unfit_reason = _GAVE_BACK
        # Once pods have been evicted from a node, a copy is better than evicting more.
        preferred = (
            group.pod
            and memory.preempted_on != node
            and any(w.source for w in group.pending_claims)
        )
        best = self._planner.best(group, memory.refused) if preferred else None
        if unfit_reason:
            reason = f"{node} can't take the volumes: {unfit_reason}."
        elif best and group.sources_on(best) > group.sources_on(node):
            reason = f"{node} would need a copy of the source."
        else:
            memory.proposal = None
            await self._writer.admit(group, node)
            return None
        lone = (
            len(group.needs) == 1 and not group.pending_claims[0].source and not memory.preempted_on
        )
        known = node if self._caches.nodes.named(node) else ""  # a tenant can select any text
        if not group.pod or (lone and known not in memory.handed_back):
            # One claim is what the scheduler can judge by itself, once capacity is published.
            memory.handed_back.add(known)
            message = f"{reason} The claim goes back to the scheduler."
            self._events.warning(group.claims[0], "ProvisioningFailed", message)
            await self._release(group, memory)
        else:
            await self._steer(group, memory, reason)
        return None

    async def _steer(self, group: ClaimGroup, memory: Memory, reason: str) -> None:
        """Propose another node, or park the pod if there is none."""
        node = await preemption.choose_node(self._kube, self._planner, group, memory.refused)
        if node is None:
            await self._propose(group, memory, PARKED)
        elif self._planner.needs(group, node).keys() <= group.populated.keys():
            await self._release(group, memory)  # all would get existing PVs, so none can say it
        else:
            self._events.normal(group.claims[0], "Steering", f"{reason} Proposing {node}.".lstrip())
            await self._propose(group, memory, node)

    async def _propose(self, group: ClaimGroup, memory: Memory, node: str) -> None:
        assert group.pod
        now = time.monotonic()
        memory.proposal = Proposal(node, now, age(group.pod.metadata.creation_timestamp))
        # If the pod says SchedulerError already, saying it again will change nothing that we see.
        memory.proposal.hear(group.pod.unscheduled_reason, now + 1)
        try:
            await self._writer.propose(group, node)
        except Exception:
            memory.proposal = None
            self._writer.assume(group, None)
            raise

    async def _release(self, group: ClaimGroup, memory: Memory) -> None:
        memory.expect_scheduler()
        await self._writer.release(group)
        self._wake()

    def _starve(self, group: ClaimGroup, memory: Memory) -> float | None:
        """Say why no node will do, and look again when anything changes."""
        message = self._planner.explain(group, memory.refused)
        if stranded := stranding(self._planner, group):
            message = f"{message} {stranded.reason} {stranded.fix}"
        for claim in group.claims:
            self._events.warning(claim, "ProvisioningFailed", message)
        self._blocked.add(group.claims[0].key)
        if not memory.refused:
            return None
        return memory.forgive(time.monotonic()) or _WAKE_SECONDS


def _precedence(group: ClaimGroup) -> tuple[bool, bool, bool, int, str]:
    """Of the pods that share a claim, the one that is being worked on goes first."""
    assert group.pod
    proposed = any(claim.annotations.get(names.PROPOSAL) == group.pod.uid for claim in group.claims)
    selected = all(claim.selected_node for claim in group.claims)
    return (
        proposed,
        bool(group.pod.spec.node_name),
        selected,
        len(group.pending_claims),
        group.pod.uid,
    )
