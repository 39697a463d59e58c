"""Answers the driver's questions about other nodes, always from a live read."""

import asyncio

from moorage.csi.peers import Grant, Peer
from moorage.kube import admission
from moorage.kube.client import Kube
from moorage.kube.node_storage import NodeStorage
from moorage.kube.objects import Key
from moorage.kube.storage import Claim
from moorage.util.aio import Throttle
from moorage.util.errors import Unavailable, WrongState

# Anyone who can reach the port can make us look a node up, before proving anything.
_LOOKUPS_A_SECOND, _LOOKUP_BURST = 20, 40


class ClusterPeers:
    def __init__(self, kube: Kube, node: str) -> None:
        self._kube, self._node = kube, node
        self._lookups = Throttle(_LOOKUPS_A_SECOND, _LOOKUP_BURST)

    async def find(self, node: str) -> Peer:
        await asyncio.sleep(self._lookups.take())
        report = await self._kube.get(NodeStorage, Key("", node)) if node else None
        if not report or not (copies := report.status.copies):
            raise Unavailable(f"The agent on {node[:253]!r} has published no --copy-endpoint.")
        return Peer(copies.host, copies.port, copies.certificate)

    async def grant(self, caller: str, namespace: str, claim: str) -> Grant:
        found = await self._kube.get(Claim, Key(namespace, claim)) if namespace and claim else None
        # Only the controller can write an admission, and it checked the right to the source.
        admitted = admission.of(found) if found and found.wants_volume else None
        source = admitted.source if admitted and admitted.node == caller else None
        if not admitted or not source or source.node != self._node:
            raise WrongState(f"Nothing here is due to {caller} for the claim {namespace}/{claim}.")
        return Grant(source.handle, source.snapshot, admitted.uid)
