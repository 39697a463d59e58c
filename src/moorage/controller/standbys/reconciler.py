"""Keeps each PV's standby order in step with its claim's policy, its pods and the nodes."""

import asyncio
import time
from collections.abc import Sequence

from moorage.api import imports, names, policies, standbys
from moorage.api.moves import stem
from moorage.controller.moves.pods import FullPod
from moorage.controller.placement.planner import Planner
from moorage.controller.standbys import grouping
from moorage.controller.standbys.grouping import Wanted
from moorage.controller.standbys.planner import Orders, StandbyPlanner, together, write
from moorage.kube import standbys as orders
from moorage.kube.client import ApiError, Kube
from moorage.kube.core import Node, Pod
from moorage.kube.events import Recorder
from moorage.kube.moves import VolumeMove
from moorage.kube.node_storage import NodeStorage
from moorage.kube.objects import Object
from moorage.kube.queue import WorkQueue
from moorage.kube.standbys import StandbyOrder
from moorage.kube.storage import Claim, PersistentVolume
from moorage.util import metrics
from moorage.util.errors import Busy, Invalid, MoorageError
from moorage.util.text import first_few

# How long a standby stays on a node that is cordoned, and on one that is NotReady or has lost it.
CORDON_SECONDS, DOWN_SECONDS = 30, 300

_GATHER_SECONDS, _RETRY_SECONDS = 0.3, 10


