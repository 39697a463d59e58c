"""Does this node's part of each VolumeMove, and ends the moves whose objects have gone."""

import math
import time
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from moorage.api import names
from moorage.api.moves import PROMOTE_SECONDS, UNFENCE
from moorage.csi.client import Code, DriverError
from moorage.csi.proto import inventory_pb2
from moorage.kube.informer import Informer
from moorage.kube.moves import FORMAT, Copy, Phase, SourceReport, TargetReport, VolumeMove
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import PersistentVolume
from moorage.kube.timestamps import age
from moorage.node.context import Context
from moorage.node.inventory import Inventory
from moorage.util.text import shorten

_Request = inventory_pb2.MoveRequest
_Standby = inventory_pb2.StandbyRequest
_Action = inventory_pb2.MoveRequest.Action
_Report = TypeVar("_Report", SourceReport, TargetReport)

_POLL_SECONDS = 1
_POLL_SECONDS_WHILE_DOWN = 0.05  # for evicted pods to let go of their volumes
_QUICK_POLLING_SECONDS = 60
_PROGRESS_SECONDS = 2  # between reports that differ only in their figures
_FATAL = (
    *(Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.ALREADY_EXISTS),
    *(Code.OUT_OF_RANGE, Code.RESOURCE_EXHAUSTED),
)
# For each phase, the source's action and the states in which that has nothing left to do.
_AT_SOURCE: dict[Phase, tuple[_Action, tuple[str, ...]]] = {
    "Copying": (_Request.SEND, ()),
    "Stopping": (_Request.STOP, ()),
    "Done": (_Request.REMOVE, ("Removed",)),
    "Cancelling": (_Request.CANCEL, ("Released",)),
    "Restoring": (_Request.RELEASE, ("Released",)),
    "Failed": (_Request.CANCEL, ("Released",)),
}
_AT_TARGET: dict[Phase, _Action] = {
    "Copying": _Request.RECEIVE,
    "Stopping": _Request.RECEIVE,
    "HandingOver": _Request.LOOK,
    "Starting": _Request.LOOK,
    "Finishing": _Request.KEEP,
    "Cancelling": _Request.DROP,
    "Restoring": _Request.DROP,
    "Failed": _Request.DROP,
}


class End(NamedTuple):
    """One end of an order. Both are here in a move between two pools of this node."""

    order: str
    role: Literal["source", "target"]


