"""Begins the failovers that `failover: auto` asks for, once their node is out of service."""

import contextlib
import hashlib

from moorage.api import names, policies
from moorage.api.moves import BY_COMMAND
from moorage.controller.caches import Caches
from moorage.controller.standbys import failover, grouping
from moorage.kube.client import ApiError, Kube, Selector
from moorage.kube.core import Node, Pod
from moorage.kube.events import Recorder
from moorage.kube.moves import VolumeMove
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.standbys import order_of
from moorage.kube.storage import Claim, PersistentVolume
from moorage.util.errors import Invalid, NotFound, WrongState
from moorage.util.text import first_few

_RETRY_SECONDS = 5


class AutomaticFailover:
    """Its keys are the names of PVs."""

    def __init__(self, kube: Kube, events: Recorder, caches: Caches) -> None:
        self.queue = WorkQueue("failovers", self._reconcile)
        self._kube, self._events, self._caches = kube, events, caches
        self._by_label = caches.volumes.index(
            lambda one: [one.labels.get(names.NODE_LABEL)] if order_of(one) else []
        )
        caches.nodes.on_change(self._node_changed)
        caches.volumes.on_object(self._consider)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and new.is_off and not (old and old.is_off):
            for volume in self._by_label[names.node_label(new.name)]:
                self._consider(volume)

    def _consider(self, volume: PersistentVolume) -> None:
        if order_of(volume) and (node := self._caches.node_of(volume)) and node.is_off:
            self.queue.add(volume.name)

    async def _reconcile(self, name: str) -> float | None:
        caches, volume = self._caches, self._caches.volumes.named(name)
        node = caches.node_of(volume) if volume else None
        if not (volume and order_of(volume) and volume.spec.claim_ref and node and node.is_off):
            return None
        claim = caches.claims.get(volume.spec.claim_ref.key)
        if claim and volume.bound_to(claim) and self._is_automatic(claim):
            try:
                await self._begin(claim)
            except (NotFound, WrongState) as error:
                self._events.warning(
                    claim,
                    "FailoverLeftToYou",
                    f"{node.name} is out of service, and Moorage doesn't fail over by itself. "
                    f"{error} See `moorage failover pvc/{claim.name} -n {claim.key.namespace}`.",
                )
        return _RETRY_SECONDS

    async def _begin(self, claim: Claim) -> None:
        caches, namespace = self._caches, claim.key.namespace
        earlier = (one for one in caches.moves_by_claim[claim.key] if one.spec.failover)
        # One that has failed is deleted after a while, and is then tried again.
        if any(not one.ended or _is_own_failure(one) for one in earlier):
            return
        group = failover.protected(caches, claim.key)
        if manual := [one.claim.name for one in group if not self._is_automatic(one.claim)]:
            raise WrongState(
                f"{first_few(manual)} would go too, and lacks {policies.FAILOVER}=auto."
            )
        claims = [one.claim.name for one in group]
        failover.plan(caches, namespace, claims, "auto")
        if claim.name != claims[0]:
            return
        pods, _ = await self._kube.list(Pod, Selector(namespace=namespace))
        users = [pod for pod in pods if {one.claim.key for one in group} & {*pod.claim_keys()}]
        users = [pod for pod in users if not pod.finished]
        if others := grouping.left_behind(caches, [one.volume for one in group], users):
            raise WrongState(f"Its pod also needs {first_few(others)}, with no standby.")
        digest = hashlib.sha256(group[0].volume.uid.encode()).hexdigest()[:8]
        key = Key(namespace, f"failover-{claim.name[:200].rstrip('.-')}-{digest}")
        metadata = {**key._asdict(), "labels": {BY_COMMAND: ""}}
        body = {"metadata": metadata, "spec": {"claims": claims, "failover": "auto"}}
        try:
            await caches.moves.catch_up(await self._kube.create(VolumeMove, body))
        except ApiError as error:
            if error.code != 409:
                raise

    def _is_automatic(self, claim: Claim) -> bool:
        with contextlib.suppress(Invalid):
            return policies.fails_over(*self._caches.policies_of(claim))
        return False


def _is_own_failure(move: VolumeMove) -> bool:
    return move.spec.failover == "auto" and move.status.phase == "Failed"
