"""Finalizers that hold a source in place while something is being made from it."""

from collections.abc import Callable
from typing import Generic, TypeVar

from moorage.kube.client import Kind, Kube
from moorage.kube.informer import Informer
from moorage.kube.objects import Key, Object
from moorage.kube.queue import DEFAULT_OPTIONS, QueueOptions, WorkQueue
from moorage.kube.storage import Claim

Dependant = TypeVar("Dependant", bound=Object)

CLONE_FINALIZER = "provisioner.storage.kubernetes.io/cloning-protection"
RESTORE_FINALIZER = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"


def cloned_from(claim: Claim) -> list[Key]:
    source = claim.source if claim.wants_volume else None
    return [claim.sibling(source.name)] if source and source.is_claim else []


def restored_from(claim: Claim) -> list[Key]:
    source = claim.source if claim.wants_volume else None
    return [claim.sibling(source.name)] if source and source.is_snapshot else []


class Guard(Generic[Kind]):
    """A reconciler that adds the finalizer for our dependants, and removes it once none is left."""

    def __init__(
        self,
        kube: Kube,
        finalizer: str,
        sources: Informer[Kind],
        dependants: Informer[Dependant],
        sources_of: Callable[[Dependant], list[Key]],
        is_ours: Callable[[Dependant], bool],
        options: QueueOptions = DEFAULT_OPTIONS,
    ) -> None:
        self.queue = WorkQueue(finalizer.rpartition("/")[2], self._reconcile, options)
        self._kube, self._finalizer, self._sources = kube, finalizer, sources
        waiting = dependants.index(sources_of)
        self._wanted: Callable[[Key], bool] = lambda key: any(map(is_ours, waiting[key]))
        self._needed: Callable[[Key], bool] = lambda key: bool(waiting[key])

        def dependant_changed(old: Dependant | None, new: Dependant | None) -> None:
            for dependant in filter(None, (old, new)):
                for key in sources_of(dependant):
                    self._consider(key)

        dependants.on_change(dependant_changed)
        sources.on_object(lambda source: self._consider(source.key))

    def _consider(self, key: Key) -> None:
        if self._is_wrong(self._sources.get(key)):
            self.queue.add(key)

    def _is_wrong(self, source: Kind | None) -> bool:
        if source is None:
            return False
        if self._finalizer in source.metadata.finalizers:
            return not self._needed(source.key)
        return not source.deleting and self._wanted(source.key)

    async def _reconcile(self, key: Key) -> None:
        source = self._sources.get(key)
        if source and self._is_wrong(source):
            if self._finalizer in source.metadata.finalizers:
                await self._kube.set_finalizers(source, remove=[self._finalizer])
            else:
                await self._kube.set_finalizers(source, add=[self._finalizer])
