"""Takes and deletes the group snapshots that VolumeGroupSnapshotContents ask for."""

from collections.abc import Iterator

from moorage.api import names
from moorage.csi.client import DriverError
from moorage.csi.proto import csi_pb2 as csi
from moorage.kube.client import ApiError, Selector
from moorage.kube.group_snapshots import (
    BEING_CREATED,
    BEING_DELETED,
    CONTENT_FINALIZER,
    GroupContent,
    GroupKinds,
    MemberInfo,
    while_served,
)
from moorage.kube.informer import Informer, run_when_synced
from moorage.kube.objects import Body, Key
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import failure
from moorage.kube.timestamps import timestamp
from moorage.node.context import Context
from moorage.util.errors import MoorageError, NotFound

_IN_PROGRESS_SECONDS = 1


def _may_be_deleted(content: GroupContent) -> bool:
    """A creation that is running needn't end first, since deleting its group stops it."""
    unbound = not content.spec.volume_group_snapshot_ref.uid
    return content.deleting and (unbound or BEING_DELETED in content.annotations)


def _is_done(content: GroupContent) -> bool:
    if _may_be_deleted(content):
        return CONTENT_FINALIZER not in content.metadata.finalizers
    return bool(content.status.ready_to_use) and BEING_CREATED not in content.annotations


class GroupSnapshots:
    """Runs the reconciler for as long as the cluster has the API."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._contents: Informer[GroupContent] | None = None

    async def run(self) -> None:
        await while_served(self._context.kube, self._serve)

    def member_names(self) -> Iterator[str]:
        """The snapshots that group contents stand for. Their own contents come a moment later."""
        for content in self._contents or ():
            for index in range(len(content.spec.source.volume_handles)):
                yield names.member_name(content.group_name, index)
            yield from map(names.name_in, content.snapshot_handles)

    async def _serve(self, kinds: GroupKinds) -> None:
        here = Selector(labels=f"{names.NODE_LABEL}={names.node_label(self._context.node)}")
        self._contents = Informer(self._context.kube, kinds.content, here, optional=True)
        snapshotter = _GroupSnapshotter(self._context, kinds, self._contents)
        await run_when_synced([self._contents], snapshotter.queue.run)


class _GroupSnapshotter:
    def __init__(
        self, context: Context, kinds: GroupKinds, contents: Informer[GroupContent]
    ) -> None:
        self.queue = WorkQueue("group-snapshots", self._reconcile, context.options, self._pools)
        self._context, self._kube, self._kinds = context, context.kube, kinds
        self._contents = contents
        contents.on_change(self._changed)

    def _pools(self, key: Key) -> frozenset[str]:
        content = self._contents.get(key)
        return frozenset(map(names.pool_in, content.spec.source.volume_handles if content else ()))

    def _changed(self, old: GroupContent | None, new: GroupContent | None) -> None:
        def requested(content: GroupContent | None) -> object:
            return content and (content.spec, _may_be_deleted(content))

        # Our own notes of a failure must not queue it, or they would cut its back-off short.
        ours = new and new.spec.driver == names.DRIVER
        if new and ours and not _is_done(new) and requested(old) != requested(new):
            self.queue.add(new.key)

    async def _reconcile(self, key: Key) -> float | None:
        # Read live, or a stale cache could take the snapshots again after their deletion.
        content = await self._kube.get(self._kinds.content, key)
        if content is None or _is_done(content):
            return None
        try:
            await (self._delete(content) if _may_be_deleted(content) else self._fulfil(content))
        except ApiError:
            raise
        except MoorageError as error:
            if isinstance(error, DriverError) and error.in_progress:
                return _IN_PROGRESS_SECONDS
            await self._fail(key, error)
            raise
        return None

    async def _fulfil(self, content: GroupContent) -> None:
        if not content.status.ready_to_use:
            if given := content.spec.source.group_snapshot_handles:
                request = csi.GetVolumeGroupSnapshotRequest(
                    group_snapshot_id=given.volume_group_snapshot_handle,
                    snapshot_ids=given.volume_snapshot_handles,
                )
                taken = (
                    await self._context.driver.client.get_group_snapshot(request)
                ).group_snapshot
            else:
                taken = await self._create(content)
            content = await self._kube.get(self._kinds.content, content.key) or content
            content = await self._kube.patch(content, {"status": _status(taken)}, status=True)
        if BEING_CREATED in content.annotations:
            await self._kube.annotate(content, {BEING_CREATED: None}, {})

    async def _create(self, content: GroupContent) -> csi.VolumeGroupSnapshot:
        name = content.spec.volume_group_snapshot_class_name
        if (chosen := await self._kube.get(self._kinds.group_class, Key("", name))) is None:
            raise NotFound(f"There is no VolumeGroupSnapshotClass {name!r}.")
        if BEING_CREATED not in content.annotations:
            await self._kube.annotate(content, {BEING_CREATED: "yes"}, {})
        request = csi.CreateVolumeGroupSnapshotRequest(
            name=content.group_name,
            source_volume_ids=content.spec.source.volume_handles,
            parameters=chosen.parameters,
        )
        return (await self._context.driver.client.create_group_snapshot(request)).group_snapshot

    async def _delete(self, content: GroupContent) -> None:
        if content.spec.deletion_policy == "Delete":
            given = content.spec.source.group_snapshot_handles
            # By its name, since one that was taken may not have reached the content's status.
            own = names.group_handle(content.group_name)
            request = csi.DeleteVolumeGroupSnapshotRequest(
                group_snapshot_id=given.volume_group_snapshot_handle if given else own,
                snapshot_ids=content.snapshot_handles,
            )
            await self._context.driver.client.delete_group_snapshot(request)
        await self._kube.set_finalizers(content, remove=[CONTENT_FINALIZER])

    async def _fail(self, key: Key, error: MoorageError) -> None:
        if (content := await self._kube.get(self._kinds.content, key)) is None:
            return
        reason = "GroupSnapshotDeleteError" if content.deleting else "GroupSnapshotCreationFailed"
        self._context.events.warning(content, reason, str(error))
        if not content.deleting and (change := failure(content.status.error, str(error))):
            await self._kube.patch(content, change, status=True)


def _status(taken: csi.VolumeGroupSnapshot) -> Body:
    members = [
        MemberInfo(
            volume_handle=one.source_volume_id,
            snapshot_handle=one.snapshot_id,
            creation_time=one.creation_time.ToNanoseconds(),
            ready_to_use=one.ready_to_use,
            restore_size=one.size_bytes,
        )
        for one in taken.snapshots
    ]
    return {
        "volumeGroupSnapshotHandle": taken.group_snapshot_id,
        "volumeSnapshotInfoList": members,
        "creationTime": timestamp(taken.creation_time.ToSeconds()),
        "readyToUse": taken.ready_to_use,
        "error": None,
    }
