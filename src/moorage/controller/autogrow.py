"""Raises the request of a claim whose node has found it too full, within the claim's limit."""

from moorage.api import autogrow, names
from moorage.controller.caches import Caches
from moorage.kube.client import ApiError, Kube
from moorage.kube.events import Recorder
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim, PersistentVolume, StorageClass
from moorage.util.errors import Invalid
from moorage.util.quantity import MiB, exact_size, human_size

_REFUSED_SECONDS = 10  # by a quota, which may be raised at any time


class Autogrower:
    def __init__(self, kube: Kube, events: Recorder, caches: Caches) -> None:
        self.queue = WorkQueue("autogrow", self._reconcile)
        self._kube, self._events, self._caches = kube, events, caches
        caches.claims.on_object(self._consider)
        caches.volumes.on_object(self._volume_changed)
        caches.classes.on_change(self._class_changed)

    def _consider(self, claim: Claim) -> None:
        if any(map(autogrow.is_named, self._caches.policies_of(claim))):
            self.queue.add(claim.key)

    def _volume_changed(self, volume: PersistentVolume) -> None:
        if autogrow.WANTED in volume.annotations and volume.spec.claim_ref:
            self.queue.add(volume.spec.claim_ref.key)

    def _class_changed(self, _: StorageClass | None, new: StorageClass | None) -> None:
        if new and autogrow.is_named(new.annotations):
            for claim in (one for one in self._caches.claims if one.class_name == new.name):
                self._consider(claim)

    async def _reconcile(self, key: Key) -> float | None:
        claim = self._caches.claims.get(key)
        volume = self._caches.volume_of(claim)
        if not claim or not volume or not self._caches.is_own(volume) or not volume.bound_to(claim):
            return None
        try:
            policy = autogrow.policy(*self._caches.policies_of(claim))
        except Invalid as error:
            return self._refuse(claim, str(error))
        if policy and claim.block and autogrow.LIMIT in claim.annotations:
            return self._refuse(
                claim, "Nothing can tell how full a raw volume is, so it won't grow."
            )
        size = volume.spec.capacity.bytes
        # Once it has grown, or while it does, the node's word is of the past.
        is_full = volume.annotations.get(autogrow.WANTED) == str(size)
        if not policy or not is_full or claim.requested_bytes > size or claim.deleting:
            return None
        full = f"It is over {policy.at:.0%} full"
        label = volume.labels.get(names.NODE_LABEL, "")
        holder = self._caches.holder_of(label, volume.spec.csi.volume_handle)
        if holder and holder[1].type == "disk":  # its request could then never be met
            return self._refuse(claim, f"{full}, and a whole disk can't grow. Move it elsewhere.")
        if (wanted := policy.next_size(size)) <= size:
            limit = human_size(policy.limit)
            how = "has reached" if size - policy.limit < 4 * MiB else "is already larger than"
            return self._refuse(claim, f"{full}, and {how} its {autogrow.LIMIT} of {limit}.")
        labels = {} if autogrow.LIMIT in claim.annotations else {autogrow.BY_CLASS: "true"}
        resources = {"requests": {"storage": exact_size(wanted)}}
        change = {"metadata": {"labels": labels}, "spec": {"resources": resources}}
        try:
            await self._caches.claims.catch_up(await self._kube.patch(claim, change))
        except ApiError as error:
            if error.code not in (403, 422):
                raise
            return self._refuse(claim, f"{full}, and can't grow: {error}", _REFUSED_SECONDS)
        message = f"{full}, so its request is now {exact_size(wanted)}."
        self._events.normal(claim, "Autogrow", message)
        return None

    def _refuse(self, claim: Claim, message: str, again: float | None = None) -> float | None:
        self._events.warning(claim, "AutogrowFailed", message)
        return again
