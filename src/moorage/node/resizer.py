"""Grows a volume when its claim asks for more. Kubelet then grows the filesystem."""

import time
from typing import NamedTuple

from moorage.api.capacity import MAX_VOLUME_BYTES
from moorage.csi.capabilities import Capability
from moorage.csi.proto import csi_pb2 as csi
from moorage.csi.services import Code, DriverError
from moorage.kube.objects import Body, Condition, Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim, PersistentVolume
from moorage.kube.timestamps import timestamp
from moorage.node import resize_steps as steps
from moorage.node.context import Context
from moorage.util.errors import MoorageError
from moorage.util.quantity import exact_size, human_size
from moorage.util.text import shorten

_OLD_CAPACITY = "volume.alpha.kubernetes.io/pre-resize-capacity"
_NO_NODE_WORK = "volume.kubernetes.io/node-expansion-not-required"
_POD_POLL_SECONDS = 5
_INFEASIBLE_CODES = (Code.INVALID_ARGUMENT, Code.OUT_OF_RANGE, Code.NOT_FOUND)
_PAST_THE_LIMIT = (
    f"The request is past the limit of {human_size(MAX_VOLUME_BYTES)} for a volume. "
    "Lower resources.requests.storage."
)


class _Failure(NamedTuple):
    uid: str
    target: int
    tries: int
    retry_at: float
    code: Code


