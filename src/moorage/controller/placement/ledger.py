"""A forecast of each pool's room: what its node reported, less what has been admitted since."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from moorage.api.capacity import PoolCapacity
from moorage.kube.admission import VOLUME_PREFIX, Need
from moorage.kube.node_storage import PoolReport
from moorage.util.quantity import human_size

_INCOMING = ("receiving", "committed")


class Charge(NamedTuple):
    node: str
    need: Need


def move_key(name: str) -> str:
    """What stands for a claim's UID in the charge for a move's new copy, or a standby."""
    return f"move/{name}"


class Ledger:
    """The pools' reports and the charges to them. Those are by claim UID, so none counts twice."""

    def __init__(self) -> None:
        # Called with a node's name when its room may have changed.
        self.on_change: Callable[[str], object] = lambda node: None
        self._pools: dict[str, dict[str, PoolReport]] = {}
        self._on_disk: dict[str, set[str]] = {}  # UIDs by node
        self._admitted: dict[str, Charge] = {}
        self._assumed: dict[str, Charge] = {}
        self._charged: defaultdict[str, set[str]] = defaultdict(set)  # UIDs by node

    @property
    def nodes(self) -> list[str]:
        return list(self._pools)

    def report(self, node: str, pools: Iterable[PoolReport] | None) -> None:
        self.on_change(node)
        if pools is None:
            self._pools.pop(node, None)
            self._on_disk.pop(node, None)
            return
        self._pools[node] = {pool.name: pool for pool in pools}
        volumes = (name for pool in self._pools[node].values() for name in pool.volumes)
        self._on_disk[node] = {name.removeprefix(VOLUME_PREFIX) for name in volumes}
        moving = (one for pool in self._pools[node].values() for one in pool.moving)
        self._on_disk[node] |= {move_key(one.name) for one in moving if one.phase in _INCOMING}
        copies = (one for pool in self._pools[node].values() for one in pool.copies)
        self._on_disk[node] |= {move_key(one.name) for one in copies}

    def admit(self, uid: str, charge: Charge | None) -> None:
        """Record what the claim's annotation says."""
        self._set(self._admitted, uid, charge)

    def assume(self, uid: str, charge: Charge | None) -> None:
        """Hold room for a decision that the API doesn't show yet, or give it up."""
        self._set(self._assumed, uid, charge)

    def reassign(self, uid: str, successor: str | None) -> None:
        """Pass the room that is held for one claim on to another, or give it up."""
        if charge := self._assumed.get(uid):
            self.assume(uid, None)
            if successor:
                self.assume(successor, charge)

    def pool(self, node: str, name: str) -> PoolReport | None:
        return self._pools.get(node, {}).get(name)

    def holds(self, node: str, uid: str) -> bool:
        return uid in self._on_disk.get(node, ())

    def capacity(self, node: str, pool: PoolReport, ignoring: Collection[str] = ()) -> PoolCapacity:
        room = pool.room
        for uid in self._charged.get(node, set()).difference(self._on_disk.get(node, ()), ignoring):
            need = (self._admitted.get(uid) or self._assumed[uid]).need
            if need.pool == pool.name:
                room = room.after(need.size, need.filesystem)
        return room

    def shortfall(self, node: str, needs: Mapping[str, Need]) -> str | None:
        """The reason why these claims, by UID, don't all fit the node. None if they do."""
        if node not in self._pools:
            return "no Moorage agent has reported its pools"
        for name in sorted({need.pool for need in needs.values()}):
            pool = self.pool(node, name)
            if pool is None:
                return f"it has no pool {name}"
            if not pool.healthy:
                return f"pool {name} is unhealthy ({pool.message})"
            mine = [n for uid, n in needs.items() if n.pool == name and not self.holds(node, uid)]
            if problem := _shortfall(self.capacity(node, pool, ignoring=needs), mine):
                return f"pool {name} {problem}"
        return None

    def free_after(self, node: str, needs: Mapping[str, Need]) -> tuple[int, int]:
        """The free and total bytes of the pools that these claims would use, once they have."""
        free = total = 0
        for name in {need.pool for need in needs.values()}:
            if pool := self.pool(node, name):
                room = self.capacity(node, pool, ignoring=needs)
                for need in needs.values():
                    if need.pool == name:
                        room = room.after(need.size, need.filesystem)
                free, total = free + room.free, total + pool.total_bytes
        return free, total

    def _set(self, charges: dict[str, Charge], uid: str, charge: Charge | None) -> None:
        if before := self._admitted.get(uid) or self._assumed.get(uid):
            self._charged[before.node].remove(uid)
            if not self._charged[before.node]:
                del self._charged[before.node]
        if charge:
            charges[uid] = charge
        else:
            charges.pop(uid, None)
        if after := self._admitted.get(uid) or self._assumed.get(uid):
            self._charged[after.node].add(uid)
        if after != before:
            for changed in filter(None, (before, after)):
                self.on_change(changed.node)


def _shortfall(room: PoolCapacity, needs: list[Need]) -> str | None:
    left = room
    for need in needs:
        if not need.filesystem and not room.block_devices:
            return "holds directories, so it has no raw block volumes"
        if not left.fits(need.size, need.filesystem):
            costs = [room.cost(need.size, need.filesystem) for need in needs]
            parts = f" ({' + '.join(map(human_size, costs))})" if len(costs) > 1 else ""
            return f"{room.describe()}, and {human_size(sum(costs))} is needed{parts}"
        left = left.after(need.size, need.filesystem)
    return None
