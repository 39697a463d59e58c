"""Registers a driver with kubelet, which calls every socket in its registry whenever it starts."""

import asyncio
import logging
from pathlib import Path

from moorage.csi.proto import registration_pb2 as registration
from moorage.csi.serving import serving

log = logging.getLogger(__name__)

_CHECK_SECONDS = 5


class Registrar:
    def __init__(self, driver: str, driver_socket: Path, registry: Path) -> None:
        self.registered = False
        self._driver, self._driver_socket = driver, driver_socket
        self._socket = registry / f"{driver}-reg.sock"
        self._refused = False

    async def run(self) -> None:
        """Stay registered. The driver must be serving, as kubelet calls it before it answers."""
        service = registration.DESCRIPTOR.services_by_name["Registration"]
        while True:
            self._refused = False
            async with serving(self._socket, {service: self}):
                # A new socket makes kubelet try again.
                while not self._refused and self._socket.exists():
                    await asyncio.sleep(_CHECK_SECONDS)
            self.registered = False

    async def get_info(self, _: registration.InfoRequest) -> registration.PluginInfo:
        return registration.PluginInfo(
            type="CSIPlugin",
            name=self._driver,
            endpoint=str(self._driver_socket),
            supported_versions=["1.0.0"],
        )

    async def notify_registration_status(self, status: registration.RegistrationStatus) -> None:
        self.registered, self._refused = status.plugin_registered, not status.plugin_registered
        if self.registered:
            log.info("Registered with kubelet.")
        else:
            log.error("kubelet refused the driver: %s", status.error)
