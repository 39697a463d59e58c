"""Applies a claim's VolumeAttributesClass, with the status and Events of upstream's resizer."""

import time

from moorage.csi.client import Code, DriverError, code_name
from moorage.csi.proto import csi_pb2 as csi
from moorage.kube import storage
from moorage.kube.objects import Condition, Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import AttributesClass, Claim, ModifyStatus, PersistentVolume
from moorage.kube.timestamps import timestamp
from moorage.node.context import Context
from moorage.node.inventory import Inventory
from moorage.util.errors import Invalid, NotFound
from moorage.util.text import shorten

_MODIFYING, _ERROR = "ModifyingVolume", "ModifyVolumeError"
_MISSING_SECONDS, _INFEASIBLE_SECONDS = 5, 300


class Modifier:
    def __init__(self, context: Context, inventory: Inventory) -> None:
        self.queue = WorkQueue("modifying", self._reconcile, context.options, context.pool_of_claim)
        self._context = context
        # By claim: what was last refused, and when to ask again. Each try writes its status.
        self._refused: dict[Key, tuple[object, float]] = {}
        self._inventory = inventory
        self._recorded: dict[str, str] = {}  # the class in each volume's record, by its handle
        context.claims.on_object(self._consider)
        context.volumes.on_object(self._consider_volume)
        inventory.on_change(self._read_records)

    def _read_records(self) -> None:
        before, pools = self._recorded, self._inventory.report.pools
        self._recorded = {one.id: one.attributes_class for pool in pools for one in pool.volumes}
        for volume in self._context.volumes:
            if self._recorded.get(handle := volume.spec.csi.volume_handle) != before.get(handle):
                self._consider_volume(volume)

    def _is_due(self, claim: Claim) -> bool:
        """Also if its record differs from what its status says, as after etcd is restored."""
        name, status = claim.spec.volume_attributes_class_name, claim.status
        volume = self._context.volume_of(claim) if name else None
        recorded = self._recorded.get(volume.spec.csi.volume_handle, name) if volume else name
        differs = {recorded, status.current_volume_attributes_class_name} != {name}
        return status.phase == "Bound" and bool((name and differs) or status.modify_volume_status)

    def _consider(self, claim: Claim) -> None:
        if self._is_due(claim) or claim.key in self._refused:
            self.queue.add(claim.key)

    def _consider_volume(self, volume: PersistentVolume) -> None:
        if volume.spec.claim_ref and (claim := self._context.claims.get(volume.spec.claim_ref.key)):
            self._consider(claim)

    async def _reconcile(self, key: Key) -> float | None:
        context, refused = self._context, self._refused.pop(key, (None, 0))
        claim = context.claims.get(key)
        volume = context.volume_of(claim) if claim and self._is_due(claim) else None
        if not claim or not volume:
            return None
        if not (name := claim.spec.volume_attributes_class_name):  # the change was taken back
            await self._write(claim, None)
            return None
        request = claim.uid, volume.uid, name
        if refused[0] == request and (left := refused[1] - time.monotonic()) > 0:
            self._refused[key] = refused
            return left
        if pause := await self._modify(claim, volume, name):
            self._refused[key] = request, time.monotonic() + pause
        return pause

    async def _modify(self, claim: Claim, volume: PersistentVolume, name: str) -> float | None:
        context = self._context
        try:
            found = await context.kube.get(AttributesClass, Key("", name))
            request = csi.ControllerModifyVolumeRequest(
                volume_id=volume.spec.csi.volume_handle,
                mutable_parameters=storage.mutable_parameters(name, found),
            )
            asked = claim.status.modify_volume_status
            if asked not in (ModifyStatus("InProgress", name), ModifyStatus("Infeasible", name)):
                claim = await self._write(claim, ModifyStatus("InProgress", name))
                context.events.normal(claim, "VolumeModify", f"Giving it the attributes of {name}.")
            await context.driver.client.modify_volume(request)
        except NotFound as error:
            await self._write(claim, ModifyStatus("Pending", name))
            context.events.warning(claim, "VolumeModifyFailed", str(error))
            return _MISSING_SECONDS
        except (Invalid, DriverError) as error:
            code = error.code if isinstance(error, DriverError) else Code.INVALID_ARGUMENT
            state = "Infeasible" if code == Code.INVALID_ARGUMENT else "InProgress"
            failure = code_name(code), shorten(str(error))
            await self._write(claim, ModifyStatus(state, name), failure)
            context.events.warning(claim, "VolumeModifyFailed", str(error))
            return _INFEASIBLE_SECONDS if state == "Infeasible" else _MISSING_SECONDS
        self._recorded[volume.spec.csi.volume_handle] = name
        if volume.spec.volume_attributes_class_name != name:
            change = {"spec": {"volumeAttributesClassName": name}}
            await context.volumes.catch_up(await context.kube.patch(volume, change))
        await self._write(claim, None, current=name)
        context.events.normal(claim, "VolumeModifySuccessful", f"It has the attributes of {name}.")
        return None

    async def _write(
        self,
        claim: Claim,
        state: ModifyStatus | None,
        failure: tuple[str, str] | None = None,
        current: str = "",
    ) -> Claim:
        had = {one.type: one for one in claim.status.conditions}
        wanted = {_MODIFYING: ("", "")} if state and state.status != "Pending" else {}
        conditions = [one for kind, one in had.items() if kind not in (_MODIFYING, _ERROR)]
        for kind, (reason, message) in (wanted | ({_ERROR: failure} if failure else {})).items():
            since = had[kind].last_transition_time if kind in had else timestamp()
            conditions.append(Condition(kind, "True", reason, message, since))
        if not current and (state, set(conditions)) == (
            claim.status.modify_volume_status,
            {*had.values()},
        ):
            return claim
        status: dict[str, object] = {"modifyVolumeStatus": state, "conditions": conditions}
        if current:
            status["currentVolumeAttributesClassName"] = current
        written = await self._context.kube.patch(claim, {"status": status}, status=True)
        await self._context.claims.catch_up(written)
        return written
