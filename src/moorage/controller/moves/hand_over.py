"""Points a move's PVs or contents at one of its two ends. Each step can be repeated."""

import msgspec
from msgspec.structs import replace

from moorage.api import names
from moorage.api.moves import MOVED
from moorage.controller.caches import Caches
from moorage.controller.moves import evictions
from moorage.controller.snapshots.content_routing import node_labels
from moorage.kube import volume_swap
from moorage.kube.client import Kube
from moorage.kube.moves import Member, VolumeMove
from moorage.kube.objects import Body, Key
from moorage.kube.storage import PersistentVolume
from moorage.kube.timestamps import timestamp
from moorage.kube.volume_swap import Place
from moorage.util.errors import WrongState


async def with_saved_volumes(kube: Kube, members: tuple[Member, ...]) -> tuple[Member, ...]:
    """The members with their PVs as they are now, so that no crash can lose one."""
    saved = []
    for member in members:
        key = Key("", member.holder)
        whole = None if member.snapshot else await kube.get_whole(PersistentVolume, key)
        if whole and whole["spec"].get("csi", {}).get("volumeHandle") == member.source_handle:
            text = msgspec.json.encode(volume_swap.essentials(whole)).decode()
            member = replace(member, saved_volume=text)
        saved.append(member)
    return tuple(saved)


async def point(kube: Kube, caches: Caches, move: VolumeMove, *, forward: bool) -> bool:
    """Point all at the target, or back at the source. Returns whether that is done."""
    status = move.status
    node, left = (status.target, status.source) if forward else (status.source, status.target)
    if status.members[0].snapshot:
        return all([await _route(kube, caches, member, node) for member in status.members])
    places = {member: _place(move, member, forward=forward) for member in status.members}
    missing = [one for one in status.members if await _make_way(kube, one, places[one].handle)]
    if missing:
        # While no PV exists, so that their successors can't be sent to the old node again.
        await evictions.evict_stranded(kube, move, left)
    for member in missing:
        saved = msgspec.json.decode(member.saved_volume, type=Body)
        made = await kube.create(PersistentVolume, volume_swap.successor(saved, places[member]))
        await caches.volumes.catch_up(made)
    return all([await _bind(kube, caches, move, member, node) for member in status.members])


def _place(move: VolumeMove, member: Member, *, forward: bool) -> Place:
    if not forward:
        return Place(move.status.source, member.source_handle)
    for copy in move.status.target_report.copies:
        if copy.handle == member.target_handle:
            promoted = (member.standby,) if member.standby else ()
            return Place(
                move.status.target, copy.handle, copy.size_bytes, copy.storage_id, promoted
            )
    raise WrongState(f"{move.status.target} doesn't report the copy of {member.name}.")


async def _make_way(kube: Kube, member: Member, wanted: str) -> bool:
    """Remove the PV if it names the other end. Returns whether there is none."""
    volume = await kube.get(PersistentVolume, Key("", member.holder))
    others = {member.source_handle, member.target_handle} - {wanted}
    if volume and volume.spec.csi.volume_handle in others:
        await volume_swap.remove(kube, volume)
        return True
    return volume is None


async def _bind(kube: Kube, caches: Caches, move: VolumeMove, member: Member, node: str) -> bool:
    claim = caches.claims.get(Key(move.key.namespace, member.name))
    if claim is None or claim.uid != member.uid:
        return True
    changes: dict[str, str | None] = {}
    if node == move.status.target:
        changes[names.ADMISSION] = None  # or the ledger would go on charging the old node
    if claim.selected_node:
        changes[names.SELECTED_NODE] = node
    # Kubernetes looks at a Lost claim again when that changes, or else after up to 15 s.
    changes[names.NUDGE] = (
        None if claim.status.phase == "Bound" else timestamp(None, "milliseconds")
    )
    if changes := {k: value for k, value in changes.items() if claim.annotations.get(k) != value}:
        await kube.annotate(claim, changes, {})
    volume = caches.volume_of(claim)
    return claim.status.phase == "Bound" and bool(volume and volume.status.phase == "Bound")


async def _route(kube: Kube, caches: Caches, member: Member, node: str) -> bool:
    label = names.node_label(node)
    content = caches.contents.named(member.holder)
    if content is None or content.labels.get(names.NODE_LABEL) == label:
        return True
    # Until the node reports it, the content would be routed straight back.
    if not caches.holder_of(label, member.target_handle):
        return False
    await kube.annotate(content, {MOVED: timestamp()}, node_labels(label))
    return True
