"""The records of a standby's two ends, and the rules that keep one copy the volume. No IO.

A source has one snapshot, of its latest instant. A copy names the instant that it holds. While a
refresh changes it, it names none, and an undo snapshot has what it held. A refresh counts once
all of its copies name its instant, and is undone otherwise.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from moorage.api.standbys import MAX_FAILOVERS
from moorage.csi.peers import TEMPORARY_PREFIX
from moorage.pools.record import Standby, Volume
from moorage.util.errors import Busy, Conflict, WrongState

SNAPSHOT, UNDO = "standby", "undo"  # the kinds of their owners


def end(volume: Volume) -> Standby:
    assert volume.standby
    return volume.standby


def changed(volume: Volume, **fields: object) -> Volume:
    return replace(volume, standby=replace(end(volume), **fields))


def is_temporary(volume: Volume) -> bool:
    return bool(volume.owner and volume.owner.kind in (SNAPSHOT, UNDO))


def is_hidden(volume: Volume) -> bool:
    """Whether it is none of the volumes and snapshots that CSI knows."""
    return volume.standby_role == "copy" or is_temporary(volume)


def instant_of(snapshot: Volume) -> str:
    assert snapshot.owner
    return snapshot.owner.name


def snapshot_name(instant: str, order: str) -> str:
    return f"{TEMPORARY_PREFIX}{instant}-{order}"


def snapshots_of(volume: Volume, pool: Iterable[Volume], kind: str = SNAPSHOT) -> list[Volume]:
    """The oldest first."""
    wanted = "ready", volume.id, kind
    found = (one for one in pool if one.owner and (one.state, one.source, one.owner.kind) == wanted)
    return sorted(found, key=lambda one: one.created)


def rebate(charged: Iterable[Volume]) -> int:
    """What these need not be charged of their sizes.

    A source's snapshot is dropped a moment after the next is taken, so the two count once. Only a
    refresh writes to a copy, so its undo snapshot holds no more than that has overwritten.
    """
    total, largest = 0, Counter[str | None]()
    for one in charged:
        if one.owner and one.owner.kind == UNDO and one.standby:
            total += max(0, one.charge - one.standby.overwritten)
        elif is_temporary(one):
            total += min(largest[one.source], one.charge)
            largest[one.source] = max(largest[one.source], one.charge)
    return total


# The source.


def marked(volume: Volume, order: str, peer: str, holder: str) -> Volume:
    """The record of a volume whose standby is now this one."""
    require_mountable(volume)
    if (old := volume.standby) is None:
        return replace(volume, standby=Standby(order, "source", peer, holder))
    former = old.former or (old.order, old.peer)
    kept = former if former[0] != order else None
    return changed(volume, order=order, peer=peer, holder=holder, former=kept)


def places(volume: Volume) -> dict[str, str]:
    """The nodes of the standbys that could take a source's place, by their orders."""
    own = end(volume)
    return dict(filter(None, [own.former, (own.order, own.peer)]))


def require_servable(volume: Volume) -> None:
    """Refuse while the volume's data may be torn, or may not be the volume's for good."""
    if volume.move_phase not in (None, "sending"):
        raise Busy(f"Volume {volume.name} is being handed over in a move.")
    if volume.rolling_back or volume.growing_to:
        raise Busy(f"Volume {volume.name} is being rolled back or resized.")


def require_mountable(volume: Volume) -> None:
    if volume.standby_role == "copy":
        raise WrongState(
            f"{volume.name} is a standby, not the volume. `moorage failover` promotes it."
        )
    if volume.standby_role == "superseded":
        raise WrongState(
            f"Volume {volume.name} has failed over to {end(volume).peer}, so this copy is out of "
            "date. If its PV still names it, run `moorage recover`."
        )


# The copy.


def require_follows(copy: Volume, origin: Volume) -> None:
    """Refuse a source that is older than the one that the copy has followed."""
    other = origin.id != copy.source
    if origin.generation < copy.generation + other:
        raise Conflict(
            f"The standby has followed generation {copy.generation} of its volume, and "
            f"{origin.name} is at {origin.generation}, so it is kept as it is. "
            "Run `moorage recover`."
        )


def refreshed(copy: Volume, origin: Volume, **fields: object) -> Volume:
    """The record of a copy that holds an instant, given its source's record at that instant."""
    return replace(
        changed(copy.as_copy_of(origin), **fields),
        source=origin.id,
        generation=origin.generation,
        resume=None,
        delivered=True,
    )


def finished(copies: Collection[Volume], undos: Iterable[Volume]) -> set[str]:
    """The instants of those refreshes that reached all of their copies."""
    holding = Counter(end(one).instant for one in copies)
    return {instant_of(one) for one in undos if holding[instant_of(one)] >= end(one).members}


def undone(copy: Volume, undo: Volume) -> Volume:
    restored = changed(copy, instant=end(undo).instant, equal_at=end(undo).equal_at)
    return replace(
        restored, contents=undo.contents, outgrown=undo.outgrown or copy.size > undo.size
    )


def is_whole(copy: Volume) -> bool:
    return copy.state == "ready" and bool(end(copy).instant)


def require_promotable(copies: Sequence[Volume]) -> None:
    for copy in (one for one in copies if not is_whole(one)):
        raise Conflict(f"The standby {copy.name} is incomplete.")
    if len({end(copy).instant for copy in copies}) > 1:
        raise Conflict(
            "The standbys are not of one instant, since they have not been refreshed together yet."
        )


def promoted(copy: Volume) -> Volume:
    failovers = (*copy.failovers, end(copy).order)[-MAX_FAILOVERS:]
    return replace(copy, standby=None, failovers=failovers, generation=copy.generation + 1)
