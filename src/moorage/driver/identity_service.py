"""CSI's Identity service."""

from google.protobuf.wrappers_pb2 import BoolValue

from moorage import __version__
from moorage.api import names
from moorage.csi.proto import csi_pb2 as csi

_Service, _Growth = csi.PluginCapability.Service, csi.PluginCapability.VolumeExpansion
_SERVICES = (
    _Service.CONTROLLER_SERVICE,
    _Service.GROUP_CONTROLLER_SERVICE,
    _Service.VOLUME_ACCESSIBILITY_CONSTRAINTS,
)


class IdentityService:
    async def get_plugin_info(self, _: csi.GetPluginInfoRequest) -> csi.GetPluginInfoResponse:
        return csi.GetPluginInfoResponse(name=names.DRIVER, vendor_version=__version__)

    async def get_plugin_capabilities(
        self, _: csi.GetPluginCapabilitiesRequest
    ) -> csi.GetPluginCapabilitiesResponse:
        capabilities = [csi.PluginCapability(service=_Service(type=kind)) for kind in _SERVICES]
        capabilities.append(csi.PluginCapability(volume_expansion=_Growth(type=_Growth.ONLINE)))
        return csi.GetPluginCapabilitiesResponse(capabilities=capabilities)

    async def probe(self, _: csi.ProbeRequest) -> csi.ProbeResponse:
        # An unhealthy pool doesn't count: a restart wouldn't mend it, and the others still work.
        return csi.ProbeResponse(ready=BoolValue(value=True))
