"""Makes the volumes of the claims that were admitted to this node: all of a pod's, or none."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from moorage.api import names
from moorage.csi.proto import inventory_pb2 as inventory
from moorage.csi.services import Code, DriverError
from moorage.kube import admission
from moorage.kube.admission import Group, volume_name
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Claim, PersistentVolume
from moorage.node.context import Context
from moorage.node.volume_maker import Made, VolumeMaker
from moorage.util.aio import KeyedLocks
from moorage.util.errors import MoorageError, NotFound

# The controller admits a group one claim after another, and may die in between.
_GROUP_TIMEOUT_SECONDS = 10
_IN_PROGRESS_SECONDS = 0.5


class _Refused(MoorageError):
    """This node won't make the group, but another might."""


def admitted_group(claim: Claim, node: str) -> Group | None:
    """The claim's group, if the claim is waiting for this node to make its volume."""
    admitted = admission.of(claim)
    if admitted and admitted.node == node and claim.wants_volume:
        return admitted.group(claim)
    return None


class Provisioner:
    def __init__(self, context: Context, maker: VolumeMaker, locks: KeyedLocks) -> None:
        self.queue = WorkQueue("claims", self._reconcile, context.options, self._pools)
        self._context, self._maker, self._locks = context, maker, locks
        self._incomplete_since: dict[Group, float] = {}
        context.claims.on_object(self._consider)
        context.volumes.on_change(self._volume_changed)

    def _consider(self, claim: Claim) -> None:
        if group := admitted_group(claim, self._context.node):
            self.queue.add(group)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        reference = old.spec.claim_ref if old and not new else None
        if reference and (claim := self._context.claims.get(reference.key)):
            self._consider(claim)

    def _cached(self, group: Group) -> list[Claim | None]:
        return [self._context.claims.get(key) for key in group.claims]

    def _pools(self, group: Group) -> frozenset[str]:
        admissions = map(admission.of, filter(None, self._cached(group)))
        return frozenset(admitted.need.pool for admitted in admissions if admitted)

    async def _reconcile(self, group: Group) -> float | None:
        since = self._incomplete_since.pop(group, time.monotonic())
        if not self._unmade(group, self._cached(group)):
            return None
        async with contextlib.AsyncExitStack() as stack:
            for uid in sorted({member.uid for member in group.members}):
                await stack.enter_async_context(self._locks.hold(volume_name(uid)))
            # Once we have acted, the cache may still show a claim that we gave back, or that was
            # deleted, volume and all. And it lacks the members that have yet to be labelled.
            live = await asyncio.gather(*(self._context.kube.get(Claim, k) for k in group.claims))
            claims = self._unmade(group, live)
            if not self._complete(group, live):
                if (left := since + _GROUP_TIMEOUT_SECONDS - time.monotonic()) > 0:
                    self._incomplete_since[group] = since
                    return left
                await self._give_back(claims, [], "Not all of the pod's claims were admitted here.")
                return None
            return await self._provision(claims)

    def _unmade(self, group: Group, claims: list[Claim | None]) -> list[Claim]:
        return [
            claim
            for claim in filter(None, claims)
            if admitted_group(claim, self._context.node) == group
            and not self._context.volumes.named(volume_name(claim.uid))
        ]

    def _complete(self, group: Group, claims: list[Claim | None]) -> bool:
        """Whether every member that still wants a volume has been admitted with the others."""
        return all(
            admitted_group(claim, self._context.node) == group
            for member, claim in zip(group.members, claims, strict=True)
            if claim and claim.uid == member.uid and claim.wants_volume
        )

    async def _provision(self, claims: list[Claim]) -> float | None:
        made: list[Made] = []
        try:
            for claim in claims:
                with self._reporting(claim):
                    made.append(await self._make(claim))
        except _Refused as refusal:
            await self._give_back(claims, made, str(refusal))
            return None
        except DriverError as error:
            if error.in_progress:
                return _IN_PROGRESS_SECONDS
            raise
        for one in made:
            with self._reporting(one.claim):
                await self._maker.post(
                    one, {names.NODE_LABEL: names.node_label(self._context.node)}
                )
        return None

    async def _make(self, claim: Claim) -> Made:
        context = self._context
        if claim.selected_node != context.node:
            raise _Refused(f"{claim.name} no longer selects this node.")
        storage_class = context.classes.named(claim.class_name)
        if storage_class is None or storage_class.provisioner != context.driver.name:
            raise NotFound(f"There is no class {claim.class_name} of {context.driver.name}.")
        admitted = admission.of(claim)
        source_node = admitted.source.node if admitted and admitted.source else ""
        try:
            return await self._maker.make(
                volume_name(claim.uid), claim, storage_class, None, source_node
            )
        except DriverError as error:
            if error.code in (Code.RESOURCE_EXHAUSTED, Code.NOT_FOUND):
                raise _Refused(f"{claim.name}: {error}") from None
            raise

    async def _give_back(self, claims: list[Claim], made: list[Made], reason: str) -> None:
        """Revoke the admissions. A volume that a crash leaves here is the sweeper's."""
        context = self._context
        handles = {one.claim.uid: one.volume.volume_id for one in made}
        for claim in claims:
            if await context.kube.get(PersistentVolume, Key("", volume_name(claim.uid))):
                continue
            if claim.uid in handles:
                with contextlib.suppress(DriverError):
                    request = inventory.VolumeRequest(volume_id=handles[claim.uid])
                    await context.driver.client.discard(request)
            removed = dict.fromkeys([names.ADMISSION])
            if claim.selected_node == context.node:
                removed[names.SELECTED_NODE] = None
            await context.kube.annotate(claim, removed, {names.NODE_LABEL: None})
            message = f"{context.node} gave the claim back to be placed again. {reason}"
            context.events.warning(claim, "ProvisioningFailed", message)

    @contextlib.contextmanager
    def _reporting(self, claim: Claim) -> Iterator[None]:
        try:
            yield
        except _Refused:
            raise
        except MoorageError as error:
            if isinstance(error, DriverError) and error.in_progress:
                self._context.events.normal(claim, "Provisioning", str(error))
            else:
                self._context.events.warning(claim, "ProvisioningFailed", str(error))
            raise
