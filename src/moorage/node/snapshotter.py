"""Takes and deletes the snapshots that VolumeSnapshotContents ask for."""

import time

from moorage.csi.capabilities import Capability
from moorage.csi.client import DriverError
from moorage.csi.proto import csi_pb2 as csi
from moorage.kube import snapshots
from moorage.kube.client import ApiError
from moorage.kube.informer import Informer
from moorage.kube.objects import Body, Key
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import BEING_CREATED, BEING_DELETED, Content, SnapshotClass
from moorage.node.context import Context
from moorage.util.errors import MoorageError, NotFound

_IN_PROGRESS_SECONDS = 1


def may_be_deleted(content: Content) -> bool:
    if not content.deleting:
        return False
    if content.spec.source.snapshot_handle and not content.spec.volume_snapshot_ref.uid:
        return True
    # While a creation may be running, deleting the content would leak its snapshot.
    return BEING_DELETED in content.annotations and BEING_CREATED not in content.annotations


def is_done(content: Content) -> bool:
    if may_be_deleted(content):
        return snapshots.CONTENT_FINALIZER not in content.metadata.finalizers
    if content.in_group and content.spec.source.volume_handle:
        return True  # it was taken with its group, and the controller fills in its status
    return bool(content.status.ready_to_use) and BEING_CREATED not in content.annotations


class Snapshotter:
    def __init__(self, context: Context, contents: Informer[Content]) -> None:
        self.queue = WorkQueue("snapshots", self._reconcile, context.options, self._pool)
        self._context, self._kube, self._contents = context, context.kube, contents
        self._profile = context.profile
        contents.on_change(self._changed)

    def _pool(self, key: Key) -> str:
        source = content.spec.source if (content := self._contents.get(key)) else None
        handle = source.volume_handle or source.snapshot_handle if source else ""
        return self._profile.pool_of_handle(handle)

    def _changed(self, old: Content | None, new: Content | None) -> None:
        def requested(content: Content) -> object:
            asked_to_delete = content.deleting, BEING_DELETED in content.annotations
            return content.spec, asked_to_delete, content.status.ready_to_use is True

        # Our own notes of a failure must not queue it, or they would cut its back-off short.
        ours = new and new.spec.driver == self._context.driver.name
        if new and ours and not is_done(new) and (old is None or requested(old) != requested(new)):
            self.queue.add(new.key)

    async def _reconcile(self, key: Key) -> float | None:
        # Read live, or a stale cache could take a snapshot again after its deletion.
        content = await self._kube.get(Content, key)
        if content is None or is_done(content):
            return None
        if may_be_deleted(content):
            await self._delete(content)
            return None
        if not content.status.ready_to_use:
            dynamic = bool(content.spec.source.volume_handle)
            try:
                content = await (self._create(content) if dynamic else self._find(content))
            except ApiError:
                raise
            except MoorageError as error:
                if isinstance(error, DriverError) and error.in_progress:
                    return _IN_PROGRESS_SECONDS
                reason = (
                    "SnapshotCreationFailed" if dynamic else "SnapshotContentCheckandUpdateFailed"
                )
                await self._fail(key, reason, error)
                raise
        if BEING_CREATED in content.annotations:
            content = await self._kube.annotate(content, {BEING_CREATED: None}, {})
        return None if is_done(content) else _IN_PROGRESS_SECONDS

    async def _create(self, content: Content) -> Content:
        name = content.spec.volume_snapshot_class_name
        if (snapshot_class := await self._kube.get(SnapshotClass, Key("", name))) is None:
            raise NotFound(f"There is no VolumeSnapshotClass {name!r}.")
        request = self._profile.snapshot_request(content, snapshot_class)
        request.secrets.update(await self._profile.secrets("CreateSnapshot", content))
        if not content.status.snapshot_handle and BEING_CREATED not in content.annotations:
            mark = {"metadata": {"annotations": {BEING_CREATED: "yes"}}}
            content = await self._kube.patch(content, mark)
        try:
            reply = await self._context.driver.client.create_snapshot(request)
        except DriverError as error:
            final = error.final or error.code in self._profile.final_snapshot_codes
            if final and BEING_CREATED in content.annotations:
                await self._kube.annotate(content, {BEING_CREATED: None}, {})
            raise
        return await self._record(content, reply.snapshot)

    async def _find(self, content: Content) -> Content:
        driver, handle = self._context.driver, content.spec.source.snapshot_handle
        if Capability.LIST_SNAPSHOTS not in driver.capabilities:
            return await self._record(content, csi.Snapshot(snapshot_id=handle, ready_to_use=True))
        secrets = await self._profile.secrets("ListSnapshots", content)
        request = csi.ListSnapshotsRequest(snapshot_id=handle, secrets=secrets)
        reply = await driver.client.list_snapshots(request)
        if not reply.entries:
            raise NotFound(
                f"The driver has no snapshot {handle}. "
                "Make the content and its snapshot again, with the right snapshotHandle."
            )
        return await self._record(content, reply.entries[0].snapshot)

    async def _delete(self, content: Content) -> None:
        handle = content.status.snapshot_handle
        if content.spec.deletion_policy == "Delete" and handle and not content.in_group:
            try:
                await self._profile.delete_snapshot(self._context.driver.client, content)
            except MoorageError as error:
                self._context.events.warning(content, "SnapshotDeleteError", str(error))
                raise
        await self._kube.set_finalizers(content, remove=[snapshots.CONTENT_FINALIZER])

    async def _record(self, content: Content, snapshot: csi.Snapshot) -> Content:
        had = content.status
        if (had.snapshot_handle, had.ready_to_use) == (snapshot.snapshot_id, snapshot.ready_to_use):
            return content
        status: Body = {
            "snapshotHandle": snapshot.snapshot_id,
            "readyToUse": snapshot.ready_to_use,
            "creationTime": snapshot.creation_time.ToNanoseconds() or time.time_ns(),
            "restoreSize": snapshot.size_bytes or None,
            "error": None,
        }
        return await self._kube.patch(content, {"status": status}, status=True)

    async def _fail(self, key: Key, reason: str, error: MoorageError) -> None:
        if (content := await self._kube.get(Content, key)) is None:
            return
        self._context.events.warning(content, reason, str(error))
        if change := snapshots.failure(content.status.error, str(error)):
            await self._kube.patch(content, change, status=True)
