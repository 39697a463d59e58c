"""What keeps a node from serving a volume or a snapshot."""

from collections.abc import Iterable

from moorage.admin import volume_locations
from moorage.admin.cluster_state import StorageObject, handle_of
from moorage.admin.explain.explanation import RUN_DOCTOR, Explanation, Facts
from moorage.admin.moves import lost
from moorage.api.names import name_in
from moorage.kube.moves import VolumeMove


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
    name = name_in(handle_of(stored))
    end = report.moving_of(name) if report else None
    if (end and end.phase == "sealed") or (not report and lost.has_successor(cluster, name)):
        return Explanation("It was moved, and the cluster has lost that.", "Run `moorage recover`.")
    if report and (own := report.standby_of(name)) and own.role == "superseded":
        return Explanation(
            f"It has failed over to {own.peer}, and the cluster has lost that.",
            "Run `moorage recover`.",
        )
    if report and not volume_locations.has_data(cluster, stored):
        return Explanation(f"Its data is missing from pool {pool} on {node}.", report.message)
    return None


def moving(moves: Iterable[VolumeMove]) -> Explanation | None:
    for move in (move for move in moves if not move.ended):
        status, fix = move.status, ""
        if status.phase == "Pending" and status.message.startswith("No node can"):
            fix = "Make room on another node, or let the pods run there."
            if node := move.spec.drain_of:
                fix += f" Or stop the drain, and run `kubectl uncordon {node}`."
        return Explanation(
            f"Its move {move.name} is {status.phase}. {status.message}".strip(),
            fix,
            ready=status.phase in ("Pending", "Copying"),
        )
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
