"""Placement's reconciler: it observes a claim's group, steps the state machine, and acts."""

import asyncio
import math
import time
from collections import defaultdict
from typing import Any

from moorage.api import names
from moorage.controller.caches import PENDING_PODS
from moorage.controller.placement import state_machine
from moorage.controller.placement.blocked import BlockedClaims
from moorage.controller.placement.claim_group import ClaimGroup, group_of, is_waiting
from moorage.controller.placement.claim_writer import ClaimWriter
from moorage.controller.placement.planner import Planner
from moorage.controller.placement.preemption import PodsByNode, PodsNotListed
from moorage.controller.placement.state_machine import PlacementState, Rejection, Transition
from moorage.kube import admission
from moorage.kube.client import ApiError, Kube, Selector
from moorage.kube.core import Pod
from moorage.kube.events import Recorder
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim, StorageClass
from moorage.kube.timestamps import age
from moorage.util import metrics

_BUSY_SECONDS = 0.2
_CACHE_LAG_SECONDS = 60
# Kubernetes is about to name the provisioner on the claim, and warns the user if we write first.
_PROVISIONER_DELAY_SECONDS = 0.05


class PlacementReconciler:
    def __init__(self, kube: Kube, events: Recorder, planner: Planner) -> None:
        self.queue = WorkQueue("placement", self._reconcile)
        self._kube, self._events, self._planner = kube, events, planner
        self._caches = caches = planner.caches
        self._writer = ClaimWriter(kube, events, planner)
        self._states = defaultdict[str, PlacementState](PlacementState)  # by pod's or claim's UID
        self._busy: set[Key] = set()
        self._blocked = BlockedClaims(planner, self.queue.add)
        self.queues: list[WorkQueue[Any]] = [self.queue, self._blocked.queue]
        self._unbound = caches.claims.index(_class_if_unbound)
        metrics.CLAIMS_BLOCKED.set_function(lambda: len(self._blocked))
        caches.claims.on_change(self._claim_changed)
        caches.pods.on_change(self._pod_changed)
        caches.classes.on_object(self._class_changed)

    async def _reconcile(self, key: Key) -> float | None:
        claim = self._caches.claims.get(key)
        if claim is None or not is_waiting(self._caches, claim):
            self._blocked.discard(key)
            return None
        group = await self._group_of(claim)
        if self._caches.claims.get(key) is not claim:
            return None  # the change queues it again
        keys = {member.key for member in group.claims}
        if not self._busy.isdisjoint(keys):
            return _BUSY_SECONDS
        owner = (group.pod or claim).uid
        state = self._states.get(owner, PlacementState())
        if (left := self._blocked.settled_until(claim, group, state) - time.monotonic()) > 0:
            return None if left == math.inf else left
        self._blocked.discard(key)
        self._busy |= keys
        try:
            return await self._apply(owner, group, await self._step(owner, claim, group))
        finally:
            self._busy -= keys
            if group.pod and not self._caches.pods.get(group.pod.key):  # only a live list showed it
                asyncio.get_running_loop().call_later(_CACHE_LAG_SECONDS, self._forget, group.pod)

    async def _group_of(self, claim: Claim) -> ClaimGroup:
        caches, pods = self._caches, self._caches.pods_by_claim[claim.key]
        if not pods and claim.selected_node and names.PROPOSAL not in claim.annotations:
            # The scheduler has seen a pod that our cache may not have yet.
            pending = Selector(fields=PENDING_PODS, namespace=claim.key.namespace)
            listed, _ = await self._kube.list(Pod, pending)
            pods = [pod for pod in listed if claim.key in pod.claim_keys()]
        return group_of(caches, claim, pods)

    async def _step(self, owner: str, claim: Claim, group: ClaimGroup) -> Transition:
        pod_age = age(group.pod.metadata.creation_timestamp) if group.pod else 0
        seen = state_machine.Observation(claim, group, self._planner, pod_age, PodsByNode())
        while True:
            try:
                return state_machine.step(self._states[owner], seen, time.monotonic())
            except PodsNotListed as missing:
                (node,) = missing.args
                fields = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
                seen.pods_on[node], _ = await self._kube.list(Pod, Selector(fields=fields))

    async def _apply(self, owner: str, group: ClaimGroup, transition: Transition) -> float | None:
        # Before any await, because the handlers below change the state during the writes.
        self._states[owner] = transition.state
        if blocked := transition.blocked:
            self._blocked.add(group, transition, time.monotonic())
        for action in transition.actions:
            if isinstance(action, state_machine.Release):  # of refused claims too
                self._drop_assumed(group.pod.claim_keys() if group.pod else [])
            try:
                await self._writer.perform(group, action)
            except Exception as error:
                if blocked:
                    self._blocked.expire(blocked.claim.key)
                if owner in self._states:
                    self._states[owner] = state_machine.on_failure(self._states[owner], action)
                # As when its annotations are at their limit.
                if isinstance(error, ApiError) and error.code == 422 and group.claims:
                    message = f"The claim can't be annotated for its node. {error}"
                    self._events.warning(group.claims[0], "ProvisioningFailed", message)
                raise
        if blocked and any(map(self._writer.was_dropped, transition.actions)):
            self._blocked.renew_later(blocked.claim.key)
        return transition.retry_after

    def on_filter(self, pod_uid: str, nodes: list[str]) -> None:
        if state := self._states.get(pod_uid):
            self._states[pod_uid] = state_machine.on_filter(state, nodes)

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        claim = new or old
        assert claim
        pods = self._caches.pods_by_claim[claim.key]
        if claim.prime_for:
            successor = claim.uid if new and is_waiting(self._caches, new) else None
            self._planner.ledger.reassign(claim.prime_for, successor)
        if new is None or not new.wants_volume:
            self._states.pop(claim.uid, None)
            self._planner.ledger.assume(claim.uid, None)
            self._blocked.discard(claim.key)
        elif old and (revoked := admission.of(old)) and not admission.of(new):
            for owner in [pod.uid for pod in pods] or [claim.uid]:
                state, now = self._states[owner], time.monotonic()
                self._states[owner] = state.reject(revoked.node, Rejection.BY_NODE, now)
        for key in self._with_siblings(claim):
            self._consider(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        if new is None:
            if self._states.pop(pod.uid, PlacementState()).has_proposal or pod.preempting_on:
                self._drop_assumed(pod.claim_keys())
        elif new.preempting_on or new.uid in self._states:
            state = state_machine.on_pod_change(self._states[new.uid], old, new, time.monotonic())
            self._states[new.uid] = state
            if old and old.preempting_on not in ("", new.preempting_on) and not state.has_proposal:
                self._drop_assumed(pod.claim_keys())
        for claim in filter(None, map(self._caches.claims.get, pod.claim_keys())):
            for one in (claim, *self._caches.primes[claim.uid]):
                self._consider(one.key)

    def _class_changed(self, changed: StorageClass) -> None:
        for key in set().union(*map(self._with_siblings, self._unbound[changed.name])):
            if key not in self._blocked:
                self._consider(key)

    def _with_siblings(self, claim: Claim) -> set[Key]:
        pods = self._caches.pods_by_claim[claim.key]
        return {claim.key, *(key for pod in pods for key in pod.claim_keys())}

    def _consider(self, key: Key) -> None:
        if (claim := self._caches.claims.get(key)) and is_waiting(self._caches, claim):
            if claim.selected_node and not claim.provisioner:
                self.queue.add_after(key, _PROVISIONER_DELAY_SECONDS)
            else:
                self.queue.add(key)

    def _forget(self, pod: Pod) -> None:
        """Drop the state of a pod that the cache never came to show."""
        if (cached := self._caches.pods.get(pod.key)) is None or cached.uid != pod.uid:
            self._states.pop(pod.uid, None)

    def _drop_assumed(self, keys: list[Key]) -> None:
        for claim in filter(None, map(self._caches.claims.get, keys)):
            self._planner.ledger.assume(claim.uid, None)


def _class_if_unbound(claim: Claim) -> list[str]:
    return [claim.class_name] if claim.wants_volume else []
