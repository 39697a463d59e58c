"""Removes the reports of a node that has left. Its volumes, PVs and claims are not touched."""

import re

from moorage.api import names
from moorage.controller.caches import Caches
from moorage.kube.client import Kube, Selector
from moorage.kube.informer import Informer
from moorage.kube.objects import Object
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Capacity

# A new node's reports may reach our caches before the node itself does.
_GRACE_SECONDS = 1
# The managed-by label of a node's own publisher, whole or shortened for a long name.
_MANAGER = re.compile(r"external-provisioner-|e[a-z-]*-53f40b57-")


def capacity_informer(kube: Kube) -> Informer[Capacity]:
    labels = f"{names.CAPACITY_DRIVER_LABEL}={names.DRIVER},{names.CAPACITY_MANAGER_LABEL}"
    return Informer(kube, Capacity, Selector(labels=labels, namespace=kube.namespace))


class NodeCollector:
    def __init__(self, kube: Kube, caches: Caches, capacities: Informer[Capacity]) -> None:
        self.queue = WorkQueue("departures", self._reconcile)
        self._kube, self._caches = kube, caches
        self._capacities = capacities.index(_node_labels)
        self._reports = caches.reports.index(lambda report: [names.node_label(report.name)])
        capacities.on_object(lambda capacity: list(map(self._consider, _node_labels(capacity))))
        caches.reports.on_object(self._consider_named)
        caches.nodes.on_object(self._consider_named)

    def _consider_named(self, named: Object) -> None:
        self._consider(names.node_label(named.name))

    def _consider(self, label: str) -> None:
        if not self._caches.nodes_by_label[label]:
            self.queue.add_after(label, _GRACE_SECONDS)

    async def _reconcile(self, label: str) -> None:
        if not self._caches.nodes_by_label[label]:
            for left in (*self._capacities[label], *self._reports[label]):
                await self._kube.delete(left)


def _node_labels(capacity: Capacity) -> list[str]:
    label = capacity.node_topology.match_labels.get(names.NODE_LABEL)
    manager = capacity.labels.get(names.CAPACITY_MANAGER_LABEL, "")
    return [label] if label and _MANAGER.match(manager) else []
