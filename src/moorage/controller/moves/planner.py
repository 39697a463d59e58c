"""Plans a move: what goes, and to which node and pools. The admin commands plan with it too."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from moorage.api import moves, names, parameters
from moorage.controller import abilities
from moorage.controller.moves import pods as pod_rules
from moorage.controller.moves import selection
from moorage.controller.moves.pods import Budget, FullPod
from moorage.controller.moves.selection import Item, Selection
from moorage.controller.placement.planner import Planner, needs_of, scheduler_unfit_reason
from moorage.kube.client import Kube, Selector
from moorage.kube.core import Node
from moorage.kube.moves import Member, MoveSpec, VolumeMove
from moorage.kube.storage import Claim, StorageClass
from moorage.util.errors import Busy, Invalid, NoRoom, NotFound, WrongState
from moorage.util.text import first_few

_MAX_REASONS = 4


class MovePlan(NamedTuple):
    source: str
    target: str
    members: tuple[Member, ...]
    pods: list[FullPod]  # that use them, or wait to
    snapshots_left: list[str]


class MovePlanner:
    """Plans in one namespace, as things are now. A refusal is raised: Busy if it may pass."""

    def __init__(self, kube: Kube, planner: Planner, namespace: str) -> None:
        self._kube, self._namespace = kube, namespace
        self._caches, self._ledger = planner.caches, planner.ledger
        self._listed: dict[Selector, list[FullPod]] = {}

    async def plan(
        self, spec: MoveSpec, order: str, promised: Sequence[FullPod] = ()
    ) -> MovePlan | None:
        """None if there is nothing to do. `promised` are pods as other plans have placed them."""
        pods = await self.namespace_pods() if spec.claims else []
        if (chosen := selection.select(self._caches, self._namespace, spec, pods)) is None:
            return None
        if spec.node and not self._caches.nodes.named(spec.node):
            raise NotFound(f"There is no node {spec.node}. `kubectl get nodes` lists them.")
        if reason := self.agent_unfit_reason(chosen.source):
            raise WrongState(f"Nothing can be moved from {chosen.source}: {reason}.")
        stays = self._stays(chosen, spec)
        items = chosen.named if stays else [*chosen.named, *chosen.companions]
        self._require_no_other_move(items, order)
        users = selection.users(items, pods)
        await self.require_stoppable(users, spec)

        def members_on(node: str) -> tuple[Member, ...]:
            pools = ((one, spec.pool if one in chosen.named else "") for one in items)
            return tuple(self._member(one, node, pool, order) for one, pool in pools)

        reasons = defaultdict(list)
        candidates = [chosen.source] if stays else self._candidates(chosen.source, spec)
        seeded = {node for item in items for node in self._standby_pools(item)}
        ranks = {one: (one in seeded, self._free_after(one, members_on(one))) for one in candidates}
        for node in sorted(ranks, key=ranks.__getitem__, reverse=True):
            members = members_on(node)
            reason = self._storage_unfit_reason(node, items, members)
            if not (reason or spec.node or stays or users):
                reason = self.new_taint(chosen.source, node)
            reason = reason or await self.pods_unfit_reason(node, members, users, promised)
            if not reason:
                left = selection.snapshots_left(self._caches, items)
                return MovePlan(chosen.source, node, members, users, left)
            reasons[reason].append(node)
        raise no_node("take", items, reasons)

    async def namespace_pods(self) -> list[FullPod]:
        return await self._pods(Selector(namespace=self._namespace))

    async def users(self, move: VolumeMove) -> list[FullPod]:
        keys = set(move.claim_keys())
        pods = await self.namespace_pods() if keys else []
        return [pod for pod in pods if not pod.finished and keys.intersection(pod.claim_keys())]

    async def require_stoppable(self, pods: Sequence[FullPod], spec: MoveSpec) -> None:
        # A drain that evicts such a pod has been forced to.
        if not spec.drain_of and (reason := pod_rules.never_replaced(pods)):
            raise WrongState(reason)
        budgets = (
            (await self._kube.list(Budget, Selector(namespace=self._namespace)))[0] if pods else []
        )
        if reason := pod_rules.never_evicted([pod for pod in pods if not pod.deleting], budgets):
            raise WrongState(reason)

    async def pods_unfit_reason(
        self,
        name: str,
        members: Sequence[Member],
        pods: Sequence[FullPod],
        promised: Sequence[FullPod] = (),
    ) -> str | None:
        """The reason why the node can't run these pods, once these members are there."""
        if (node := self._caches.nodes.named(name)) is None:
            return "there is no such node"
        pods = [pod for pod in pods if not pod.deleting]
        if not pods:
            here = any(self._is_on(member, name) for member in members)
            return None if here else _unfit_without_pods(node)
        moving = {member.name for member in members}
        for key in (key for pod in pods for key in pod.claim_keys() if key.name not in moving):
            claim = self._caches.claims.get(key)
            volume = self._caches.volume_of(claim)
            lasting = claim and not selection.is_ephemeral(claim)
            if lasting and volume and not volume.reachable_from(name, node.labels):
                return f"the pod's claim {key.name} can't be used there"
        others = await self._neighbours(name, pods, promised)
        for pod in pods:
            if reason := pod_rules.unfit_reason(pod, node, others, list(self._caches.nodes)):
                return reason
            others.append(pod.on(name))
        return None

    def new_taint(self, source: str, target: str) -> str | None:
        """Without a pod, only the taints that the source has too are known to be tolerated."""
        old, new = map(self._caches.nodes.named, (source, target))
        added = set(new.spec.taints if new else ()) - set(old.spec.taints if old else ())
        keys = sorted(taint.key for taint in added if taint.effect != "PreferNoSchedule")
        return f"it has the taint {keys[0]}" if keys and new and not new.is_draining else None

    def _is_on(self, member: Member, node: str) -> bool:
        return bool(self._caches.holder_of(names.node_label(node), member.source_handle))

    async def _neighbours(
        self, node: str, pods: Sequence[FullPod], promised: Sequence[FullPod]
    ) -> list[FullPod]:
        """The pods that the scheduler will have to allow for, each where it is going to be."""
        found = {
            pod.uid: pod
            for selector in (Selector(namespace=self._namespace), _on_node(node))
            for pod in await self._pods(selector)
            if not pod.finished and not pod.deleting
        }
        for uid, pod in found.items():
            for move in (
                one for key in pod.claim_keys() for one in self._caches.moves_by_claim[key]
            ):
                if move.status.phase in ("Copying", "Stopping", "HandingOver", "Starting"):
                    found[uid] = pod.on(move.status.target)
        found |= {pod.uid: pod for pod in promised}
        own = {pod.uid for pod in pods}
        return [pod for pod in found.values() if pod.spec.node_name and pod.uid not in own]

    async def _pods(self, selector: Selector) -> list[FullPod]:
        if selector not in self._listed:
            self._listed[selector], _ = await self._kube.list(FullPod, selector)
        return self._listed[selector]

    def _stays(self, chosen: Selection, spec: MoveSpec) -> bool:
        """Whether it is a move between the pools of one node."""
        if spec.node or spec.drain_of:
            return spec.node == chosen.source
        return bool(spec.pool and self._ledger.pool(chosen.source, spec.pool))

    def _candidates(self, source: str, spec: MoveSpec) -> list[str]:
        everyone = sorted(node.name for node in self._caches.nodes if node.name != source)
        return [spec.node] if spec.node else everyone

    def _free_after(self, node: str, members: Sequence[Member]) -> int:
        return self._ledger.free_after(node, needs_of(members))[0]

    def _require_no_other_move(self, items: Sequence[Item], order: str) -> None:
        for item in items:
            claim = isinstance(item.owner, Claim)
            index = self._caches.moves_by_claim if claim else self._caches.moves_by_snapshot
            for other in index[item.owner.key]:
                if other.order != order and other.status.members and not other.ended:
                    raise Busy(f"The {item.noun} {item.name} is in the move {other.name}.")
            # Its generation is known only once its node has reported the end of the last move.
            earlier = item.pool.moving_of(names.name_in(item.handle))
            if earlier and earlier.order != order:
                fix = " If that lasts, run `moorage recover`." * (earlier.phase == "sealed")
                raise Busy(f"An earlier move of {item.name} has not ended on {item.node}.{fix}")

    def _member(self, item: Item, node: str, pool: str, order: str) -> Member:
        name, snapshot = names.name_in(item.handle), not isinstance(item.owner, Claim)
        pool = pool or self._default_pool(item, node)
        # A content's handle can't be changed, so a snapshot keeps the one that it has.
        renamed = f"v1:{pool}:{moves.target_name(name, item.owner.uid, order)}"
        has_room = item.pool.healthy and item.pool.room.largest >= item.size
        return Member(
            name=item.name,
            uid=item.owner.uid,
            holder=item.holder.name,
            snapshot=snapshot,
            source_handle=item.handle,
            generation=item.pool.generation_of(name),
            target_handle=item.handle if snapshot else renamed,
            pool=pool,
            size_bytes=item.size,
            directory=item.pool.filesystem_only,
            by_hashes=not snapshot and not (item.pool.tracks_changes and has_room),
        )

    def _default_pool(self, item: Item, node: str) -> str:
        """Its standby's pool, one of the name that it is in now, or else its class's."""
        if seeded := self._standby_pools(item).get(node):
            return seeded
        storage_class = self._class_of(item)
        if storage_class and not self._ledger.pool(node, item.pool.name):
            with contextlib.suppress(Invalid):
                return parameters.parse(storage_class.parameters).pool
        return item.pool.name

    def _standby_pools(self, item: Item) -> dict[str, str]:
        """By node. A move to one of these starts from the standby."""
        found = self._caches.standbys_of(item.handle)
        return {one.node: one.pool.name for one in found if one.end.whole}

    def _class_of(self, item: Item) -> StorageClass | None:
        return self._caches.class_of(item.owner) if isinstance(item.owner, Claim) else None

    def agent_unfit_reason(self, node: str, feature: str = moves.FEATURE) -> str | None:
        if (report := self._caches.reports.named(node)) is None:
            return "no Moorage agent has reported its pools"
        if feature not in report.status.features:
            return f"its agent is too old for {feature}s"
        return None if report.status.copies else "its agent has no --copy-endpoint (copies.enabled)"

    def class_unfit_reason(
        self, name: str, items: Sequence[Item], members: Sequence[Member]
    ) -> str | None:
        """The reason why the node can't give the volumes what their classes promise."""
        node = self._caches.nodes.named(name)
        for item, member in zip(items, members, strict=True):
            if (found := self._class_of(item)) and node and not found.allows(node.labels):
                return f"the allowedTopologies of class {found.name} leave it out"
            needed = abilities.of_volume(self._caches, item.holder, item.pool)
            if reason := needed.unfit_reason(self._caches, name, member.pool):
                return reason
        return None

    def _storage_unfit_reason(
        self, name: str, items: Sequence[Item], members: Sequence[Member]
    ) -> str | None:
        if reason := self.agent_unfit_reason(name):
            return reason
        for item, member in zip(items, members, strict=True):
            pool = self._ledger.pool(name, member.pool)
            if pool and pool.filesystem_only != member.directory:
                kinds = ("directories", "block devices")[:: 1 if pool.filesystem_only else -1]
                return f"pool {pool.name} holds {kinds[0]}, and {item.name} is in one of {kinds[1]}"
            if pool and member.snapshot and pool.free_devices is not None:
                return f"pool {pool.name} takes no snapshots"
        if reason := self.class_unfit_reason(name, items, members):
            return reason
        shortfall = self._ledger.shortfall(name, needs_of(members))
        if shortfall and any(name in self._standby_pools(item) for item in items):
            return f"{shortfall} beside the standby, which stays until the move is done"
        return shortfall


def _on_node(node: str) -> Selector:
    return Selector(fields=f"spec.nodeName={node}")


def _unfit_without_pods(node: Node) -> str | None:
    """The reason against a node that is cordoned or down, even if it was asked for."""
    reason = scheduler_unfit_reason(None, node)
    down = any(taint.key.startswith("node.kubernetes.io/") for taint in node.spec.taints)
    return reason if node.is_draining or down else None


def no_node(verb: str, items: Sequence[Item], reasons: dict[str, list[str]]) -> NoRoom:
    listing = [f"{first_few(nodes)}: {why}." for why, nodes in reasons.items()]
    more = " And so on." if len(listing) > _MAX_REASONS else ""
    why = " ".join(listing[:_MAX_REASONS]) or "There is no other node."
    return NoRoom(f"No node can {verb} {first_few([one.name for one in items])}. {why}{more}")
