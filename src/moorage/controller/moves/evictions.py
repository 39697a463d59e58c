"""Evicts a move's pods, and holds each with a finalizer until its volumes have been handed over."""

from moorage.api.moves import FINALIZER
from moorage.controller.caches import Caches
from moorage.kube.client import ApiError, Kube, Selector
from moorage.kube.core import Pod
from moorage.kube.informer import Informer
from moorage.kube.moves import VolumeMove
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.timestamps import age

# After the pod was due to go. Its successor can't mount a fenced volume, so only waits elsewhere.
MAX_HOLD_SECONDS = 3600
_HOLDING = ("Stopping", "HandingOver", "Cancelling", "Restoring")


def held_pods(kube: Kube) -> Informer[Pod]:
    return Informer(kube, Pod, Selector(labels=FINALIZER))


async def on_node(kube: Kube, move: VolumeMove, node: str) -> list[Pod]:
    """The pods on a node that use the move's volumes, or wait to. It is a live read."""
    claims = {Key(move.key.namespace, one.name) for one in move.status.members if not one.snapshot}
    selector = Selector(fields=f"spec.nodeName={node}", namespace=move.key.namespace)
    pods = (await kube.list(Pod, selector))[0] if claims else []
    live = (pod for pod in pods if not pod.finished)
    return [pod for pod in live if claims.intersection(pod.claim_keys())]


async def evict(kube: Kube, pod: Pod, *, dry_run: bool = False) -> str:
    """The reason that is given against evicting the pod, or nothing."""
    try:
        await kube.evict(pod, dry_run=dry_run)
    except ApiError as error:
        if error.code == 429:
            return f"It waits until the pod {pod.name} may be evicted: {error}"
        if not error.outdated:
            raise
    return ""


async def hold_and_evict(kube: Kube, move: VolumeMove, pod: Pod) -> str:
    """Held, it keeps `kubectl drain` waiting, and its StatefulSet from making a successor."""
    if FINALIZER not in pod.metadata.finalizers:
        finalizers = [*pod.metadata.finalizers, FINALIZER]
        await kube.patch(
            pod, {"metadata": {"finalizers": finalizers, "labels": {FINALIZER: move.order}}}
        )
    return await evict(kube, pod)


async def evict_stranded(kube: Kube, move: VolumeMove, node: str) -> None:
    """Evict the pods that were put on a node whose copy they will never be able to mount."""
    for pod in await on_node(kube, move, node):
        if not pod.deleting and (pod.status.phase == "Pending" or node != move.status.target):
            await evict(kube, pod)


class Holds:
    """Lets each held pod go once its move no longer needs it, has gone, or has taken too long."""

    def __init__(self, kube: Kube, caches: Caches, held: Informer[Pod]) -> None:
        self.queue = WorkQueue("held-pods", self._reconcile)
        self._kube, self._held = kube, held
        self._moves = caches.moves.index(lambda move: [move.order])
        self._by_order = held.index(lambda pod: [pod.labels.get(FINALIZER)])
        held.on_object(lambda pod: self.queue.add(pod.key))
        caches.moves.on_object(self._move_changed)

    def _move_changed(self, move: VolumeMove) -> None:
        for pod in self._by_order[move.order]:
            self.queue.add(pod.key)

    async def _reconcile(self, key: Key) -> float | None:
        # One that has left the cache may only have had its label taken off.
        if (pod := self._held.get(key) or await self._kube.get(Pod, key)) is None:
            return None
        moves = self._moves[pod.labels.get(FINALIZER)]
        if any(move.status.phase in _HOLDING for move in moves):
            left = MAX_HOLD_SECONDS - age(pod.metadata.deletion_timestamp)
            if left > 0:
                return left
        if FINALIZER in pod.labels or FINALIZER in pod.metadata.finalizers:
            finalizers = [one for one in pod.metadata.finalizers if one != FINALIZER]
            change = {"finalizers": finalizers, "labels": {FINALIZER: None}}
            await self._kube.patch(pod, {"metadata": change})
        return None