class Moves:
    def __init__(self, context: Context, inventory: Inventory, moves: Informer[VolumeMove]) -> None:
        self.queue = WorkQueue("moves", self._reconcile, context.options)
        self._context, self._inventory, self._moves = context, inventory, moves
        self._by_order = moves.index(lambda move: [move.order])
        self._by_handle = context.volumes.index(lambda volume: [volume.spec.csi.volume_handle])
        self._stored: dict[str, tuple[str, str]] = {}  # by handle: the order and the phase
        self._reported_at: dict[End, float] = {}
        moves.on_object(lambda move: self._consider(move.order))
        inventory.on_change(self._inventory_changed)
        context.volumes.on_object(self._volume_changed)

    def _consider(self, order: str) -> None:
        self.queue.add(End(order, "source"))
        self.queue.add(End(order, "target"))

    def _inventory_changed(self) -> None:
        pools = self._inventory.report.pools
        held = [one for pool in pools for one in (*pool.volumes, *pool.snapshots) if one.move_id]
        before = self._stored
        self._stored = {one.id: (one.move_id, one.move_phase) for one in held if not one.deleting}
        for _, (order, _) in self._stored.items() ^ before.items():
            self._consider(order)

    def _volume_changed(self, volume: PersistentVolume) -> None:
        if stored := self._stored.get(volume.spec.csi.volume_handle):
            self._consider(stored[0])

    async def _reconcile(self, end: End) -> float | None:
        move = next(iter(self._by_order[end.order]), None)
        if move is None:
            self._reported_at.pop(end, None)
            return await self._end_without_object(end)
        if move.status.format != FORMAT or getattr(move.status, end.role) != self._context.node:
            return None
        if move.spec.failover:  # whose source finds out as that of a standby
            return await self._promote(end, move) if end.role == "target" else None
        if end.role == "source":
            return await self._as_source(end, move)
        return await self._as_target(end, move)

    async def _as_source(self, end: End, move: VolumeMove) -> float | None:
        status, report = move.status, move.status.source_report
        action, final = _AT_SOURCE.get(status.phase, (None, ()))
        if action is None or report.state in final:
            # What a failed move has left sealed is for an admin to settle.
            left = status.phase == "Failed" and (end.order, "sealed") in self._stored.values()
            return await self._end_without_object(end) if left else None
        try:
            reply = await self._call(move, action, status.target)
            report = msgspec.convert({"state": reply.state}, SourceReport)
        except DriverError as error:
            report = _failing(report, error)
        await self._report(end, move, "sourceReport", report, urgent=True)
        if report.message:
            return _POLL_SECONDS
        if status.phase == "Stopping" and report.state == "Fenced":
            soon = status.evicted_at and age(status.evicted_at) < _QUICK_POLLING_SECONDS
            return _POLL_SECONDS_WHILE_DOWN if soon else _POLL_SECONDS
        return None

    async def _as_target(self, end: End, move: VolumeMove) -> float | None:
        status, before = move.status, move.status.target_report
        action = _AT_TARGET.get(status.phase)
        if action is None or before.state in ("Used", "Abandoned"):
            return None
        if action == _Request.RECEIVE and not status.source_report.state:
            return None
        if action == _Request.RECEIVE and status.source_report.state in ("Stopped", "Sealed"):
            action = _Request.RECEIVE_LAST
        # A committed copy is given up only for a source that has just been seen to be whole.
        if status.phase == "Cancelling" and status.source_report.state == "Intact":
            action = _Request.ABANDON
        try:
            report = _target_report(await self._call(move, action, status.source))
        except DriverError as error:
            report = _failing(before, error)
        urgent = _gist(report) != _gist(before)
        await self._report(end, move, "targetReport", report, urgent=urgent)
        if report.state == "Receiving" and not report.message:
            # The driver has waited for its round, unless it is pausing between two.
            return _POLL_SECONDS if report.ready and action != _Request.RECEIVE_LAST else 0
        return _POLL_SECONDS if report.message else None

    async def _promote(self, end: End, move: VolumeMove) -> float | None:
        status, report = move.status, move.status.target_report
        if status.phase != "Promoting" or report.state or report.fatal:
            return None
        # This node may have been cut off since, and the failover given up.
        live = await self._context.kube.get(VolumeMove, move.key)
        if not live or (live.uid, live.status.phase) != (move.uid, "Promoting"):
            return None
        # An order that a restored etcd has brought back is not forced any more.
        force = move.spec.failover == "forced" and age(status.since) < PROMOTE_SECONDS
        request = _Standby(action=_Standby.PROMOTE, peer=status.source, force=force)
        request.equal_since = 10**9 * max(one.equal_since for one in status.members)
        for one in status.members:
            request.members.add(
                order=one.standby,
                source_id=one.source_handle,
                copy_id=one.target_handle,
                size_bytes=one.size_bytes,
            )
        try:
            promoted = (await self._context.driver.client.standby(request)).promoted
            report = _target_report(inventory_pb2.MoveResponse(state="Used", copies=promoted))
        except DriverError as error:
            report = _failing(report, error)
        await self._report(end, move, "targetReport", report, urgent=True)
        return _POLL_SECONDS if report.message else None

    async def _call(
        self, move: VolumeMove, action: _Action, peer: str
    ) -> inventory_pb2.MoveResponse:
        members = [
            _Request.Member(
                source_id=one.source_handle,
                target_id=one.target_handle,
                pool=one.pool,
                snapshot=one.snapshot,
                generation=one.generation,
            )
            for one in move.status.members
        ]
        request = _Request(id=move.order, action=action, peer=peer, members=members)
        request.namespace, request.name = move.key
        return await self._context.driver.client.move(request)

    async def _report(
        self, end: End, move: VolumeMove, field: str, report: _Report, *, urgent: bool
    ) -> None:
        had = move.status.source_report if end.role == "source" else move.status.target_report
        recent = time.monotonic() - self._reported_at.get(end, -math.inf) < _PROGRESS_SECONDS
        if report != had and (urgent or not recent):
            written = await self._context.kube.set_status_field(move, field, report)
            self._reported_at[end] = time.monotonic()
            await self._moves.catch_up(written)

    async def _end_without_object(self, end: End) -> float | None:
        """Undo what can be undone. A copy that may be the only right one is left for an admin."""
        phases = {handle: one[1] for handle, one in self._stored.items() if one[0] == end.order}
        holders = {
            handle: [one for one in self._by_handle[handle] if self._context.is_here(one)]
            for handle in phases
        }
        request = _Request(id=end.order, action=_Request.CANCEL)
        if end.role == "target":
            named = any(holders[handle] for handle in phases if phases[handle] == "committed")
            snapshots = any(not names.name_in(handle).startswith("pvc-") for handle in phases)
            committed = "committed" in phases.values() and "receiving" not in phases.values()
            request.action = _Request.KEEP if named or (snapshots and committed) else _Request.DROP
        elif freed := [
            handle
            for handle, volumes in holders.items()
            if any(one.annotations.get(UNFENCE) == end.order for one in volumes)
        ]:
            request.action = _Request.UNFENCE
            request.members.extend(_Request.Member(source_id=handle) for handle in freed)
        try:
            await self._context.driver.client.move(request)
        except DriverError as error:
            if error.in_progress:
                return _POLL_SECONDS
            raise
        return None


def _failing(report: _Report, error: DriverError) -> _Report:
    return replace(report, message=shorten(str(error)), fatal=error.code in _FATAL)


def _gist(report: TargetReport) -> object:
    return report.state, report.ready, report.message


def _target_report(reply: inventory_pb2.MoveResponse) -> TargetReport:
    return replace(
        msgspec.convert({"state": reply.state}, TargetReport),
        ready=reply.ready,
        passes=reply.passes,
        percent=int(100 * reply.share),
        done_bytes=reply.done_bytes,
        seconds_left=math.ceil(reply.seconds_left) if reply.HasField("seconds_left") else None,
        pass_seconds=math.ceil(reply.pass_seconds),
        copies=tuple(Copy(one.id, one.size_bytes, one.storage_id) for one in reply.copies),
    )
