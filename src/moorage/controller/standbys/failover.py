"""Plans a failover: which standbys take their volumes' place, and whether they may."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from moorage.api import names, policies, standbys
from moorage.controller.caches import Caches, StoredStandby
from moorage.controller.moves.planner import MovePlan
from moorage.kube.core import OUT_OF_SERVICE, Node
from moorage.kube.moves import Member
from moorage.kube.objects import Key
from moorage.kube.standbys import StandbyOrder, order_of
from moorage.kube.storage import Claim, PersistentVolume
from moorage.kube.timestamps import age
from moorage.util.errors import Invalid, NotFound, WrongState
from moorage.util.text import duration, first_few


class Protected(NamedTuple):
    """A claim, and the standby that would take its place."""

    claim: Claim
    volume: PersistentVolume
    order: StandbyOrder
    standby: StoredStandby

    @property
    def age(self) -> float | None:
        """None if it keeps to its interval, and infinite if its node has not said."""
        end = self.standby.end
        return None if end.current else age(end.equal_at) if end.equal_at else math.inf


def protected(caches: Caches, key: Key) -> list[Protected]:
    """The claim, and those that share its standby. Raises unless that could be promoted."""
    if (claim := caches.claims.get(key)) is None:
        raise NotFound(f"There is no claim {key.name} in {key.namespace}.")
    volume = caches.volume_of(claim)
    if not volume or not volume.bound_to(claim) or (order := order_of(volume)) is None:
        raise WrongState(f"The claim {key} has no standby.")
    members = []
    for one in filter(None, map(caches.volumes.named, order.together)):
        owner = caches.claims.get(one.spec.claim_ref.key) if one.spec.claim_ref else None
        if owner and one.bound_to(owner) and (own := order_of(one)):
            members.append((owner, one, own))
    for former in (False, True):
        copies = [_whole(caches, own.former * former or own.id) for _, _, own in members]
        if all(copies) and len({one.node for one in copies if one}) == 1:
            return [
                Protected(*one, copy) for one, copy in zip(members, copies, strict=True) if copy
            ]
    lacking = [owner.name for owner, _, own in members if not _whole(caches, own.id)]
    others = len(lacking) < len(members)
    raise WrongState(
        f"The standby of {first_few(lacking)} on {order.node} is incomplete, or is not reported."
        + f" To fail over the others alone, annotate it with {policies.STANDBY}=off." * others
    )


def plan(caches: Caches, namespace: str, claims: Sequence[str], kind: str) -> MovePlan:
    """`kind` is that of a VolumeMove's `spec.failover`."""
    group = protected(caches, Key(namespace, claims[0]))
    if apart := sorted(set(claims) - {one.claim.name for one in group}):
        raise Invalid(f"{claims[0]} and {apart[0]} share no standby, so each has its own failover.")
    source, target = group[0].order.source, group[0].standby.node
    if (node := caches.nodes.named(target)) is None or node.not_ready:
        raise WrongState(f"The standby's node {target} is not Ready.")
    if kind != "forced" and not is_lost(caches, group):
        raise WrongState(may_be_writing(source, caches.nodes.named(source)))
    # The standby's node checks that too, since its report may be out of date.
    oldest = _require_recent(caches.nodes.named(source), group) if kind == "auto" else 0
    return MovePlan(source, target, tuple(_member(one, oldest) for one in group), [], [])


def is_lost(caches: Caches, group: Sequence[Protected]) -> bool:
    """Whether their node is off or deleted, or says itself that it has lost one of them."""
    node = caches.node_of(group[0].volume)
    return node is None or node.is_off or any(has_lost(caches, node, one.volume) for one in group)


def has_lost(caches: Caches, node: Node, volume: PersistentVolume) -> bool:
    if node.not_ready or not caches.reports.named(node.name):
        return False
    handle = volume.spec.csi.volume_handle
    if (found := caches.holder_of(names.node_label(node.name), handle)) is None:
        return True
    pool = found[1]
    # One that only takes no new volumes still has a size.
    return names.name_in(handle) in pool.without_data or not (pool.healthy or pool.total_bytes)


def may_be_writing(name: str, node: Node | None) -> str:
    down = node and node.not_ready
    state = "is NotReady, but may only be cut off" if down else "is Ready"
    return (
        f"{name} {state}, so its pods may still be writing. Once it is off, say so with "
        f"`kubectl taint node {name} {OUT_OF_SERVICE}=nodeshutdown:NoExecute`"
        f"{'' if down else ', and wait until it is NotReady'}. Or use `moorage failover --force`."
    )


def _require_recent(node: Node | None, group: Sequence[Protected]) -> int:
    """Returns the earliest time that will do, in seconds since 1970."""
    down_for = age(node.not_ready.last_transition_time) if node and node.not_ready else 0
    allowed = standbys.MAX_INTERVALS_BEHIND * group[0].order.seconds + standbys.NOT_READY_SECONDS
    for one in group:
        if one.age == math.inf:
            raise WrongState(f"{one.standby.node} has not said how old {one.claim.name}'s is.")
        if one.age is not None and one.age - down_for > allowed:
            raise WrongState(
                f"The standby of {one.claim.name} was {duration(one.age - down_for)} old when its "
                f"node became NotReady, and the limit is {duration(allowed)}."
            )
    return int(max(0, time.time() - down_for - allowed))


def _whole(caches: Caches, order: str) -> StoredStandby | None:
    """It may have been promoted already, by a failover that was given up or that etcd has lost."""
    whole = (one for one in caches.standbys_of(order) if one.end.whole)
    return next(whole, None) or caches.promoted(order)


def _member(one: Protected, equal_since: int) -> Member:
    _, pool, end = one.standby
    assert end.stored
    return Member(
        name=one.claim.name,
        uid=one.claim.uid,
        holder=one.volume.name,
        source_handle=one.volume.spec.csi.volume_handle,
        target_handle=end.stored.id,
        pool=pool.name,
        size_bytes=one.volume.spec.capacity.bytes,
        standby=end.order,
        equal_since=equal_since,
    )
