"""One VolumeMove as a command shows it, makes it and follows it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from moorage.admin.steps import PlanStep
from moorage.api.moves import BY_COMMAND
from moorage.controller.moves.planner import MovePlan
from moorage.kube.client import ApiError, Kube
from moorage.kube.moves import MoveSpec, VolumeMove
from moorage.util.errors import WrongState
from moorage.util.quantity import MiB, human_size
from moorage.util.text import duration, first_few

Say = Callable[[str], None]

NO_ORDER = "0" * 16  # for planning. The controller plans again, with the real one

_POLL_SECONDS = 0.2
_PROGRESS_SECONDS = 5  # between lines, within one phase
_CLEAN_UP_SECONDS = 30
_ASSUMED_READ_RATE = 500 * MiB


def describe(plan: MovePlan) -> list[str]:
    members = plan.members
    several = len({one.pool for one in members}) > 1
    listing = ", ".join(
        f"{one.name} ({human_size(one.size_bytes)}{f', to {one.pool}' * several})"
        for one in members
    )
    what = "the snapshot" + "s" * (len(members) > 1) + " " if members[0].snapshot else ""
    pools = " and ".join(sorted({one.pool for one in members}))
    lines = [f"Move {what}{listing} from {plan.source} to pool {pools} on {plan.target}."]
    if running := sorted(pod.name for pod in plan.pods if pod.spec.node_name):
        lines.append(f"  Copy ahead, and then evict {', '.join(running)}. {_downtime(plan)}")
    if plan.snapshots_left:
        left = first_few(plan.snapshots_left, 10)
        lines.append(f"  Leave these snapshots on {plan.source}, where they still work: {left}.")
    return lines


def _downtime(plan: MovePlan) -> str:
    if not (slow := [one for one in plan.members if one.by_hashes]):
        return "The downtime is about that of a restart."
    size = sum(one.size_bytes for one in slow)
    return (
        f"The pool can't take a cheap snapshot of {first_few([one.name for one in slow])}, so up "
        f"to {human_size(size)} is compared while they are down. That adds about "
        f"{duration(max(1, size / _ASSUMED_READ_RATE))} if the disks read "
        f"{human_size(_ASSUMED_READ_RATE)} a second."
    )


@dataclass(frozen=True)
class Mover:
    kube: Kube
    say: Say
    wait: bool = True

    def making(self, namespace: str, spec: MoveSpec, plan: MovePlan) -> PlanStep:
        async def take() -> None:
            first = (*spec.claims, *spec.snapshots)[0][:48].rstrip(".-")
            metadata = {"namespace": namespace, "generateName": f"{first}-"}
            body = {"metadata": {**metadata, "labels": {BY_COMMAND: ""}}, "spec": spec}
            await self._follow(await self.kube.create(VolumeMove, body))

        heading, *details = describe(plan)
        return PlanStep(heading, take, details)

    def following(self, move: VolumeMove) -> PlanStep:
        names = first_few(sorted(key.name for key in (*move.claim_keys(), *move.snapshot_keys())))
        description = f"Follow the move of {names} that is under way, {move.key}."
        waiting = [f"  {move.status.message}"] * (move.status.phase == "Pending")
        return PlanStep(description, lambda: self._follow(move), waiting)

    async def _follow(self, move: VolumeMove) -> None:
        flags = f"volumemove {move.name} -n {move.key.namespace}"
        if not self.wait:
            undoing = " Deleting it cancels it." * (not move.spec.failover)
            self.say(f"See `kubectl get {flags} -o wide`.{undoing}")
            return
        try:
            ended = await self._until_ended(move)
        except asyncio.CancelledError:
            undoing = f" To cancel it, run `kubectl delete {flags}`." * (not move.spec.failover)
            self.say(f"The move goes on.{undoing}")
            raise
        if BY_COMMAND in move.labels:  # its Events stay
            await self.kube.delete(ended)
        if ended.status.phase != "Done":
            raise WrongState(ended.status.message)

    async def _until_ended(self, move: VolumeMove) -> VolumeMove:
        said, said_at, done_at = ("", ""), 0.0, None
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                found = await self.kube.get(VolumeMove, move.key)
            except ApiError as error:
                if error.code not in (0, 429) and error.code < 500:
                    raise
                continue  # the move outlasts an API server's restart, and so should this
            if found is None or found.uid != move.uid:
                if done_at:
                    return move
                raise WrongState(f"The move {move.key} was deleted, which cancels it.")
            move, status, now = found, found.status, time.monotonic()
            if status.phase == "Failed":
                return move
            due = status.phase != said[0] or now - said_at > _PROGRESS_SECONDS
            if status.message not in ("", said[1]) and due:
                self.say(f"{move.name}: {status.message}")
                said, said_at = (status.phase, status.message), now
            if status.phase == "Done":
                done_at = done_at or now
                kept = not status.members or move.spec.failover
                removed = kept or status.source_report.state == "Removed"
                if removed or now - done_at > _CLEAN_UP_SECONDS:
                    return move
