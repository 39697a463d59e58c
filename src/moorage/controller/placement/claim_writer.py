"""Carries out placement's actions, on the claims and in the ledger."""

import asyncio

from moorage.api import names
from moorage.controller.placement import state_machine
from moorage.controller.placement.claim_group import ClaimGroup, PendingClaim
from moorage.controller.placement.ledger import Charge
from moorage.controller.placement.planner import Planner
from moorage.kube import admission
from moorage.kube.admission import Admission, Member
from moorage.kube.client import Kube
from moorage.kube.events import Recorder
from moorage.kube.storage import Claim
from moorage.kube.timestamps import timestamp

_FAILED = "ProvisioningFailed"


class ClaimWriter:
    def __init__(self, kube: Kube, events: Recorder, planner: Planner) -> None:
        self._kube, self._events, self._planner = kube, events, planner

    async def perform(self, group: ClaimGroup, action: state_machine.Action) -> None:
        """Carry out the action, and return once the cache shows what it wrote."""
        match action:
            case state_machine.Admit(admitted, node):
                await self._admit(admitted, node)
            case state_machine.Propose(node):
                await self._propose(group, node)
            case state_machine.Release():
                self._assume(group, None)
                await self._clear([*group.movable, *group.claims[::-1]])
            case state_machine.Assume(node):
                self._assume(group, node)
            case state_machine.Nudge():
                await self._write(group.claims[0], {names.NUDGE: timestamp()}, {})
            case state_machine.PostEvent(claim, message, warning=True):
                self._events.warning(claim, _FAILED, message)
            case state_machine.PostEvent(claim, message):
                self._events.normal(claim, "Steering", message)

    def was_dropped(self, action: state_machine.Action) -> bool:
        """Whether the action is a warning that the limit on Events kept from being posted."""
        return (
            isinstance(action, state_machine.PostEvent)
            and action.warning
            and not self._events.has_posted(action.claim, _FAILED, action.message)
        )

    def _assume(self, group: ClaimGroup, node: str | None) -> None:
        held = self._planner.needs(group, node) if node else {}
        for uid, need in group.needs.items():
            self._planner.ledger.assume(uid, Charge(node, need) if node and uid in held else None)

    async def _admit(self, group: ClaimGroup, node: str) -> None:
        members = [Member(claim.name, claim.uid) for claim in group.claims]

        async def write(pending: PendingClaim) -> None:
            claim = pending.claim
            others = tuple(member for member in members if member.uid != claim.uid)
            remote = pending.remote_source(node)
            admitted = Admission(admission.FORMAT, claim.uid, node, pending.need, others, remote)
            annotations = {
                names.SELECTED_NODE: node,
                names.PROPOSAL: None,
                names.NUDGE: None,
                names.ADMISSION: admitted.encode(),
            }
            await self._write(claim, annotations, {names.NODE_LABEL: names.node_label(node)})

        # Before the first await, so that no other group can be promised the same room.
        self._assume(group, node)
        outcomes = await asyncio.gather(*map(write, group.pending_claims), return_exceptions=True)
        for error in filter(None, outcomes):
            self._assume(group, None)
            raise error
        # A populator's room stays held until its prime claim is admitted.
        self._assume(ClaimGroup(group.pod, group.pending_claims), None)

    async def _propose(self, group: ClaimGroup, node: str) -> None:
        """Write the node on one claim, and clear the others for the scheduler to answer on."""
        assert group.pod
        # A claim that selects a node is given no existing PV, so take one that would get none.
        new = self._planner.needs(group, node)
        first, *others = sorted(group.claims, key=lambda claim: claim.uid not in new)
        self._assume(group, node)
        try:
            # The mark tells a later leader that this selected-node is not the scheduler's word.
            await self._write(first, {names.SELECTED_NODE: node, names.PROPOSAL: group.pod.uid}, {})
            await self._clear([*group.movable, *others])
        except Exception:
            self._assume(group, None)
            raise

    async def _clear(self, claims: list[Claim]) -> None:
        cleared = dict.fromkeys((names.SELECTED_NODE, names.PROPOSAL))
        for claim in claims:
            if not cleared.keys().isdisjoint(claim.annotations):
                await self._write(claim, cleared, {})

    async def _write(
        self, claim: Claim, annotations: dict[str, str | None], labels: dict[str, str]
    ) -> None:
        written = await self._kube.annotate(claim, annotations, labels)
        await self._planner.caches.claims.catch_up(written)
