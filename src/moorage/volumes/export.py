"""Lets another node copy a source that is on this one."""

import uuid
from collections.abc import Callable
from concurrent.futures import Executor

from moorage.csi.peers import TEMPORARY_PREFIX, Grant, OtherClone
from moorage.pools import fsfreeze
from moorage.pools.pool import Pool
from moorage.pools.progress import Progress
from moorage.pools.record import ClaimName, Handle, Mark, Owner
from moorage.pools.sizing import ContentSource, CreateRequest
from moorage.transfer.server import Send
from moorage.transfer.wire import Offer
from moorage.util.errors import Invalid, NoRoom, WrongState
from moorage.volumes.locks import SOURCE_TIMEOUT_SECONDS, Release
from moorage.volumes.manager import VolumeManager
from moorage.volumes.point_in_time import PointInTime, source_record
from moorage.volumes.together import create_together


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
        if grant.others:
            await self._snapshot_together(grant, claim)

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
                volumes=[source.handle.name],
                timeout=SOURCE_TIMEOUT_SECONDS,
                progress=progress,
                threads=threads,
            )

    async def _snapshot_together(self, grant: Grant, claim: ClaimName) -> None:
        """Take the temporary snapshots that one pod's clones are read from, unless that is done."""
        clones = sorted([OtherClone(grant.handle, claim.name, grant.claim_uid), *grant.others])
        members = []
        for clone in {one.handle: one for one in clones}.values():  # one clone of each volume
            source = ContentSource(Handle.parse(clone.handle), snapshot=False)
            request = CreateRequest(
                TEMPORARY_PREFIX + clone.claim_uid,
                claim=ClaimName(claim.namespace, clone.claim),
                source=source,
                snapshot=True,
                owner=Owner("copy", f"pvc-{clone.claim_uid}"),
            )
            members.append((self._volumes.locate(source), request))
        try:
            for holder, _ in members:
                holder.pool.backend.check_snapshot()
            await create_together(self._volumes, f"{members[0][1].name} and its group", members)
        except (Invalid, NoRoom) as error:
            # Volumes that nobody is using are the same at every instant.
            for clone in clones:
                if await self._volumes.inspect(
                    handle := Handle.parse(clone.handle), _in_use(handle)
                ):
                    raise WrongState(
                        f"The pod's clones must be of one instant, and {handle.name} is in use. "
                        f"Stop its pods, or let the volumes be snapshotted. {error}"
                    ) from None


def _in_use(handle: Handle) -> Callable[[Pool], bool]:
    return lambda pool: fsfreeze.in_use(pool.backend, pool.existing(handle))


def _source(grant: Grant) -> ContentSource:
    return ContentSource(Handle.parse(grant.handle), grant.snapshot)
