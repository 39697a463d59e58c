"""Writes a placement's decisions onto its claims."""

import asyncio
from collections.abc import Mapping

from moorage.api import names
from moorage.controller.placement.claim_group import Party, Wish
from moorage.controller.placement.ledger import Charge
from moorage.controller.placement.planner import Planner
from moorage.kube import admission
from moorage.kube.admission import Admission, Member
from moorage.kube.client import Kube
from moorage.kube.storage import Claim
from moorage.kube.timestamps import timestamp


class ClaimWriter:
    """Each method returns once the cache shows what it wrote."""

    def __init__(self, kube: Kube, planner: Planner) -> None:
        self._kube, self._planner = kube, planner
        self._ledger, self._claims = planner.ledger, planner.view.claims

    def hold_room(self, party: Party, node: str | None) -> None:
        held = self._planner.needs(party, node) if node else {}
        for uid, need in party.needs.items():
            self._ledger.assume(uid, Charge(node, need) if node and uid in held else None)

    async def admit(self, party: Party, node: str) -> None:
        members = [Member(claim.name, claim.uid) for claim in party.claims]
        label = {names.NODE_LABEL: names.node_label(node)}

        async def write(wish: Wish) -> None:
            claim = wish.claim
            others = tuple(member for member in members if member.uid != claim.uid)
            remote = wish.source if wish.source and wish.source.node != node else None
            admitted = Admission(admission.FORMAT, claim.uid, node, wish.need, others, remote)
            notes = {
                names.SELECTED_NODE: node,
                names.PROPOSAL: None,
                names.NUDGE: None,
                names.ADMISSION: admitted.encode(),
            }
            await self._write(claim, notes, label)

        # Before the first await, so that no other party can be promised the same room.
        self.hold_room(party, node)
        try:
            outcomes = await asyncio.gather(*map(write, party.wishes), return_exceptions=True)
        finally:
            # A populator's room stays held until its prime claim is admitted.
            self.hold_room(Party(party.pod, party.wishes), None)
        for outcome in outcomes:
            if outcome:
                self.hold_room(party, None)
                raise outcome

    async def propose(self, party: Party, node: str) -> None:
        """Write the node on one claim, and clear the others for the scheduler to answer on."""
        assert party.pod
        # A claim that selects a node is given no existing PV, so take one that would get none.
        new = self._planner.needs(party, node)
        first, *others = sorted(party.claims, key=lambda claim: claim.uid not in new)
        self.hold_room(party, node)
        # The mark tells a later leader that this selected-node is not the scheduler's word.
        await self._write(first, {names.SELECTED_NODE: node, names.PROPOSAL: party.pod.uid}, {})
        await self._clear([*party.movable, *others])

    async def release(self, party: Party) -> None:
        """Leave the choice to the scheduler again."""
        self.hold_room(party, None)
        await self._clear([*party.movable, *party.claims[::-1]])

    async def nudge(self, party: Party) -> None:
        """Any change to a claim makes the scheduler try its pod again."""
        await self._write(party.claims[0], {names.NUDGE: timestamp()}, {})

    async def _clear(self, claims: list[Claim]) -> None:
        cleared = dict.fromkeys((names.SELECTED_NODE, names.PROPOSAL))
        for claim in claims:
            if not cleared.keys().isdisjoint(claim.annotations):
                await self._write(claim, cleared, {})

    async def _write(
        self, claim: Claim, notes: Mapping[str, str | None], labels: Mapping[str, str]
    ) -> None:
        await self._claims.catch_up(await self._kube.annotate(claim, notes, labels))
