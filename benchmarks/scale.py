"""The controller, as the cluster grows tenfold.

The API server is real. This process stands in for the nodes, and for Kubernetes' binding of claims.
"""

import asyncio
import itertools
from collections import defaultdict

from benchmarks.claimant import Claimant, with_claimant
from benchmarks.figures import Figure
from moorage.api import names
from moorage.kube import admission
from moorage.kube.core import Node
from moorage.kube.node_storage import NodeStorage, PoolReport
from moorage.kube.storage import Claim, PersistentVolume
from moorage.sandbox.component import Component
from moorage.sandbox.plan import Options
from moorage.util.quantity import MiB, TiB
from tests.support import gauges
from tests.support.api import Api
from tests.support.sandboxes import throwaway_sandbox

SMALL, LARGE = (20, 1_000), (200, 10_000)  # nodes and claims
MEASURED, UNSCHEDULED, AT_ONCE = 1_000, 200, 16


class StandIns:
    def __init__(self, claimant: Claimant, controller: Component) -> None:
        self._claimant, self._kube, self._controller = claimant, claimant.kube, controller
        self._reports: dict[str, NodeStorage] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def add_nodes(self, count: int) -> list[str]:
        added = [f"stand-in-{number}" for number in range(len(self._reports), count)]
        for node in added:
            metadata = {"name": node, "labels": {names.NODE_LABEL: node}}
            unready = await self._kube.create(Node, {"metadata": metadata})
            await self._kube.patch(unready, {"spec": {"taints": None}})
            body = {"metadata": {"name": node}, "status": _status(())}
            self._reports[node] = await self._kube.create(NodeStorage, body)
        return added

    async def provision(self, nodes: list[str | None], storage_class: str = "") -> float:
        """Returns the controller's processor time for each claim."""
        before, waiting = gauges.processor_seconds(self._controller), iter(nodes)

        async def work() -> None:
            for node in waiting:
                await self._deliver(await self._claimant.claim(node, storage_class))

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
        return (gauges.processor_seconds(self._controller) - before) / len(nodes)

    async def _deliver(self, claim: Claim) -> None:
        node, name = admission.of(claim).node, admission.volume_name(claim.uid)
        rule = {"key": names.NODE_LABEL, "operator": "In", "values": [node]}
        spec = {
            "accessModes": claim.spec.access_modes,
            "capacity": {"storage": "16Mi"},
            "claimRef": claim.reference(),
            "csi": {"driver": names.DRIVER, "volumeHandle": f"v1:default:{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}},
            "storageClassName": claim.class_name,
        }
        metadata = {"name": name, "labels": {names.NODE_LABEL: node}}
        await self._kube.create(PersistentVolume, {"metadata": metadata, "spec": spec})
        await self._kube.patch(claim, {"spec": {"volumeName": name}})
        async with self._locks[node]:
            report = self._reports[node]
            status = _status((*report.status.pools[0].volumes, name))
            self._reports[node] = await self._kube.patch(report, {"status": status})


def _status(volumes: tuple[str, ...]) -> dict[str, object]:
    free = TiB - 16 * MiB * len(volumes)
    return {"pools": [PoolReport("default", "file", True, TiB, free, free, volumes=volumes)]}


async def grow(claimant: Claimant, controller: Component) -> list[Figure]:
    cluster, costs, made = StandIns(claimant, controller), [], 0
    for count, claims in (SMALL, LARGE):
        nodes = itertools.cycle(await cluster.add_nodes(count))
        if filling := list(itertools.islice(nodes, claims - made - MEASURED)):
            await cluster.provision(filling)
        scheduled = await cluster.provision(list(itertools.islice(nodes, MEASURED)))
        unscheduled = await cluster.provision([None] * UNSCHEDULED, "immediate")
        costs.append((scheduled, unscheduled))
        made, memory = claims, gauges.resident_bytes(controller) / MiB
        print(
            f"  {count} nodes, {claims} claims: {scheduled * 1000:.2f} ms a claim, "
            f"{unscheduled * 1000:.2f} ms with Immediate binding, {memory:.0f} MiB",
            flush=True,
        )
    small, large = costs
    return [
        Figure("Controller's CPU a claim, at ten times the size", large[0] / small[0], "lower"),
        Figure("The same, with Immediate binding", large[1] / small[1], "lower"),
        Figure("Controller's MiB with 10,000 claims", memory),
    ]


def run() -> list[Figure]:
    with throwaway_sandbox(Options(nodes=1)) as sandbox:
        plane, node = sandbox.control_plane, sandbox.nodes["node-1"]
        for component in (plane.controller_manager, plane.scheduler, node.agent, node.kubelet):
            component.stop()
        api = Api(sandbox.kubeconfig)
        api.delete("node", "node-1")
        api.create("class", "immediate", provisioner=names.DRIVER)
        return with_claimant(
            sandbox.kubeconfig, "moorage", lambda one: grow(one, plane.controller), admission.of
        )
