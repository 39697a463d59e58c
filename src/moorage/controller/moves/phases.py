"""The controller's own work in each phase of a move. Each returns the status that follows."""

import time
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.moves import stem
from moorage.api.names import name_in
from moorage.controller.caches import Caches
from moorage.controller.moves import evictions, hand_over
from moorage.controller.moves.planner import MovePlanner
from moorage.controller.placement.planner import Planner
from moorage.kube.client import Kube
from moorage.kube.moves import MoveStatus, Phase, PodName, SourceReport, VolumeMove
from moorage.kube.timestamps import age, timestamp
from moorage.util.errors import WrongState

# With pods down: for the target to report any progress, and for a budget to let the rest stop.
STALL_SECONDS, BUDGET_SECONDS = 60, 120
# For a pod to mount the new copies, before the move goes back; and for one to be made at all.
START_SECONDS, _SUCCESSOR_SECONDS = 120, 5

_POLL_SECONDS, _QUICK_POLL_SECONDS = 2, 0.1


class Outcome(NamedTuple):
    status: MoveStatus
    again: float | None = None
    waits_for: str = ""  # if it is something other than the nodes


class PhaseWork:
    """One pass over one move. `quiet_since` is when it last made progress."""

    def __init__(self, kube: Kube, planner: Planner, move: VolumeMove, quiet_since: float) -> None:
        self._kube, self._caches, self._move = kube, planner.caches, move
        self._planner = MovePlanner(kube, planner, move.key.namespace)
        self._status, self._quiet_since = move.status, quiet_since

    async def run(self) -> Outcome:
        work = {
            "Copying": self._copying,
            "Stopping": self._stopping,
            "HandingOver": self._handing_over,
            "Starting": self._starting,
            "Restoring": self._restoring,
        }.get(self._status.phase)
        return await work() if work else Outcome(self._status)

    def _to(self, phase: Phase, failure: str = "") -> Outcome:
        return Outcome(replace(self._status, phase=phase, failure=failure))

    async def _copying(self) -> Outcome:
        status = self._status
        if not status.target_report.ready or status.target_report.message:
            return Outcome(status)
        # Again, since the copy may have taken hours.
        pods = await self._planner.users(self._move)
        try:
            await self._planner.require_stoppable(pods, self._move.spec)
        except WrongState as error:
            return self._to("Failed", str(error))
        if reason := await self._planner.pods_unfit_reason(status.target, status.members, pods):
            return self._to("Failed", f"{status.target} no longer fits: {reason}.")
        for pod in (pod for pod in pods if pod.spec.node_name and not pod.deleting):
            if refusal := await evictions.evict(self._kube, pod, dry_run=True):
                return Outcome(status, _POLL_SECONDS, refusal)
        return self._to("Stopping")

    async def _stopping(self) -> Outcome:
        status = self._status
        if status.source_report.state not in ("Fenced", "Stopped", "Sealed"):
            return Outcome(status)
        pods = await evictions.on_node(self._kube, self._move, status.source)
        if status.pods is None:  # no later pod can mount the volumes, so none need be evicted
            return Outcome(
                replace(status, pods=tuple(PodName(one.name, one.uid) for one in pods)), 0
            )
        wanted = {one.uid for one in status.pods}
        running = [pod for pod in pods if pod.uid in wanted and not pod.deleting]
        refusals = [await evictions.hold_and_evict(self._kube, self._move, pod) for pod in running]
        refusals = list(filter(None, refusals))
        if len(refusals) < len(wanted) and not status.evicted_at:
            status = replace(status, evicted_at=timestamp(None, "milliseconds"))
        if refusals and age(status.evicted_at) > BUDGET_SECONDS:
            return self._to("Cancelling", f"Not all of its pods could stop together. {refusals[0]}")
        if not status.stopped_at and wanted.isdisjoint(pod.uid for pod in pods):
            status = replace(status, stopped_at=timestamp())
        if status.source_report.state == "Fenced" and age(status.stopped_at) > STALL_SECONDS:
            return self._to(
                "Cancelling",
                f"Its pods have stopped, but {status.source} still has a volume mounted or open, "
                "or its agent is down.",
            )
        stalled = time.monotonic() - self._quiet_since > STALL_SECONDS
        if stalled and status.source_report.state != "Fenced":
            why = status.target_report.message or "Its agent may be down."
            return self._to(
                "Cancelling", f"{status.target} made no progress in {STALL_SECONDS} s. {why}"
            )
        return Outcome(status, _POLL_SECONDS, next(iter(refusals), ""))

    async def _handing_over(self) -> Outcome:
        if not await hand_over.point(self._kube, self._caches, self._move, forward=True):
            return Outcome(self._status, _QUICK_POLL_SECONDS)
        return self._to("Starting")

    async def _starting(self) -> Outcome:
        status, waited = self._status, age(self._status.since)
        waiting = [
            pod for key in self._move.claim_keys() for pod in self._caches.pods_by_claim[key]
        ]
        waiting = [pod for pod in waiting if not pod.deleting]
        if status.source != status.target and any(
            pod.spec.node_name == status.source for pod in waiting
        ):
            await evictions.evict_stranded(self._kube, self._move, status.source)
        if not waiting and waited >= (_SUCCESSOR_SECONDS if status.pods else 0):
            return self._to("Finishing")
        if waited < START_SECONDS:
            return Outcome(status, _QUICK_POLL_SECONDS * 5)
        source = self._caches.nodes.named(status.source)
        if source is None or source.is_draining:  # so there is nothing to go back to
            return self._to("Finishing")
        said = next((one.message for one in waiting[0].status.conditions if one.message), "")
        return self._to(
            "Cancelling",
            f"{waiting[0].name} did not start on {status.target} in {START_SECONDS} s. {said}",
        )

    async def _restoring(self) -> Outcome:
        if not await hand_over.point(self._kube, self._caches, self._move, forward=False):
            return Outcome(self._status, _QUICK_POLL_SECONDS)
        # Should a deleted node return, what it has is for `moorage recover` to settle.
        gone = has_lost_source(self._caches, self._move)
        if gone or self._status.source_report.state == "Released":
            return Outcome(
                replace(self._status, phase="Failed", source_report=SourceReport("Released"))
            )
        return Outcome(self._status, _POLL_SECONDS)


def has_lost_source(caches: Caches, move: VolumeMove) -> bool:
    """Whether its Node is deleted, or a failover has cancelled this move and waits for it."""
    others = (one for key in move.claim_keys() for one in caches.moves_by_claim[key])
    waited_for = move.deleting and any(one.spec.failover and not one.ended for one in others)
    return waited_for or not caches.nodes.named(move.status.source)


def has_later_copy(planner: Planner, move: VolumeMove) -> bool:
    """Whether a volume has moved on from the target, which only a restored etcd can hide."""
    generations = {stem(name_in(one.target_handle)): one.generation for one in move.status.members}
    own = {name_in(one.target_handle) for one in move.status.members}
    return any(
        pool.generation_of(name) > generations[stem(name)] + 2
        for report in planner.caches.reports
        for pool in report.status.pools
        for name in pool.volumes
        if stem(name) in generations and name not in own
    )
