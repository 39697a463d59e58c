"""What every reconciler works with: the API, a driver, and the caches that they share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from moorage.api import names
from moorage.api.parameters import KUBERNETES_PREFIX
from moorage.csi.client import DriverClient
from moorage.csi.proto import csi_pb2 as csi
from moorage.csi.services import Code, DriverError
from moorage.kube.client import Kube
from moorage.kube.events import Recorder
from moorage.kube.informer import Informer
from moorage.kube.queue import DEFAULT_OPTIONS, QueueOptions
from moorage.kube.storage import Claim, PersistentVolume, StorageClass
from moorage.util.errors import Invalid, choices

Capability = csi.ControllerServiceCapability.RPC

_Service = csi.PluginCapability.Service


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


async def _expands_on_node(client: DriverClient) -> bool:
    try:
        reply = await client.node_capabilities(csi.NodeGetCapabilitiesRequest())
    except DriverError as error:
        if error.code == Code.UNIMPLEMENTED:  # a central driver needn't have a Node service
            return False
        raise
    expand = csi.NodeServiceCapability.RPC.EXPAND_VOLUME
    return any(capability.rpc.type == expand for capability in reply.capabilities)


@dataclass(frozen=True)
class Conventions:
    """What upstream's sidecars leave to their flags. The defaults are Moorage's own."""

    default_fstype: str = "ext4"
    extra_metadata: bool = True
    use_secrets: bool = False
    guard_volume_mode: bool = True
    publish_read_only: bool = False
    resize_only_unused: bool = False  # once the driver has refused a volume for being in use
    snapshot_prefix: str = "snapshot"
    snapshot_uid_length: int = -1


@dataclass(frozen=True)
class Context:
    kube: Kube
    events: Recorder
    driver: Driver
    node: str  # empty for a central sidecar
    claims: Informer[Claim]
    volumes: Informer[PersistentVolume]
    classes: Informer[StorageClass]
    conventions: Conventions = Conventions()
    options: QueueOptions = DEFAULT_OPTIONS

    def lane(self, handle: str) -> str:
        """Work queues by pool, so that a stuck disk can't take up every worker."""
        return names.pool_in(handle) if self.driver.name == names.DRIVER else ""

    def lane_of_volume(self, name: str) -> str:
        volume = self.volumes.named(name)
        return self.lane(volume.spec.csi.volume_handle) if volume else ""


def name_from_uid(prefix: str, uid: str, length: int) -> str:
    return f"{prefix}-{uid if length < 0 else uid.replace('-', '')[:length]}"


def for_driver(parameters: Mapping[str, str], consumed: Collection[str]) -> dict[str, str]:
    """A class's parameters, less those that are addressed to Kubernetes."""
    for key in parameters:
        if key.startswith(KUBERNETES_PREFIX) and key not in consumed:
            raise Invalid(f"The class parameter {key!r} is unknown. {choices(key, consumed)}")
    return {key: value for key, value in parameters.items() if key not in consumed}
