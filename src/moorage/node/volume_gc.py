"""Marks an undelivered volume once it has a PV, and discards it once no claim wants it."""

from collections import deque

from moorage.api import names
from moorage.api.capacity import MAX_VOLUMES_PER_POOL
from moorage.csi.client import Code, DriverError
from moorage.csi.proto import inventory_pb2
from moorage.kube.admission import VOLUME_PREFIX, volume_name
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim, PersistentVolume
from moorage.node.context import Context
from moorage.node.inventory import Inventory
from moorage.node.provisioner import admitted_group
from moorage.util.aio import KeyedLocks


class VolumeCollector:
    def __init__(self, context: Context, inventory: Inventory, locks: KeyedLocks) -> None:
        self.queue = WorkQueue("sweeping", self._reconcile, context.options, self._pool)
        self._context, self._inventory, self._locks = context, inventory, locks
        self._undelivered: dict[str, inventory_pb2.Volume] = {}
        # The copies whose claims we saw being deleted.
        self._deleted: deque[str] = deque(maxlen=MAX_VOLUMES_PER_POOL)
        self._by_handle = context.volumes.index(lambda volume: [volume.spec.csi.volume_handle])
        inventory.on_change(self._inventory_changed)
        context.claims.on_object(self._claim_changed)
        context.volumes.on_object(lambda volume: self._consider(volume.name))

    def _inventory_changed(self) -> None:
        # Only a volume that was made for a claim has a claim to be judged by.
        self._undelivered = {
            volume.name: volume
            for pool in self._inventory.report.pools
            for volume in pool.volumes
            if pool.healthy and volume.claim_name and volume.name.startswith(VOLUME_PREFIX)
            if not volume.delivered and not volume.move_id
        }
        for name in self._undelivered:
            self.queue.add(name)

    def _pool(self, name: str) -> str:
        volume = self._undelivered.get(name)
        return names.pool_in(volume.id) if volume else ""

    def _claim_changed(self, claim: Claim) -> None:
        if claim.deleting and claim.source and not claim.spec.volume_name:
            self._deleted.append(volume_name(claim.uid))
        self._consider(volume_name(claim.uid))

    def _consider(self, name: str) -> None:
        if name in self._undelivered:
            self.queue.add(name)

    async def _reconcile(self, name: str) -> None:
        # Under the provisioner's lock, so that it can't post a PV between our look and our discard.
        async with self._locks.hold(name):
            if volume := self._undelivered.get(name):
                await self._mark_or_discard(volume)

    async def _mark_or_discard(self, volume: inventory_pb2.Volume) -> None:
        context, client = self._context, self._context.driver.client
        key = Key(volume.claim_namespace, volume.claim_name)
        keep = bool(self._by_handle[volume.id])
        if not keep:
            if self._wants(context.claims.get(key), volume):
                return
            if self._wants(claim := await context.kube.get(Claim, key), volume):
                return
            posted = await context.kube.get(PersistentVolume, Key("", volume.name))
            described = context.is_pv_of(posted, volume.id)
            # If etcd only forgot the claim, a finished copy may be all that is left of its source.
            known = volume.name in self._deleted or (
                claim and volume_name(claim.uid) == volume.name
            )
            keep = described or (not known and volume.ready and bool(volume.source_id))
        request = inventory_pb2.VolumeRequest(volume_id=volume.id)
        if not keep:
            await client.discard(request)
        elif volume.ready:
            try:
                await client.mark_delivered(request)
            except DriverError as error:
                if error.code != Code.NOT_FOUND:  # deleted since the last report
                    raise
        self._undelivered.pop(volume.name, None)

    def _wants(self, claim: Claim | None, volume: inventory_pb2.Volume) -> bool:
        if claim is None or volume_name(claim.uid) != volume.name:
            return False
        return admitted_group(claim, self._context.node) is not None
