"""The plan of `moorage failover`."""

import asyncio
import math
from collections.abc import Sequence

import msgspec

from moorage.admin import liveness, lookup, steps
from moorage.admin.cluster_state import ClusterState, node_label
from moorage.admin.moves import move
from moorage.admin.moves.request import NO_ORDER, Mover
from moorage.admin.steps import Plan, PlanStep
from moorage.api import names
from moorage.api.standbys import LATE_INTERVALS
from moorage.controller.moves.planner import MovePlanner
from moorage.controller.placement.planner import Planner
from moorage.controller.standbys import failover, grouping
from moorage.controller.standbys.failover import Protected
from moorage.kube.client import ApiError
from moorage.kube.core import Pod
from moorage.kube.informer import Index
from moorage.kube.moves import MoveSpec
from moorage.kube.objects import Key
from moorage.util.errors import Invalid, MoorageError, Unavailable, WrongState
from moorage.util.text import duration, first_few


async def plan(
    cluster: ClusterState,
    namespace: str,
    given: Sequence[str],
    node: str,
    mover: Mover,
    *,
    force: bool,
) -> Plan:
    """`namespace` may be empty for all, with a node."""
    keys = _on_node(cluster, namespace, node) if node else _named(cluster, namespace, given)
    stopped, users = await liveness.stopped_agents(cluster), await cluster.scheduled_pods(namespace)
    planning, result, taken = _Planning(cluster, mover, stopped, users, force), Plan(), set[Key]()
    chosen = []
    for key in (key for key in keys if key not in taken):
        try:
            group = failover.protected(cluster, key)
            taken |= {one.claim.key for one in group}
            chosen.append(await planning.step(group))
        except ApiError:
            raise
        except MoorageError as error:
            result.refusals.append(str(error))
    result.refusals = list(dict.fromkeys(result.refusals))
    if chosen:
        result.steps.append(steps.side_by_side([chosen], len(chosen), "These did not fail over."))
    result.reversible = not planning.loses
    return result


class _Planning:
    def __init__(
        self,
        cluster: ClusterState,
        mover: Mover,
        stopped: dict[str, str],
        users: Index[Pod],
        force: bool,
    ) -> None:
        self.loses = False
        self._cluster, self._mover, self._planner = cluster, mover, Planner(cluster)
        self._stopped, self._users, self._force = stopped, users, force

    async def step(self, group: list[Protected]) -> PlanStep:
        cluster, namespace = self._cluster, group[0].claim.key.namespace
        claims, target = tuple(one.claim.name for one in group), group[0].standby.node
        spec, node = MoveSpec(claims, node=target), cluster.node_of(group[0].volume)
        lost = failover.is_lost(cluster, group)
        reachable = node and not node.not_ready and node.name not in self._stopped and not lost
        if (earlier := move.running(cluster, namespace, spec)) and (
            reachable or earlier.spec.failover
        ):
            return self._mover.following(earlier)
        if target in self._stopped:
            raise Unavailable(
                f"The standby's node {target} is not serving. {self._stopped[target]}"
            )
        if reachable:
            found = await MovePlanner(cluster.kube, self._planner, namespace).plan(spec, NO_ORDER)
            assert found
            step = self._mover.making(namespace, spec, found)
            said = f"  {found.source} still serves, so this is a move, and nothing is lost."
            dead = f"  If {found.source} has only just died, run this again once it is NotReady."
            return step._replace(details=[said, dead, *step.details])
        # Only a live agent can say that a disk is dead.
        if node and not node.is_off and (not lost or node.name in self._stopped):
            if not self._force:
                raise WrongState(failover.may_be_writing(node.name, node))
            return self._promotion(group, "forced")
        return self._promotion(group, "forced" if self._force else "manual")

    def _promotion(self, group: list[Protected], kind: str) -> PlanStep:
        cluster, namespace = self._cluster, group[0].claim.key.namespace
        claims = tuple(one.claim.name for one in group)
        found = failover.plan(cluster, namespace, claims, kind)
        self.loses = True
        users = {pod.uid: pod for one in group for pod in self._users[one.claim.key]}.values()
        pods = [pod for pod in users if pod.spec.node_name == found.source]
        node = cluster.nodes.named(found.source)
        alive = bool(node and not node.not_ready and found.source not in self._stopped)
        spec = msgspec.convert({"claims": claims, "failover": kind}, MoveSpec)
        promote = self._mover.making(namespace, spec, found).take

        async def take() -> None:
            # A live node's pods stop first. Another's would be replaced only to wait for it.
            if alive:
                await asyncio.gather(*map(self._stop, pods))
            await promote()
            for pod in () if alive else pods:
                await cluster.kube.delete(pod, at_once=True)

        details = [f"  Delete their pods on {found.source}{'' if alive else ', by force'}."]
        if others := grouping.left_behind(cluster, [one.volume for one in group], users):
            details.append(f"  They can't run again without {first_few(others)}, which stays.")
        if kind == "forced":
            details.append(
                f"  If {found.source} still runs, its pods go on writing to the old copies."
            )
        heading = (
            f"Fail over {namespace}/{', '.join(claims)} from {found.source} to {found.target}."
        )
        return PlanStep(heading, take, details, [heading, *map(_loss, group), *details])

    async def _stop(self, pod: Pod) -> None:
        await self._cluster.kube.delete(pod)
        await steps.wait_for(self._cluster.kube, pod)


def _loss(one: Protected) -> str:
    if not one.standby.end.role:
        old = "promoted already"
    elif one.age is None:
        old = f"less than {duration(LATE_INTERVALS * one.order.seconds)} old"
    elif one.age == math.inf:
        old = "of an unknown age"
    else:
        old = f"{duration(one.age)} old, of {one.standby.end.equal_at}"
    return f"  The standby of {one.claim.name} is {old}. What was written since is lost."


def _named(cluster: ClusterState, namespace: str, given: Sequence[str]) -> list[Key]:
    keys = []
    for text in given:
        kind, name = lookup.kind_and_name(text)
        if kind not in ("", *lookup.CLAIM):
            raise Invalid(f"{text!r} can't fail over. Write pvc/NAME.")
        if not cluster.claims.get(key := Key(namespace, name)):
            raise lookup.not_found("claim", key, (one.key for one in cluster.claims))
        keys.append(key)
    return keys


def _on_node(cluster: ClusterState, namespace: str, node: str) -> list[Key]:
    here = [one for one in cluster.own_volumes() if node_label(one) == names.node_label(node)]
    if not here:
        lookup.require_node(cluster, node)
    claims = filter(None, map(cluster.claim_of, here))
    return sorted(claim.key for claim in claims if namespace in ("", claim.key.namespace))
