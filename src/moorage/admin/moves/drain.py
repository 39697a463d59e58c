"""The plan of `moorage drain`: every move that empties a node, a pool or a disk."""

import asyncio
import time

from moorage.admin import liveness, orphans, steps
from moorage.admin.cluster_state import ClusterState, StorageObject, handle_of, node_label
from moorage.admin.moves import move
from moorage.admin.moves.request import NO_ORDER, Mover
from moorage.admin.moves.scope import Scope
from moorage.admin.standbys import relocation
from moorage.admin.steps import Plan, PlanStep
from moorage.api import names
from moorage.api.moves import stem
from moorage.controller.moves import selection
from moorage.controller.moves.planner import MovePlan, MovePlanner
from moorage.controller.moves.pods import FullPod
from moorage.controller.placement.ledger import Charge
from moorage.controller.placement.planner import Planner, needs_of
from moorage.csi.peers import TEMPORARY_PREFIX
from moorage.kube.client import ApiError
from moorage.kube.moves import MoveSpec
from moorage.kube.node_storage import NodeStorage
from moorage.kube.objects import Key
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import MoorageError, NoRoom, NotFound, WrongState
from moorage.util.text import first_few

MOVES_AT_ONCE = 3

_REMOVAL_SECONDS = 60  # for the node to report that the old copies are gone
_POLL_SECONDS = 0.3


async def plan(cluster: ClusterState, scope: Scope, mover: Mover) -> Plan:
    report, node = cluster.reports.named(scope.node), cluster.nodes.named(scope.node)
    assert report
    assert node
    planning = _Planning(cluster, scope, mover, await liveness.stopped_agents(cluster))
    if why := planning.stopped.get(scope.node):
        raise WrongState(f"{scope.node} can't be emptied now. {why}")
    await planning.run(held := scope.held(report))
    result = Plan(refusals=[*planning.refusals, *scope.unread(report)], reversible=True)
    if not scope.pool and not node.spec.unschedulable:
        cordon = {"spec": {"unschedulable": True}}
        description = f"Cordon {scope.node}, so that it gets no new volumes."
        result.steps.append(PlanStep(description, lambda: steps.patch(cluster.kube, node, cordon)))
    if batches := [batch for batch in planning.moves.values() if batch]:
        failed = "These moves failed, so it can't be removed yet."
        result.steps.append(steps.side_by_side(batches, MOVES_AT_ONCE, failed))
    result.steps += planning.standbys
    if result.refusals:
        result.refusals.append(f"{scope} can't be removed yet.")
    elif (result.steps or held) and mover.wait:
        description = "Wait until the old copies are gone, and say whether it can be removed."
        result.steps.append(PlanStep(description, lambda: _conclude(scope, mover)))
    else:
        result.verdict = "" if held else scope.verdict()
    return result


