"""The rows of `status`, `volumes` and `snapshots`."""

import asyncio
from typing import TypeVar

import msgspec

from moorage.admin import liveness
from moorage.admin.cluster_state import ClusterState, Location, Row, StorageObject, owner_key
from moorage.kube.client import ApiError, Kube
from moorage.kube.objects import Key, Part, Reference
from moorage.kube.snapshots import Content
from moorage.kube.storage import Claim

_KUBELET_TIMEOUT_SECONDS = 5
_MAX_KUBELET_REQUESTS = 32

_Stored = TypeVar("_Stored", bound=StorageObject)


class PoolRow(Row, frozen=True, kw_only=True):
    node: str
    pool: str = ""  # empty for a node that has none
    type: str = ""
    total_bytes: int = 0
    free_bytes: int = 0
    volumes: int = 0
    snapshots: int = 0
    orphans: int = 0
    healthy: bool = False
    message: str = ""


class VolumeRow(Row, frozen=True, kw_only=True):
    namespace: str
    claim: str
    volume: str
    node: str
    pool: str
    size_bytes: int
    used_bytes: int | None  # kubelet measures only filesystems that are mounted
    status: str
    pods: list[str]


class SnapshotRow(Row, frozen=True, kw_only=True):
    namespace: str
    snapshot: str
    content: str
    source: str  # the claim that it was taken from
    node: str
    pool: str
    size_bytes: int
    status: str
    restores: list[str]  # the claims that were made from it, or are waiting to be


async def pools(cluster: ClusterState) -> list[PoolRow]:
    rows, stopped = [], await liveness.stopped_agents(cluster)
    for node in sorted(node.name for node in cluster.nodes):
        if (report := cluster.reports.named(node)) is None:
            rows.append(PoolRow(node=node, message="No agent has reported."))
        elif not report.status.pools:
            rows.append(PoolRow(node=node, message=report.status.message or "It has no pools."))
        else:
            rows += [
                PoolRow(
                    node=node,
                    pool=pool.name,
                    type=pool.type,
                    total_bytes=pool.total_bytes,
                    free_bytes=pool.free_bytes,
                    volumes=len(pool.volumes),
                    snapshots=len(pool.snapshots),
                    orphans=len(pool.orphans),
                    healthy=pool.healthy and node not in stopped,
                    message=" ".join(
                        filter(None, (stopped.get(node), pool.message, report.status.message))
                    ),
                )
                for pool in report.status.pools
            ]
    return rows


async def volumes(cluster: ClusterState, namespace: str, node: str) -> list[VolumeRow]:
    """The volumes by node, the largest first. An empty namespace or node means all."""
    chosen = _select(cluster, cluster.own_volumes(), namespace, node)
    users = await cluster.scheduled_pods(namespace)
    used = await _used_bytes(cluster.kube, {at.node for _, claim, at in chosen if users[claim]})
    rows = []
    for volume, claim, location in chosen:
        bound = volume.status.phase == "Bound"
        rows.append(
            VolumeRow(
                namespace=claim.namespace,
                claim=claim.name,
                volume=volume.name,
                node=location.node,
                pool=location.pool,
                size_bytes=volume.spec.capacity.bytes,
                used_bytes=used.get(claim) if bound else None,
                status=volume.status.phase if cluster.nodes.named(location.node) else "NodeGone",
                pods=[pod.name for pod in users[claim]] if bound else [],
            )
        )
    return sorted(rows, key=lambda row: (row.node, -row.size_bytes, row.namespace, row.claim))


def snapshots(cluster: ClusterState, namespace: str, node: str) -> list[SnapshotRow]:
    rows, restores = [], cluster.claims.index(_source_snapshot)
    for content, owner, location in _select(cluster, cluster.own_contents(), namespace, node):
        snapshot = cluster.snapshot_of(content)
        rows.append(
            SnapshotRow(
                namespace=owner.namespace,
                snapshot=owner.name,
                content=content.name,
                source=snapshot.spec.source.persistent_volume_claim_name if snapshot else "",
                node=location.node,
                pool=location.pool,
                size_bytes=content.status.restore_size,
                status=_snapshot_status(content) if snapshot else "Released",
                restores=sorted(one.name for one in restores[owner]) if snapshot else [],
            )
        )
    return sorted(rows, key=lambda row: (row.node, -row.size_bytes, row.namespace, row.snapshot))


def _select(
    cluster: ClusterState, objects: list[_Stored], namespace: str, node: str
) -> list[tuple[_Stored, Key, Location]]:
    """The objects of this namespace and node, each with its owner's key and its location."""
    found = ((one, owner_key(one), cluster.locate(one)) for one in objects)
    return [
        (one, owner, location)
        for one, owner, location in found
        if namespace in ("", owner.namespace) and node in ("", location.node)
    ]


def _source_snapshot(claim: Claim) -> list[Key]:
    return [claim.sibling(claim.source.name)] if claim.source and claim.source.is_snapshot else []


def _snapshot_status(content: Content) -> str:
    if content.status.ready_to_use:
        return "Ready"
    return "Failed" if content.status.error else "Pending"


class _VolumeStats(Part, frozen=True):
    pvc_ref: Reference | None = None
    used_bytes: int | None = None


class _PodStats(Part, frozen=True):
    volume: tuple[_VolumeStats, ...] = ()


class _Stats(Part, frozen=True):
    pods: tuple[_PodStats, ...] | None = None


async def _used_bytes(kube: Kube, nodes: set[str]) -> dict[Key, int]:
    """Each claim's usage as kubelet last measured it, if that kubelet answers."""
    limit = asyncio.Semaphore(_MAX_KUBELET_REQUESTS)

    async def ask(node: str) -> _Stats:
        try:
            async with limit, asyncio.timeout(_KUBELET_TIMEOUT_SECONDS):
                summary = await kube.read(f"/api/v1/nodes/{node}/proxy/stats/summary")
            return msgspec.json.decode(summary, type=_Stats)
        except (ApiError, TimeoutError, msgspec.DecodeError):
            return _Stats()

    return {
        volume.pvc_ref.key: volume.used_bytes
        for stats in await asyncio.gather(*map(ask, nodes))
        for pod in stats.pods or ()
        for volume in pod.volume
        if volume.pvc_ref and volume.used_bytes
    }
