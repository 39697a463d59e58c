"""The nodes that can hold a claim group, best first, and the reasons why the others can't."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from moorage.api.names import name_in, pool_in
from moorage.api.parameters import REMAKE_CLASS
from moorage.controller.caches import Caches
from moorage.controller.placement.claim_group import ClaimGroup
from moorage.controller.placement.ledger import Charge, Ledger, move_key
from moorage.kube import admission, standbys
from moorage.kube.admission import Need
from moorage.kube.core import Node, Pod, Taint
from moorage.kube.moves import Member, VolumeMove
from moorage.kube.node_storage import NodeStorage
from moorage.kube.storage import Claim, PersistentVolume
from moorage.util.aio import Broadcast
from moorage.util.errors import choices
from moorage.util.text import first_few

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_MAX_REASONS = 4


def scheduler_unfit_reason(pod: Pod | None, node: Node) -> str | None:
    """The reason why the scheduler would refuse the node, if it is one of the plainest."""
    if pod and pod.spec.node_name:
        return None if pod.spec.node_name == node.name else "the pod's nodeName is another"
    for taint in (*([_CORDON] if node.spec.unschedulable else []), *node.spec.taints):
        tolerated = pod and any(one.tolerates(taint) for one in pod.spec.tolerations)
        if taint.effect != "PreferNoSchedule" and not tolerated:
            return "it is cordoned" if taint == _CORDON else f"it has the taint {taint.key}"
    if pod:
        affinity = (
            pod.spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        )
        selected = pod.spec.node_selector.items() <= node.labels.items()
        if not selected or (affinity and not affinity.matches(node.name, node.labels)):
            return "the pod's nodeSelector or node affinity leaves it out"
    return None


class Planner:
    """Read-only answers about nodes, from the caches and a ledger that follows them."""

    def __init__(self, caches: Caches) -> None:
        self.caches = caches
        self.ledger = Ledger()
        self.changes = Broadcast()
        caches.reports.on_change(self._report_changed)
        caches.claims.on_change(self._claim_changed)
        caches.moves.on_change(
            lambda old, new: self._charge_instead(*map(_move_charges, (old, new)))
        )
        caches.volumes.on_change(
            lambda old, new: self._charge_instead(*map(_standby_charges, (old, new)))
        )

    def _report_changed(self, old: NodeStorage | None, new: NodeStorage | None) -> None:
        if report := new or old:
            self.ledger.report(report.name, new.status.pools if new else None)
            self.changes.notify()

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if claim := new or old:
            self.ledger.admit(claim.uid, _charge(new))
            self.changes.notify()

    def _charge_instead(self, before: dict[str, Charge], after: dict[str, Charge]) -> None:
        if before != after:
            for key in before | after:
                self.ledger.admit(key, after.get(key))
            self.changes.notify()

    def unfit_reason(self, group: ClaimGroup, name: str) -> str | None:
        """The reason why the volumes can't be made on a node that the pod can use."""
        if (node := self.caches.nodes.named(name)) is None:
            return "there is no such node"
        return self.volume_unfit_reason(group, node) or self.shortfall(group, name)

    def needs(self, group: ClaimGroup, node: str) -> dict[str, Need]:
        """The room that the group would take from the node's pools, by claim UID."""
        return group.needs_on(self.caches.nodes.named(node))

    def shortfall(self, group: ClaimGroup, node: str) -> str | None:
        needs = self.needs(group, node)
        return self.ledger.shortfall(node, needs) if needs else None

    def has_wrong_choice(self, group: ClaimGroup) -> bool:
        """Whether the scheduler could choose a node that can't take the volumes."""
        return any(self.unfit_reason(group, node.name) for node in self._schedulable(group))

    def is_pinned_to(self, group: ClaimGroup, name: str) -> bool:
        """Whether the pod's other claims leave it no node but this one."""
        return bool(group.bound or group.pinned) and all(
            group.affinity_conflicts(node) for node in self.caches.nodes if node.name != name
        )

    def lack(self, group: ClaimGroup, node: str) -> str | None:
        """The reason why the node can't encrypt or limit a volume that needs it."""
        for pending in group.pending_claims:
            if reason := pending.abilities.unfit_reason(self.caches, node, pending.need.pool):
                return reason
        return None

    def volume_unfit_reason(self, group: ClaimGroup, node: Node) -> str | None:
        """The reason why the volumes can't be on the node, space aside."""
        if reason := group.topology_unfit_reason(node) or self.lack(group, node.name):
            return reason
        for pending in group.pending_claims:
            if source := pending.remote_source(node.name):
                for end in (source.node, node.name):
                    report = self.caches.reports.named(end)
                    if not report or not report.status.copies:
                        return (
                            f"the source of {pending.claim.name} is on {source.node}, "
                            f"and no agent on {end} offers copies"
                        )
        return None

    def candidates(self, group: ClaimGroup, rejected: Mapping[str, str]) -> Iterator[str]:
        nodes = self.caches.nodes
        return (node.name for node in nodes if not self._exclusion(group, node, rejected))

    def is_candidate(self, group: ClaimGroup, name: str) -> bool:
        node = self.caches.nodes.named(name)
        return node is not None and not self._exclusion(group, node, {})

    def seems_to_fit(self, group: ClaimGroup, name: str) -> bool:
        """Whether the scheduler could choose the node. It checks each claim's capacity alone."""
        node = self.caches.nodes.named(name)
        if not node or scheduler_unfit_reason(group.pod, node) or group.affinity_conflicts(node):
            return False
        new = group.needs_on(node)
        for pending in (one for one in group.pending_claims if one.claim.uid in new):
            pool, size = self.ledger.pool(name, pending.need.pool), pending.claim.requested_bytes
            has_room = pool and pool.room.fits(size, pending.need.filesystem)
            if not has_room or not pending.storage_class.allows(node.labels):
                return False
        return True

    def best(self, group: ClaimGroup, rejected: Mapping[str, str]) -> str | None:
        return next(iter(self.ranked(group, rejected)), None)

    def ranked(self, group: ClaimGroup, rejected: Mapping[str, str]) -> list[str]:
        """The candidates, ranked by having the volumes already, their sources, and most room."""

        def rank(node: str) -> tuple[bool, int, int]:
            needs = self.needs(group, node)
            has_data = any(self.ledger.holds(node, uid) for uid in needs)  # etcd was restored
            return has_data, group.sources_on(node), self.ledger.free_after(node, needs)[0]

        return sorted(sorted(self.candidates(group, rejected)), key=rank, reverse=True)

    def explain(self, group: ClaimGroup, rejected: Mapping[str, str]) -> str:
        """The message that says why no node fits, starting with those that come closest."""
        pools = {pool.name for report in self.caches.reports for pool in report.status.pools}
        for pending in group.pending_claims:
            if pools and pending.need.pool not in pools:
                return (
                    f"No node has the pool {pending.need.pool!r} that the parameter pool of class "
                    f"{pending.storage_class.name} names. {choices(pending.need.pool, pools)} "
                    f"{REMAKE_CLASS}"
                )
        needs, nodes_by_reason = group.needs, defaultdict(list)

        def distance(node: Node) -> tuple[bool, int, str]:
            free, _ = self.ledger.free_after(node.name, needs)
            return bool(group.topology_unfit_reason(node)), -free, node.name

        for node in sorted(self.caches.nodes, key=distance):
            nodes_by_reason[self._exclusion(group, node, rejected)].append(node.name)
        reasons = [f"{first_few(nodes)}: {why}." for why, nodes in nodes_by_reason.items() if why]
        more = " And so on." if len(reasons) > _MAX_REASONS else ""
        populated = ["the pod's populated claims"] if group.populated else []
        own = group.claims or [other.claim for other in group.unbound]
        claims = " and ".join([*(claim.name for claim in own), *populated])
        together = " together" if len(needs) > 1 else ""
        return f"No node can take {claims}{together}. {' '.join(reasons[:_MAX_REASONS])}{more}"

    def explain_pinning(self, group: ClaimGroup) -> tuple[str, str] | None:
        """The reason and the fix, if somebody else's claim keeps the pod from nodes with room."""
        pinned: list[str] = []
        with_room: list[str] = []
        claims: set[str] = set()
        for node in self._schedulable(group) if group.placed_by_others else ():
            conflicts = group.affinity_conflicts(node).keys()
            if self.shortfall(group, node.name):
                pinned += [] if conflicts else [node.name]
            elif conflicts and conflicts <= group.placed_by_others:
                with_room.append(node.name)
                claims |= conflicts
        if not pinned or not with_room:
            return None
        which, here = " and ".join(sorted(claims)), first_few(sorted(pinned))
        return (
            f"The pod is tied to {here} by {which}, which Moorage doesn't place and can't move.",
            f"Make room on {here}. Or, if nothing in {which} is needed, delete the pod and "
            f"{which}, and make them again with a nodeSelector for a node that has room "
            f"({first_few(sorted(with_room))}) and can provide {which}. Only the scheduler "
            "extender prevents this: set the chart's extender.enabled, and the pod's "
            "schedulerName.",
        )

    def _schedulable(self, group: ClaimGroup) -> Iterator[Node]:
        return (node for node in self.caches.nodes if not scheduler_unfit_reason(group.pod, node))

    def _exclusion(self, group: ClaimGroup, node: Node, rejected: Mapping[str, str]) -> str | None:
        return (
            self.volume_unfit_reason(group, node)
            or scheduler_unfit_reason(group.pod, node)
            or self.shortfall(group, node.name)
            or (self._exclusion(group.target, node, {}) if group.target else None)
            or rejected.get(node.name)
        )


def _charge(claim: Claim | None) -> Charge | None:
    admitted = admission.of(claim) if claim else None
    if not claim or not admitted:
        return None
    # A bound claim stays charged: its PV may get here before the report that lists its volume.
    if claim.wants_volume or claim.spec.volume_name == admission.volume_name(claim.uid):
        return Charge(admitted.node, admitted.need)
    return None


def needs_of(members: Iterable[Member]) -> dict[str, Need]:
    """The room that a move's new copies take. They exist, so no filesystem's minimum applies."""
    return {
        move_key(name_in(one.target_handle)): Need(
            one.pool, one.size_bytes, "ext4" if one.directory else None
        )
        for one in members
    }


def _move_charges(move: VolumeMove | None) -> dict[str, Charge]:
    if move is None or move.status.phase not in ("Copying", "Stopping"):
        return {}
    needs = needs_of(move.status.members)
    return {key: Charge(move.status.target, need) for key, need in needs.items()}


def _standby_charges(volume: PersistentVolume | None) -> dict[str, Charge]:
    if volume is None or (order := standbys.order_of(volume)) is None:
        return {}
    need = Need(pool_in(order.handle), volume.spec.capacity.bytes, None)
    return {move_key(name_in(order.handle)): Charge(order.node, need)}