class _Planning:
    """Plans one move after another, each allowing for the room and the pods of those before it."""

    def __init__(
        self, cluster: ClusterState, scope: Scope, mover: Mover, stopped: dict[str, str]
    ) -> None:
        self.moves: dict[bool, list[PlanStep]] = {True: [], False: []}  # by whether of claims
        self.standbys: list[PlanStep] = []
        self.refusals: list[str] = []
        self.stopped = stopped
        self._cluster, self._scope, self._mover = cluster, scope, mover
        self._planner = Planner(cluster)
        self._planners: dict[str, MovePlanner] = {}  # by namespace, as each lists its pods once
        self._promised: list[FullPod] = []
        self._taken: set[tuple[bool, Key]] = set()  # whether it is a claim, and its key
        self._goes_to: dict[str, tuple[str, str]] = {}  # a node and a pool, by a volume's stem
        self._in_scope: set[Key] = set()  # claims
        for node in stopped:
            self._planner.ledger.report(node, None)

    async def run(self, held: set[str]) -> None:
        cluster, label = self._cluster, names.node_label(self._scope.node)
        objects = [
            stored
            for stored in cluster.storage_objects()
            if node_label(stored) == label and names.name_in(handle_of(stored)) in held
        ]
        volumes = [one for one in objects if isinstance(one, PersistentVolume)]
        self._in_scope = {claim.key for claim in filter(None, map(cluster.claim_of, volumes))}
        for volume in cluster.own_volumes():
            self._goes_to[_stem(handle_of(volume))] = cluster.locate(volume)[:2]
        # The largest claims first, while there is most room. Snapshots follow their volumes.
        for stored in sorted(objects, key=_turn):
            try:
                await self._plan(stored)
            except ApiError:
                raise
            except MoorageError as error:
                self.refusals.append(str(error))
        leaving = await relocation.plan(cluster, self._planner, self._scope, held, self._mover)
        self.standbys, self.refusals = leaving.steps, self.refusals + leaving.refusals
        unowned = (one for one in orphans.find(cluster) if not one.released)
        if left := [
            one.name for one in unowned if one.node == self._scope.node and one.name in held
        ]:
            self.refusals.append(
                f"These have no owner: {first_few(left, 5)}. Adopt or delete them with "
                "`moorage orphans`, and run this again."
            )

    async def _plan(self, stored: StorageObject) -> None:
        cluster = self._cluster
        is_claim = isinstance(stored, PersistentVolume)
        owner = (
            cluster.claim_of(stored)
            if isinstance(stored, PersistentVolume)
            else cluster.snapshot_of(stored)
        )
        if owner is None:
            raise WrongState(
                f"The {stored.api.kind} {stored.name} has no owner, so it can't be moved. "
                "See `moorage orphans`, bind or delete it, and run this again."
            )
        if (is_claim, owner.key) in self._taken:
            return
        namespace, named = owner.key.namespace, (owner.name,)
        spec = MoveSpec(claims=named) if is_claim else MoveSpec(snapshots=named)
        if earlier := move.running(cluster, namespace, spec):
            self.moves[is_claim].append(self._mover.following(earlier))
            self._taken |= {
                (is_claim, key) for key in (*earlier.claim_keys(), *earlier.snapshot_keys())
            }
            return
        try:
            spec, found = await self._first_fit(namespace, spec, stored)
        except WrongState as error:
            raise WrongState(f"{owner.key} stays. {error}") from None
        shown = found if self._scope.device else found._replace(snapshots_left=[])
        self.moves[is_claim].append(self._mover.making(namespace, move.pinned(spec, found), shown))
        self._promised += [pod.on(found.target) for pod in found.pods]
        for key, need in needs_of(found.members).items():
            self._planner.ledger.assume(key, Charge(found.target, need))
        for member in found.members:
            self._taken.add((is_claim, Key(namespace, member.name)))
            self._goes_to[_stem(member.source_handle)] = found.target, member.pool

    async def _first_fit(
        self, namespace: str, spec: MoveSpec, stored: StorageObject
    ) -> tuple[MoveSpec, MovePlan]:
        """Try where a snapshot's volume is, then other nodes, and then this node's other pools."""
        scope, cluster = self._scope, self._cluster
        planner = self._planners.setdefault(
            namespace, MovePlanner(cluster.kube, self._planner, namespace)
        )
        tries, refusal = [spec], None
        if not isinstance(stored, PersistentVolume):
            place = self._goes_to.get(_stem(stored.spec.source.volume_handle))
            if place and (place[0] != scope.node or scope.pool not in ("", place[1])):
                tries.insert(0, MoveSpec((), spec.snapshots, *place))
        claims = await self._claims_of_same_pods(planner, namespace, spec)
        for pool in cluster.pools_on(scope.node) if scope.pool else ():
            if pool.name != scope.pool:
                tries.append(MoveSpec(claims, spec.snapshots, scope.node, pool.name))
        for one in tries:
            try:
                if found := await planner.plan(one, NO_ORDER, self._promised):
                    return one, found
            except NoRoom as error:
                refusal = error if one is spec else refusal
        raise refusal or NoRoom("No node can take it.")

    async def _claims_of_same_pods(
        self, planner: MovePlanner, namespace: str, spec: MoveSpec
    ) -> tuple[str, ...]:
        """Those in the scope, so that a pod stops only once."""
        if not spec.claims:
            return ()
        chosen = selection.select(self._cluster, namespace, spec, await planner.namespace_pods())
        others = (
            (one.name for one in chosen.companions if one.owner.key in self._in_scope)
            if chosen
            else ()
        )
        return (*spec.claims, *others)


def _stem(handle: str) -> str:
    return stem(names.name_in(handle))


def _turn(stored: StorageObject) -> tuple[bool, int, str]:
    if isinstance(stored, PersistentVolume):
        return False, -stored.spec.capacity.bytes, stored.name
    return True, -stored.status.restore_size, stored.name


async def _conclude(scope: Scope, mover: Mover) -> None:
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while report := await mover.kube.get(NodeStorage, Key("", scope.node)):
        if not (left := sorted(scope.held(report))) and not scope.unread(report):
            mover.say(scope.verdict())
            return
        if time.monotonic() > deadline:
            lasting = [name for name in left if not name.startswith(TEMPORARY_PREFIX)] or left
            raise WrongState(
                f"{scope} can't be removed yet: it holds {first_few(lasting) or 'more'}. They are "
                "new, or are still being wiped. Run this again."
            )
        await asyncio.sleep(_POLL_SECONDS)
    raise NotFound(f"{scope.node} no longer reports its pools.")
