"""Answers the driver's questions about other nodes, always from a live read."""

import asyncio

from moorage.csi.peers import Grant, OtherClone, Peer
from moorage.kube import admission, standbys
from moorage.kube.admission import Admission
from moorage.kube.client import Kube
from moorage.kube.moves import VolumeMove
from moorage.kube.node_storage import NodeStorage
from moorage.kube.objects import Key
from moorage.kube.storage import Claim, PersistentVolume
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
        admitted = await self._due(caller, Key(namespace, claim)) if namespace and claim else None
        if not admitted or not (source := admitted.source):
            raise WrongState(f"Nothing here is due to {caller} for the claim {namespace}/{claim}.")
        others = []
        for member in () if source.snapshot else admitted.others:
            other = await self._due(caller, Key(namespace, member.name))
            if other and other.uid == member.uid and other.source and not other.source.snapshot:
                others.append(OtherClone(other.source.handle, member.name, other.uid))
        return Grant(source.handle, source.snapshot, admitted.uid, tuple(others))

    async def _due(self, caller: str, claim: Key) -> Admission | None:
        """The claim's admission, if it is to the caller, with a source on this node."""
        found = await self._kube.get(Claim, claim)
        # Only the controller can write an admission, and it checked the right to the source.
        admitted = admission.of(found) if found and found.wants_volume else None
        source = admitted.source if admitted and admitted.node == caller else None
        return admitted if source and source.node == self._node else None

    async def grant_move(self, caller: str, namespace: str, move: str, handle: str) -> str:
        found = await self._kube.get(VolumeMove, Key(namespace, move)) if namespace else None
        # Only the controller can write these fields.
        if found and (found.status.source, found.status.target) == (self._node, caller):
            handles = [member.source_handle for member in found.status.members]
            if found.status.phase in ("Copying", "Stopping") and handle in handles:
                return found.order
        raise WrongState(f"Nothing here is due to {caller} for the move {namespace}/{move}.")

    async def failovers(self, holder: str) -> list[str]:
        found = await self._kube.get(PersistentVolume, Key("", holder))
        return standbys.failovers_of(found) if found else []
