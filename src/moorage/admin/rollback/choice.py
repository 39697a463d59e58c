"""Finds the volumes and the snapshots that an admin named, and checks that they go together."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from moorage.admin import lookup
from moorage.admin.cluster_state import ClusterState, handle_of
from moorage.api import names, rollback
from moorage.api.capacity import MAX_TOGETHER
from moorage.kube.client import MAX_NAME
from moorage.kube.group_snapshots import group_of
from moorage.kube.moves import MoveSpec
from moorage.kube.objects import Key
from moorage.kube.snapshots import GIVEN_UP_MESSAGE, Content, Snapshot
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import Invalid, NotFound, WrongState
from moorage.util.quantity import exact_size

_GROUP = ("group", "vgs", "volumegroupsnapshot")
_RESTORE = "Restore it into a new claim."


def volumes(
    cluster: ClusterState, namespace: str, given: Sequence[str]
) -> dict[str, PersistentVolume]:
    """The PVs of the claims, by the claims' names."""
    if len(given) > MAX_TOGETHER:
        raise Invalid(f"{MAX_TOGETHER} claims can go back together, not {len(given)}.")
    found = {}
    for text in given:
        kind, name = lookup.kind_and_name(text)
        if kind not in ("", *lookup.CLAIM):
            raise Invalid(f"{text!r} is no claim. Write pvc/NAME.")
        if name in found:
            raise Invalid(f"The claim {name} is named twice. Name each once.")
        if (claim := cluster.claims.get(key := Key(namespace, name))) is None:
            raise lookup.not_found("claim", key, (one.key for one in cluster.claims))
        volume = cluster.volume_of(claim)
        if not volume or not volume.bound_to(claim) or not cluster.is_own(volume):
            raise WrongState(f"The claim {name} is not bound to a volume of Moorage's.")
        if claim.deleting or any(one.kind == "Pod" for one in claim.metadata.owner_references):
            raise WrongState(f"The claim {name} would be deleted once its pod has stopped.")
        found[name] = volume
    return found


def node_of(cluster: ClusterState, claims: dict[str, PersistentVolume]) -> str:
    nodes = {name: cluster.locate(volume).node for name, volume in claims.items()}
    if len(set(nodes.values())) > 1:
        places = ", ".join(f"{name} is on {node}" for name, node in nodes.items())
        raise Invalid(f"Only one node's claims go back together, and {places}.")
    return next(iter(nodes.values()))


def snapshots(
    cluster: ClusterState, namespace: str, claims: Sequence[str], given: Sequence[str]
) -> list[Snapshot]:
    """Each claim's snapshot, from one group snapshot or from as many snapshots as claims."""
    found = [_snapshot_or_group(cluster, namespace, text) for text in given]
    if len(found) == 1 and isinstance(members := found[0], dict):
        if members.keys() != set(claims):
            listing = " ".join(f"pvc/{claim}" for claim in sorted(members))
            raise Invalid(
                f"The group snapshot {given[0]} is of {listing}. Name just those, or give --to "
                "a snapshot of its own for each claim."
            )
        return [members[claim] for claim in claims]
    alone = [one for one in found if isinstance(one, Snapshot)]
    if len(alone) != len(found) or len(alone) != len(claims):
        raise Invalid("Give --to one group snapshot, or one snapshot for each claim, in order.")
    for claim, snapshot in zip(claims, alone, strict=True):
        if (origin := snapshot.origin) in set(claims) - {claim}:
            raise Invalid(
                f"The snapshot {snapshot.name} is of {origin}, and would go to {claim}. "
                "Give the snapshots in the order of their claims."
            )
    return alone


