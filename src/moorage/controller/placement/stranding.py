"""The account of a pod that a claim of somebody else's ties to a node without room."""

from typing import NamedTuple

from moorage.controller.placement.claim_group import ClaimGroup
from moorage.controller.placement.planner import Planner, scheduler_unfit_reason, some_nodes


class Stranding(NamedTuple):
    reason: str
    fix: str


def stranding(planner: Planner, group: ClaimGroup) -> Stranding | None:
    """Why the pod can't use the nodes that have room, if that is due to such a claim."""
    if not group.placed_by_others:
        return None
    tied: list[str] = []
    roomy: list[str] = []
    claims: set[str] = set()
    for node in planner.caches.nodes:
        ties = group.affinity_conflicts(node).keys()
        if scheduler_unfit_reason(group.pod, node):
            continue
        if planner.shortfall(group, node.name):
            tied += [] if ties else [node.name]
        elif ties and ties <= group.placed_by_others:
            roomy.append(node.name)
            claims |= ties
    if not tied or not roomy:
        return None
    which, here = " and ".join(sorted(claims)), some_nodes(sorted(tied))
    return Stranding(
        f"The pod is tied to {here} by {which}, which Moorage doesn't place and can't move.",
        f"Make room on {here}. Or, if nothing in {which} is needed, delete the pod and {which}, "
        f"and make them again with a nodeSelector for a node that has room "
        f"({some_nodes(sorted(roomy))}) and can provide {which}. Only the scheduler extender "
        "prevents this: set the chart's extender.enabled, and the pod's schedulerName.",
    )
