"""Takes each VolumeMove from its request to its end, and writes its status, reports aside."""

import asyncio
import time
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.api.moves import BY_COMMAND, FINALIZER, MAX_MOVES_PER_NODE
from moorage.controller.moves import hand_over, state_machine
from moorage.controller.moves.announcements import Announcer
from moorage.controller.moves.phases import Outcome, PhaseWork, has_later_copy, has_lost_source
from moorage.controller.moves.planner import MovePlan, MovePlanner
from moorage.controller.placement.ledger import Charge
from moorage.controller.placement.planner import Planner, needs_of
from moorage.controller.standbys import failover
from moorage.kube.client import ApiError, Kube
from moorage.kube.core import Node
from moorage.kube.events import Recorder
from moorage.kube.moves import FORMAT, MoveStatus, VolumeMove, node_key
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.timestamps import age, timestamp
from moorage.util.errors import Busy, MoorageError, WrongState
from moorage.util.text import shorten

_RETRY_SECONDS = 2
# What a request names may be so new that the caches lack it.
_GRACE_SECONDS = 2
# For an ended move that a drain or a command made. Once a failed one is gone, a drain tries again.
_KEPT_SECONDS, _DRAIN_RETRY_SECONDS = 3600, 60
_MAX_SNAPSHOTS_LISTED = 100
_DECISIVE = ("Stopping", "Promoting", "HandingOver", "Cancelling")


class _Furthest(NamedTuple):
    step: object
    done_bytes: int
    at: float


