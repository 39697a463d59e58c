"""Binds this driver's VolumeSnapshots to contents, for clusters with no snapshot-controller."""

import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from moorage.api import names
from moorage.controller.snapshots.content_routing import ContentRouter
from moorage.kube import snapshots
from moorage.kube.client import Kube, Selector
from moorage.kube.events import Recorder
from moorage.kube.group_snapshots import GroupClass, group_of
from moorage.kube.informer import Informer
from moorage.kube.objects import Body, Key
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import Content, Failure, Snapshot, SnapshotClass, SnapshotStatus
from moorage.kube.source_protection import Guard, restored_from
from moorage.kube.storage import Claim, PersistentVolume
from moorage.kube.timestamps import timestamp
from moorage.util.errors import MoorageError
from moorage.util.quantity import exact_size
from moorage.util.text import shorten

_FINALIZERS = (snapshots.SOURCE_FINALIZER, snapshots.BOUND_FINALIZER)

_MEMBER_NAME = re.compile("snapshot-([0-9a-f]{64})")

_Class = TypeVar("_Class", SnapshotClass, GroupClass)


class Unbindable(MoorageError):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(shorten(message))  # a snapshot's fields can be of any length
        self.reason = reason


def content_name(snapshot: Snapshot) -> str:
    member = group_of(snapshot) and _MEMBER_NAME.fullmatch(snapshot.name)
    own = member[1] if member else snapshot.uid
    return snapshot.spec.source.volume_snapshot_content_name or f"snapcontent-{own}"


def choose_class(
    classes: Iterable[_Class], kind: type[_Class], name: str, driver: str, default_mark: str
) -> _Class:
    """The driver's class of this name, or its default one if there is no name."""
    ours, noun = [one for one in classes if one.driver == driver], kind.api.kind
    field = f"v{noun[1:]}Name"
    if name:
        for one in (one for one in ours if one.name == name):
            return one
        raise Unbindable(
            "GetSnapshotClassFailed", f"{driver} has no {noun} {name}. Correct {field}."
        )
    defaults = [one for one in ours if one.annotations.get(default_mark) == "true"]
    if len(defaults) != 1:
        message = (
            f"{driver} has {len(defaults)} default {noun}es. "
            f"Set {field}, or give one {default_mark}=true."
        )
        raise Unbindable("SetDefaultSnapshotClassFailed", message)
    return defaults[0]


def _taken_from(snapshot: Snapshot) -> list[Key]:
    """The claim that the snapshot still needs."""
    name = snapshot.spec.source.persistent_volume_claim_name
    unfinished = name and not (
        snapshot.status.ready_to_use or names.GIVEN_UP in snapshot.annotations
    )
    return [Key(snapshot.metadata.namespace, name)] if unfinished else []


