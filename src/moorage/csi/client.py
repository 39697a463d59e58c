"""A typed client for a driver's socket."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from moorage.csi.proto import csi_pb2 as csi
from moorage.csi.proto import inventory_pb2 as inventory
from moorage.util import metrics
from moorage.util.errors import MoorageError
from moorage.util.quantity import MiB

Code = grpc.StatusCode

_Request = TypeVar("_Request", bound=Message)
_Reply = TypeVar("_Reply", bound=Message)

_PATHS = {
    method.name: f"/{service.full_name}/{method.name}"
    for module in (csi, inventory)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_NOT_FINAL = (Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.UNAVAILABLE, Code.ABORTED)
_CHANNEL_OPTIONS = [
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", 64 * MiB),  # a full node's inventory is past the default
    # The driver is on this machine, so reconnecting often costs little.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]


class DriverError(MoorageError):
    def __init__(self, code: Code, message: str | None = None) -> None:
        super().__init__(message or code.name)
        self.code = code

    @property
    def final(self) -> bool:
        """Whether nothing is still running. "Exhausted" promises that only of CreateVolume."""
        return self.code not in (*_NOT_FINAL, Code.RESOURCE_EXHAUSTED)

    @property
    def in_progress(self) -> bool:
        """Whether the driver is still at work, so that nothing is wrong and a retry is due."""
        return self.code in (Code.ABORTED, Code.DEADLINE_EXCEEDED)


def connect(socket: Path) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(f"unix:{socket}", _CHANNEL_OPTIONS)


class DriverClient:
    def __init__(self, channel: grpc.aio.Channel, timeout: float = 120, name: str = "") -> None:
        """A client that, given the driver's name, records each call in upstream's metric."""
        self._channel, self._timeout, self._name = channel, timeout, name
        call = self._method
        self.create_volume = call(csi.CreateVolumeRequest, csi.CreateVolumeResponse)
        self.delete_volume = call(csi.DeleteVolumeRequest, csi.DeleteVolumeResponse)
        self.get_capacity = call(csi.GetCapacityRequest, csi.GetCapacityResponse)
        self.create_snapshot = call(csi.CreateSnapshotRequest, csi.CreateSnapshotResponse)
        self.delete_snapshot = call(csi.DeleteSnapshotRequest, csi.DeleteSnapshotResponse)
        self.list_snapshots = call(csi.ListSnapshotsRequest, csi.ListSnapshotsResponse)
        self.create_group_snapshot = call(
            csi.CreateVolumeGroupSnapshotRequest, csi.CreateVolumeGroupSnapshotResponse
        )
        self.delete_group_snapshot = call(
            csi.DeleteVolumeGroupSnapshotRequest, csi.DeleteVolumeGroupSnapshotResponse
        )
        self.get_group_snapshot = call(
            csi.GetVolumeGroupSnapshotRequest, csi.GetVolumeGroupSnapshotResponse
        )
        self.expand_volume = call(
            csi.ControllerExpandVolumeRequest, csi.ControllerExpandVolumeResponse
        )
        self.modify_volume = call(
            csi.ControllerModifyVolumeRequest, csi.ControllerModifyVolumeResponse
        )
        self.plugin_info = call(csi.GetPluginInfoRequest, csi.GetPluginInfoResponse)
        self.controller_capabilities = call(
            csi.ControllerGetCapabilitiesRequest, csi.ControllerGetCapabilitiesResponse
        )
        self.probe = call(csi.ProbeRequest, csi.ProbeResponse)
        self.plugin_capabilities = call(
            csi.GetPluginCapabilitiesRequest, csi.GetPluginCapabilitiesResponse
        )
        self.node_capabilities = call(
            csi.NodeGetCapabilitiesRequest, csi.NodeGetCapabilitiesResponse
        )
        self.node_info = call(csi.NodeGetInfoRequest, csi.NodeGetInfoResponse)
        self.mark_delivered = call(inventory.VolumeRequest, inventory.Done, "MarkDelivered")
        self.discard = call(inventory.VolumeRequest, inventory.Done, "Discard")
        self.set_claim = call(inventory.SetClaimRequest, inventory.Done)
        self.thaw = call(inventory.VolumeRequest, inventory.Done, "Thaw")
        self.clone_together = call(inventory.CloneTogetherRequest, inventory.Done)
        self.delete_member = call(inventory.VolumeRequest, inventory.Done, "DeleteMember")
        self.rollback = call(inventory.RollbackRequest, inventory.RollbackResponse)
        self.move = call(inventory.MoveRequest, inventory.MoveResponse)
        self.standby = call(inventory.StandbyRequest, inventory.StandbyResponse)
        self.import_volume = call(inventory.ImportRequest, inventory.ImportResponse, "ImportVolume")
        self.measure = call(inventory.MeasureRequest, inventory.MeasureResponse)
        self.grow_mounted = call(inventory.VolumeRequest, inventory.Done, "GrowMounted")
        self.forget = call(inventory.ForgetRequest, inventory.Done)

    def watch_inventory(self) -> AsyncIterator[inventory.Report]:
        encode, decode = inventory.WatchRequest.SerializeToString, inventory.Report.FromString
        watch = self._channel.unary_stream(_PATHS["Watch"], encode, decode)
        return aiter(watch(inventory.WatchRequest(), wait_for_ready=True))

    def _method(
        self, request_type: type[_Request], reply_type: type[_Reply], name: str = ""
    ) -> Callable[[_Request], Awaitable[_Reply]]:
        path = _PATHS[name or request_type.__name__.removesuffix("Request")]
        rpc = self._channel.unary_unary(path, request_type.SerializeToString, reply_type.FromString)

        async def call(request: _Request) -> _Reply:
            started, code = time.monotonic(), Code.OK
            try:
                return await rpc(request, timeout=self._timeout, wait_for_ready=True)
            except grpc.aio.AioRpcError as error:
                code = error.code()
                raise DriverError(code, error.details()) from None
            finally:
                if self._name:
                    histogram = metrics.CSI_CALLED.labels(self._name, path, code_name(code))
                    histogram.observe(time.monotonic() - started)

        return call


def code_name(code: Code) -> str:
    """As Go spells it, and so as upstream's metrics and conditions do."""
    return {Code.OK: "OK", Code.CANCELLED: "Canceled"}.get(code, code.name.title().replace("_", ""))
