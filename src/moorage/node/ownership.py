"""Keeps each volume's record naming the claim that its PV is bound to, as `recover` needs."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.api import names
from moorage.csi.proto import inventory_pb2
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import PersistentVolume
from moorage.node.context import Context
from moorage.node.inventory import Inventory


class OwningClaim(NamedTuple):
    claim: Key
    released: bool = False


def next_owner(recorded: OwningClaim, holders: Sequence[PersistentVolume]) -> OwningClaim:
    """The owner that the record should name, given the PVs of its volume."""
    claims = sorted(filter(None, map(_present_claim, holders)))
    if claims:
        return OwningClaim(recorded.claim if recorded.claim in claims else claims[0])
    for holder in holders:
        # Under Delete the volume is about to go, and a write to its record would only delay that.
        retained = holder.spec.persistent_volume_reclaim_policy != "Delete"
        reference, phase = holder.spec.claim_ref, holder.status.phase
        if retained and reference and phase == "Released" and all(reference.key):
            return OwningClaim(reference.key, released=True)
        if retained and not reference and phase == "Available" and all(recorded.claim):
            return OwningClaim(recorded.claim, released=True)
    return recorded


def _present_claim(holder: PersistentVolume) -> Key | None:
    """The claim that the PV is bound to, or is reserved for."""
    reference = holder.spec.claim_ref
    if reference and all(reference.key) and (not reference.uid or holder.status.phase == "Bound"):
        return reference.key
    return None


class Ownership:
    """The reconciler of records' owners. It also warns the owner of a damaged volume."""

    def __init__(self, context: Context, inventory: Inventory) -> None:
        self.queue = WorkQueue("ownership", self._reconcile, context.options, names.pool_in)
        # By handle: PVs that went before their last state was recorded.
        self.deleted_pvs: dict[str, PersistentVolume] = {}
        self._context, self._inventory = context, inventory
        self._volumes: dict[str, inventory_pb2.Volume] = {}
        self._by_handle = context.volumes.index(lambda volume: [volume.spec.csi.volume_handle])
        inventory.on_change(self._inventory_changed)
        context.volumes.on_change(self._volume_changed)

    def _inventory_changed(self) -> None:
        pools = (pool for pool in self._inventory.report.pools if pool.healthy)
        self._volumes = {one.id: one for pool in pools for one in pool.volumes if one.ready}
        for handle in {*self._volumes, *self.deleted_pvs}:
            self._consider(handle)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if holder := new or old:
            handle = holder.spec.csi.volume_handle
            self.deleted_pvs.pop(handle, None)
            if new is None:
                self.deleted_pvs[handle] = holder
            self._consider(handle)

    def _consider(self, handle: str) -> None:
        if self._change(handle):
            self.queue.add(handle)
        else:
            self.deleted_pvs.pop(handle, None)
        if (volume := self._volumes.get(handle)) and volume.problem:
            for holder in self._holders(handle):
                key = _present_claim(holder)
                claim = self._context.claims.get(key) if key else None
                self._context.events.warning(claim or holder, "VolumeDamaged", volume.problem)

    def _holders(self, handle: str) -> list[PersistentVolume]:
        holders = self._by_handle[handle] or filter(None, [self.deleted_pvs.get(handle)])
        is_here = self._context.is_here
        return [one for one in holders if one.spec.csi.driver == names.DRIVER and is_here(one)]

    def _change(self, handle: str) -> OwningClaim | None:
        if (volume := self._volumes.get(handle)) is None:
            return None
        recorded = OwningClaim(Key(volume.claim_namespace, volume.claim_name), volume.released)
        wanted = next_owner(recorded, self._holders(handle))
        return None if wanted == recorded else wanted

    async def _reconcile(self, handle: str) -> None:
        if (owner := self._change(handle)) is None:
            return
        request = inventory_pb2.SetClaimRequest(
            volume_id=handle,
            claim_namespace=owner.claim.namespace,
            claim_name=owner.claim.name,
            released=owner.released,
        )
        try:
            await self._context.driver.client.set_claim(request)
        except Exception:
            self.deleted_pvs.pop(handle, None)  # or its volume would never be shown as an orphan
            raise
