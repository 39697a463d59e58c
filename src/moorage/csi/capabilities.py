"""What a driver says that it can do, and Kubernetes's access modes in those terms."""

from collections.abc import Sequence
from dataclasses import dataclass

from moorage.csi.client import Code, DriverClient, DriverError
from moorage.csi.proto import csi_pb2 as csi

Capability = csi.ControllerServiceCapability.RPC

_Service = csi.PluginCapability.Service
_Mode = csi.VolumeCapability.AccessMode
_MODES = {
    "ReadWriteOnce": _Mode.SINGLE_NODE_WRITER,
    "ReadWriteOncePod": _Mode.SINGLE_NODE_WRITER,
    "ReadOnlyMany": _Mode.MULTI_NODE_READER_ONLY,
    "ReadWriteMany": _Mode.MULTI_NODE_MULTI_WRITER,
}
_PRECISE_MODES = _MODES | {
    "ReadWriteOnce": _Mode.SINGLE_NODE_MULTI_WRITER,
    "ReadWriteOncePod": _Mode.SINGLE_NODE_SINGLE_WRITER,
}


@dataclass(frozen=True)
class Driver:
    client: DriverClient
    name: str
    capabilities: frozenset[int]
    has_topology: bool
    expands_on_node: bool
    topology: dict[str, str]  # of the node that it runs on; empty for a central one

    @classmethod
    async def ask(cls, client: DriverClient, *, on_node: bool) -> "Driver":
        plugin = await client.plugin_info(csi.GetPluginInfoRequest())
        offered = await client.plugin_capabilities(csi.GetPluginCapabilitiesRequest())
        services = {capability.service.type for capability in offered.capabilities}
        capabilities: frozenset[int] = frozenset()
        if _Service.CONTROLLER_SERVICE in services:
            reply = await client.controller_capabilities(csi.ControllerGetCapabilitiesRequest())
            capabilities = frozenset(capability.rpc.type for capability in reply.capabilities)
        node = await client.node_info(csi.NodeGetInfoRequest()) if on_node else None
        return cls(
            client=client,
            name=plugin.name,
            capabilities=capabilities,
            has_topology=_Service.VOLUME_ACCESSIBILITY_CONSTRAINTS in services,
            expands_on_node=await _expands_on_node(client),
            topology=dict(node.accessible_topology.segments) if node else {},
        )

    def volume_capability(
        self, access_mode: str, volume_mode: str, fstype: str, options: Sequence[str]
    ) -> csi.VolumeCapability:
        precise = Capability.SINGLE_NODE_MULTI_WRITER in self.capabilities
        mode = _Mode(mode=(_PRECISE_MODES if precise else _MODES)[access_mode])
        if volume_mode == "Block":
            return csi.VolumeCapability(access_mode=mode, block=csi.VolumeCapability.BlockVolume())
        mount = csi.VolumeCapability.MountVolume(fs_type=fstype, mount_flags=options)
        return csi.VolumeCapability(access_mode=mode, mount=mount)


async def _expands_on_node(client: DriverClient) -> bool:
    try:
        reply = await client.node_capabilities(csi.NodeGetCapabilitiesRequest())
    except DriverError as error:
        if error.code == Code.UNIMPLEMENTED:  # a central driver needn't have a Node service
            return False
        raise
    expand = csi.NodeServiceCapability.RPC.EXPAND_VOLUME
    return any(capability.rpc.type == expand for capability in reply.capabilities)
