"""The node, pool or disk that `moorage drain` empties, and what its node says is on it."""

import os
from dataclasses import dataclass
from typing import Self

from moorage.admin import lookup
from moorage.admin.cluster_state import ClusterState
from moorage.kube.node_storage import DiskReport, NodeStorage, PoolReport
from moorage.util.errors import Invalid, NotFound, choices


@dataclass(frozen=True)
class Scope:
    node: str
    pool: str = ""
    device: str = ""

    @classmethod
    def find(cls, cluster: ClusterState, node: str, pool: str, device: str) -> Self:
        lookup.require_node(cluster, node or "''")
        if not cluster.nodes.named(node) or not (pools := cluster.pools_on(node)):
            raise NotFound(f"No agent on {node} reports any pool. See `moorage doctor`.")
        if pool and not cluster.pool(node, pool):
            raise NotFound(f"{node} has no pool {pool!r}. {choices(pool, (p.name for p in pools))}")
        if not device:
            return cls(node, pool)
        device, pools = os.path.normpath(device), tuple(p for p in pools if pool in ("", p.name))
        for one in pools:
            if cls(node, one.name, device).disk_of(one):
                return cls(node, one.name, device)
        if not (paths := [path for one in pools for disk in one.disks for path in disk.paths]):
            raise Invalid(f"Only lvm and disk pools have devices. On {node}, drain a whole --pool.")
        raise NotFound(f"No pool on {node} has the device {device}. {choices(device, paths)}")

    def __str__(self) -> str:
        if self.device:
            return f"{self.device} on {self.node}"
        return f"Pool {self.pool} on {self.node}" if self.pool else self.node

    def disk_of(self, pool: PoolReport) -> DiskReport | None:
        return next((disk for disk in pool.disks if self.device in disk.paths), None)

    def pools(self, report: NodeStorage) -> list[PoolReport]:
        return [pool for pool in report.status.pools if self.pool in ("", pool.name)]

    def held(self, report: NodeStorage) -> set[str]:
        """The names of all that is there, even what is being made or wiped."""
        found: set[str] = set()
        for pool in self.pools(report):
            if not self.device:
                found |= {*pool.volumes, *pool.snapshots}
                found |= {one.name for one in pool.moving} | {one.name for one in pool.copies}
            elif disk := self.disk_of(pool):
                found.update(pool.names_on(disk))
        return found

    def unread(self, report: NodeStorage) -> list[str]:
        """The reasons why its report may not be all."""
        return [
            f"Pool {pool.name} on {self.node} is unhealthy, and may hold more. {pool.message}"
            for pool in self.pools(report)
            if not pool.healthy
        ]

    def verdict(self) -> str:
        empty = f"{self} holds no volume and no snapshot, so it can be removed."
        if self.device:
            return (
                f"{empty} Until then it may get new ones. Take it out of the pool's devices and, "
                "in an lvm pool, out of the volume group."
            )
        if self.pool:
            return f"{empty} Until it is out of the pools file, it may get new ones."
        return f"{empty} `kubectl drain` evicts its other pods."