class MoveReconciler:
    def __init__(self, kube: Kube, events: Recorder, planner: Planner) -> None:
        self.queue = WorkQueue("moves", self._reconcile)
        self._kube, self._planner, self._caches = kube, planner, planner.caches
        self._announcer = Announcer(events, planner.caches)
        self._planning = asyncio.Lock()  # so that each plan sees those before it
        self._furthest: dict[Key, _Furthest] = {}
        self._by_node = self._caches.moves.index(
            lambda move: [move.status.source, move.status.target, move.spec.drain_of]
        )
        self._caches.moves.on_object(lambda move: self.queue.add(move.key))
        self._caches.nodes.on_change(self._node_changed)
        self._caches.claims.on_object(
            lambda claim: self._consider(self._caches.moves_by_claim[claim.key])
        )
        self._caches.snapshots.on_object(
            lambda snapshot: self._consider(self._caches.moves_by_snapshot[snapshot.key])
        )

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and (not new or new.is_draining != old.is_draining):
            self._consider(self._by_node[old.name])

    def _consider(self, moves: list[VolumeMove]) -> None:
        for move in moves:
            self.queue.add_after(move.key, 0.05)

    async def _reconcile(self, key: Key) -> float | None:
        move = self._caches.moves.get(key)
        if move is None or move.ended:
            self._furthest.pop(key, None)
        if move is None or move.status.format > FORMAT:
            return None
        if self._is_withdrawn(move):
            await self._kube.delete(move)
            return None
        if move.status.phase == "Pending":
            async with self._planning:
                return None if move.deleting else await self._begin(move)
        move = await self._route(move)
        outcome = await self._advance(move)
        move = await self._write(move, outcome)
        return await self._tidy(move) if move.ended else outcome.again

    def _is_withdrawn(self, move: VolumeMove) -> bool:
        """Whether the drain that began it has been called off, in time."""
        if move.deleting or move.status.phase not in ("Pending", "Copying", "Stopping"):
            return False
        node = self._caches.nodes.named(move.spec.drain_of)
        # The webhook's replica may have seen the cordon before this one has.
        young = age(move.metadata.creation_timestamp) < _GRACE_SECONDS
        if young and move.spec.drain_of:
            self.queue.add_after(move.key, _GRACE_SECONDS)
        return bool(move.spec.drain_of) and not (young or (node and node.is_draining))

    async def _begin(self, move: VolumeMove) -> float | None:
        try:
            plan = await (self._plan_failover if move.spec.failover else self._plan)(move)
        except ApiError:
            raise
        except MoorageError as error:
            young = age(move.metadata.creation_timestamp) < _GRACE_SECONDS
            if isinstance(error, Busy) or young or move.spec.drain_of:
                await self._write(move, Outcome(move.status, waits_for=str(error)))
                return _RETRY_SECONDS
            await self._write(
                move, Outcome(replace(move.status, phase="Failed", failure=str(error)))
            )
            return None
        if plan is None:
            await self._write(move, Outcome(replace(move.status, phase="Done")))
            return None
        ledger, needs = self._planner.ledger, {} if move.spec.failover else needs_of(plan.members)
        try:
            for key, need in needs.items():
                ledger.assume(key, Charge(plan.target, need))
            status = replace(
                move.status,
                phase="Promoting" if move.spec.failover else "Copying",
                source=plan.source,
                target=plan.target,
                members=await hand_over.with_saved_volumes(self._kube, plan.members),
                snapshots_left=tuple(plan.snapshots_left[:_MAX_SNAPSHOTS_LISTED]),
            )
            await self._write(move, Outcome(status))
        finally:
            for key in needs:
                ledger.assume(key, None)
        return None

    async def _plan(self, move: VolumeMove) -> MovePlan | None:
        planner = MovePlanner(self._kube, self._planner, move.key.namespace)
        plan = await planner.plan(move.spec, move.order)
        for node in (plan.source, plan.target) if plan else ():
            running = [one for one in self._by_node[node] if one.status.members and not one.ended]
            if len(running) >= MAX_MOVES_PER_NODE:
                raise Busy(f"{node} is in {len(running)} other moves, so this one waits its turn.")
        return plan

    async def _plan_failover(self, move: VolumeMove) -> MovePlan | None:
        """A move of the same claims can't end without its source, so it is cancelled first."""
        namespace, spec = move.key.namespace, move.spec
        plan = failover.plan(self._caches, namespace, spec.claims, spec.failover)
        keys = (Key(namespace, member.name) for member in plan.members)
        for other in (one for key in keys for one in self._caches.moves_by_claim[key]):
            if other.uid != move.uid and other.status.members and not other.ended:
                if other.status.target == plan.source:
                    raise WrongState(
                        f"The move {other.name} had just handed over to {plan.source}, so the old "
                        f"copies on {other.status.source} are newer than the standby. To go back "
                        "to them, delete the lost Node, and run `moorage forget-node`."
                    )
                if not other.spec.failover and not other.deleting:
                    await self._kube.delete(other)
                self.queue.add(other.key)
                raise Busy(f"It waits for the move {other.name} to end.")
        return plan

    async def _route(self, move: VolumeMove) -> VolumeMove:
        nodes = filter(None, (move.status.source, move.status.target))
        if missing := {node_key(node): "" for node in nodes if node_key(node) not in move.labels}:
            return await self._kube.patch(move, {"metadata": {"labels": missing}})
        return move

    async def _advance(self, move: VolumeMove) -> Outcome:
        status = move.status
        if status.phase == "Promoting":
            step = state_machine.follow_promotion(status, age(status.since))
            changed = replace(status, phase=step.phase, failure=step.failure) if step else status
            return Outcome(changed, _RETRY_SECONDS)
        if move.spec.failover and move.ended:
            return Outcome(status)
        gone = has_lost_source(self._caches, move)
        step = state_machine.follow_reports(status, self._cancel_reason(move), source_gone=gone)
        if step and step.phase == "Restoring" and has_later_copy(self._planner, move):
            return Outcome(status, None, "A newer copy exists elsewhere. Run `moorage recover`.")
        if step:
            return Outcome(replace(status, phase=step.phase, failure=step.failure))
        return await PhaseWork(self._kube, self._planner, move, self._progressed_at(move)).run()

    def _progressed_at(self, move: VolumeMove) -> float:
        """When it last came further than before. A pass that starts again and again does not."""
        status, now = move.status, time.monotonic()
        step = status.phase, status.source_report.state, status.target_report.passes
        latest = _Furthest(step, status.target_report.done_bytes, now)
        known = self._furthest.get(move.key, latest)
        if known.step == step and known.done_bytes >= latest.done_bytes:
            latest = known
        if not move.ended:
            self._furthest[move.key] = latest
        return latest.at

    def _cancel_reason(self, move: VolumeMove) -> str:
        if move.deleting:
            return "It was cancelled."
        for node in (move.status.source, move.status.target):
            if not self._caches.nodes.named(node):
                return f"The Node {node} was deleted."
        for member in move.status.members:
            key = Key(move.key.namespace, member.name)
            owner = (self._caches.snapshots if member.snapshot else self._caches.claims).get(key)
            if owner is None or owner.uid != member.uid or owner.deleting:
                return f"{member.name} was deleted."
        return ""

    async def _write(self, move: VolumeMove, outcome: Outcome) -> VolumeMove:
        before, status = move.status, replace(outcome.status, format=FORMAT)
        if status.phase != before.phase or not status.since:
            status = replace(status, since=timestamp(None, "milliseconds"))
            # From the fence on, only this object can say how to go on or back.
            if status.phase in _DECISIVE and not move.deleting:
                move = await self._kube.set_finalizers(move, add=[FINALIZER])
            if status.phase == "HandingOver":
                members = await hand_over.with_saved_volumes(self._kube, status.members)
                status = replace(status, members=members)
        progress, estimate = state_machine.progress(status)
        message = outcome.waits_for or self._announcer.summary(before, status)
        status = replace(
            status,
            message=shorten(message),
            failure=shorten(status.failure),
            progress=progress,
            estimate=estimate,
        )
        if status != before:
            move = await self._kube.patch(move, {"status": _changes(before, status)}, status=True)
            await self._caches.moves.catch_up(move)
            self._announcer.announce(move, before)
        return move

    async def _tidy(self, move: VolumeMove) -> float | None:
        """Let an ended move go, once its source has been told to remove the old copies."""
        status = move.status
        removing = status.phase == "Done" and status.source_report.state != "Removed"
        if removing and not move.spec.failover and self._caches.nodes.named(status.source):
            return None
        await self._kube.set_finalizers(move, remove=[FINALIZER])
        if not (move.spec.drain_of or BY_COMMAND in move.labels) or move.deleting:
            return None
        retried = (move.spec.drain_of or move.spec.failover == "auto") and status.phase == "Failed"
        if (left := (_DRAIN_RETRY_SECONDS if retried else _KEPT_SECONDS) - age(status.since)) > 0:
            return left
        await self._kube.delete(move)
        return None


def _changes(before: MoveStatus, after: MoveStatus) -> dict[str, object]:
    changed = {
        field.encode_name: getattr(after, field.name)
        for field in msgspec.structs.fields(MoveStatus)
        if getattr(after, field.name) != getattr(before, field.name)
    }
    return {"phase": after.phase, **changed}
