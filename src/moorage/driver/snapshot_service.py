"""The snapshot calls of CSI's Controller service."""

from google.protobuf.timestamp_pb2 import Timestamp

from moorage.api import parameters
from moorage.csi.proto import csi_pb2 as csi
from moorage.driver import requests
from moorage.driver.requests import require
from moorage.pools.manager import PoolManager
from moorage.pools.record import Handle, Volume
from moorage.pools.sizing import ContentSource, CreateRequest
from moorage.util.errors import Invalid, NotFound


class SnapshotService:
    def __init__(self, manager: PoolManager) -> None:
        self._manager = manager

    async def create_snapshot(
        self, request: csi.CreateSnapshotRequest
    ) -> csi.CreateSnapshotResponse:
        require(name=request.name, source_volume_id=request.source_volume_id)
        for key in request.parameters:
            if not key.startswith(parameters.KUBERNETES_PREFIX):
                raise Invalid(f"A VolumeSnapshotClass of Moorage's has no parameter {key!r}.")
        source = ContentSource(Handle.parse(request.source_volume_id), snapshot=False)
        order = CreateRequest(requests.name(request.name), source=source, snapshot=True)
        return csi.CreateSnapshotResponse(snapshot=_describe(await self._manager.snapshot(order)))

    async def delete_snapshot(
        self, request: csi.DeleteSnapshotRequest
    ) -> csi.DeleteSnapshotResponse:
        require(snapshot_id=request.snapshot_id)
        try:
            handle = Handle.parse(request.snapshot_id)
        except NotFound:
            return csi.DeleteSnapshotResponse()
        await self._manager.delete(handle, snapshot=True)
        return csi.DeleteSnapshotResponse()

    async def list_snapshots(self, request: csi.ListSnapshotsRequest) -> csi.ListSnapshotsResponse:
        matching = [
            snapshot
            for snapshot in self._manager.finished(snapshots=True)
            if request.snapshot_id in ("", snapshot.id)
            and request.source_volume_id in ("", snapshot.source)
        ]
        page, token = requests.page(matching, request.starting_token, request.max_entries)
        return csi.ListSnapshotsResponse(
            entries=[csi.ListSnapshotsResponse.Entry(snapshot=_describe(one)) for one in page],
            next_token=token,
        )


def _describe(snapshot: Volume) -> csi.Snapshot:
    seconds, nanos = divmod(snapshot.created, 10**9)
    return csi.Snapshot(
        snapshot_id=snapshot.id,
        source_volume_id=snapshot.source,
        size_bytes=snapshot.size,
        creation_time=Timestamp(seconds=seconds, nanos=nanos),
        ready_to_use=True,
    )
