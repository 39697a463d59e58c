"""The steps of a rollback. The node does the work; these order it, and stop the pods."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.admin import liveness, orphan_objects, steps
from moorage.admin.cluster_state import ClusterState, node_label, owner_key
from moorage.admin.moves.request import NO_ORDER, Mover
from moorage.admin.rollback import choice
from moorage.admin.steps import Plan, PlanStep
from moorage.api import names, rollback
from moorage.api.rollback import Member, Order, Status
from moorage.controller.moves.planner import MovePlanner
from moorage.controller.placement.planner import Planner
from moorage.kube.client import ApiError
from moorage.kube.core import Pod
from moorage.kube.node_storage import NodeStorage
from moorage.kube.objects import Key
from moorage.kube.snapshots import Content, Snapshot
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import Conflict, Invalid, Unavailable, WrongState

_POLL_SECONDS = 0.2
_ANSWER_SECONDS = 120  # for the node to fence the volumes, and for a budget to allow an eviction
_STOP_THEM = "Scale its workload to zero, or relax the budget, and run this again."


@dataclass(frozen=True)
class Request:
    namespace: str
    claims: Sequence[str]
    snapshots: Sequence[str]
    keep: bool
    wait: bool
    cancel: bool


async def plan(cluster: ClusterState, request: Request, say: Callable[[str], None]) -> Plan:
    """`say` is given the node's progress."""
    volumes = choice.volumes(cluster, request.namespace, request.claims)
    node, earlier = choice.node_of(cluster, volumes), _earlier(cluster, volumes)
    if request.cancel:
        return _Steps(cluster, node, *earlier, say).cancelling() if earlier else Plan()
    if not request.snapshots:
        raise Invalid("Give --to, with a snapshot or a group snapshot. See `moorage snapshots`.")
    snapshots = choice.snapshots(cluster, request.namespace, list(volumes), request.snapshots)
    if earlier and (left := _Steps(cluster, node, *earlier, say)).status.phase == "Done":
        asked = {(claim, one.name) for claim, one in zip(volumes, snapshots, strict=True)}
        if asked == {(one.claim, one.snapshot) for one in earlier[1].members}:
            return left.finishing()
        return left.finishing() + Plan(refusals=["This rollback was not ordered. Run it again."])
    await _require_agent(cluster, node)
    for name in volumes:
        for move in cluster.moves_by_claim[Key(request.namespace, name)]:
            if not move.ended:
                raise Conflict(f"The claim {name} is in the move {move.name}. Let that end first.")
    kept = choice.kept_names(cluster, request.namespace, volumes) if request.keep else {}
    members = tuple(
        choice.member(cluster, volume, claim, snapshot, kept.get(claim, ""))
        for (claim, volume), snapshot in zip(volumes.items(), snapshots, strict=True)
    )
    order = Order(id=secrets.token_hex(8), namespace=request.namespace, members=members)
    holder = next(iter(volumes.values()))
    if earlier:
        if _aims(earlier[1]) != _aims(order):
            claims = " ".join(f"pvc/{one.claim}" for one in earlier[1].members)
            raise Conflict(
                f"Another rollback of {claims} is under way. Repeat its command, or run "
                f"`moorage rollback {claims} --cancel`."
            )
        holder, order = earlier
    fetching = Plan()
    for spec in choice.moves_needed(cluster, zip(volumes.values(), snapshots, strict=True)):
        planner = MovePlanner(cluster.kube, Planner(cluster), request.namespace)
        if found := await planner.plan(spec, NO_ORDER):
            fetching.steps.append(Mover(cluster.kube, say).making(request.namespace, spec, found))
    rolling = _Steps(cluster, node, holder, order, say)
    return fetching + await rolling.rolling_back(snapshots, request.wait)


def _aims(order: Order) -> object:
    return order.cancel, {(one.claim, one.snapshot, bool(one.keep_as)) for one in order.members}


def _earlier(
    cluster: ClusterState, volumes: dict[str, PersistentVolume]
) -> tuple[PersistentVolume, Order] | None:
    """An order for any of the volumes that has not been cleared away, and the PV that holds it."""
    wanted = {(volume.spec.csi.volume_handle, owner_key(volume)) for volume in volumes.values()}
    label = node_label(next(iter(volumes.values())))
    for holder in (one for one in cluster.own_volumes() if node_label(one) == label):
        order = rollback.order_in(holder.annotations)
        if not order or rollback.status_in(holder.annotations, order).phase == "Cancelled":
            continue
        if wanted & {(one.volume_handle, Key(order.namespace, one.claim)) for one in order.members}:
            return holder, order
    return None


