"""Lets another node copy a source that is on this one."""

import uuid
from concurrent.futures import Executor

from moorage.csi.peers import Grant
from moorage.pools.progress import Progress
from moorage.pools.record import ClaimName, Handle, Mark
from moorage.pools.sizing import ContentSource
from moorage.transfer.server import Send
from moorage.transfer.wire import Offer
from moorage.volumes.locks import SOURCE_TIMEOUT_SECONDS, Release
from moorage.volumes.manager import VolumeManager
from moorage.volumes.point_in_time import PointInTime, source_record


class Exporter:
    """The `Sources` of the node's CopyServer."""

    def __init__(self, volumes: VolumeManager) -> None:
        self._volumes = volumes

    def describe(self, grant: Grant) -> Offer:
        source = _source(grant)
        pool = self._volumes.locate(source).pool
        volume = pool.existing(source.handle, snapshot=source.snapshot)
        return Offer(volume, not pool.status.capacity.block_devices, 0)

    async def export(
        self, grant: Grant, claim: ClaimName, send: Send, progress: Progress, threads: Executor
    ) -> Mark:
        source, locks = _source(grant), self._volumes.locks
        holder, remote = self._volumes.locate(source), (claim, grant.claim_uid)

        def read(release: Release) -> Mark:
            origin = source_record(pool := holder.pool, source)
            instant = PointInTime(pool, origin, reader, progress, release, remote)
            with instant.reading() as (volume, contents, _):
                # Only a snapshot that lasts can be resumed from.
                token = f"{volume.id}@{volume.created}" if volume.snapshot else str(uuid.uuid4())
                last = send(Offer(volume, contents.tree, contents.size, token), contents)
            if volume.snapshot:  # deleted just as we came to it, it may have been read as zeros
                pool.existing(Handle.parse(volume.id), snapshot=True)
            return last

        with locks.reading(source.handle.name, f"pvc-{grant.claim_uid}") as reader:
            return await locks.run(
                read,
                [holder],
                volume=source.handle.name,
                timeout=SOURCE_TIMEOUT_SECONDS,
                progress=progress,
                threads=threads,
            )


def _source(grant: Grant) -> ContentSource:
    return ContentSource(Handle.parse(grant.handle), grant.snapshot)
