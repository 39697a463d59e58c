"""What keeps a node from serving a volume or a snapshot."""

from moorage.admin import volume_locations
from moorage.admin.cluster_state import StorageObject
from moorage.admin.explain.explanation import RUN_DOCTOR, Explanation, Facts


def fault(facts: Facts, stored: StorageObject) -> Explanation | None:
    """The fault of the object's disk, node or pool."""
    cluster = facts.cluster
    node, pool, report = cluster.locate(stored)
    for one in volume_locations.moved(cluster):
        if one.stored.uid == stored.uid:
            moved = f"Its disk has moved from {node} to {one.node}."
            return Explanation(moved, "Run `moorage recover`.")
    if not node:
        return Explanation("No node is known to have its data.", RUN_DOCTOR)
    if found := node_fault(facts, node, pool):
        return found
    if report and not volume_locations.has_data(cluster, stored):
        return Explanation(f"Its data is missing from pool {pool} on {node}.", report.message)
    return None


def node_fault(facts: Facts, node: str, pool: str, whose: str = "Its") -> Explanation | None:
    if not facts.cluster.nodes.named(node):
        return Explanation(
            f"{whose} data is on {node}, which is not in the cluster.",
            volume_locations.advise_on_absent(node),
        )
    if why := facts.stopped_agents.get(node):
        return Explanation(
            f"{whose} node {node} is not serving. {why}",
            f"See whether {node} is up, and read its agent's log.",
        )
    if (report := facts.cluster.pool(node, pool)) and not report.healthy:
        return Explanation(f"{whose} pool {pool} on {node} is unhealthy.", report.message)
    return None
