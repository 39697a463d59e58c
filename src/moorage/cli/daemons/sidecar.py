"""`moorage sidecar`: upstream's provisioner, snapshotter, resizer and registrar in one process."""

import argparse
import asyncio
import logging
import os
from pathlib import Path

from moorage.cli.daemons import DAEMONS, daemon, probes
from moorage.csi.capabilities import Driver
from moorage.csi.client import DriverClient, DriverError, connect
from moorage.csi.proto import csi_pb2 as csi
from moorage.driver.registration import Registrar
from moorage.kube.queue import stuck
from moorage.sidecar import sockets
from moorage.sidecar.manager import SidecarManager
from moorage.sidecar.settings import FLAGS, Settings, parse
from moorage.util import http_server
from moorage.util.aio import run_together
from moorage.util.errors import Invalid

log = logging.getLogger(__name__)

_PROBE_SECONDS = 1


def main(argv: list[str]) -> None:
    if {"-h", "-help", "--help"} & set(argv):
        defaults = (f"  --{name}={field.default}".lower() for name, field in FLAGS.items())
        advice = "The flags are upstream's. Durations look like 1m30s."
        print(DAEMONS["sidecar"], advice, *defaults, sep="\n")
        return
    settings = parse(argv)
    if settings.mode != "kubelet-registration-probe":
        level = "debug" if settings.v >= 5 else "info"
        daemon.run(_SidecarDaemon(settings).run(), level, settings.logging_format)


class _SidecarDaemon:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        address = settings.csi_address.removeprefix("unix://").removeprefix("unix:")
        self._socket = Path(address).absolute()
        self._node = os.environ.get("NODE_NAME", "") if settings.node_deployment else ""
        if settings.node_deployment and not self._node:
            raise Invalid(
                "--node-deployment needs $NODE_NAME. Set it from the pod's spec.nodeName."
            )
        port = f":{settings.health_port}" if settings.health_port else ""
        endpoint = settings.http_endpoint or settings.metrics_address or port
        try:
            self._endpoint = daemon.address(endpoint) if endpoint else None
        except argparse.ArgumentTypeError as error:
            raise Invalid(f"--http-endpoint {error}.") from None
        self._manager: SidecarManager | None = None

    async def run(self) -> None:
        routes = probes.routes(self._unready, self._settings.metrics_path)
        # Where upstream's manifests probe. A lost lease ends the process, as it does theirs.
        routes["GET /healthz/leader-election"] = http_server.probe(stuck)
        await run_together(http_server.serve(self._endpoint, routes), self._work())

    def _unready(self) -> str | None:
        ready = self._settings.mode == "registration" or (self._manager and self._manager.running)
        return None if ready else "The driver or the API server has not answered yet."

    async def _work(self) -> None:
        settings, channel = self._settings, connect(self._socket)
        client = DriverClient(channel, timeout=10)
        if settings.kubelet_registration_path:
            sockets.check_registry(Path(settings.plugin_registration_path).absolute())
        # A refusal doesn't end the wait: a driver may open its socket to others after making it.
        while (refusal := sockets.refusal(self._socket)) or not await _is_ready(client):
            if refusal:
                log.error("%s", refusal)
            else:
                log.info("Waiting for the driver at %s.", self._socket)
            await asyncio.sleep(_PROBE_SECONDS)
        loops = []
        if settings.mode != "registration":
            driver = await Driver.ask(client, on_node=bool(self._node))
            self._manager = SidecarManager(settings, channel, driver, self._node)
            loops.append(self._manager.run())
        if settings.kubelet_registration_path:
            name = (await client.plugin_info(csi.GetPluginInfoRequest())).name
            paths = settings.kubelet_registration_path, settings.plugin_registration_path
            loops.append(Registrar(name, *map(Path, paths)).run())
        await run_together(*loops)


async def _is_ready(client: DriverClient) -> bool:
    try:
        reply = await client.probe(csi.ProbeRequest())
    except DriverError:
        return False
    return reply.ready.value or not reply.HasField("ready")
