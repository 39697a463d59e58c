"""Exports the pools' figures."""

from collections.abc import Callable

from prometheus_client import Gauge

from moorage.csi.proto import inventory_pb2
from moorage.util import metrics

_FIGURES: dict[Gauge, Callable[[inventory_pb2.Pool], int]] = {
    metrics.POOL_TOTAL: lambda pool: pool.total_bytes,
    metrics.POOL_FREE: lambda pool: pool.free_bytes,
    metrics.POOL_HEALTHY: lambda pool: pool.healthy,
    metrics.POOL_NEEDS_ATTENTION: lambda pool: bool(pool.message),
    metrics.POOL_VOLUMES: lambda pool: len(pool.volumes),
    metrics.POOL_SNAPSHOTS: lambda pool: len(pool.snapshots),
    metrics.SNAPSHOT_SPACE: lambda pool: pool.snapshot_space_bytes,
    metrics.SNAPSHOT_SPACE_USED: lambda pool: pool.snapshot_space_used_bytes,
}


def export(node: str, report: inventory_pb2.Report) -> None:
    metrics.POOLS_FILE_OK.labels(node).set(not report.complaint)
    for gauge, figure in _FIGURES.items():
        gauge.clear()
        for pool in report.pools:
            gauge.labels(node, pool.name, pool.type).set(figure(pool))
