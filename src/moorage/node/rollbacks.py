"""Carries out the rollbacks that PVs order, and ends those whose orders have gone."""

import contextlib

from moorage.api import names, rollback
from moorage.api.rollback import Order, Status
from moorage.csi.client import Code, DriverError
from moorage.csi.proto import inventory_pb2
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import PersistentVolume
from moorage.node.context import Context
from moorage.node.inventory import Inventory
from moorage.util.errors import Invalid
from moorage.util.text import shorten

_POLL_SECONDS = 1
_REFUSALS = (
    *(Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.ALREADY_EXISTS),
    *(Code.FAILED_PRECONDITION, Code.OUT_OF_RANGE, Code.RESOURCE_EXHAUSTED),
)


class Rollbacks:
    """Its queue holds the IDs of orders."""

    def __init__(self, context: Context, inventory: Inventory) -> None:
        self.queue = WorkQueue("rollbacks", self._reconcile, context.options)
        self._context, self._inventory = context, inventory
        self._fences: dict[str, str] = {}  # by the handle of each fenced volume, its order
        self._ordering = context.volumes.index(_open_orders)
        inventory.on_change(self._inventory_changed)
        context.volumes.on_change(self._volume_changed)

    def _inventory_changed(self) -> None:
        volumes = (one for pool in self._inventory.report.pools for one in pool.volumes)
        before, self._fences = self._fences, {one.id: one.fenced_by for one in volumes}
        for _, order in self._fences.items() - before.items():
            if order:
                self.queue.add(order)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        before, after = (one and one.annotations.get(rollback.ORDER) for one in (old, new))
        if before == after:
            return
        for volume in filter(None, (old, new)):
            for order_id in _open_orders(volume):
                self.queue.add(order_id)
        try:
            if new and (order := rollback.order_in(new.annotations)):
                rollback.status_in(new.annotations, order)
        except Invalid as error:
            assert new
            self._context.events.warning(new, "RollbackFailed", str(error))

    async def _reconcile(self, order_id: str) -> float | None:
        holder = next(filter(self._context.is_here, self._ordering[order_id]), None)
        if holder is None or (order := rollback.order_in(holder.annotations)) is None:
            return await self._end(order_id)
        failure = None
        try:
            status = await self._carry_out(order)
        except DriverError as error:
            failure = None if error.in_progress else error
            fenced = all(self._fences.get(one.volume_handle) == order.id for one in order.members)
            message = shorten(str(error))
            status = Status(id=order.id, phase="Fenced" if fenced else "Pending", message=message)
        if status != rollback.status_in(holder.annotations, order):
            change = {rollback.STATUS: rollback.encode(status)}
            await self._context.volumes.catch_up(
                await self._context.kube.annotate(holder, change, {})
            )
            self._announce(order, status)
        if failure:
            raise failure
        return None if status.ended else _POLL_SECONDS

    async def _end(self, order_id: str) -> float | None:
        """Cancel what has no order, which finishes it if it has started."""
        if order_id not in self._fences.values():
            return None
        request = inventory_pb2.RollbackRequest(id=order_id, cancel=True)
        try:
            await self._context.driver.client.rollback(request)
        except DriverError as error:
            if error.in_progress:
                return _POLL_SECONDS
            raise
        return None

    async def _carry_out(self, order: Order) -> Status:
        members = [
            inventory_pb2.RollbackRequest.Member(
                volume_id=one.volume_handle,
                snapshot_id=one.snapshot_handle,
                generation=one.generation,
            )
            for one in order.members
        ]
        keep = any(one.keep_as for one in order.members)
        request = inventory_pb2.RollbackRequest(
            id=order.id, members=members, keep=keep, cancel=order.cancel
        )
        call, refusal = self._context.driver.client.rollback, ""
        try:
            reply = await call(request)
        except DriverError as error:
            if error.code not in _REFUSALS:
                raise
            refusal = shorten(str(error))
            reply = await call(inventory_pb2.RollbackRequest(id=order.id, cancel=True))
        if reply.done:
            return Status(id=order.id, phase="Done", kept=dict(reply.kept))
        return Status(id=order.id, phase="Cancelled", message=refusal or reply.message)

    def _announce(self, order: Order, status: Status) -> None:
        events = self._context.events
        for member in order.members:
            if claim := self._context.claims.get(Key(order.namespace, member.claim)):
                what = f"The rollback to the snapshot {member.snapshot}"
                if status.phase == "Done":
                    events.normal(claim, "RolledBack", f"{what} is done.")
                elif status.ended:
                    message = f"{what} changed nothing. {status.message}"
                    events.warning(claim, "RollbackFailed", message)


def _open_orders(volume: PersistentVolume) -> list[str]:
    with contextlib.suppress(Invalid):
        order = volume.spec.csi.driver == names.DRIVER and rollback.order_in(volume.annotations)
        if order and not rollback.status_in(volume.annotations, order).ended:
            return [order.id]
    return []
