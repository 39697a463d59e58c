"""Refreshes the copies that PVs order, and removes those that their sources don't want."""

import time

from moorage.api import names
from moorage.api.moves import UNFENCE
from moorage.csi.client import DriverError
from moorage.csi.proto import inventory_pb2
from moorage.kube.informer import Informer
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.standbys import StandbyOrder, is_in_force, is_newer, order_of
from moorage.kube.storage import PersistentVolume
from moorage.node.context import Context
from moorage.node.inventory import Inventory
from moorage.node.standbys.ages import Ages
from moorage.node.standbys.ends import POLL_SECONDS, UNORDERED_POLL_SECONDS, Stored, changed, warn
from moorage.util.text import shorten

_Request = inventory_pb2.StandbyRequest

_FIRST_RETRY_SECONDS = 0.5
# A failure is worth an Event once it lasts, and its message begins as the last one did.
_PATIENCE_SECONDS, _GIST = 5, 16


class StandbyCopies:
    def __init__(
        self,
        context: Context,
        inventory: Inventory,
        ordered: Informer[PersistentVolume],
        ages: Ages,
    ) -> None:
        self.queues = (
            WorkQueue("standbys", self._refresh, context.options, self._source_of),
            WorkQueue("spare-standbys", self._retire, context.options, self._peer_of),
        )
        self._context, self._inventory = context, inventory
        self._ordered, self._ages = ordered, ages
        self._stored: Stored = {}
        self._began: dict[tuple[str, ...], float] = {}
        self._failing: dict[tuple[str, ...], tuple[float, str]] = {}  # since when, and why last
        self._unordered_since: dict[str, float] = {}
        self._by_copy = ordered.index(lambda one: [o.handle] if (o := self._order(one)) else [])
        self._adopting = context.volumes.index(lambda one: [one.spec.csi.volume_handle])
        ordered.on_change(self._order_changed)
        inventory.on_change(self._inventory_changed)
        context.volumes.on_object(lambda one: self._consider(one.spec.csi.volume_handle))

    def _order(self, volume: PersistentVolume | None) -> StandbyOrder | None:
        order = order_of(volume) if volume else None
        return order if order and order.node == self._context.node else None

    def _order_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        for order in filter(None, map(self._order, (old, new))):
            self.queues[0].add(order.together)
            self._consider(order.handle)

    def _inventory_changed(self) -> None:
        before = self._stored
        held = (one for pool in self._inventory.report.pools for one in pool.standbys)
        self._stored = {one.id: one for one in held if not one.deleting}
        for handle in changed(before, self._stored):
            self._consider(handle)

    def _consider(self, handle: str) -> None:
        if handle in self._stored or handle in self._ages or handle in self._unordered_since:
            self.queues[1].add(handle)

    def _source_of(self, together: tuple[str, ...]) -> str:
        return order.source if (order := self._order(self._ordered.named(together[0]))) else ""

    def _peer_of(self, handle: str) -> str:
        return stored.standby.peer if (stored := self._stored.get(handle)) else ""

    def _members(self, together: tuple[str, ...]) -> list[tuple[PersistentVolume, StandbyOrder]]:
        """None until all of their PVs agree, since those are written one by one."""
        members = []
        for volume in map(self._ordered.named, together):
            order = self._order(volume)
            if not (volume and order and order.together == together and is_in_force(order, volume)):
                return []
            members.append((volume, order))
        return members if len({order.source for _, order in members}) == 1 else []

    async def _refresh(self, together: tuple[str, ...]) -> float | None:
        if not (members := self._members(together)):
            self._began.pop(together, None)
            self._failing.pop(together, None)
            for order in filter(None, (self._order(self._ordered.named(one)) for one in together)):
                if order.together == together:
                    self._ages.stall(order.handle)
            return None
        seconds, source = members[0][1].seconds, members[0][1].source
        request = _Request(action=_Request.REFRESH, peer=source, seconds=seconds)
        for volume, order in members:
            handle = volume.spec.csi.volume_handle
            request.members.add(
                order=order.id, source_id=handle, copy_id=order.handle, holder=volume.name
            )
        began = self._began.setdefault(together, time.monotonic())
        reply, now = await self._context.driver.client.standby(request), time.monotonic()
        since, before = self._failing.get(together, (now, ""))
        if not reply.running:
            del self._began[together]
            self._failing.pop(together, None)
        if reply.message:
            self._failing[together] = since, reply.message
        failing = together in self._failing
        for volume, order in members:
            self._ages.note(order.handle, "copy", volume, seconds, reply.equal_at, failing=failing)
        if not reply.message:
            return 0 if reply.running else began + seconds - now
        if now - since > _PATIENCE_SECONDS and reply.message[:_GIST] == before[:_GIST]:
            said = f"Its standby on {self._context.node} is not refreshed. {shorten(reply.message)}"
            for volume, _ in members:
                warn(self._context, volume, "StandbyFailing", said)
        # A try that the source answers may freeze its volumes.
        longest = seconds if reply.answered else POLL_SECONDS
        return min(max(now - since, _FIRST_RETRY_SECONDS), longest)

    async def _retire(self, handle: str) -> float | None:
        stored, call = self._stored.get(handle), self._context.driver.client.standby
        if stored is None or not self._by_copy[handle]:
            self._ages.drop(handle)
        if stored is None or self._by_copy[handle]:
            self._unordered_since.pop(handle, None)
            if stored is None or not self._adopting[handle]:
                return None
        end = stored.standby
        member = _Request.Member(order=end.order, source_id=stored.source_id, copy_id=handle)
        if holders := list(filter(self._context.is_here, self._adopting[handle])):
            if any(one.annotations.get(UNFENCE) == end.order for one in holders):
                await call(_Request(action=_Request.PROMOTE, members=[member], force=True))
            return None
        since = self._unordered_since.setdefault(handle, time.monotonic())
        request = _Request(action=_Request.RETIRE, peer=end.peer, force=True)
        volume = await self._context.kube.get(PersistentVolume, Key("", end.holder))
        if volume and volume.status.phase == "Bound":  # so it is not gone, but may have moved
            label = volume.labels.get(names.NODE_LABEL, "")
            request.force = False
            if label and not names.is_shortened(label):
                request.peer, member.source_id = label, volume.spec.csi.volume_handle
        request.members.append(member)
        try:
            if not (volume and (is_newer(volume) or self._by_copy[handle])):
                await call(request)
        except DriverError:
            pass  # only its source's word removes it, and `moorage orphans` lists it meanwhile
        return min(
            max((time.monotonic() - since) / 4, _FIRST_RETRY_SECONDS), UNORDERED_POLL_SECONDS
        )
