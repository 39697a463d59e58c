"""The rows of `status`, `volumes` and `snapshots`."""

import asyncio
from collections import defaultdict

import msgspec

from moorage.admin import liveness
from moorage.admin.cluster_state import ClusterState, Row
from moorage.kube.client import ApiError, Kube, Selector
from moorage.kube.core import Pod
from moorage.kube.objects import Key, Part, Reference
from moorage.kube.snapshots import Content

_KUBELET_SECONDS = 5
_KUBELETS_AT_ONCE = 32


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
    """By node, the largest first. An empty namespace or node means all."""
    chosen = [
        (volume, owner, home)
        for volume in cluster.own_volumes()
        if namespace in ("", (owner := volume.spec.claim_ref or Reference()).namespace)
        if node in ("", (home := cluster.home(volume)).node)
    ]
    users = await pods_by_claim(cluster.kube, namespace)
    in_use = {home.node for _, owner, home in chosen if users[owner.key]}
    used = await _used_bytes(cluster.kube, in_use)
    rows = []
    for volume, owner, home in chosen:
        bound = volume.status.phase == "Bound"
        rows.append(
            VolumeRow(
                namespace=owner.namespace,
                claim=owner.name,
                volume=volume.name,
                node=home.node,
                pool=home.pool,
                size_bytes=volume.spec.capacity.bytes,
                used_bytes=used.get(owner.key) if bound else None,
                status=volume.status.phase if cluster.nodes.named(home.node) else "NodeGone",
                pods=users[owner.key] if bound else [],
            )
        )
    return sorted(rows, key=lambda row: (row.node, -row.size_bytes, row.namespace, row.claim))


def snapshots(cluster: ClusterState, namespace: str, node: str) -> list[SnapshotRow]:
    restores = cluster.claims.index(
        lambda claim: (
            [claim.sibling(claim.source.name)] if claim.source and claim.source.is_snapshot else []
        )
    )
    rows = []
    for content in cluster.own_contents():
        owner, home = content.spec.volume_snapshot_ref, cluster.home(content)
        if namespace in ("", owner.namespace) and node in ("", home.node):
            snapshot = cluster.snapshots.get(owner.key)
            snapshot = snapshot if snapshot and content.bound_to(snapshot) else None
            rows.append(
                SnapshotRow(
                    namespace=owner.namespace,
                    snapshot=owner.name,
                    content=content.name,
                    source=snapshot.spec.source.persistent_volume_claim_name if snapshot else "",
                    node=home.node,
                    pool=home.pool,
                    size_bytes=content.status.restore_size,
                    status=_snapshot_status(content) if snapshot else "Released",
                    restores=sorted(one.name for one in restores[owner.key]) if snapshot else [],
                )
            )
    return sorted(rows, key=lambda row: (row.node, -row.size_bytes, row.namespace, row.snapshot))


async def pods_by_claim(kube: Kube, namespace: str) -> defaultdict[Key, list[str]]:
    """The names of the pods that hold each claim on some node."""
    users = await users_by_claim(kube, namespace)
    return defaultdict(list, {key: [pod.name for pod in pods] for key, pods in users.items()})


async def users_by_claim(kube: Kube, namespace: str) -> defaultdict[Key, list[Pod]]:
    pods, _ = await kube.list(Pod, Selector(fields="spec.nodeName!=", namespace=namespace))
    users = defaultdict(list)
    for pod in pods:
        for key in pod.claim_keys():
            users[key].append(pod)
    return users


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
    """As each kubelet last measured. One that can't be asked leaves its volumes out."""
    turns = asyncio.Semaphore(_KUBELETS_AT_ONCE)

    async def ask(node: str) -> _Stats:
        try:
            async with turns, asyncio.timeout(_KUBELET_SECONDS):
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
