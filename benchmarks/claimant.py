"""Makes claims as if the scheduler had chosen their nodes, and waits on them by watching."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

import uvloop

from moorage.api import names
from moorage.kube.client import Kube
from moorage.kube.informer import Informer
from moorage.kube.storage import Claim
from tests.support.cluster import claim_spec

_TIMEOUT_SECONDS = 180
_numbers = itertools.count()

_Result = TypeVar("_Result")


def is_bound(claim: Claim) -> bool:
    return claim.status.phase == "Bound"


class Claimant:
    def __init__(
        self, kube: Kube, storage_class: str, is_done: Callable[[Claim], object] = is_bound
    ) -> None:
        self.kube, self._class, self._is_done = kube, storage_class, is_done
        self.claims = Informer(kube, Claim)
        self.claims.on_object(self._changed)
        self._waiting: dict[str, asyncio.Future[Claim]] = {}
        self._turns = asyncio.Semaphore(16)

    def _changed(self, claim: Claim) -> None:
        if claim.name in self._waiting and self._is_done(claim):
            self._waiting.pop(claim.name).set_result(claim)

    async def claim(self, node: str | None, storage_class: str = "") -> Claim:
        name = f"claim-{next(_numbers)}"
        done = self._waiting[name] = asyncio.Future()
        notes = {names.SELECTED_NODE: node}
        if node is None:  # as Kubernetes marks a claim of an Immediate class
            notes = {"volume.kubernetes.io/storage-provisioner": names.DRIVER}
        body = {
            "metadata": {"namespace": "default", "name": name, "annotations": notes},
            "spec": claim_spec("16Mi", storage_class or self._class),
        }
        async with self._turns:
            await self.kube.create(Claim, body)
        return await asyncio.wait_for(done, _TIMEOUT_SECONDS)

    async def time(self, nodes: Iterable[str]) -> float:
        """The seconds until a claim on each of these nodes is done."""
        start = time.perf_counter()
        await asyncio.gather(*map(self.claim, nodes))
        return time.perf_counter() - start


def with_claimant(
    kubeconfig: Path,
    storage_class: str,
    work: Callable[[Claimant], Awaitable[_Result]],
    is_done: Callable[[Claim], object] = is_bound,
) -> _Result:
    async def main() -> _Result:
        claimant = Claimant(Kube(kubeconfig), storage_class, is_done)
        watching = asyncio.create_task(claimant.claims.run())
        try:
            await claimant.claims.synced.wait()
            return await work(claimant)
        finally:
            watching.cancel()
            await claimant.kube.close()

    return uvloop.run(main())
