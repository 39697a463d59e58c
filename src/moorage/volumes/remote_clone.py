"""Creates a volume from a source on another node: resumably, and verified before it is ready."""

import asyncio
import functools
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.csi.peers import Peers
from moorage.host import files
from moorage.pools import sizing
from moorage.pools.executor import Queue
from moorage.pools.progress import Progress
from moorage.pools.record import Mark, Resume, Volume
from moorage.pools.sizing import CreateRequest
from moorage.transfer import copy
from moorage.transfer.client import CopyClient
from moorage.transfer.copy import Contents, StartOver
from moorage.transfer.tls import TlsIdentity
from moorage.transfer.wire import Offer
from moorage.util import metrics
from moorage.volumes.clone import make_mountable, require_alike
from moorage.volumes.create import Creation, create, target_for
from moorage.volumes.lifecycle import NewVolume
from moorage.volumes.manager import VolumeManager

_REPORT_SECONDS = 3


@dataclass(frozen=True)
class RemoteCloner:
    volumes: VolumeManager
    identity: TlsIdentity
    peers: Peers
    node: str

    async def create(self, pool: str, request: CreateRequest, source_node: str) -> Volume:
        """The new volume. Raises Busy, with the progress, for as long as it is copying."""
        target = target_for(self.volumes, pool, request)
        fill = functools.partial(self._fill, source_node)
        return await create(
            self.volumes, target, request, fill, resumable=True, timeout=_REPORT_SECONDS
        )

    async def connect(self, node: str) -> CopyClient:
        return CopyClient(self.identity, self.node, node, await self.peers.find(node))

    async def _fill(self, node: str, creation: Creation) -> Volume:
        new, progress, request = creation.new, creation.progress, creation.new.request
        assert request.claim
        client = await self.connect(node)
        progress.doing = f"Waiting to copy from {node}"
        metrics.COPY_PROGRESS.labels(request.name).set_function(lambda: progress.share)
        try:
            if not new.begun:
                offer = await asyncio.to_thread(client.describe, request.claim)
                require_alike(f"a pool of {node}", offer.tree, new.pool)
                await creation.step(lambda _: new.begin(_origin(offer, request)))
            return await creation.step(lambda _: _copy(client, new, progress), Queue.COPY)
        finally:
            metrics.COPY_PROGRESS.remove(request.name)


def _copy(client: CopyClient, new: NewVolume, progress: Progress) -> Volume:
    backend = new.pool.backend
    if not (resume := new.record.resume):
        if zeroing := backend.prepare_zeroing(new.record):
            progress.begin("Zeroing the new volume", new.record.size)
            zeroing(0, progress)
        new.checkpoint(resume := Resume())
    path = backend.contents(new.record)

    def checkpoint(mark: Mark) -> None:
        files.sync(path)
        new.checkpoint(Resume(offer.token, mark))

    assert new.request.claim
    with client.fetching(new.request.claim, resume) as (offer, pieces):
        if resume.token not in ("", offer.token) or offer.volume.size > new.record.size:
            raise StartOver(f"The source on {client.node} has changed, so the copy starts again.")
        new.checkpoint(replace(resume, token=offer.token))
        progress.begin(f"Copying from {client.node}", offer.total, resume.mark.done)
        target = Contents(path, offer.volume.size, path.is_dir())
        last = copy.write(pieces, target, resume.mark, progress, checkpoint)
    checkpoint(last)
    # An image was summed as it was written, so only what came before the last break is read back.
    unverified = last if target.tree else resume.mark
    progress.begin(f"Verifying the copy from {client.node}", unverified.done)
    copy.verify(target, unverified, progress)
    # What follows changes the bytes, which a later try couldn't verify again.
    new.checkpoint(None)
    origin = _origin(offer, new.request)
    return new.finish(make_mountable(backend, origin, sizing.inherit(new.record, origin)))


def _origin(offer: Offer, request: CreateRequest) -> Volume:
    """The source's record, under the ID that was asked for and not a temporary snapshot's."""
    assert request.source
    return replace(offer.volume, id=str(request.source.handle))
