"""All of a node's pools: which are served, and which of them holds a volume."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from moorage.api import names
from moorage.pools.backend import PoolKind
from moorage.pools.executor import PoolExecutor
from moorage.pools.identity import NamedHandles
from moorage.pools.pool import Host, Pool
from moorage.pools.record import Handle, Volume
from moorage.pools.registry import Registry
from moorage.pools.spec import PoolSpec
from moorage.util.aio import Broadcast
from moorage.util.errors import Invalid, NoRoom, Unavailable, choices

log = logging.getLogger(__name__)

_OPEN_TIMEOUT_SECONDS = 10


class PoolManager:
    """The pools in force. `named` gives the handles in this node's objects, from any thread."""

    def __init__(
        self,
        kinds: tuple[PoolKind, ...],
        kubelet_dir: Path,
        node: str = "NODE",
        named: NamedHandles = frozenset,
    ) -> None:
        self.kinds = kinds
        self.changes = Broadcast()
        self.complaint = ""  # why the pools file on disk is not the one in force
        self.after_upkeep: list[Callable[[PoolExecutor], None]] = []
        registry = Registry(kubelet_dir / "plugins" / names.DRIVER / "pools.json")
        self._host, self._named = Host(node, kubelet_dir, kinds, registry), named
        self._executors: dict[PoolExecutor, asyncio.Task[None]] = {}
        self._names_in_file: set[str] = set()

    @property
    def pools(self) -> list[Pool]:
        pools = (executor.pool for executor in list(self._executors))
        return sorted(pools, key=lambda pool: pool.spec.name)

    @property
    def executors(self) -> list[PoolExecutor]:
        return list(self._executors)

    async def configure(self, specs: Sequence[PoolSpec], node_labels: Mapping[str, str]) -> None:
        """Serve the pools that select this node. Raises Invalid before it changes anything."""
        wanted = {spec.location: spec for spec in specs if spec.selects(node_labels)}
        for pool in self.pools:
            _check_keeps_volumes(pool, wanted)
        self._names_in_file = {spec.name for spec in specs}
        self._host.registry.configure(wanted.values())
        for executor in self._executors:
            executor.configure(wanted.pop(executor.pool.spec.location, None))
        started = [self._start(spec) for spec in wanted.values()]
        try:
            async with asyncio.timeout(_OPEN_TIMEOUT_SECONDS):
                for executor in started:
                    await executor.tried.wait()
        except TimeoutError:
            log.warning("Some pools are slow to open. The others are being served.")

    def named(self, pool: str) -> PoolExecutor:
        """The pool that a class names."""
        for executor in sorted(self._executors, key=lambda executor: executor.pool.retired):
            if (executor.next_spec or executor.pool.spec).name == pool:
                return executor
        if pool in self._names_in_file:
            raise NoRoom(f"This node has no pool {pool}: the pool's nodeSelector leaves it out.")
        fix = choices(pool, self._names_in_file) if self._names_in_file else "Add it there."
        raise Invalid(
            f"The class parameter pool is {pool!r}, which is not in the pools file. {fix}"
        )

    def holding(self, handle: Handle) -> PoolExecutor:
        """The pool that holds a volume, or that alone can say that it is gone."""
        # A renamed pool still holds the volumes that were made under its old name.
        if holders := [executor for executor in self._executors if executor.pool.holds(handle)]:
            # A snapshot keeps its handle as it moves, so two of a node's pools may have it.
            return min(holders, key=lambda executor: executor.pool.is_spare(handle.name))
        for executor in self._executors:
            if executor.pool.identity.may_hold(handle):
                return executor
        served = [pool.spec.location for pool in self.pools]
        if not (unserved := self._host.registry.holder(str(handle), besides=served)):
            with contextlib.suppress(Invalid, NoRoom):
                return self.named(handle.pool)
        # Not "not found", or a delete would succeed and leave the volume on its disk.
        where = f"the pool at {unserved}" if unserved else f"pool {handle.pool}"
        raise Unavailable(
            f"Volume {handle.name} is in {where}, which this node doesn't serve. "
            "Put the pool back in the pools file. If it is gone for good, run "
            f"`moorage forget-pool {self._host.node}/{handle.pool}`."
        )

    def finished(self, *, snapshots: bool) -> list[Volume]:
        everything = (volume for pool in self.pools for volume in pool.volumes())
        return [one for one in everything if one.state == "ready" and one.snapshot == snapshots]

    def may_have(self, name: str) -> bool:
        return any(name in pool or not pool.status.healthy for pool in self.pools)

    def forget(self, pool: str, token: str) -> None:
        """Give up what the pool is missing, if that is still what the token was issued for."""
        for executor in self._executors:
            if executor.pool.spec.name == pool:
                executor.forget(token)

    def _start(self, spec: PoolSpec) -> PoolExecutor:
        def named() -> frozenset[str] | None:
            if (handles := self._named()) is None:
                return None
            others = (pool for pool in self.pools if pool is not executor.pool)
            return handles - {volume.id for pool in others for volume in pool.volumes()}

        def after_upkeep() -> None:
            for listener in self.after_upkeep:
                listener(executor)

        async def serve() -> None:
            await executor.run(self.changes.notify, after_upkeep)
            del self._executors[executor]
            self.changes.notify()
            await executor.close()

        executor = PoolExecutor(Pool(spec, self._host, named))
        self._executors[executor] = asyncio.create_task(serve())
        return executor


def _check_keeps_volumes(pool: Pool, wanted: Mapping[str, PoolSpec]) -> None:
    old = pool.spec
    new = wanted.get(old.location) or next((s for s in wanted.values() if s.name == old.name), old)
    if not pool.empty and (new.location, new.layout) != (old.location, old.layout):
        raise Invalid(
            f"Pool {old.name} holds volumes as a {old.layout} pool in {old.location}, so it can't "
            f"become a {new.layout} pool in {new.location}. Add another pool instead."
        )
