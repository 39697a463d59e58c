"""Begins the moves that `on-drain: move` asks for, when a drain stops a pod."""

import contextlib
import hashlib

from moorage.api import names, policies
from moorage.controller.caches import Caches
from moorage.controller.moves.selection import is_ephemeral
from moorage.kube.client import ApiError, Kube
from moorage.kube.core import Node, Pod
from moorage.kube.events import Recorder
from moorage.kube.moves import VolumeMove
from moorage.kube.objects import Key, Object
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim
from moorage.util.errors import Invalid

_RETRY_SECONDS = 10


def moves_on_drain(caches: Caches, claim: Claim) -> bool:
    with contextlib.suppress(Invalid):
        return policies.moves_on_drain(*caches.policies_of(claim))
    return False


def draining_node(caches: Caches, claim: Claim) -> str:
    """The node of a Moorage claim that outlives its pod, if that node is being drained."""
    volume = caches.volume_of(claim)
    if not volume or not caches.is_own(volume) or is_ephemeral(claim) or claim.deleting:
        return ""
    nodes = caches.nodes_by_label[volume.labels.get(names.NODE_LABEL)]
    return next((node.name for node in nodes if node.is_draining), "")


def stranded_claims(caches: Caches, pod: Pod) -> tuple[str, list[Claim]]:
    """A node that is being drained, and the pod's claims that are on it."""
    claims = [claim for key in pod.claim_keys() if (claim := caches.claims.get(key))]
    node = next(filter(None, (draining_node(caches, claim) for claim in claims)), "")
    return node, [claim for claim in claims if node and draining_node(caches, claim) == node]


async def ensure_move(kube: Kube, caches: Caches, node: str, claims: list[Claim]) -> VolumeMove:
    """The move that these claims are in or have just failed in, or else a new one."""
    known = [move for claim in claims for move in caches.moves_by_claim[claim.key]]
    running = [move for move in known if not move.ended]
    failed = [move for move in known if move.spec.drain_of and move.status.phase == "Failed"]
    for move in sorted(running, key=lambda one: not one.status.members) + failed:
        return move
    # The same name from either replica, until the volume has moved.
    volume = caches.volume_of(first := claims[0])
    digest = hashlib.sha256(f"{volume and volume.uid}".encode()).hexdigest()[:8]
    key = first.sibling(f"drain-{first.name[:200].rstrip('.-')}-{digest}")
    spec = {"claims": [claim.name for claim in claims], "drainOf": node}
    try:
        return await kube.create(VolumeMove, {"metadata": key._asdict(), "spec": spec})
    except ApiError as error:
        if error.code == 409 and (found := await kube.get(VolumeMove, key)):
            return found
        raise


class DrainMover:
    """Moves the volumes of a pod that is Pending because their node is cordoned.

    It also warns of a policy that can't be read.
    """

    def __init__(self, kube: Kube, events: Recorder, caches: Caches) -> None:
        self.queue = WorkQueue("drains", self._reconcile)
        self._kube, self._events, self._caches = kube, events, caches
        caches.pods.on_object(self._consider)
        caches.nodes.on_change(self._node_changed)
        caches.claims.on_change(self._claim_changed)
        caches.classes.on_change(self._class_changed)

    def _consider(self, pod: Pod) -> None:
        if pod.unscheduled_reason and stranded_claims(self._caches, pod)[0]:
            self.queue.add(pod.key)

    def _all(self) -> None:
        for pod in self._caches.pods:
            self._consider(pod)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and new.is_draining and not old.is_draining:
            self._all()

    def _class_changed(self, old: Object | None, new: Object | None) -> None:
        if self._policy_changed(old, new):
            self._all()

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if self._policy_changed(old, new) and new:
            for pod in self._caches.pods_by_claim[new.key]:
                self._consider(pod)

    def _policy_changed(self, old: Object | None, new: Object | None) -> bool:
        before, after = (one and one.annotations.get(policies.ON_DRAIN) for one in (old, new))
        if new and before != after:
            try:
                policies.moves_on_drain(new.annotations)
            except Invalid as error:
                self._events.warning(new, "InvalidPolicy", str(error))
        return before != after

    async def _reconcile(self, key: Key) -> float | None:
        pod = self._caches.pods.get(key)
        if pod is None or pod.deleting or pod.spec.node_name or not pod.unscheduled_reason:
            return None
        node, claims = stranded_claims(self._caches, pod)
        staying = [claim.name for claim in claims if not moves_on_drain(self._caches, claim)]
        if len(staying) == len(claims):
            return None
        if staying:
            self._events.warning(
                pod,
                "MoveWaiting",
                f"A pod's claims move together, and {', '.join(staying)} must stay on {node}. "
                f"Give each the annotation {policies.ON_DRAIN}: move.",
            )
            return None
        await ensure_move(self._kube, self._caches, node, claims)
        return _RETRY_SECONDS
