"""The plan of `moorage move`."""

from collections.abc import Sequence

from moorage.admin import liveness, lookup
from moorage.admin.cluster_state import ClusterState
from moorage.admin.moves.request import NO_ORDER, Mover
from moorage.admin.steps import Plan
from moorage.api.capacity import MAX_TOGETHER
from moorage.controller.moves.planner import MovePlan, MovePlanner
from moorage.controller.placement.planner import Planner
from moorage.kube.moves import MoveSpec, VolumeMove
from moorage.kube.objects import Key
from moorage.util.errors import Conflict, Invalid, Unavailable, choices


async def plan(
    cluster: ClusterState, namespace: str, given: Sequence[str], node: str, pool: str, mover: Mover
) -> Plan:
    lookup.require_node(cluster, node)
    if pool and pool not in (pools := {one.name for _, one in cluster.pools()}):
        raise Invalid(f"No node has a pool {pool!r}. {choices(pool, pools)}")
    spec = _spec(cluster, namespace, given, node, pool)
    if earlier := running(cluster, namespace, spec):
        if node not in ("", earlier.spec.node, earlier.status.target) or pool != earlier.spec.pool:
            raise Conflict(
                f"The move {earlier.name} is under way, to another place. Let it end, or run "
                f"`kubectl delete volumemove {earlier.name} -n {namespace}`."
            )
        return Plan([mover.following(earlier)], reversible=True)
    found = await MovePlanner(cluster.kube, Planner(cluster), namespace).plan(spec, NO_ORDER)
    if found is None:
        return Plan()
    require_agents(found, await liveness.stopped_agents(cluster))
    return Plan([mover.making(namespace, pinned(spec, found), found)], reversible=True)


def pinned(spec: MoveSpec, found: MovePlan) -> MoveSpec:
    """The request for just what was shown."""
    return MoveSpec(spec.claims, spec.snapshots, found.target, spec.pool)


def running(cluster: ClusterState, namespace: str, spec: MoveSpec) -> VolumeMove | None:
    index = cluster.moves_by_claim if spec.claims else cluster.moves_by_snapshot
    moves = (one for name in (*spec.claims, *spec.snapshots) for one in index[Key(namespace, name)])
    return next((move for move in moves if not move.ended), None)


def require_agents(found: MovePlan, stopped: dict[str, str]) -> None:
    for node in (found.source, found.target):
        if node in stopped:
            raise Unavailable(f"Node {node} can't take part in a move now. {stopped[node]}")


def _spec(
    cluster: ClusterState, namespace: str, given: Sequence[str], node: str, pool: str
) -> MoveSpec:
    claims, snapshots = dict[str, None](), dict[str, None]()
    for text in given:
        kind, name = lookup.kind_and_name(text)
        key = Key(namespace, name)
        if kind in ("", *lookup.CLAIM):
            if not cluster.claims.get(key):
                raise lookup.not_found("claim", key, (one.key for one in cluster.claims))
            claims[name] = None
        elif kind in lookup.SNAPSHOT:
            if not cluster.snapshots.get(key):
                raise lookup.not_found("snapshot", key, (one.key for one in cluster.snapshots))
            snapshots[name] = None
        else:
            raise Invalid(f"{text!r} can't be moved. Write pvc/NAME or snapshot/NAME.")
    if claims and snapshots:
        raise Invalid("A move is of claims or of snapshots. Run this once for each.")
    if len(claims) + len(snapshots) > MAX_TOGETHER:
        raise Invalid(f"{MAX_TOGETHER} volumes can move together, not {len(given)}.")
    return MoveSpec(tuple(claims), tuple(snapshots), node, pool)
