"""Mends the PVs of volumes whose moves etcd has forgotten, or whose target is gone for good."""

import asyncio
import functools
import time
from collections.abc import Collection, Sequence

from moorage.admin import orphans, repoint, steps
from moorage.admin.cluster_state import ClusterState, StorageObject, handle_of, owner_key
from moorage.admin.orphans import OrphanRow
from moorage.admin.steps import Plan, PlanStep
from moorage.api.moves import UNFENCE, stem
from moorage.api.names import name_in
from moorage.kube.admission import volume_name
from moorage.kube.client import Kube
from moorage.kube.moves import VolumeMove
from moorage.kube.node_storage import NodeStorage, PoolReport
from moorage.kube.objects import Key
from moorage.kube.storage import PersistentVolume
from moorage.kube.volume_swap import Place
from moorage.util.errors import Conflict, MoorageError, WrongState

_ANSWER_SECONDS, _POLL_SECONDS = 30, 0.2


def plan(
    cluster: ClusterState, namespace: str, besides: Collection[str] = ()
) -> tuple[Plan, set[str]]:
    """The plan, and the names of the orphans that it deals with."""
    found, handled = Plan(), set()
    loose = [one for one in orphans.find(cluster) if one.kind == "volume" and not one.released]
    loose = [one for one in loose if one.name not in besides]
    under_way = {move.order for move in cluster.moves if move.status.phase != "Failed"}
    for volume in sorted(cluster.own_volumes(), key=lambda one: one.name):
        name, pool = name_in(handle_of(volume)), cluster.locate(volume).report
        moving = pool.moving_of(name) if pool else None
        sealed = moving and moving.phase == "sealed" and moving.order not in under_way
        if namespace not in ("", owner_key(volume).namespace) or (pool and not sealed):
            continue
        later = [one for one in loose if _is_later_copy(one, volume)]
        handled |= {one.name for one in later}
        try:
            if later:
                found.steps.append(_following(cluster, volume, later))
            elif moving and volume.annotations.get(UNFENCE) != moving.order:
                found.steps.append(asking_target(cluster, owner_key(volume), name, moving.peer))
                found.steps.append(_unfencing(cluster, volume, moving.order, moving.peer))
        except MoorageError as error:
            found.refusals.append(str(error))
    return found, handled


def without_target(cluster: ClusterState, node: str) -> tuple[list[PlanStep], set[str]]:
    """The steps back to the volumes that were handed to a lost node, and their PVs' UIDs."""
    found, spared = [], set()
    for move in cluster.moves:
        if move.status.target == node and not move.ended:
            description = f"Give up the move {move.key}."
            found.append(PlanStep(description, functools.partial(_give_up, cluster.kube, move)))
    by_stem = {stem(name_in(handle_of(volume))): volume for volume in cluster.own_volumes()}
    for source, pool in cluster.pools():
        for end in (one for one in pool.moving if (one.phase, one.peer) == ("sealed", node)):
            volume = by_stem.get(stem(end.name))
            if volume is None or has_successor(cluster, end.name):
                continue
            if name_in(handle_of(volume)) != end.name:
                found.append(_going_back(cluster, volume, source, pool, end.name))
            found.append(_unfencing(cluster, volume, end.order, node))
            spared.add(volume.uid)
    return found, spared


def require_not_moved_on(cluster: ClusterState, chosen: Sequence[StorageObject]) -> None:
    """Refuse to give up a PV whose volume was moved elsewhere, though the cluster has lost that."""
    loose = [one for one in orphans.find(cluster) if one.kind == "volume" and not one.released]
    for volume in (one for one in chosen if isinstance(one, PersistentVolume)):
        for copy in (one for one in loose if _is_later_copy(one, volume)):
            raise WrongState(
                f"Nothing was changed, because {owner_key(volume)} was moved to {copy.node}. "
                "Run `moorage recover` to use it there."
            )


def has_successor(cluster: ClusterState, name: str) -> bool:
    """Whether some pool has a later copy of this sealed volume."""
    generations = {
        other: pool.generation_of(other)
        for _, pool in cluster.pools()
        for other in pool.volumes
        if stem(other) == stem(name) and not _is_unfinished(pool, other)
    }
    return any(generation > generations.get(name, 0) for generation in generations.values())


