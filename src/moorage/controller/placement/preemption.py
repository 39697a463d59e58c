"""Whom a pod would evict from a node. It reads live, because only pending pods are cached."""

import contextlib
from collections import Counter
from collections.abc import Mapping

from moorage.controller.placement.claim_group import ClaimGroup
from moorage.controller.placement.planner import Planner
from moorage.kube.client import Kube, Selector
from moorage.kube.core import Node, Pod
from moorage.util.errors import Invalid
from moorage.util.quantity import parse_size

_MAX_NODES_READ = 8


async def choose_node(
    kube: Kube, planner: Planner, group: ClaimGroup, refused: Mapping[str, str]
) -> str | None:
    """The node to propose: of the best, one where the pod would evict nobody more."""
    pod, ranked = group.pod, planner.ranked(group, refused)
    assert pod
    if pod.preempting_on in ranked:
        return pod.preempting_on
    equals = [name for name in ranked if group.sources_on(name) == group.sources_on(ranked[0])]
    if len(equals) < 2 or not requests(pod):
        return next(iter(ranked), None)
    for node in filter(None, map(planner.caches.nodes.named, equals[:_MAX_NODES_READ])):
        evicts = await _needs_eviction(kube, pod, node)
        # Another group may have taken the room during the read.
        if not evicts and not planner.unfit_reason(group, node.name):
            return node.name
    return planner.best(group, refused)


async def has_victims(kube: Kube, node: str) -> bool:
    """Whether pods that the scheduler has preempted are still terminating on the node."""
    return any(pod.preempted for pod in await _pods_on(kube, node))


async def _needs_eviction(kube: Kube, pod: Pod, node: Node) -> bool:
    """Whether the pod requests more than the node has left. It is an estimate, to rank nodes."""
    left = _thousandths(node.status.allocatable)
    for other in await _pods_on(kube, node.name):
        left.subtract(requests(other))
    return any(amount > left[resource] for resource, amount in requests(pod).items())


def requests(pod: Pod) -> Counter[str]:
    """The resources that the scheduler counts for the pod, in thousandths."""
    total = _thousandths(pod.spec.resources.requests)
    running: Counter[str] = Counter()
    for container in pod.spec.init_containers:
        own = _thousandths(container.resources.requests)
        total |= running + own
        if container.restart_policy == "Always":
            running += own
    for container in pod.spec.containers:
        running += _thousandths(container.resources.requests)
    return (total | running) + _thousandths(pod.spec.overhead)


def _thousandths(quantities: Mapping[str, str]) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for resource, text in quantities.items():
        with contextlib.suppress(Invalid):  # too large for any node, as the scheduler will say
            milli = text.endswith("m")
            amounts[resource] = parse_size(text[:-1]) if milli else parse_size(text) * 1000
    return amounts


async def _pods_on(kube: Kube, node: str) -> list[Pod]:
    fields = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
    pods, _ = await kube.list(Pod, Selector(fields=fields))
    return pods
