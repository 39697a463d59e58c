"""Writes a placement's decisions onto its claims."""

import asyncio
from collections.abc import Mapping

from moorage.api import names
from moorage.controller.placement.claim_group import ClaimGroup, PendingClaim
from moorage.controller.placement.ledger import Charge
from moorage.controller.placement.planner import Planner
from moorage.kube import admission
from moorage.kube.admission import Admission, Member
from moorage.kube.client import Kube
from moorage.kube.storage import Claim
from moorage.kube.timestamps import timestamp


class ClaimWriter:
    """The writes to a group's claims. Each returns once the cache shows it."""

    def __init__(self, kube: Kube, planner: Planner) -> None:
        self._kube, self._planner = kube, planner
        self._ledger, self._claims = planner.ledger, planner.caches.claims

    def assume(self, group: ClaimGroup, node: str | None) -> None:
        held = self._planner.needs(group, node) if node else {}
        for uid, need in group.needs.items():
            self._ledger.assume(uid, Charge(node, need) if node and uid in held else None)

    async def admit(self, group: ClaimGroup, node: str) -> None:
        members = [Member(claim.name, claim.uid) for claim in group.claims]
        label = {names.NODE_LABEL: names.node_label(node)}

        async def write(pending: PendingClaim) -> None:
            claim = pending.claim
            others = tuple(member for member in members if member.uid != claim.uid)
            remote = pending.source if pending.source and pending.source.node != node else None
            admitted = Admission(admission.FORMAT, claim.uid, node, pending.need, others, remote)
            annotations = {
                names.SELECTED_NODE: node,
                names.PROPOSAL: None,
                names.NUDGE: None,
                names.ADMISSION: admitted.encode(),
            }
            await self._write(claim, annotations, label)

        # Before the first await, so that no other group can be promised the same room.
        self.assume(group, node)
        try:
            outcomes = await asyncio.gather(
                *map(write, group.pending_claims), return_exceptions=True
            )
        finally:
            # A populator's room stays held until its prime claim is admitted.
            self.assume(ClaimGroup(group.pod, group.pending_claims), None)
        for outcome in outcomes:
            if outcome:
                self.assume(group, None)
                raise outcome

    async def propose(self, group: ClaimGroup, node: str) -> None:
        """Write the node on one claim, and clear the others for the scheduler to answer on."""
        assert group.pod
        # A claim that selects a node is given no existing PV, so take one that would get none.
        new = self._planner.needs(group, node)
        first, *others = sorted(group.claims, key=lambda claim: claim.uid not in new)
        self.assume(group, node)
        # The mark tells a later leader that this selected-node is not the scheduler's word.
        await self._write(first, {names.SELECTED_NODE: node, names.PROPOSAL: group.pod.uid}, {})
        await self._clear([*group.movable, *others])

    async def release(self, group: ClaimGroup) -> None:
        """Leave the choice to the scheduler again."""
        self.assume(group, None)
        await self._clear([*group.movable, *group.claims[::-1]])

    async def nudge(self, group: ClaimGroup) -> None:
        """Any change to a claim makes the scheduler try its pod again."""
        await self._write(group.claims[0], {names.NUDGE: timestamp()}, {})

    async def _clear(self, claims: list[Claim]) -> None:
        cleared = dict.fromkeys((names.SELECTED_NODE, names.PROPOSAL))
        for claim in claims:
            if not cleared.keys().isdisjoint(claim.annotations):
                await self._write(claim, cleared, {})

    async def _write(
        self, claim: Claim, annotations: Mapping[str, str | None], labels: Mapping[str, str]
    ) -> None:
        await self._claims.catch_up(await self._kube.annotate(claim, annotations, labels))