def asking_target(cluster: ClusterState, claim: Key, name: str, target: str) -> PlanStep:
    """The step that must come before a sealed volume is released. Raises if it would fail."""
    refusal = WrongState(
        f"{claim} is not recovered, because a move handed {name} over to {target}, which may "
        f"have newer data. Bring that node back, and run this again. If it is gone for good, "
        f"run `moorage forget-node {target}`."
    )

    def lacks_it(report: NodeStorage | None) -> bool:
        pools = report.status.pools if report else ()
        others = {other for pool in pools for other in pool.volumes} - {name}
        readable = bool(pools) and all(pool.healthy for pool in pools)
        return readable and stem(name) not in map(stem, others)

    async def ask() -> None:
        # A restored etcd has an old report. One that is made anew can only be a live agent's.
        if old := await cluster.kube.get(NodeStorage, Key("", target)):
            await cluster.kube.delete(old)
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not lacks_it(await cluster.kube.get(NodeStorage, Key("", target))):
            if time.monotonic() > deadline:
                raise refusal
            await asyncio.sleep(_POLL_SECONDS)

    known = cluster.reports.named(target) if cluster.nodes.named(target) else None
    if not lacks_it(known) or has_successor(cluster, name):
        raise refusal
    return PlanStep(f"Have {target} report afresh that it has no copy of {claim}.", ask)


def _is_unfinished(pool: PoolReport, name: str) -> bool:
    moving = pool.moving_of(name)
    return bool(moving and moving.phase in ("receiving", "abandoned"))


def _is_later_copy(orphan: OrphanRow, volume: PersistentVolume) -> bool:
    name, claim = name_in(handle_of(volume)), volume.spec.claim_ref
    family = stem(name), volume_name(claim.uid if claim else "")
    was_moved, spare = orphan.name != stem(orphan.name), orphan.sealed_by or orphan.superseded
    return was_moved and orphan.name != name and stem(orphan.name) in family and not spare


def _following(cluster: ClusterState, volume: PersistentVolume, later: list[OrphanRow]) -> PlanStep:
    key, copy = owner_key(volume), later[0]
    if len(later) > 1:
        places = " and ".join(f"{one.name} on {one.node}" for one in later)
        raise Conflict(
            f"{key} was moved, and {places} could each be its volume. Delete the wrong one with "
            "`moorage orphans delete`, or look into it with `moorage orphans adopt --as`."
        )
    place = Place(copy.node, copy.id, copy.size_bytes, copy.storage_id)
    description = (
        f"Point {key} (PV {volume.name}) at {copy.name} on {copy.node}, where it was moved."
    )
    return PlanStep(description, functools.partial(repoint.replace_volume, cluster, volume, place))


def _going_back(
    cluster: ClusterState, volume: PersistentVolume, node: str, pool: PoolReport, name: str
) -> PlanStep:
    if (old := next((one for one in pool.orphans if name_in(one.id) == name), None)) is None:
        raise WrongState(f"{node} has yet to report the old copy {name}. Run this again.")
    description = (
        f"Point {owner_key(volume)} back at {name} on {node}, as it was when it was handed over."
    )
    place = Place(node, old.id, old.size_bytes, old.storage_id)
    holds = "It is the copy from before its move, and lacks whatever was written after that."
    take = functools.partial(repoint.replace_volume, cluster, volume, place, holds=holds)
    return PlanStep(description, take)


async def _give_up(kube: Kube, move: VolumeMove) -> None:
    await kube.delete(move)
    await steps.patch(kube, move, {"metadata": {"finalizers": None}})


def _unfencing(
    cluster: ClusterState, volume: PersistentVolume, order: str, target: str
) -> PlanStep:
    async def annotate() -> None:
        if found := await cluster.kube.get(
            PersistentVolume, volume.key
        ):  # it may have been replaced
            await steps.annotate(cluster.kube, found, {UNFENCE: order}, {})

    return PlanStep(
        f"Let {owner_key(volume)} be mounted again, since {target} hasn't got it.", annotate
    )
