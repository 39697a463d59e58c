"""The choice of a node where a pod would evict nobody."""

import contextlib
from collections import Counter
from collections.abc import Mapping

from moorage.controller.placement.claim_group import ClaimGroup
from moorage.controller.placement.planner import Planner
from moorage.kube.core import Node, Pod
from moorage.util.errors import Invalid
from moorage.util.quantity import parse_size

_MAX_NODES_LISTED = 8


class PodsNotListed(KeyError):
    """A call for the pods on a node, which take a live list: only pending pods are cached."""


class PodsByNode(dict[str, list[Pod]]):
    def __missing__(self, node: str) -> list[Pod]:
        raise PodsNotListed(node)


def choose_node(
    planner: Planner, group: ClaimGroup, rejected: Mapping[str, str], pods_on: PodsByNode
) -> str | None:
    """The node to propose: of the best, one where the pod would evict nobody more."""
    pod, ranked = group.pod, planner.ranked(group, rejected)
    assert pod
    if pod.preempting_on in ranked:
        return pod.preempting_on
    equals = [name for name in ranked if group.sources_on(name) == group.sources_on(ranked[0])]
    if len(equals) > 1 and requests(pod):
        for node in filter(None, map(planner.caches.nodes.named, equals[:_MAX_NODES_LISTED])):
            if not needs_eviction(pod, node, pods_on[node.name]):
                return node.name
    return next(iter(ranked), None)


def needs_eviction(pod: Pod, node: Node, others: list[Pod]) -> bool:
    """Whether the pod requests more than the node has left. It is an estimate, to rank nodes."""
    left = _thousandths(node.status.allocatable)
    for other in others:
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
