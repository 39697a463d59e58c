"""A driver that copies over loopback, with files in place of the API."""

import contextlib
import functools
import json
import socket
import sys
import urllib.request
import uuid
from pathlib import Path

import grpc
import prometheus_client

from moorage.api.parameters import CLAIM_NAME, CLAIM_NAMESPACE
from moorage.backends.kinds import KINDS
from moorage.cli.daemons import daemon
from moorage.csi.peers import SOURCE_NODE, Grant, OtherClone, Peer
from moorage.driver.server import serving_driver
from moorage.pools import pools_file
from moorage.pools.manager import PoolManager
from moorage.transfer.server import CopyServer
from moorage.transfer.tls import TlsIdentity
from moorage.volumes.export import Exporter
from moorage.volumes.manager import VolumeManager
from moorage.volumes.moves.passes import PassSender
from moorage.volumes.remote_clone import RemoteCloner
from moorage.volumes.standbys.source import StandbySource
from tests.support.driver import Code, Driver, Volume

_RECORDING = "sent"


class CopyingDriver(Driver):
    """Its node's name is its home directory's."""

    @property
    def command(self):
        return [sys.executable, "-m", __name__, self.home]

    def copy_from(self, holder, source, size, kind, pool=None, claim=None, others=(), **given):
        """`others` has the volumes that the same pod clones, by their claims.

        What else is given are the class's parameters.
        """
        claim, snapshot = claim or str(uuid.uuid4()), not isinstance(source, Volume)
        grant = [source.snapshot_id if snapshot else source.id, snapshot, claim]
        grant.append([[one.id, name, name] for name, one in dict(others).items() if name != claim])
        (holder.home / f"{claim}.grant").write_text(json.dumps(grant))
        given |= {CLAIM_NAMESPACE: "test", CLAIM_NAME: claim, SOURCE_NODE: holder.home.name}
        given["pool"] = pool or self.default_pool
        while True:
            try:
                return self.create(size, kind, f"pvc-{claim}", source=source, parameters=given)
            except grpc.RpcError as error:
                if error.code() != Code.ABORTED:
                    raise

    def metric(self, name):
        with urllib.request.urlopen((self.home / "metrics").read_text()) as reply:
            lines = (line.rpartition(" ") for line in reply.read().decode().splitlines())
        return sum(float(value) for key, _, value in lines if key == name)

    @contextlib.contextmanager
    def recording(self):
        """Yields the bytes that it hands to TLS meanwhile, which are there once the block ends."""
        path, sent = self.home / _RECORDING, bytearray()
        path.touch()
        try:
            yield sent
            sent += path.read_bytes()
        finally:
            path.unlink()

    def copy_together(self, holder, sources):
        """Clones for one pod, which a node makes one after another."""
        claims = {str(uuid.uuid4()): source for source in sources}
        return [
            self.copy_from(holder, one, one.size, one.kind, claim=claim, others=claims)
            for claim, one in claims.items()
        ]


class _RecordingIdentity(TlsIdentity):
    def __init__(self, home):
        super().__init__()
        self._recording = home / _RECORDING

    def secure(self, *args, **options):
        connection = super().secure(*args, **options)
        if self._recording.exists():
            connection.sendall = functools.partial(self._record, connection.sendall)
        return connection

    def _record(self, send, data):
        with self._recording.open("ab") as file:
            file.write(data)
        send(data)


class _PeersInFiles:
    def __init__(self, home):
        self._home = home

    async def find(self, node):
        return Peer(*json.loads((self._home.parent / node / "peer").read_text()))

    async def grant(self, caller, namespace, claim):
        *grant, others = json.loads((self._home / f"{claim}.grant").read_text())
        return Grant(*grant, tuple(OtherClone(*other) for other in others))

    async def grant_move(self, caller, namespace, move, handle):
        return move

    async def failovers(self, holder):
        return [one.stem for one in self._home.glob("*.promoted")]


async def serve(home, identity):
    volumes, peers = VolumeManager(PoolManager(KINDS, home / "kubelet")), _PeersInFiles(home)
    await volumes.pools.configure(pools_file.read(home / "pools.yaml", KINDS), {})
    listener = socket.create_server(("127.0.0.1", 0))
    (home / "peer").write_text(json.dumps([*listener.getsockname(), identity.certificate]))
    metrics, _ = prometheus_client.start_http_server(0, "127.0.0.1")
    (home / "metrics").write_text(f"http://127.0.0.1:{metrics.server_port}")
    remote = RemoteCloner(volumes, identity, peers, home.name)
    senders, kubelet = (PassSender(volumes), StandbySource(volumes)), home / "kubelet"
    async with serving_driver(home / "csi.sock", volumes, "node-1", kubelet, remote, *senders):
        await CopyServer(Exporter(volumes), *senders, identity, peers, None).serve(listener)


if __name__ == "__main__":
    home = Path(sys.argv[1])
    daemon.run(serve(home, _RecordingIdentity(home)), "info", "text")