class Resizer:
    def __init__(self, context: Context) -> None:
        self.queue = WorkQueue("resizing", self._reconcile, context.options, self._lane)
        self._context, self._profile = context, context.profile
        self._node_only = Capability.EXPAND_VOLUME not in context.driver.capabilities
        # Each try writes the claim's status, so the queue's own back-off would never be reached.
        self._failures: dict[Key, _Failure] = {}
        context.claims.on_object(self.consider)
        context.volumes.on_object(self._consider_volume)

    def space_changed(self) -> None:
        for key, failure in self._failures.items():
            if failure.code == Code.OUT_OF_RANGE:
                self._failures[key] = failure._replace(retry_at=0)
                self.queue.add(key)

    def consider(self, claim: Claim) -> None:
        if claim.spec.volume_name:
            self.queue.add(claim.key)

    def _consider_volume(self, volume: PersistentVolume) -> None:
        if volume.spec.claim_ref:
            self.queue.add(volume.spec.claim_ref.key)

    def _lane(self, key: Key) -> str:
        claim = self._context.claims.get(key)
        return self._context.pool_of_volume(claim.spec.volume_name) if claim else ""

    def _volume_of(self, claim: Claim) -> PersistentVolume | None:
        """The claim's PV, if it is ours to grow."""
        volume = self._context.volumes.named(claim.spec.volume_name)
        if volume is None or not volume.bound_to(claim) or not self._context.is_here(volume):
            return None
        drivers = {self._profile.resizer(volume, claim), self._profile.csi_source(volume).driver}
        return volume if drivers == {self._context.driver.name} else None

    async def _reconcile(self, key: Key) -> float | None:
        claim = self._context.claims.get(key)
        volume = claim and self._volume_of(claim)
        if not claim or not volume:
            self._failures.pop(key, None)
            return None
        size = volume.spec.capacity.bytes
        if (target := steps.target(claim, size, node_only=self._node_only)) is None:
            self._failures.pop(key, None)
            if claim.status.capacity.bytes >= size and _OLD_CAPACITY in volume.annotations:
                await self._context.kube.annotate(volume, {_OLD_CAPACITY: None}, {})
            return None
        if target > self._profile.max_volume_bytes:
            self._failures.pop(key, None)
            await self._refuse_size(claim)
            return None
        failure = self._failures.get(key)
        if failure and (failure.uid, failure.target) != (claim.uid, target):
            del self._failures[key]
        elif failure and (wait := failure.retry_at - time.monotonic()) > 0:
            return wait
        elif (
            failure
            and failure.code == Code.FAILED_PRECONDITION
            and await self._profile.must_wait_for_pods(claim)
        ):
            return _POD_POLL_SECONDS
        return await self._resize(claim, volume, target)

    async def _refuse_size(self, claim: Claim) -> None:
        """Say so once. Only a lower request can help, so nothing is tried again."""
        if steps.state(claim) != steps.INFEASIBLE or not _says(claim, _PAST_THE_LIMIT):
            conditions = {steps.RESIZE_ERROR: _PAST_THE_LIMIT}
            await self._write(claim, _status(claim, steps.INFEASIBLE, conditions))
            self._context.events.warning(claim, "VolumeResizeFailed", _PAST_THE_LIMIT)

    async def _resize(self, claim: Claim, volume: PersistentVolume, target: int) -> float | None:
        context = self._context
        retrying = steps.state(claim) in (steps.IN_PROGRESS, steps.INFEASIBLE)
        if not retrying or claim.status.allocated_resources.bytes != target:
            change = _status(claim, steps.IN_PROGRESS, {steps.RESIZING: ""})
            change["status"]["allocatedResources"] = {"storage": exact_size(target)}
            change["metadata"] = {"annotations": {_NO_NODE_WORK: None}}
            claim = await self._write(claim, change)
            message = f"Growing volume {volume.name} to {exact_size(target)}."
            context.events.normal(claim, "Resizing", message)
        try:
            reply = await self._expand(volume, target)
        except DriverError as error:
            return await self._fail(claim, target, error)
        except MoorageError as error:
            context.events.warning(claim, "VolumeResizeFailed", str(error))
            raise
        await self._finish(
            claim, volume, reply.capacity_bytes or target, reply.node_expansion_required
        )
        return None

    async def _expand(
        self, volume: PersistentVolume, target: int
    ) -> csi.ControllerExpandVolumeResponse:
        context, spec, source = self._context, volume.spec, self._profile.csi_source(volume)
        if self._node_only:
            size = max(target, spec.capacity.bytes)
            return csi.ControllerExpandVolumeResponse(
                capacity_bytes=size, node_expansion_required=True
            )
        request = csi.ControllerExpandVolumeRequest(
            volume_id=source.volume_handle,
            capacity_range=csi.CapacityRange(required_bytes=target),
            secrets=await self._profile.secrets("ControllerExpandVolume", volume),
            volume_capability=context.driver.volume_capability(
                spec.access_modes[0], spec.volume_mode, source.fs_type, spec.mount_options
            ),
        )
        reply = await context.driver.client.expand_volume(request)
        # Recorded as a success, it would leave the claim short, and be asked for again at once.
        if reply.capacity_bytes and reply.capacity_bytes < target:
            message = f"The driver grew the volume to {reply.capacity_bytes} bytes, not {target}."
            raise DriverError(Code.OUT_OF_RANGE, message)
        return reply

    async def _finish(
        self, claim: Claim, volume: PersistentVolume, size: int, node_work: bool
    ) -> None:
        context, capacity = self._context, {"storage": exact_size(size)}
        if volume.spec.capacity.bytes != size:
            notes = {_OLD_CAPACITY: claim.status.capacity.storage} if node_work else {}
            change = {"metadata": {"annotations": notes}, "spec": {"capacity": capacity}}
            await context.volumes.catch_up(await context.kube.patch(volume, change))
        if node_work:
            message = "The volume has grown. Kubelet finishes the resize when a pod is using it."
            conditions = {steps.RESIZING: "", steps.FILESYSTEM_PENDING: message}
            change = _status(claim, steps.NODE_PENDING, conditions)
            # Kubelet records this size as the claim's, so it must include the driver's rounding.
            change["status"]["allocatedResources"] = capacity
            await self._write(claim, change)
            context.events.normal(claim, "FileSystemResizeRequired", message)
        else:
            change = _status(claim, None, {})
            change["status"]["capacity"] = capacity
            change["metadata"] = {"annotations": {_NO_NODE_WORK: "true"}}
            await self._write(claim, change)
            message = f"The volume has grown to {exact_size(size)}."
            context.events.normal(claim, "VolumeResizeSuccessful", message)

    async def _fail(self, claim: Claim, target: int, error: DriverError) -> float:
        options, earlier = self._context.options, self._failures.get(claim.key)
        tries, infeasible = earlier.tries + 1 if earlier else 1, error.code in _INFEASIBLE_CODES
        pause = options.longest_retry if infeasible else options.pause(tries)
        self._failures[claim.key] = _Failure(
            claim.uid, target, tries, time.monotonic() + pause, error.code
        )
        state = steps.INFEASIBLE if infeasible else steps.state(claim)
        message = shorten(str(error))
        if not _says(claim, message) or state != steps.state(claim):
            self._context.events.warning(claim, "VolumeResizeFailed", message)
            if error.final:
                conditions = {steps.RESIZING: "", steps.RESIZE_ERROR: message}
                await self._write(claim, _status(claim, state, conditions))
        return pause

    async def _write(self, claim: Claim, change: Body) -> Claim:
        written = await self._context.kube.patch(claim, change, status=True)
        await self._context.claims.catch_up(written)
        return written


def _says(claim: Claim, message: str) -> bool:
    return any(condition.message == message for condition in claim.status.conditions)


def _status(claim: Claim, state: str | None, messages: dict[str, str]) -> Body:
    """A patch that sets the resize's state, and makes these its only conditions."""
    had = {condition.type: condition for condition in claim.status.conditions}
    conditions = [condition for kind, condition in had.items() if kind not in steps.CONDITIONS]
    for kind, message in messages.items():
        since = had[kind].last_transition_time if kind in had else timestamp()
        conditions.append(Condition(kind, "True", message=message, last_transition_time=since))
    statuses = {"storage": state} if state else None
    return {"status": {"allocatedResourceStatuses": statuses, "conditions": conditions}}