class Binder:
    def __init__(
        self, kube: Kube, events: Recorder, router: ContentRouter, classes: Informer[SnapshotClass]
    ) -> None:
        self._queue = WorkQueue("binding", self._reconcile)
        self._kube, self._events, self._router, self._classes = kube, events, router, classes
        self._caches = caches = router.caches
        self._by_content = caches.snapshots.index(lambda snapshot: [content_name(snapshot)])
        claims, finalizer = caches.claims, snapshots.CLAIM_FINALIZER
        guard = Guard(kube, finalizer, claims, caches.snapshots, _taken_from, self._is_in_progress)
        self.queues = [self._queue, guard.queue]
        self._restores = caches.claims.index(restored_from)
        self._by_claim = caches.snapshots.index(_taken_from)
        self._contents_for = caches.contents.index(lambda one: [one.spec.volume_snapshot_ref.key])
        caches.snapshots.on_object(lambda snapshot: self._queue.add(snapshot.key))
        caches.contents.on_object(self._content_changed)
        caches.claims.on_change(self._claim_changed)
        classes.on_object(lambda _: self._consider_all())

    def _consider_all(self) -> None:
        for snapshot in self._caches.snapshots:
            self._queue.add(snapshot.key)

    def _content_changed(self, content: Content) -> None:
        self._queue.add(content.spec.volume_snapshot_ref.key)
        for snapshot in self._by_content[content.name]:
            self._queue.add(snapshot.key)

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        for claim in filter(None, (old, new)):
            for key in (*restored_from(claim), *(one.key for one in self._by_claim[claim.key])):
                self._queue.add(key)

    async def _reconcile(self, key: Key) -> None:
        await self._release_orphans(key)
        snapshot = self._caches.snapshots.get(key)
        if snapshot is None or self._is_foreign(snapshot):
            return
        name = content_name(snapshot)
        # That a content is absent decides too much to be taken from a cache.
        content = self._caches.contents.named(name) or await self._kube.get(Content, Key("", name))
        if content and content.spec.driver != self._caches.driver:
            return
        if snapshot.deleting:
            bound = content if content and content.bound_to(snapshot) else None
            await self._delete(snapshot, bound)
            return
        if group_of(snapshot) and not content and not snapshot.status.ready_to_use:
            return  # the binder of groups is about to make its content
        try:
            snapshot, content = await (
                self._adopt(snapshot, content) if content else self._create(snapshot)
            )
        except Unbindable as error:
            self._events.warning(snapshot, error.reason, str(error))
            await self._report_failure(snapshot, str(error))
            raise
        await self._report(snapshot, content)

    def _is_in_progress(self, snapshot: Snapshot) -> bool:
        protected = snapshots.SOURCE_FINALIZER in snapshot.metadata.finalizers
        return protected and not self._is_foreign(snapshot)

    def _is_foreign(self, snapshot: Snapshot) -> bool:
        caches = self._caches
        if content := caches.contents.named(content_name(snapshot)):
            return content.spec.driver != caches.driver
        volume = caches.volume_of(self._source_claim(snapshot))
        named = self._classes.named(snapshot.spec.volume_snapshot_class_name)
        drivers = ([volume.spec.csi.driver] if volume else []) + ([named.driver] if named else [])
        return bool(drivers) and caches.driver not in drivers

    def _source_claim(self, snapshot: Snapshot) -> Claim | None:
        name = snapshot.spec.source.persistent_volume_claim_name
        return self._caches.claims.get(Key(snapshot.metadata.namespace, name))

    async def _create(self, snapshot: Snapshot) -> tuple[Snapshot, Content]:
        # Taking it again would put other data under the same name.
        if (
            snapshot.spec.source.volume_snapshot_content_name
            or snapshot.status.bound_volume_snapshot_content_name
        ):
            raise Unbindable(
                "SnapshotContentMissing", f"The content {content_name(snapshot)} doesn't exist."
            )
        volume = self._source_volume(snapshot)
        name, driver = snapshot.spec.volume_snapshot_class_name, self._caches.driver
        chosen = choose_class(self._classes, SnapshotClass, name, driver, snapshots.DEFAULT_CLASS)
        # The finalizers come first, so that a content never outlives a snapshot unnoticed.
        snapshot = await self._protect(snapshot, chosen.deletion_policy, chosen.name)
        body = {
            "metadata": {
                "name": content_name(snapshot),
                "labels": self._router.labels_for_volume(volume),
                "finalizers": [snapshots.CONTENT_FINALIZER],
            },
            "spec": {
                "driver": chosen.driver,
                "deletionPolicy": chosen.deletion_policy,
                "source": {"volumeHandle": volume.spec.csi.volume_handle},
                "sourceVolumeMode": volume.spec.volume_mode,
                "volumeSnapshotClassName": chosen.name,
                "volumeSnapshotRef": snapshot.reference(),
            },
        }
        content = await self._kube.create(Content, body)
        self._events.normal(snapshot, "CreatingSnapshot", f"Taking a snapshot of {volume.name}.")
        return snapshot, content

    def _source_volume(self, snapshot: Snapshot) -> PersistentVolume:
        claim = self._source_claim(snapshot)
        volume = self._caches.volume_of(claim)
        if claim is None:
            problem = "doesn't exist"
        elif claim.deleting and snapshots.CLAIM_FINALIZER not in claim.metadata.finalizers:
            problem = "is being deleted"
        elif volume is None or not volume.bound_to(claim):
            problem = "is not bound yet"
        elif not self._caches.is_own(volume):
            problem = f"is not a volume of {self._caches.driver}. Use a class of its own driver"
        else:
            return volume
        name = snapshot.spec.source.persistent_volume_claim_name
        raise Unbindable("SnapshotContentCreationFailed", f"The source claim {name} {problem}.")

    async def _adopt(self, snapshot: Snapshot, content: Content) -> tuple[Snapshot, Content]:
        reference = content.spec.volume_snapshot_ref
        pre_provisioned = bool(snapshot.spec.source.volume_snapshot_content_name)
        if (
            reference.key != snapshot.key
            or reference.uid not in ("", snapshot.uid)
            or pre_provisioned != bool(content.spec.source.snapshot_handle)
        ):
            message = (
                f"The content {content.name} is not meant for this snapshot. "
                "Make the content again, with this snapshot as its volumeSnapshotRef."
            )
            raise Unbindable("SnapshotContentMisbound", message)
        snapshot = await self._protect(snapshot, content.spec.deletion_policy)
        if not reference.uid:
            content = await self._kube.patch(
                content, {"spec": {"volumeSnapshotRef": {"uid": snapshot.uid}}}
            )
        if not content.deleting:
            content = await self._kube.set_finalizers(content, add=[snapshots.CONTENT_FINALIZER])
        return snapshot, content

    async def _protect(self, snapshot: Snapshot, policy: str, class_name: str = "") -> Snapshot:
        if class_name and not snapshot.spec.volume_snapshot_class_name:
            snapshot = await self._kube.patch(
                snapshot, {"spec": {"volumeSnapshotClassName": class_name}}
            )
        return await self._kube.set_finalizers(
            snapshot, add=_FINALIZERS[: 2 if policy == "Delete" else 1]
        )

    async def _report(self, snapshot: Snapshot, content: Content) -> None:
        status, created = content.status, content.status.creation_time
        wanted = SnapshotStatus(
            bound_volume_snapshot_content_name=content.name,
            ready_to_use=bool(status.ready_to_use),
            creation_time=timestamp(created / 1e9) if created else None,
            restore_size=exact_size(status.restore_size) if status.restore_size else None,
            error=None if status.ready_to_use else status.error,
            volume_group_snapshot_name=group.name if (group := group_of(snapshot)) else "",
        )
        if when := content.annotations.get(names.GIVEN_UP):
            error = Failure(f"The snapshot {snapshots.GIVEN_UP_MESSAGE}", when)
            wanted = msgspec.structs.replace(wanted, ready_to_use=False, error=error)
        elif wanted.error and wanted.error != snapshot.status.error:
            self._events.warning(snapshot, "SnapshotCreationFailed", wanted.error.message)
        await self._write_status(snapshot, wanted)
        if wanted.ready_to_use and not snapshot.status.ready_to_use:
            self._events.normal(snapshot, "SnapshotReady", "The snapshot is ready to use.")

    async def _report_failure(self, snapshot: Snapshot, message: str) -> None:
        status = snapshot.status
        if not status.error or status.error.message != message:
            failed = msgspec.structs.replace(
                status, ready_to_use=False, error=Failure(message, timestamp())
            )
            await self._write_status(snapshot, failed)

    async def _write_status(self, snapshot: Snapshot, wanted: SnapshotStatus) -> None:
        if wanted != snapshot.status:
            # Whatever is left out would stay, and so differ again at every pass.
            status: Body = dict.fromkeys(msgspec.to_builtins(snapshot.status))
            status |= msgspec.to_builtins(wanted)
            written = await self._kube.patch(snapshot, {"status": status}, status=True)
            await self._caches.snapshots.catch_up(written)

    async def _delete(self, snapshot: Snapshot, content: Content | None) -> None:
        if snapshots.IN_GROUP_FINALIZER in snapshot.metadata.finalizers:
            message = "The snapshot is part of a group snapshot, and stays until that is deleted."
            self._events.warning(snapshot, "SnapshotDeletePending", message)
            return
        deleted = snapshot.metadata.deletion_timestamp or ""
        restores = self._restores[snapshot.key]
        if content and not restores and snapshots.BEING_DELETED not in content.annotations:
            # A claim that was made just before the deletion may not be in the cache yet.
            claims, _ = await self._kube.list(Claim, Selector(namespace=snapshot.key.namespace))
            restores = [claim for claim in claims if snapshot.key in restored_from(claim)]
        for claim in restores:
            if content and (claim.metadata.creation_timestamp or "") <= deleted:
                message = (
                    f"The snapshot stays until the claim {claim.name} has been restored from it."
                )
                self._events.warning(snapshot, "SnapshotDeletePending", message)
                return
        if content:
            await self._permit_deletion(content)
            if content.spec.deletion_policy == "Delete":
                if not content.deleting:
                    await self._kube.delete(content)
                return  # its deletion queues the snapshot again
        await self._kube.set_finalizers(snapshot, remove=_FINALIZERS)

    async def _release_orphans(self, key: Key) -> None:
        """Let an admin delete a content whose snapshot went without our seeing it."""
        for content in self._contents_for[key]:
            waiting = content.deleting and snapshots.BEING_DELETED not in content.annotations
            if waiting and content.spec.driver == self._caches.driver:
                snapshot = await self._kube.get(Snapshot, key)
                if snapshot is None or not content.bound_to(snapshot):
                    await self._permit_deletion(content)

    async def _permit_deletion(self, content: Content) -> None:
        if snapshots.BEING_DELETED not in content.annotations:
            await self._kube.annotate(content, {snapshots.BEING_DELETED: "yes"}, {})
