"""The part of `moorage drain` that has standbys made again elsewhere."""

import asyncio
import functools
from collections.abc import Collection

from moorage.admin import steps
from moorage.admin.cluster_state import ClusterState, owner_key
from moorage.admin.moves.request import Mover
from moorage.admin.moves.scope import Scope
from moorage.admin.steps import Plan, PlanStep
from moorage.api.names import name_in
from moorage.controller.placement.planner import Planner
from moorage.controller.standbys import grouping
from moorage.controller.standbys.planner import Orders, StandbyPlanner, write
from moorage.kube.client import ApiError
from moorage.kube.node_storage import NodeStorage
from moorage.kube.objects import Key
from moorage.kube.standbys import order_of
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import MoorageError
from moorage.util.text import first_few

_POLL_SECONDS = 1


async def plan(
    cluster: ClusterState, planner: Planner, scope: Scope, held: Collection[str], mover: Mover
) -> Plan:
    groups, result = set(), Plan()
    for volume in cluster.own_volumes():
        if (
            (order := order_of(volume))
            and order.node == scope.node
            and name_in(order.handle) in held
        ):
            groups.add(order.together)
    for together in sorted(groups):
        volumes = list(filter(None, map(cluster.volumes.named, together)))
        try:
            await _placed(cluster, planner, scope, together)
        except ApiError:
            raise
        except MoorageError as error:
            result.refusals.append(f"{error} Or turn its standby off.")
            continue
        claims = first_few([str(owner_key(one)) for one in volumes])
        take = functools.partial(_relocate, scope, together, mover)
        result.steps.append(PlanStep(f"Make the standby of {claims} again elsewhere.", take))
    return result


async def _placed(
    cluster: ClusterState, planner: Planner, scope: Scope, together: tuple[str, ...]
) -> Orders:
    group = [grouping.wanted(cluster, one) for one in map(cluster.volumes.named, together) if one]
    if not group or not all(one.seconds for one in group):
        return {}
    placing = StandbyPlanner(cluster.kube, planner, owner_key(group[0].volume).namespace)
    return await placing.place(group, [(scope.node, scope.pool) if scope.pool else scope.node])


async def _relocate(scope: Scope, together: tuple[str, ...], mover: Mover) -> None:
    """Planned afresh, since the moves before it have taken room."""
    kube, cluster = mover.kube, await ClusterState.read(mover.kube)
    orders = await _placed(cluster, Planner(cluster), scope, together)
    for name, order in orders.items():
        volume = cluster.volumes.named(name)
        assert volume
        rewrite = functools.partial(write, kube, text=order.encode(), node=order.node)
        await steps.retry_on_conflict(kube, volume, rewrite)
    for order in orders.values() if mover.wait else ():
        mover.say(f"The standby {name_in(order.handle)} is being made on {order.node}.")
        while report := await kube.get(NodeStorage, Key("", order.node)):
            ends = (end for pool in report.status.pools for end in pool.copies)
            volume = await kube.get(PersistentVolume, Key("", together[0]))
            now = order_of(volume) if volume else None
            if (
                any(end.order == order.id and end.whole for end in ends)
                or not now
                or now.node != order.node
            ):
                break
            await asyncio.sleep(_POLL_SECONDS)
