"""Deletes a released volume under Delete and keeps it under Retain, in any order of deletion."""

from collections.abc import Awaitable, Callable
from enum import Enum, auto

from moorage.api import names
from moorage.csi.client import DriverError
from moorage.csi.proto import csi_pb2 as csi
from moorage.kube.objects import Key, Reference
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim, PersistentVolume
from moorage.node.context import Context

_FINALIZER = names.PROVISIONER_FINALIZER
# Polled, because a claim that names a PV without being bound to it isn't routed to its node.
_CLAIM_POLL_SECONDS = 2


class Action(Enum):
    NOTHING = auto()
    PROTECT = auto()  # add the finalizer, so that deleting the PV first can't leak the volume
    UNPROTECT = auto()
    REMOVE_UNBOUND = auto()  # the PV was deleted before it was ever bound
    DELETE = auto()


def next_action(volume: PersistentVolume) -> Action:
    protected, phase = _FINALIZER in volume.metadata.finalizers, volume.status.phase
    if volume.spec.persistent_volume_reclaim_policy != "Delete":
        return Action.UNPROTECT if protected else Action.NOTHING
    if volume.deleting and not protected:
        return Action.NOTHING
    if phase == "Released":
        return Action.DELETE
    if phase == "Bound":
        return Action.NOTHING if protected else Action.PROTECT
    return Action.REMOVE_UNBOUND if volume.deleting else Action.NOTHING


def _checked_action(volume: PersistentVolume) -> Action:
    """The next action, but no deletion of a PV that is reserved. Its phase lags behind its spec."""
    action, reference = next_action(volume), volume.spec.claim_ref
    reserved = not (reference and reference.uid)
    return Action.NOTHING if action is Action.DELETE and reserved else action


def _awaits(claim: Claim, reference: Reference) -> bool:
    """Whether the referenced claim is still unbound. Binding it to another PV releases this one."""
    return claim.uid == reference.uid and not claim.spec.volume_name


class Reclaimer:
    def __init__(
        self,
        context: Context,
        is_attached: Callable[[PersistentVolume], bool] = lambda volume: False,
        claim_naming: Callable[[str], Awaitable[Key | None]] | None = None,
    ) -> None:
        self.queue = WorkQueue("volumes", self._reconcile, context.options, self._pool)
        self._context, self._is_attached = context, is_attached
        self._by_handle = context.volumes.index(lambda volume: filter(None, [self._handle(volume)]))
        self._claims_by_volume = context.claims.index(lambda claim: [claim.spec.volume_name])
        self._claim_naming = claim_naming  # finds by volumeName a claim that the cache may lack
        self._kept_for: dict[str, Key] = {}  # by the PV's name
        context.volumes.on_object(self.consider)

    def consider(self, volume: PersistentVolume) -> None:
        for sharer in self._by_handle[self._handle(volume)]:
            if self._action(sharer) is not Action.NOTHING:
                self.queue.add(sharer.key)

    def _pool(self, key: Key) -> str:
        return self._context.pool_of_volume(key.name)

    def _handle(self, volume: PersistentVolume) -> str | None:
        source = self._context.profile.csi_source(volume)
        return source.volume_handle if source.driver == self._context.driver.name else None

    def _action(self, volume: PersistentVolume | None) -> Action:
        if volume is None or not self._handle(volume) or not self._context.is_here(volume):
            return Action.NOTHING
        owners = self._context.profile.provisioners(volume)
        return _checked_action(volume) if self._context.driver.name in owners else Action.NOTHING

    async def _reconcile(self, key: Key) -> float | None:
        kube, cached = self._context.kube, self._context.volumes.get(key)
        kept_for = self._kept_for.pop(key.name, None)
        if cached is None or (action := self._action(cached)) is Action.NOTHING:
            return None
        checked = action is Action.DELETE  # whether the claims have been read
        if checked and (claim := await self._wanted_by(cached, kept_for)):
            self._kept_for[key.name] = claim
            message = (
                f"The volume is kept, because the claim {claim} names this PV. To bind them, "
                "set the PV's claimRef to that claim, with no uid. Or delete the claim."
            )
            self._context.events.warning(cached, "VolumeFailedDelete", message)
            return _CLAIM_POLL_SECONDS
        # Read live, and last: an admin may have changed the policy or the claim a moment ago.
        if (volume := await kube.get(PersistentVolume, key)) is None:
            return None
        unchanged = (volume.uid, volume.spec) == (cached.uid, cached.spec)
        match self._action(volume):
            case Action.PROTECT:
                await kube.set_finalizers(volume, add=[_FINALIZER])
            case Action.UNPROTECT:
                await kube.set_finalizers(volume, remove=[_FINALIZER])
            case Action.REMOVE_UNBOUND if not await self._about_to_be_released(volume):
                await kube.set_finalizers(volume, remove=[_FINALIZER])
            case Action.DELETE if checked and unchanged and not self._is_attached(volume):
                await self._delete(volume)
        return None

    async def _wanted_by(self, volume: PersistentVolume, last_found: Key | None) -> Key | None:
        """A live claim that the PV is being bound to, or that asks for it by name."""
        reference = volume.spec.claim_ref
        assert reference
        cached = (claim.key for claim in self._claims_by_volume[volume.name])
        for key in dict.fromkeys(filter(None, (last_found, reference.key, *cached))):
            claim = await self._context.kube.get(Claim, key) if all(key) else None
            if claim and (claim.spec.volume_name == volume.name or _awaits(claim, reference)):
                return key
        return await self._claim_naming(volume.name) if self._claim_naming else None

    async def _about_to_be_released(self, volume: PersistentVolume) -> bool:
        reference = volume.spec.claim_ref
        if not reference or not reference.uid or volume.status.phase == "Failed":
            return False
        claim = await self._context.kube.get(Claim, reference.key)
        return claim is None or claim.uid != reference.uid

    async def _delete(self, volume: PersistentVolume) -> None:
        context, handle = self._context, self._handle(volume)
        for other in self._by_handle[handle]:
            if other.uid != volume.uid and _checked_action(other) is not Action.DELETE:
                message = f"The volume is kept, because the PV {other.name} names it too."
                context.events.warning(volume, "VolumeFailedDelete", message)
                return
        secrets = await context.profile.secrets("DeleteVolume", volume)
        request = csi.DeleteVolumeRequest(volume_id=handle, secrets=secrets)
        try:
            await context.driver.client.delete_volume(request)
        except DriverError as error:
            context.events.warning(volume, "VolumeFailedDelete", str(error))
            raise
        # In this order a crash leaves a Released PV, which brings us back here.
        volume = await context.kube.set_finalizers(volume, remove=[_FINALIZER])
        await context.kube.delete(volume)
