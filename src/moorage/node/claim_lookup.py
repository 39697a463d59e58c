"""Finds, by a live read, the claims that name a PV in `volumeName`. No selector can ask that."""

import asyncio
import time

from moorage.api import names
from moorage.kube.client import Kube, Selector
from moorage.kube.objects import Key
from moorage.kube.storage import Claim


class ClaimLookup:
    """A lookup whose callers share one pair of lists if they wait together."""

    def __init__(self, kube: Kube, node: str) -> None:
        self._kube = kube
        # Such a claim has this node's label if it was copied with one, and otherwise none. The
        # controller takes a copied label off, so the second list must follow the first.
        self._selectors = f"{names.NODE_LABEL}={names.node_label(node)}", f"!{names.NODE_LABEL}"
        self._lock = asyncio.Lock()
        self._began = 0.0
        self._by_volume: dict[str, Key] = {}

    async def naming(self, volume: str) -> Key | None:
        asked = time.monotonic()
        async with self._lock:
            if self._began <= asked:
                began = time.monotonic()
                found: dict[str, Key] = {}
                for labels in self._selectors:
                    claims, _ = await self._kube.list(Claim, Selector(labels=labels))
                    found |= {claim.spec.volume_name: claim.key for claim in claims}
                self._began, self._by_volume = began, found
            return self._by_volume.get(volume)
