"""CSI's GroupController service: snapshots of several of this node's volumes at one instant."""

import contextlib

from moorage.api import names
from moorage.csi.proto import csi_pb2 as csi
from moorage.driver import requests
from moorage.driver.requests import require
from moorage.driver.snapshot_service import describe, require_no_parameters
from moorage.pools.record import Handle, Volume
from moorage.util.errors import NotFound
from moorage.volumes.group_snapshots import create_group, delete_group, get_group
from moorage.volumes.manager import VolumeManager

_Rpc = csi.GroupControllerServiceCapability.RPC


class GroupControllerService:
    def __init__(self, volumes: VolumeManager) -> None:
        self._volumes = volumes

    async def group_controller_get_capabilities(
        self, _: csi.GroupControllerGetCapabilitiesRequest
    ) -> csi.GroupControllerGetCapabilitiesResponse:
        rpc = _Rpc(type=_Rpc.CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT)
        capability = csi.GroupControllerServiceCapability(rpc=rpc)
        return csi.GroupControllerGetCapabilitiesResponse(capabilities=[capability])

    async def create_volume_group_snapshot(
        self, request: csi.CreateVolumeGroupSnapshotRequest
    ) -> csi.CreateVolumeGroupSnapshotResponse:
        require(name=request.name, source_volume_ids=request.source_volume_ids)
        require_no_parameters(request.parameters, "VolumeGroupSnapshotClass")
        name, sources = requests.name(request.name), map(Handle.parse, request.source_volume_ids)
        members = await create_group(self._volumes, name, list(sources))
        return csi.CreateVolumeGroupSnapshotResponse(group_snapshot=_describe(name, members))

    async def get_volume_group_snapshot(
        self, request: csi.GetVolumeGroupSnapshotRequest
    ) -> csi.GetVolumeGroupSnapshotResponse:
        require(group_snapshot_id=request.group_snapshot_id)
        name = requests.group_name(request.group_snapshot_id)
        members = get_group(self._volumes, name, request.snapshot_ids)
        return csi.GetVolumeGroupSnapshotResponse(group_snapshot=_describe(name, members))

    async def delete_volume_group_snapshot(
        self, request: csi.DeleteVolumeGroupSnapshotRequest
    ) -> None:
        require(group_snapshot_id=request.group_snapshot_id)
        with contextlib.suppress(NotFound):
            name = requests.group_name(request.group_snapshot_id)
            await delete_group(self._volumes, name, request.snapshot_ids)


def _describe(name: str, members: list[Volume]) -> csi.VolumeGroupSnapshot:
    snapshots = [describe(one) for one in sorted(members, key=lambda one: one.source or "")]
    return csi.VolumeGroupSnapshot(
        group_snapshot_id=names.group_handle(name),
        snapshots=snapshots,
        creation_time=snapshots[0].creation_time,
        ready_to_use=True,
    )