async def _require_agent(cluster: ClusterState, node: str) -> None:
    report = cluster.reports.named(node)
    if reason := (await liveness.stopped_agents(cluster)).get(node):
        raise Unavailable(f"Node {node} can't roll anything back now. {reason}")
    if report and rollback.FEATURE not in report.status.features:
        raise WrongState(f"The agent on {node} is too old to roll back. Upgrade Moorage's chart.")


class _Steps:
    def __init__(
        self,
        cluster: ClusterState,
        node: str,
        holder: PersistentVolume,
        order: Order,
        say: Callable[[str], None],
    ) -> None:
        self._cluster, self._kube, self._node = cluster, cluster.kube, node
        self._holder, self._order, self._say = holder, order, say
        self._claims = ", ".join(one.claim for one in order.members)
        self.status = rollback.status_in(holder.annotations, order)

    async def rolling_back(self, snapshots: Sequence[Snapshot], wait: bool) -> Plan:
        pods = await self._pods()
        for pod in pods:
            if refusal := await self._evict(pod, dry_run=True):
                raise WrongState(refusal)
        members = self._order.members
        taken = {one.name: one for one in snapshots}
        lines = [
            f"Keep new pods from mounting {self._claims}, on {self._node}.",
            *map(_eviction, pods),
            *map(_keeping, members),
            *(_going_back(one.claim, taken[one.snapshot]) for one in members),
        ]
        if not wait and members[0].keep_as:
            lines.append("Return at once. Run this again later, to name the kept snapshots.")

        async def take() -> None:
            await self._start()
            if wait or self.status.ended:
                await self._finish()

        return Plan([PlanStep(lines[0], take, lines[1:])])

    def finishing(self) -> Plan:
        snapshots = ", ".join(one.snapshot for one in self._order.members)
        lines = [f"An earlier rollback of {self._claims} to {snapshots} is done already."]
        for one in (one for one in self._order.members if one.keep_as):
            lines.append(f"Make the snapshot {one.keep_as} of what {one.claim} held before it.")
        lines.append("Clear its order away, and roll nothing back. Run this again for a new one.")
        return Plan([PlanStep(lines[0], self._finish, lines[1:])])

    def cancelling(self) -> Plan:
        if self.status.phase == "Done":
            return self.finishing()

        async def take() -> None:
            await self._write(replace(self._order, cancel=True))
            await self._wait(lambda status: status.ended, _ANSWER_SECONDS)
            await self._clear_away()
            if self.status.phase == "Done":
                raise WrongState("The rollback had started, so it was finished instead.")

        return Plan([PlanStep(f"Cancel the rollback of {self._claims}.", take)])

    async def _start(self) -> None:
        """Order it, and then evict. If either fails, the order is withdrawn."""
        await self._write(self._order)
        try:
            await self._wait(lambda status: status.phase != "Pending", _ANSWER_SECONDS)
            deadline = time.monotonic() + _ANSWER_SECONDS
            # Listed again, since one may have started before the fence.
            for pod in await self._pods():
                while not (await self._read()).ended and (refusal := await self._evict(pod)):
                    if time.monotonic() > deadline:
                        raise WrongState(refusal)
                    await asyncio.sleep(1)
        except (Exception, asyncio.CancelledError):
            with contextlib.suppress(ApiError, WrongState):
                await self._read()  # which fails if another's order has taken its place
                await self._write(replace(self._order, cancel=True))
            raise

    async def _finish(self) -> None:
        await self._wait(lambda status: status.ended)
        await self._clear_away()
        if self.status.phase != "Done":
            raise WrongState(f"Nothing was rolled back. {self.status.message}")

    async def _clear_away(self) -> None:
        for member in self._order.members:
            if member.keep_as and (handle := self.status.kept.get(member.volume_handle)):
                await self._name_kept(member, handle)
        if self.status.phase == "Done" and (report := self._cluster.reports.named(self._node)):
            await steps.wait_for(self._kube, report, self._has_next_generation)
        await steps.annotate(
            self._kube, self._holder, {rollback.ORDER: None, rollback.STATUS: None}, {}
        )

    def _has_next_generation(self, report: NodeStorage) -> bool:
        """Until it has, another rollback would be refused as out of date."""
        return all(
            pool.generation_of(name) > member.generation
            for member in self._order.members
            for pool in report.status.pools
            if (name := names.name_in(member.volume_handle)) in pool.volumes
        )

    async def _name_kept(self, member: Member, handle: str) -> None:
        owner = Key(self._order.namespace, member.keep_as)
        volume = self._cluster.volume_of(
            self._cluster.claims.get(owner._replace(name=member.claim))
        )
        mode = (volume or self._holder).spec.volume_mode
        content = orphan_objects.content_for(handle, self._node, mode, owner._asdict(), "Delete")
        source = {"volumeSnapshotContentName": (name := content["metadata"]["name"])}
        snapshot = await self._kube.get(Snapshot, owner)
        if snapshot and snapshot.spec.source.volume_snapshot_content_name != name:
            self._say(f"The name {owner} is taken, so `moorage orphans` lists what was kept.")
            return
        if await self._kube.get(Content, Key("", name)) is None:
            await self._kube.create(Content, content)
        metadata = {**owner._asdict(), "annotations": {rollback.KEPT_FROM: member.claim}}
        body = {"metadata": metadata, "spec": {"source": source}}
        snapshot = snapshot or await self._kube.create(Snapshot, body)
        # Until they are bound, deleting the snapshot would leave the content and its data behind.
        await steps.wait_for(
            self._kube, snapshot, lambda now: now.status.bound_volume_snapshot_content_name
        )

    async def _pods(self) -> list[Pod]:
        users = await self._cluster.scheduled_pods(namespace := self._order.namespace)
        keys = (Key(namespace, one.claim) for one in self._order.members)
        found = {pod.name: pod for key in keys for pod in users[key]}
        live = (pod for pod in found.values() if not pod.finished)
        return sorted((pod for pod in live if not pod.deleting), key=lambda pod: pod.name)

    async def _evict(self, pod: Pod, *, dry_run: bool = False) -> str:
        """The reason that the pod's budget gives against it, or nothing."""
        try:
            await self._kube.evict(pod, dry_run=dry_run)
        except ApiError as error:
            if error.code == 429:
                return f"A PodDisruptionBudget keeps the pod {pod.name} running. {_STOP_THEM}"
            if not error.outdated:
                raise
        return ""

    async def _write(self, order: Order) -> None:
        await steps.annotate(self._kube, self._holder, {rollback.ORDER: rollback.encode(order)}, {})

    async def _read(self) -> Status:
        found = await self._kube.get(PersistentVolume, self._holder.key)
        order = found and rollback.order_in(found.annotations)
        if not found or not order or order.id != self._order.id:
            raise WrongState(
                f"The order is gone from the PV {self._holder.name}, so its node cancels the "
                "rollback, or finishes it if it has started. `moorage orphans` lists what it kept."
            )
        before, self.status = self.status, rollback.status_in(found.annotations, order)
        if self.status.message != before.message and not self.status.ended:
            self._say(self.status.message)
        return self.status

    async def _wait(
        self, condition: Callable[[Status], bool], seconds: float | None = None
    ) -> None:
        try:
            async with asyncio.timeout(seconds):
                while not condition(await self._read()):
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise Unavailable(
                f"The agent on {self._node} has not answered, and is told to cancel the rollback. "
                "See `moorage doctor`."
            ) from None


def _eviction(pod: Pod) -> str:
    if any(owner.controller for owner in pod.metadata.owner_references):
        return f"Evict the pod {pod.name}."
    return f"Evict the pod {pod.name}, which nothing will make again."


def _going_back(claim: str, snapshot: Snapshot) -> str:
    foreign = f"the claim {snapshot.origin} at " if snapshot.origin not in ("", claim) else ""
    time = snapshot.status.creation_time or "an unknown time"
    return f"Roll {claim} back to the snapshot {snapshot.name}, of {foreign}{time}."


def _keeping(member: Member) -> str:
    if member.keep_as:
        return f"Keep what {member.claim} holds now as the snapshot {member.keep_as}."
    return f"Destroy what {member.claim} holds now."
