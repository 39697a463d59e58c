"""Finds the claims of a namespace that want a standby, and which of them must share one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.api import names, policies
from moorage.controller.caches import Caches
from moorage.controller.moves.pods import FullPod
from moorage.controller.moves.selection import is_ephemeral
from moorage.kube.core import Pod
from moorage.kube.standbys import StandbyOrder, order_of
from moorage.kube.storage import Claim, PersistentVolume
from moorage.util.errors import Invalid


class Wanted(NamedTuple):
    volume: PersistentVolume
    claim: Claim | None  # None once it is released. Its standby stays for as long as the volume
    seconds: int
    turned_off: bool = False  # its claim says so. A missing one may only mean that etcd was lost

    @property
    def order(self) -> StandbyOrder | None:
        return order_of(self.volume)


def wanted(caches: Caches, volume: PersistentVolume) -> Wanted:
    """Where the policy is not known for certain, the standby stays as it is."""
    reference, order = volume.spec.claim_ref, order_of(volume)
    claim = caches.claims.get(reference.key) if reference else None
    as_it_is = order.seconds if order else 0
    if claim is None or not volume.bound_to(claim) or claim.deleting:
        return Wanted(volume, None, as_it_is)
    if policies.STANDBY not in claim.annotations and _lacks_class(caches, claim):
        return Wanted(volume, claim, as_it_is)
    try:
        seconds = 0 if is_ephemeral(claim) else policies.standby_seconds(*caches.policies_of(claim))
    except Invalid:
        return Wanted(volume, claim, as_it_is)
    return Wanted(volume, claim, seconds, turned_off=not seconds)


def groups(members: Sequence[Wanted], pods: Iterable[FullPod]) -> list[list[Wanted]]:
    """Those of one node that a pod uses together, or that no pod uses and last were together."""
    by_name = {one.volume.name: one for one in members}
    by_claim = {one.claim.key: one.volume.name for one in members if one.claim}
    links = [[by_claim[key] for key in pod.claim_keys() if key in by_claim] for pod in pods]
    claimed = set(by_claim.values())
    used = {name for link in links for name in link}
    for one in members:
        if one.claim and one.order and one.volume.name not in used:
            links.append([name for name in one.order.together if name in claimed])
    group_of = {name: {name} for name in by_name}
    for link in links:
        by_node = defaultdict[object, set[str]](set)
        for name in link:
            by_node[by_name[name].volume.labels.get(names.NODE_LABEL)] |= group_of[name]
        group_of |= {name: joined for joined in by_node.values() for name in joined}
    distinct = sorted({tuple(sorted(group)) for group in group_of.values()})
    return [[by_name[name] for name in group] for group in distinct]


def users(group: Sequence[Wanted], pods: Iterable[FullPod]) -> list[FullPod]:
    keys = {one.claim.key for one in group if one.claim}
    return [pod for pod in pods if not pod.finished and keys.intersection(pod.claim_keys())]


def left_behind(
    caches: Caches, volumes: Sequence[PersistentVolume], pods: Iterable[Pod]
) -> list[str]:
    """The pods' other claims on the same node, without which they can't run elsewhere."""
    own, label = {one.name for one in volumes}, volumes[0].labels.get(names.NODE_LABEL)
    claims = {key: caches.claims.get(key) for pod in pods for key in pod.claim_keys()}
    return sorted(
        claim.name
        for claim in filter(None, claims.values())
        if (volume := caches.volume_of(claim)) and volume.name not in own
        if volume.labels.get(names.NODE_LABEL) == label and not is_ephemeral(claim)
    )


def _lacks_class(caches: Caches, claim: Claim) -> bool:
    """A class is changed by deleting it and making it again."""
    return bool(claim.class_name) and not caches.classes.named(claim.class_name)
