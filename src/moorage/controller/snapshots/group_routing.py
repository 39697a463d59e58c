"""Labels each VolumeGroupSnapshotContent with its node, or says why it can have none."""

from moorage.api import names
from moorage.controller.caches import Caches
from moorage.kube.client import Kube
from moorage.kube.group_snapshots import CONTENT_FINALIZER, GroupContent
from moorage.kube.informer import Informer
from moorage.kube.node_storage import NodeStorage
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import failure
from moorage.kube.timestamps import age

# A volume or a snapshot that was made a moment ago may not be in the caches yet.
_TIMEOUT_SECONDS, _RETRY_SECONDS = 5, 10


class GroupRouter:
    def __init__(self, kube: Kube, caches: Caches, contents: Informer[GroupContent]) -> None:
        self.queue = WorkQueue("group-routing", self._reconcile)
        self._kube, self._caches, self._contents = kube, caches, contents
        contents.on_object(lambda content: self.queue.add(content.key))
        self._by_member = contents.index(lambda one: map(names.name_in, one.snapshot_handles))
        caches.reports.on_change(self._report_changed)

    def _report_changed(self, old: NodeStorage | None, new: NodeStorage | None) -> None:
        """Route a group again once its snapshots have left the node that they were moved from."""
        for name in _snapshots(old) - _snapshots(new):
            for content in self._by_member[name]:
                self.queue.add(content.key)

    async def _reconcile(self, key: Key) -> float | None:
        content = self._contents.get(key)
        if content is None or content.spec.driver != names.DRIVER:
            return None
        places = self._places(content)
        labels = {label for label in places.values() if label}
        if len(labels) == 1 and all(places.values()):
            if content.labels.get(names.NODE_LABEL) not in labels:
                await self._kube.annotate(content, {}, {names.NODE_LABEL: labels.pop()})
            return None
        if names.NODE_LABEL in content.labels:
            return None  # its data is gone or missing, and the label is all that is left to go by
        if len(labels) < 2 and age(content.metadata.creation_timestamp) < _TIMEOUT_SECONDS:
            return 1
        if content.deleting:
            if content.spec.deletion_policy != "Delete" or not content.status.ready_to_use:
                await self._kube.set_finalizers(content, remove=[CONTENT_FINALIZER])
        elif change := failure(content.status.error, _explain(places)):
            await self._kube.patch(content, change, status=True)
        return _RETRY_SECONDS

    def _places(self, content: GroupContent) -> dict[str, str | None]:
        """The label of each member's node, by words for the member."""
        caches, places = self._caches, dict[str, str | None]()
        for handle in content.snapshot_handles:
            holders = caches.reports_by_snapshot[names.name_in(handle)]
            places[handle] = names.node_label(holders[0].name) if len(holders) == 1 else None
        for handle in () if places else content.spec.source.volume_handles:
            volume = next(iter(caches.volumes_by_handle[handle]), None)
            claim = volume and volume.spec.claim_ref
            label = volume.labels.get(names.NODE_LABEL) if volume else None
            places[claim.name if claim else handle] = label
        return places


def _snapshots(report: NodeStorage | None) -> set[str]:
    pools = report.status.pools if report else ()
    return {name for pool in pools for name in pool.snapshots}


def _explain(places: dict[str, str | None]) -> str:
    for member in (member for member, label in places.items() if not label):
        return f"No node reports {member}. Check the handle."
    if not places:
        return "The group snapshot has no volumes."
    listing = ", ".join(f"{member} is on {label}" for member, label in sorted(places.items()))
    return (
        f"Only volumes on one node can be snapshotted at one instant, and {listing}. Delete the "
        "group snapshot, and make one for each node's claims."
    )