def member(
    cluster: ClusterState, volume: PersistentVolume, claim: str, snapshot: Snapshot, keep_as: str
) -> rollback.Member:
    content, place = _content(cluster, snapshot), cluster.locate(volume)
    what = f"The snapshot {snapshot.name}"
    if place.report is None or not place.report.healthy:
        raise WrongState(f"The pool of the claim {claim} is not healthy. See `moorage status`.")
    if (mode := content.spec.source_volume_mode) not in ("", volume.spec.volume_mode):
        raise Invalid(f"{what} is of a {mode} volume, and the claim {claim} is not. {_RESTORE}")
    if content.status.restore_size > volume.spec.capacity.bytes:
        size = exact_size(content.status.restore_size)
        raise Invalid(f"{what} needs {size}. Resize the claim {claim} to that first.")
    handle = volume.spec.csi.volume_handle
    generation = place.report.generation_of(names.name_in(handle))
    return rollback.Member(
        claim=claim,
        volume_handle=handle,
        generation=generation,
        snapshot=snapshot.name,
        snapshot_handle=content.status.snapshot_handle,
        keep_as=keep_as,
    )


def moves_needed(
    cluster: ClusterState, pairs: Iterable[tuple[PersistentVolume, Snapshot]]
) -> list[MoveSpec]:
    """The moves that bring the snapshots into their claims' pools, as after a claim's own move."""
    wanted = defaultdict(list)
    for volume, snapshot in pairs:
        place, theirs = cluster.locate(volume), cluster.locate(_content(cluster, snapshot))
        if theirs[:2] != place[:2]:
            wanted[theirs.node, place.node, place.pool].append(snapshot.name)
    return [MoveSpec((), tuple(some), node, pool) for (_, node, pool), some in wanted.items()]


def _snapshot_or_group(
    cluster: ClusterState, namespace: str, text: str
) -> Snapshot | dict[str, Snapshot]:
    kind, name = lookup.kind_and_name(text)
    if kind not in ("", *lookup.SNAPSHOT, *_GROUP):
        raise Invalid(
            f"{text!r} is no snapshot of the namespace {namespace}. "
            "Write NAME, snapshot/NAME or group/NAME."
        )
    key = Key(namespace, name)
    alone = None if kind in _GROUP else cluster.snapshots.get(key)
    groups = [(group.key, one) for one in cluster.snapshots if (group := group_of(one))]
    members = {
        one.spec.source.persistent_volume_claim_name: one
        for group, one in groups
        if group == key and kind not in lookup.SNAPSHOT
    }
    if alone and members:
        raise Invalid(f"Two things are named {name}. Write snapshot/{name} or group/{name}.")
    if found := alone or members:
        return found
    known = [*(one.key for one in cluster.snapshots), *(group for group, _ in groups)]
    close = lookup.suggestion(name, (one.name for one in known if one.namespace == namespace))
    raise NotFound(
        f"The claims' namespace, {namespace}, has no snapshot or finished group snapshot {name}."
        f"{close if close != f' Did you mean {name}?' else ''}"
    )


def _content(cluster: ClusterState, snapshot: Snapshot) -> Content:
    what = f"The snapshot {snapshot.name}"
    content = cluster.contents.named(snapshot.status.bound_volume_snapshot_content_name)
    if snapshot.deleting:
        raise WrongState(f"{what} is being deleted.")
    if content and content.given_up:
        raise Invalid(f"{what} {GIVEN_UP_MESSAGE}")
    if not (snapshot.status.ready_to_use and content and content.bound_to(snapshot)):
        raise WrongState(f"{what} is not ready. See `moorage explain snapshot/{snapshot.name}`.")
    if content.spec.driver != names.DRIVER:
        raise Invalid(f"{what} was made by {content.spec.driver}. {_RESTORE}")
    return content


def kept_names(
    cluster: ClusterState, namespace: str, claims: dict[str, PersistentVolume]
) -> dict[str, str]:
    """By claim, an unused name for what it holds now. All end in the same number."""
    reports = ((cluster.locate(one).report, handle_of(one)) for one in claims.values())
    orders = max(
        (pool.generation_of(names.name_in(one)) for pool, one in reports if pool), default=0
    )
    choices = (
        {
            claim: f"{claim[: MAX_NAME - 40].rstrip('.-')}-before-rollback-{number}"
            for claim in claims
        }
        for number in itertools.count(orders + 1)
    )
    taken = {one.name for one in cluster.snapshots if one.key.namespace == namespace}
    return next(choice for choice in choices if taken.isdisjoint(choice.values()))
