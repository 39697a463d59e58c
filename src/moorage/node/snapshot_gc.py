"""Removes the snapshots that were taken for a clone on another node, once it no longer waits."""

from moorage.api import names
from moorage.csi.peers import TEMPORARY_PREFIX
from moorage.csi.proto import csi_pb2 as csi
from moorage.csi.proto import inventory_pb2
from moorage.kube import admission
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim
from moorage.node.context import Context
from moorage.node.inventory import Inventory

# Polled, because the clone's claim carries another node's label.
_POLL_SECONDS = 2


class SnapshotCollector:
    def __init__(self, context: Context, inventory: Inventory) -> None:
        self.queue = WorkQueue("loans", self._reconcile, context.options, self._pool)
        self._context, self._inventory = context, inventory
        self._snapshots: dict[str, inventory_pb2.Volume] = {}
        inventory.on_change(self._inventory_changed)

    def _inventory_changed(self) -> None:
        self._snapshots = {
            one.name: one
            for pool in self._inventory.report.pools
            for one in pool.snapshots
            if one.name.startswith(TEMPORARY_PREFIX) and one.ready and not one.delivered
            if not one.move_id
        }
        for name in self._snapshots:
            self.queue.add_after(name, _POLL_SECONDS)

    def _pool(self, name: str) -> str:
        return names.pool_in(snapshot.id) if (snapshot := self._snapshots.get(name)) else ""

    async def _reconcile(self, name: str) -> float | None:
        if (snapshot := self._snapshots.get(name)) is None:
            return None
        kube, client = self._context.kube, self._context.driver.client
        claim = await kube.get(Claim, Key(snapshot.claim_namespace, snapshot.claim_name))
        admitted = claim and claim.wants_volume and admission.of(claim)
        if admitted and TEMPORARY_PREFIX + admitted.uid == name:
            return _POLL_SECONDS
        await client.delete_snapshot(csi.DeleteSnapshotRequest(snapshot_id=snapshot.id))
        return None
