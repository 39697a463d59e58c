"""Binds Moorage's VolumeGroupSnapshots to contents, and makes a VolumeSnapshot for each member.

It is for clusters with no snapshot-controller, and leaves the objects as that would.
"""

from collections.abc import Iterable

import msgspec

from moorage.api import names
from moorage.api.capacity import MAX_TOGETHER
from moorage.controller.caches import Caches
from moorage.controller.snapshots.binder import Unbindable, choose_class, content_name
from moorage.controller.snapshots.content_routing import node_labels
from moorage.kube import group_snapshots, snapshots
from moorage.kube.client import Kube
from moorage.kube.events import Recorder
from moorage.kube.group_snapshots import (
    BOUND_FINALIZER,
    CONTENT_FINALIZER,
    GroupClass,
    GroupContent,
    GroupKinds,
    GroupSnapshot,
    GroupStatus,
    MemberInfo,
    group_keys,
    group_of,
)
from moorage.kube.informer import Informer
from moorage.kube.objects import Body, Key
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import Content, Snapshot, failure
from moorage.kube.source_protection import restored_from
from moorage.kube.storage import Claim, PersistentVolume

_RESTORE_POLL_SECONDS = 2


class GroupBinder:
    """The reconciler. Run `informers`, and `queue` once they and the contents have synced."""

    def __init__(
        self,
        kube: Kube,
        events: Recorder,
        caches: Caches,
        kinds: GroupKinds,
        contents: Informer[GroupContent],
    ) -> None:
        self.queue = WorkQueue("group-binding", self._reconcile)
        self._kube, self._events, self._caches, self._kinds = kube, events, caches, kinds
        self._groups = Informer(kube, kinds.group, optional=True)
        self._classes = Informer(kube, kinds.group_class, optional=True)
        self._contents, self.informers = contents, (self._groups, self._classes)
        self._members = caches.snapshots.index(group_keys)
        self._claims = caches.claims.index(lambda one: [one.metadata.namespace] * bool(one.labels))
        self._restores = caches.claims.index(restored_from)
        self._groups.on_object(lambda group: self.queue.add(group.key))
        self._classes.on_object(lambda _: self._consider(one.key for one in self._groups))
        contents.on_object(lambda one: self.queue.add(one.spec.volume_group_snapshot_ref.key))
        caches.snapshots.on_object(lambda one: self._consider(group_keys(one)))

    def _consider(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.queue.add(key)

    async def _reconcile(self, key: Key) -> float | None:
        # Both live: that either is absent decides too much to be taken from a cache.
        group = await self._kube.get(self._kinds.group, key)
        await self._release_leftovers(key, group)
        if group is None:
            return None
        content = await self._kube.get(self._kinds.content, Key("", group.content_name))
        if self._is_foreign(group, content):
            return None
        if group.deleting:
            return await self._delete(
                group, content if content and _is_of(content, group) else None
            )
        try:
            group, content = await (self._adopt(group, content) if content else self._create(group))
            if content.spec.source.volume_handles and not group.status.ready_to_use:
                for member in content.status.volume_snapshot_info_list:
                    await self._make_member(group, content, member)
        except Unbindable as error:
            self._events.warning(group, error.reason, str(error))
            if change := failure(group.status.error, str(error)):
                await self._kube.patch(group, change, status=True)
            raise
        await self._report(group, content)
        return None

    def _is_foreign(self, group: GroupSnapshot, content: GroupContent | None) -> bool:
        if content:
            return content.spec.driver != names.DRIVER
        if named := self._classes.named(group.spec.volume_group_snapshot_class_name):
            return named.driver != names.DRIVER
        volumes = list(filter(None, map(self._caches.volume_of, self._selected(group))))
        return bool(volumes) and not any(map(self._caches.is_own, volumes))

    def _selected(self, group: GroupSnapshot) -> list[Claim]:
        if (selector := group.spec.source.selector) is None:
            return []
        # Only claims with labels are indexed, and nearly every selector asks for one.
        claims = self._caches.claims if selector.matches({}) else self._claims[group.key.namespace]
        near = (one for one in claims if one.metadata.namespace == group.key.namespace)
        return sorted((one for one in near if selector.matches(one.labels)), key=lambda c: c.name)

    async def _create(self, group: GroupSnapshot) -> tuple[GroupSnapshot, GroupContent]:
        # Taking it again would put other data under the same name.
        if not group.spec.source.selector or group.status.bound_volume_group_snapshot_content_name:
            message = f"The content {group.content_name} doesn't exist."
            raise Unbindable("GroupSnapshotContentMissing", message)
        if not 0 < len(claims := self._selected(group)) <= MAX_TOGETHER:
            message = (
                f"The selector matches {len(claims) or 'no'} claims. "
                f"Put its labels on 1 to {MAX_TOGETHER}."
            )
            raise Unbindable("GroupSnapshotContentCreationFailed", message)
        volumes = list(map(self._volume_of, claims))
        name = group.spec.volume_group_snapshot_class_name
        chosen = choose_class(
            self._classes, GroupClass, name, names.DRIVER, group_snapshots.DEFAULT_CLASS
        )
        group = await self._kube.set_finalizers(group, add=[BOUND_FINALIZER])
        body = {
            "metadata": {"name": group.content_name, "finalizers": [CONTENT_FINALIZER]},
            "spec": {
                "driver": names.DRIVER,
                "deletionPolicy": chosen.deletion_policy,
                "source": {"volumeHandles": [one.spec.csi.volume_handle for one in volumes]},
                "volumeGroupSnapshotClassName": chosen.name,
                "volumeGroupSnapshotRef": group.reference(),
            },
        }
        return group, await self._kube.create(self._kinds.content, body)

    def _volume_of(self, claim: Claim) -> PersistentVolume:
        volume = self._caches.volume_of(claim)
        if volume is None or not volume.bound_to(claim):
            problem = "is not bound yet"
        elif claim.deleting:
            problem = "is being deleted"
        elif not self._caches.is_own(volume):
            problem = f"is not a volume of {names.DRIVER}. Take the selector's label off it"
        else:
            return volume
        raise Unbindable("GroupSnapshotContentCreationFailed", f"The claim {claim.name} {problem}.")

    async def _adopt(
        self, group: GroupSnapshot, content: GroupContent
    ) -> tuple[GroupSnapshot, GroupContent]:
        reference = content.spec.volume_group_snapshot_ref
        alike = bool(group.spec.source.selector) == bool(content.spec.source.volume_handles)
        if reference.key != group.key or reference.uid not in ("", group.uid) or not alike:
            message = (
                f"The content {content.name} is not meant for this group snapshot. "
                "Check its volumeGroupSnapshotRef and its source."
            )
            raise Unbindable("GroupSnapshotContentMisbound", message)
        group = await self._kube.set_finalizers(group, add=[BOUND_FINALIZER])
        if not reference.uid:
            change = {"spec": {"volumeGroupSnapshotRef": {"uid": group.uid}}}
            content = await self._kube.patch(content, change)
        if not content.deleting:
            content = await self._kube.set_finalizers(content, add=[CONTENT_FINALIZER])
        return group, content

    async def _make_member(
        self, group: GroupSnapshot, content: GroupContent, member: MemberInfo
    ) -> None:
        """Make a member's snapshot and content. The binder of single snapshots then binds them."""
        volume = next(iter(self._caches.volumes_by_handle[member.volume_handle]), None)
        claim = volume.spec.claim_ref.name if volume and volume.spec.claim_ref else ""
        key = Key(group.key.namespace, group.member_name(member.volume_handle))
        owner = {field: value for field, value in group.reference().items() if field != "namespace"}
        marks = {"ownerReferences": [owner], "finalizers": [snapshots.IN_GROUP_FINALIZER]}
        body: Body = {"metadata": key._asdict() | marks}
        body["spec"] = {"source": {"persistentVolumeClaimName": claim}}
        snapshot = await self._kube.get(Snapshot, key) or await self._kube.create(Snapshot, body)
        if not (found := group_of(snapshot)) or found.uid != group.uid:
            raise Unbindable("GroupSnapshotMemberTaken", f"The snapshot {key.name} is in the way.")
        handle, name = content.status.volume_group_snapshot_handle, content_name(snapshot)
        body = {
            "metadata": {
                "name": name,
                "labels": node_labels(content.labels.get(names.NODE_LABEL, "")),
                "annotations": {snapshots.GROUP_HANDLE: handle},
                "finalizers": [snapshots.CONTENT_FINALIZER],
            },
            "spec": {
                "driver": names.DRIVER,
                "deletionPolicy": content.spec.deletion_policy,
                "source": {"volumeHandle": member.volume_handle},
                "sourceVolumeMode": volume and volume.spec.volume_mode,
                "volumeSnapshotRef": snapshot.reference(),
            },
        }
        own = await self._kube.get(Content, Key("", name)) or await self._kube.create(Content, body)
        if not own.status.snapshot_handle:
            status = msgspec.to_builtins(member) | {"volumeGroupSnapshotHandle": handle}
            del status["volumeHandle"]
            await self._kube.patch(own, {"status": status}, status=True)

    async def _report(self, group: GroupSnapshot, content: GroupContent) -> None:
        status = content.status
        error = None if status.ready_to_use else status.error
        wanted = GroupStatus(content.name, bool(status.ready_to_use), status.creation_time, error)
        if wanted == group.status:
            return
        change = {"status": {"error": None} | msgspec.to_builtins(wanted)}
        await self._kube.patch(group, change, status=True)
        if error:
            self._events.warning(group, "GroupSnapshotCreationFailed", error.message)
        elif wanted.ready_to_use:
            self._events.normal(group, "GroupSnapshotReady", "The group snapshot is ready to use.")

    async def _delete(self, group: GroupSnapshot, content: GroupContent | None) -> float | None:
        members, deleted = self._members[group.key], group.metadata.deletion_timestamp or ""
        for claim in (claim for member in members for claim in self._restores[member.key]):
            if (claim.metadata.creation_timestamp or "") <= deleted:
                message = f"It stays until the claim {claim.name} has been restored from it."
                self._events.warning(group, "SnapshotDeletePending", message)
                return _RESTORE_POLL_SECONDS
        for member in members:
            await self._release(member)
        if content:
            await self._permit_deletion(content)
            if content.spec.deletion_policy == "Delete":
                if not content.deleting:
                    await self._kube.delete(content)
                return None  # its deletion queues the group again
        await self._kube.set_finalizers(group, remove=[BOUND_FINALIZER])
        return None

    async def _release_leftovers(self, key: Key, group: GroupSnapshot | None) -> None:
        """Let go of what belonged to a group of this name that went without our seeing it."""
        for member in self._members[key]:
            owner = group_of(member)
            if member.deleting and not (group and owner and owner.uid == group.uid):
                await self._release(member)
        for content in self._contents:
            ours = content.deleting and content.spec.driver == names.DRIVER
            named = ours and content.spec.volume_group_snapshot_ref.key == key
            if named and not (group and _is_of(content, group)):
                await self._permit_deletion(content)

    async def _release(self, member: Snapshot) -> None:
        await self._kube.set_finalizers(member, remove=[snapshots.IN_GROUP_FINALIZER])
        if not member.deleting:
            await self._kube.delete(member)

    async def _permit_deletion(self, content: GroupContent) -> None:
        if group_snapshots.BEING_DELETED not in content.annotations:
            await self._kube.annotate(content, {group_snapshots.BEING_DELETED: "yes"}, {})


def _is_of(content: GroupContent, group: GroupSnapshot) -> bool:
    reference = content.spec.volume_group_snapshot_ref
    return (reference.key, reference.uid) == (group.key, group.uid)
