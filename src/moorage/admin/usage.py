"""How full each mounted volume is, as its kubelet last measured it."""

import asyncio

import msgspec

from moorage.kube.client import ApiError, Kube
from moorage.kube.objects import Key, Part, Reference

_KUBELET_TIMEOUT_SECONDS = 5
_MAX_KUBELET_REQUESTS = 32


class Usage(Part, frozen=True):
    """One volume in kubelet's summary. What a volume doesn't count is zero or absent."""

    pvc_ref: Reference | None = None
    used_bytes: int = 0
    available_bytes: int = 0
    inodes_used: int = 0
    inodes_free: int = 0

    @property
    def percent(self) -> int | None:
        return _percent(self.used_bytes, self.available_bytes)

    @property
    def inodes_percent(self) -> int | None:
        return _percent(self.inodes_used, self.inodes_free)


def _percent(used: int, available: int) -> int | None:
    """The share as df gives it: of what files can have, not of the size, and rounded up."""
    return -(-100 * used // (used + available)) if used + available else None


class _PodStats(Part, frozen=True):
    volume: tuple[Usage, ...] = ()


class _Stats(Part, frozen=True):
    pods: tuple[_PodStats, ...] | None = None


async def by_claim(kube: Kube, nodes: set[str]) -> dict[Key, Usage]:
    """The usage of the filesystems on those of the nodes whose kubelets answer."""
    limit = asyncio.Semaphore(_MAX_KUBELET_REQUESTS)

    async def ask(node: str) -> _Stats:
        try:
            async with limit, asyncio.timeout(_KUBELET_TIMEOUT_SECONDS):
                summary = await kube.read(f"/api/v1/nodes/{node}/proxy/stats/summary")
            return msgspec.json.decode(summary, type=_Stats)
        except (ApiError, TimeoutError, msgspec.DecodeError):
            return _Stats()

    return {
        volume.pvc_ref.key: volume
        for stats in await asyncio.gather(*map(ask, nodes))
        for pod in stats.pods or ()
        for volume in pod.volume
        if volume.pvc_ref and volume.percent is not None
    }
