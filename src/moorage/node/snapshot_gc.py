"""Removes the snapshots that were taken for a clone on another node, once it no longer waits."""

from moorage.api import names
from moorage.csi.peers import TEMPORARY_PREFIX
from moorage.csi.proto import csi_pb2 as csi
from moorage.csi.proto import inventory_pb2 as inventory
from moorage.kube import admission
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim
from moorage.node.context import Context
from moorage.node.inventory import Inventory

# Polled, because the clone's claim carries another node's label.
_POLL_SECONDS = 2


class Loans:
    def __init__(self, context: Context, stock: Inventory) -> None:
        self.queue = WorkQueue("loans", self._reconcile, context.options, self._lane)
        self._context, self._stock = context, stock
        self._loans: dict[str, inventory.Volume] = {}
        stock.on_change(self._take_stock)

    def _take_stock(self) -> None:
        self._loans = {
            snapshot.name: snapshot
            for pool in self._stock.report.pools
            for snapshot in pool.snapshots
            if snapshot.name.startswith(TEMPORARY_PREFIX)
            and snapshot.ready
            and not snapshot.delivered
        }
        for name in self._loans:
            self.queue.add_after(name, _POLL_SECONDS)

    def _lane(self, name: str) -> str:
        return names.pool_in(loan.id) if (loan := self._loans.get(name)) else ""

    async def _reconcile(self, name: str) -> float | None:
        if (loan := self._loans.get(name)) is None:
            return None
        claim = await self._context.kube.get(Claim, Key(loan.claim_namespace, loan.claim_name))
        if (
            claim
            and TEMPORARY_PREFIX + claim.uid == name
            and claim.wants_volume
            and admission.of(claim)
        ):
            return _POLL_SECONDS
        await self._context.driver.client.delete_snapshot(
            csi.DeleteSnapshotRequest(snapshot_id=loan.id)
        )
        return None
