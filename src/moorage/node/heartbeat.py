"""Renews the Lease by which `moorage status` tells a live agent's report from a dead one's."""

from moorage.api import names
from moorage.kube.core import Lease, Node
from moorage.kube.election import own_identity
from moorage.kube.informer import Informer
from moorage.kube.objects import Body, Key, OwnerReference
from moorage.kube.queue import WorkQueue
from moorage.kube.timestamps import timestamp
from moorage.node.context import Context

_RENEW_SECONDS, _DURATION_SECONDS = 10, 30


class Heartbeat:
    def __init__(self, context: Context, nodes: Informer[Node]) -> None:
        self.queue = WorkQueue("heartbeat", self._reconcile, context.options)
        self._kube, self._nodes = context.kube, nodes
        self._key = Key(context.kube.namespace, names.agent_lease(context.node))
        self._identity = own_identity()
        self._held: Lease | None = None
        nodes.on_change(lambda old, new: None if old else self.queue.add(context.node))

    async def _reconcile(self, name: str) -> float | None:
        held, self._held = self._held, None
        if (node := self._nodes.named(name)) is None:
            return None
        # The Node owns it, so that Kubernetes removes the two together.
        metadata: Body = {
            "labels": {names.NODE_LABEL: names.node_label(name)},
            "ownerReferences": [OwnerReference("v1", "Node", name, node.uid)],
        }
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _DURATION_SECONDS,
            "renewTime": timestamp(precision="microseconds"),
        }
        if lease := held or await self._kube.get(Lease, self._key):
            self._held = await self._kube.patch(lease, {"metadata": metadata, "spec": spec})
        else:
            body = {"metadata": metadata | self._key._asdict(), "spec": spec}
            self._held = await self._kube.create(Lease, body)
        return _RENEW_SECONDS
