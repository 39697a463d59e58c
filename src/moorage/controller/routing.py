"""Keeps the label that routes each PV and claim to its node, and takes it off any other claim."""

from moorage.api import names
from moorage.controller.caches import Caches
from moorage.kube import admission
from moorage.kube.client import Kube
from moorage.kube.node_storage import NodeStorage
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim, PersistentVolume


class Router:
    def __init__(self, kube: Kube, caches: Caches) -> None:
        self.volume_queue = WorkQueue("volume-routing", self._route_volume)
        self.claim_queue = WorkQueue("claim-routing", self._route_claim)
        self._kube, self._caches = kube, caches
        self._unroutable: dict[Key, str] = {}  # the PV's key, and its volume's name in a report
        caches.volumes.on_object(self._consider_volume)
        caches.claims.on_object(self._consider_claim)
        caches.reports.on_change(self._report_changed)

    def _report_changed(self, old: NodeStorage | None, new: NodeStorage | None) -> None:
        if self._unroutable:
            came_or_went = _volumes_in(old) ^ _volumes_in(new)
            for key, name in self._unroutable.items():
                if name in came_or_went:
                    self.volume_queue.add(key)

    def _consider_volume(self, volume: PersistentVolume) -> None:
        if self._caches.is_own(volume):
            self.volume_queue.add(volume.key)
        reference = volume.spec.claim_ref
        if reference and (claim := self._caches.claims.get(reference.key)):
            self._consider_claim(claim)

    def _consider_claim(self, claim: Claim) -> None:
        if claim.labels.get(names.NODE_LABEL) != self._claim_label(claim):
            self.claim_queue.add(claim.key)

    async def _route_volume(self, key: Key) -> None:
        self._unroutable.pop(key, None)
        if (volume := self._caches.volumes.get(key)) is None:
            return
        if (label := self._volume_label(volume)) is None:
            self._unroutable[key] = names.name_in(volume.spec.csi.volume_handle)
        elif volume.labels.get(names.NODE_LABEL) != label:
            await self._kube.annotate(volume, {}, {names.NODE_LABEL: label})

    async def _route_claim(self, key: Key) -> None:
        claim = self._caches.claims.get(key)
        if claim and claim.labels.get(names.NODE_LABEL) != (label := self._claim_label(claim)):
            await self._kube.patch(claim, {"metadata": {"labels": {names.NODE_LABEL: label}}})

    def _volume_label(self, volume: PersistentVolume) -> str | None:
        required = volume.spec.node_affinity.required
        labels = {
            value
            for term in (required.node_selector_terms if required else ())
            for rule in term.match_expressions
            if (rule.key, rule.operator) == (names.NODE_LABEL, "In")
            for value in rule.values
        }
        if len(labels) != 1:
            # Written by hand, with another affinity or none. The disks know where it is.
            name = names.name_in(volume.spec.csi.volume_handle)
            labels = {
                names.node_label(report.name)
                for report in self._caches.reports
                if any(name in pool.volumes for pool in report.status.pools)
            }
        return labels.pop() if len(labels) == 1 else None

    def _claim_label(self, claim: Claim) -> str | None:
        if not claim.spec.volume_name:
            admitted = admission.of(claim)
            return names.node_label(admitted.node) if admitted else None
        volume = self._caches.volume_of(claim)
        if volume is None:
            return claim.labels.get(names.NODE_LABEL)  # the PV may not be in the cache yet
        ours = self._caches.is_own(volume) and volume.bound_to(claim)
        return (self._volume_label(volume) or volume.labels.get(names.NODE_LABEL)) if ours else None


def _volumes_in(report: NodeStorage | None) -> set[str]:
    return {name for pool in report.status.pools for name in pool.volumes} if report else set()
