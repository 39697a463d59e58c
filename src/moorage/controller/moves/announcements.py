"""Tells of moves in their messages, in Events and in metrics."""

from moorage.controller.caches import Caches
from moorage.controller.moves import state_machine
from moorage.kube.events import Recorder
from moorage.kube.moves import MoveStatus, VolumeMove
from moorage.kube.objects import Key, Object
from moorage.kube.timestamps import age
from moorage.util import metrics
from moorage.util.text import first_few

_GAUGES = (metrics.MOVE_PHASE, metrics.MOVE_PROGRESS, metrics.MOVE_SECONDS_LEFT)


class Announcer:
    def __init__(self, events: Recorder, caches: Caches) -> None:
        self._events, self._caches = events, caches
        for result in ("Done", "Failed"):  # from zero, for `increase`
            metrics.MOVES_ENDED.labels(result)
        caches.moves.on_change(_export)
        caches.moves.on_change(self._move_changed)

    def _move_changed(self, old: VolumeMove | None, new: VolumeMove | None) -> None:
        if old and not new and old.status.phase == "Copying":
            for about in self._subjects(old)[1:]:
                self._events.normal(about, "MoveCancelled", f"The move {old.name} was cancelled.")

    def summary(self, before: MoveStatus, status: MoveStatus) -> str:
        if status.phase == "Pending":
            return ""
        if status.phase == "Failed":
            return f"Nothing was moved. {status.failure}"
        if status.phase != "Done":
            return state_machine.describe(status)
        return before.message if before.phase == "Done" else _done(status)

    def announce(self, move: VolumeMove, before: MoveStatus) -> None:
        status, events = move.status, self._events
        if status.phase == "Pending" and move.spec.drain_of and status.message:
            for about in self._subjects(move):
                events.warning(about, "MoveWaiting", status.message)
        if status.phase == before.phase:
            return
        if move.ended:
            metrics.MOVES_ENDED.labels(status.phase).inc()
        where = f"from {status.source} to {status.target}"
        for about in self._subjects(move):
            if status.phase == "Copying":
                events.normal(about, "Moving", f"The move {move.name} is copying {where}.")
            elif status.phase == "Promoting":
                events.normal(about, "FailingOver", f"The move {move.name} fails over {where}.")
            elif status.phase == "Done" and move.spec.failover:
                events.warning(about, "FailedOver", status.message)
            elif status.phase == "Starting" and not (
                status.members[0].snapshot or move.spec.failover
            ):
                replaced = f"Its PV was replaced, to move it {where}."
                events.normal(
                    about, "HandedOver", f"{replaced} Whatever ClaimLost says, no data was lost."
                )
            elif status.phase == "Done":
                events.normal(about, "Moved", status.message)
            elif status.phase == "Failed":
                events.warning(about, "MoveFailed", status.message)

    def _subjects(self, move: VolumeMove) -> list[Object]:
        owners = [
            *map(self._caches.claims.get, move.claim_keys()),
            *map(self._caches.snapshots.get, move.snapshot_keys()),
        ]
        return [move, *filter(None, owners)]


def clear_metrics() -> None:
    """Only the leader reports moves."""
    for gauge in _GAUGES:
        gauge.clear()


def _done(status: MoveStatus) -> str:
    if not status.members:
        return "There was nothing to move."
    pools = " and ".join(sorted({member.pool for member in status.members}))
    names = first_few([member.name for member in status.members])
    if status.members[0].standby:
        return (
            f"Failed over {names} from {status.source} to the standby on {status.target}, which "
            f"lacks what was written after its last refresh. Whatever ClaimLost says, no more is "
            f"lost. If {status.source} returns, "
            "`moorage orphans` lists what it has."
        )
    said = f"Moved {names} from {status.source} to pool {pools} on {status.target}."
    if status.evicted_at:
        said += f" That ended {age(status.evicted_at):.1f} s after the eviction."
    if left := status.snapshots_left:
        said += f" These snapshots stay on {status.source}: {first_few(left, 10)}."
    return said


def _export(old: VolumeMove | None, new: VolumeMove | None) -> None:
    if old and not old.ended:
        _remove(old.key, old.status.phase)
    if new and not new.ended:
        report = new.status.target_report
        metrics.MOVE_PHASE.labels(*new.key, new.status.phase).set(1)
        metrics.MOVE_PROGRESS.labels(*new.key).set(report.percent / 100)
        metrics.MOVE_SECONDS_LEFT.labels(*new.key).set(report.seconds_left or 0)


def _remove(key: Key, phase: str) -> None:
    metrics.MOVE_PHASE.remove(*key, phase)
    metrics.MOVE_PROGRESS.remove(*key)
    metrics.MOVE_SECONDS_LEFT.remove(*key)