class StandbyReconciler:
    """Its keys are namespaces, since a namespace's pods say which claims go together."""

    def __init__(self, kube: Kube, events: Recorder, planner: Planner) -> None:
        self.queue = WorkQueue("standby-orders", self._reconcile)
        self._kube, self._events, self._planner = kube, events, planner
        caches = self._caches = planner.caches
        self._planning = asyncio.Lock()  # so that each plan sees those before it
        self._unfit_since: dict[str, float] = {}  # by node
        self._unplaced: dict[str, int] = {}  # by namespace
        self._by_namespace = caches.volumes.index(
            lambda one: (
                [one.spec.claim_ref.namespace] if caches.is_own(one) and one.spec.claim_ref else []
            )
        )
        self._by_node = caches.volumes.index(
            lambda one: [order.node, order.source] if (order := orders.order_of(one)) else []
        )
        metrics.STANDBYS_UNPLACED.set_function(lambda: sum(self._unplaced.values()))
        caches.volumes.on_object(self._consider)
        caches.claims.on_change(self._claim_changed)
        caches.classes.on_change(self._class_changed)
        caches.pods.on_change(self._pod_changed)
        caches.moves.on_object(self._move_changed)
        caches.nodes.on_change(self._node_changed)
        caches.reports.on_change(self._report_changed)

    def _consider(self, volume: PersistentVolume | None) -> None:
        if volume and self._caches.is_own(volume) and (claim := volume.spec.claim_ref):
            ordered = standbys.ORDER in volume.annotations
            if ordered or grouping.wanted(self._caches, volume).seconds or self._is_marked(volume):
                self.queue.add_after(claim.namespace, _GATHER_SECONDS)

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        self._check_policies(old, new)
        if claim := new or old:
            self._consider(self._caches.volume_of(claim))
            if claim.key.namespace in self._unplaced:
                self.queue.add_after(claim.key.namespace, _GATHER_SECONDS)

    def _class_changed(self, old: Object | None, new: Object | None) -> None:
        self._check_policies(old, new)
        for volume in self._caches.volumes:
            self._consider(volume)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for key in new.claim_keys() if new and not old else ():
            self._consider(self._caches.volume_of(self._caches.claims.get(key)))

    def _move_changed(self, move: VolumeMove) -> None:
        for key in move.claim_keys() if move.ended else ():
            self._consider(self._caches.volume_of(self._caches.claims.get(key)))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and _state(old) != _state(new):
            self._unfit_since.pop(node.name, None)
            self._consider_node(node.name)

    def _report_changed(self, old: NodeStorage | None, new: NodeStorage | None) -> None:
        if (report := new or old) and (before := _ends(old)) != (after := _ends(new)):
            self._consider_node(report.name)
            for name in {name for name, _ in before ^ after}:
                for first in imports.names_for(stem(name)):
                    self._consider(self._caches.volumes.named(first))

    def _consider_node(self, name: str) -> None:
        for volume in self._by_node[name]:
            self._consider(volume)
        for namespace in self._unplaced:
            self.queue.add_after(namespace, _GATHER_SECONDS)

    def _check_policies(self, old: Object | None, new: Object | None) -> None:
        readers = {
            policies.STANDBY: policies.standby_seconds,
            policies.FAILOVER: policies.fails_over,
        }
        for key, read in readers.items():
            if new and new.annotations.get(key) != (old and old.annotations.get(key)):
                try:
                    read(new.annotations)
                except Invalid as error:
                    self._events.warning(new, "InvalidPolicy", str(error))

    async def _reconcile(self, namespace: str) -> float | None:
        volumes = [one for one in self._by_namespace[namespace] if not orders.is_newer(one)]
        everything = [grouping.wanted(self._caches, one) for one in volumes if not one.deleting]
        for one in (one for one in everything if one.turned_off):
            await self._write(one.volume, orders.OFF if self._is_marked(one.volume) else None)
            if one.claim and one.order:
                self._announce_removal(one.claim, one.order)
        planner, unplaced, again = StandbyPlanner(self._kube, self._planner, namespace), 0, []
        members = [one for one in everything if one.seconds]
        pods = (
            [pod for pod in await planner.namespace_pods() if not pod.finished] if members else []
        )
        for group in grouping.groups(members, pods):
            self._warn_of_others(group, pods)
            try:
                again.append(await self._order(planner, group))
            except ApiError:
                raise
            except MoorageError as error:
                unplaced += len(group)
                again.append(_RETRY_SECONDS)
                for claim in filter(None, (one.claim for one in group)):
                    if not isinstance(error, Busy):
                        self._events.warning(claim, "StandbyNotPlaced", str(error))
        self._unplaced.pop(namespace, None)
        self._unplaced |= {namespace: unplaced} if unplaced else {}
        return min(filter(None, again), default=None)

    async def _order(self, planner: StandbyPlanner, group: Sequence[Wanted]) -> float | None:
        """Write the group's orders. Returns when to look again."""
        olds = {one.volume.name: old for one in group if (old := planner.existing(one))}
        usable = {name: old for name, old in olds.items() if old.node != old.source}
        nodes = {old.node for old in usable.values()}
        settled = len(usable) == len(group) and len(nodes) == 1
        for node in nodes:  # those that have a standby keep it fresh, whatever becomes of the rest
            there = {name: old for name, old in usable.items() if old.node == node}
            part = [one for one in group if one.volume.name in there]
            await self._write_all(part, together(part, there))
        left = {node: self._patience(node, list(usable.values())) for node in nodes}
        leaving = [node for node, seconds in left.items() if seconds is not None and seconds <= 0]
        if settled and (not leaving or not group[0].claim):
            return None if leaving else left[nodes.pop()]
        if any(one.claim and self._is_moving(one.claim) for one in group):
            return _RETRY_SECONDS
        async with self._planning:
            placed = await planner.place(group, leaving)
            await self._write_all(group, placed)
        for one in group:
            order, old = placed[one.volume.name], olds.get(one.volume.name)
            if one.claim and (old is None or old.id != order.id):
                message = f"Its standby is being made on {order.node}."
                self._events.normal(one.claim, "StandbyPlaced", message)
        return None

    def _patience(self, name: str, held: Sequence[StandbyOrder]) -> float | None:
        """The seconds until standbys leave this node, or None if all is well there."""
        if (node := self._caches.nodes.named(name)) is None or node.is_off:
            return 0
        pools = (self._pool_of(order) for order in held if order.node == name)
        if node.is_draining and not node.not_ready:
            wait, cause = CORDON_SECONDS, name
        elif node.not_ready:
            wait, cause = DOWN_SECONDS, name
        elif sick := [pool for pool, healthy in pools if not healthy]:
            wait, cause = DOWN_SECONDS, f"{name}/{sick[0]}"
        else:
            return None
        return self._unfit_since.setdefault(cause, time.monotonic()) + wait - time.monotonic()

    def _pool_of(self, order: StandbyOrder) -> tuple[str, bool]:
        stored = next(iter(self._caches.standbys_of(order.id)), None)
        name = stored.pool.name if stored else names.pool_in(order.handle)
        pool = self._planner.ledger.pool(order.node, name)
        if healthy := bool(pool and pool.healthy):
            self._unfit_since.pop(f"{order.node}/{name}", None)
        return name, healthy

    def _is_moving(self, claim: Claim) -> bool:
        return any(not move.ended for move in self._caches.moves_by_claim[claim.key])

    def _is_marked(self, volume: PersistentVolume) -> bool:
        handle = volume.spec.csi.volume_handle
        found = self._caches.holder_of(volume.labels.get(names.NODE_LABEL, ""), handle)
        end = found[1].standby_of(names.name_in(handle)) if found else None
        return bool(end and end.role == "source")

    def _announce_removal(self, claim: Claim, order: StandbyOrder) -> None:
        """A class that is made again easily loses its annotation, and nobody meant that."""
        message = f"Its standby on {order.node} is being removed"
        if any(policies.STANDBY in one for one in self._caches.policies_of(claim)):
            self._events.normal(claim, "StandbyRemoved", f"{message}, as it was turned off.")
        else:
            cause = f"neither it nor its class has the annotation {policies.STANDBY} any more"
            self._events.warning(claim, "StandbyRemoved", f"{message}, because {cause}.")

    def _warn_of_others(self, group: Sequence[Wanted], pods: Sequence[FullPod]) -> None:
        volumes, users = [one.volume for one in group], grouping.users(group, pods)
        if others := grouping.left_behind(self._caches, volumes, users):
            message = (
                f"Its pod also needs {first_few(others)}, with no standby, so it could not run "
                f"after a failover. Give each the annotation {policies.STANDBY}."
            )
            for claim in filter(None, (one.claim for one in group)):
                self._events.warning(claim, "StandbyIncomplete", message)

    async def _write_all(self, group: Sequence[Wanted], placed: Orders) -> None:
        for one in group:
            order = placed[one.volume.name]
            await self._write(one.volume, order.encode(), order.node)

    async def _write(self, known: PersistentVolume, text: str | None, node: str = "") -> None:
        volume = self._caches.volumes.get(known.key)
        if volume and volume.uid == known.uid:
            await self._caches.volumes.catch_up(await write(self._kube, volume, text, node))


def _state(node: Node | None) -> object:
    return node and (node.is_draining, bool(node.not_ready), node.is_off)


def _ends(report: NodeStorage | None) -> set[tuple[str, object]]:
    """What of a report matters to standbys."""
    pools = report.status.pools if report else ()
    ends: set[tuple[str, object]] = {
        (end.name, (end.order, end.role)) for pool in pools for end in pool.standbys
    }
    return ends | {("", (pool.name, pool.healthy, pool.tracks_changes)) for pool in pools}
