"""Has each volume's record name its standby, and keeps asking one that is silent."""

from moorage.api import names, standbys
from moorage.api.moves import UNFENCE
from moorage.csi.proto import inventory_pb2
from moorage.kube.node_storage import NodeStorage
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.standbys import StandbyOrder, is_in_force, is_off, order_of
from moorage.kube.storage import PersistentVolume
from moorage.node.context import Context
from moorage.node.inventory import Inventory
from moorage.node.standbys.ages import Ages
from moorage.node.standbys.ends import POLL_SECONDS, UNORDERED_POLL_SECONDS, Stored, changed, warn

_Request = inventory_pb2.StandbyRequest


class StandbySources:
    def __init__(self, context: Context, inventory: Inventory, ages: Ages) -> None:
        self.queue = WorkQueue("standby-sources", self._reconcile, context.options, names.pool_in)
        self._context, self._inventory, self._ages = context, inventory, ages
        self._stored: Stored = {}
        self._by_handle = context.volumes.index(lambda volume: [volume.spec.csi.volume_handle])
        inventory.on_change(self._inventory_changed)
        context.volumes.on_object(lambda volume: self._consider(volume.spec.csi.volume_handle))

    def _inventory_changed(self) -> None:
        before = self._stored
        pools = self._inventory.report.pools
        self._stored = {one.id: one for pool in pools for one in pool.volumes if one.ready}
        for handle in changed(before, self._stored):
            self._consider(handle)

    def _consider(self, handle: str) -> None:
        ordered = any(map(order_of, self._by_handle[handle]))
        stored = self._stored.get(handle)
        if ordered or (stored and stored.standby.role) or handle in self._ages:
            self.queue.add(handle)

    async def _reconcile(self, handle: str) -> float | None:
        stored, call = self._stored.get(handle), self._context.driver.client.standby
        volume = next(filter(self._context.is_here, self._by_handle[handle]), None)
        order = order_of(volume) if volume else None
        if not (stored and order and stored.standby.role == "source"):
            self._ages.drop(handle)
        if stored is None:
            return None
        end = stored.standby
        own = _Request.Member(order=end.order, source_id=handle)
        if volume and end.role and volume.annotations.get(UNFENCE) == end.order:
            await call(_Request(action=_Request.REINSTATE, members=[own]))
        elif end.role == "superseded":
            if volume and volume.status.phase == "Bound":  # `orphans delete` makes one that isn't
                warn(self._context, volume, "VolumeSuperseded", _superseded(end.peer))
        elif volume and order and is_in_force(order, volume) and _differs(order, volume, end):
            member = _Request.Member(order=order.id, source_id=handle, holder=volume.name)
            await call(_Request(action=_Request.MARK, peer=order.node, members=[member]))
        elif end.role:
            silence = standbys.LATE_INTERVALS * order.seconds if order else 0
            reply = await call(_Request(action=_Request.CHECK, members=[own], seconds=silence))
            # A restored etcd may have lost both the standby's policy and its promotion.
            if volume and is_off(volume) and (reply.answered or await self._has_left(end.peer)):
                await call(_Request(action=_Request.UNMARK, members=[own]))
            elif volume and order:
                self._ages.note(handle, "source", volume, order.seconds, reply.equal_at)
            return POLL_SECONDS if volume else UNORDERED_POLL_SECONDS
        return None

    async def _has_left(self, node: str) -> bool:
        return not await self._context.kube.get(NodeStorage, Key("", node))


def _differs(
    order: StandbyOrder, volume: PersistentVolume, end: inventory_pb2.Volume.Standby
) -> bool:
    return (order.id, order.node, volume.name) != (end.order, end.peer, end.holder)


def _superseded(node: str) -> str:
    return (
        f"Its volume has failed over to {node}, and the cluster has lost that. No pod can mount "
        "this copy any more. Stop its pods, and run `moorage recover`."
    )
