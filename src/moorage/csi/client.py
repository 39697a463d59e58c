"""A typed client for a driver."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from google.protobuf.message import Message

from moorage.csi.channels import Channel
from moorage.csi.proto import csi_pb2 as csi
from moorage.csi.proto import inventory_pb2 as inventory
from moorage.csi.services import Code, DriverError, path_of
from moorage.util import metrics

_Request = TypeVar("_Request", bound=Message)
_Reply = TypeVar("_Reply", bound=Message)

_METHODS = {
    method.name: method
    for module in (csi, inventory)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class DriverClient:
    def __init__(self, channel: Channel, timeout: float = 120, metrics_name: str = "") -> None:
        """A client that, given a driver's name, records each call in upstream's metric."""
        self._channel, self._timeout, self._metrics_name = channel, timeout, metrics_name
        call = self._method
        self.create_volume = call(csi.CreateVolumeRequest, csi.CreateVolumeResponse)
        self.delete_volume = call(csi.DeleteVolumeRequest, csi.DeleteVolumeResponse)
        self.get_capacity = call(csi.GetCapacityRequest, csi.GetCapacityResponse)
        self.create_snapshot = call(csi.CreateSnapshotRequest, csi.CreateSnapshotResponse)
        self.delete_snapshot = call(csi.DeleteSnapshotRequest, csi.DeleteSnapshotResponse)
        self.list_snapshots = call(csi.ListSnapshotsRequest, csi.ListSnapshotsResponse)
        self.expand_volume = call(
            csi.ControllerExpandVolumeRequest, csi.ControllerExpandVolumeResponse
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
        self.forget = call(inventory.ForgetRequest, inventory.Done)

    def watch_inventory(self) -> AsyncIterator[inventory.Report]:
        return self._channel.stream(_METHODS["Watch"], inventory.WatchRequest())

    def _method(
        self, request_type: type[_Request], reply_type: type[_Reply], name: str = ""
    ) -> Callable[[_Request], Awaitable[_Reply]]:
        method = _METHODS[name or request_type.__name__.removesuffix("Request")]

        async def call(request: _Request) -> _Reply:
            started, code = time.monotonic(), Code.OK
            try:
                reply: _Reply = await self._channel.call(method, request, self._timeout)
                return reply
            except DriverError as error:
                code = error.code
                raise
            finally:
                if self._metrics_name:
                    labels = self._metrics_name, path_of(method), _go_name(code)
                    metrics.CSI_CALLED.labels(*labels).observe(time.monotonic() - started)

        return call


def _go_name(code: Code) -> str:
    return {Code.OK: "OK", Code.CANCELLED: "Canceled"}.get(code, code.name.title().replace("_", ""))
