"""The phases of a move in its volumes' records, and the rules that keep one copy the volume. No IO.

    source:  sending -> fenced -> stopped -> sealed -> removed
                `---------`----------`---------`-----> cancelled
    target:  receiving -> committed -> used
                `------------`-------> abandoned -> removed

A source is sealed before the end of its last pass leaves it, and a target commits only once all
of the order's last passes have ended. So while any source is not sealed, no target has committed,
and the sources may cancel by themselves. After that they need the target to have abandoned.
"""

from collections.abc import Sequence
from typing import get_args

from msgspec.structs import replace

from moorage.pools import standby_rules
from moorage.pools.record import Move, SourcePhase, TargetPhase, Volume
from moorage.util.errors import Busy, Conflict, WrongState

OWNER = "move"
# The tokens of contents that are no snapshot: the volume while it changes, and once it can't.
LIVE, FINAL = "live", "final"
UNKNOWN = "unknown"  # the base of a target that only hashes can bring up to date


def is_source(volume: Volume, order: str) -> bool:
    return _has_phase(volume, order, get_args(SourcePhase))


def is_target(volume: Volume, order: str) -> bool:
    return _has_phase(volume, order, get_args(TargetPhase))


def _has_phase(volume: Volume, order: str, phases: Sequence[str]) -> bool:
    move = volume.move if volume.state != "deleting" else None
    return bool(move and move.order == order and move.phase in phases)


def phase(volume: Volume) -> SourcePhase | TargetPhase:
    assert volume.move
    return volume.move.phase


def in_phase(volume: Volume, wanted: SourcePhase | TargetPhase) -> Volume:
    assert volume.move
    return replace(volume, move=replace(volume.move, phase=wanted))


def sending(volume: Volume, order: str, generation: int | None, peer: str, members: int) -> Volume:
    """The record of a volume that takes the order. A snapshot has no generation to check."""
    standby_rules.require_mountable(volume)
    if volume.move_phase or volume.rolling_back:
        raise Busy(f"The {volume.noun} {volume.name} is in another move or a rollback.")
    if volume.growing_to:
        raise Busy(f"Volume {volume.name} is being resized.")
    if generation not in (None, volume.generation):
        raise Conflict(
            f"The move is for generation {generation} of volume {volume.name}, which is at "
            f"{volume.generation}. If you still want it, make a new one."
        )
    move = Move(order, "sending", peer, members)
    return replace(volume, move=move, generation=volume.generation + 1)


def may_cancel_alone(sources: Sequence[Volume]) -> bool:
    """Whether the order's target can't have committed, given the sources that are found."""
    return not sources or any(phase(one) != "sealed" for one in sources)


def received(target: Volume, origin: Volume, token: str) -> Volume:
    """The record of a target after a whole pass, given its source's record."""
    assert target.move
    return replace(
        target.as_copy_of(origin),
        move=replace(target.move, base=token),
        group=origin.group,
        source=origin.source if origin.snapshot else origin.id,
        generation=origin.generation + 1,
        standby=origin.standby,
    )


def committed(target: Volume) -> Volume:
    return replace(in_phase(target, "committed"), owner=None, resume=None, delivered=True)


def require_mountable(volume: Volume) -> None:
    move = volume.move
    if move and volume.move_phase == "sealed":
        raise WrongState(
            f"Volume {volume.name} has been handed over to {move.peer}, so this copy may be out "
            "of date. If no VolumeMove is under way, run `moorage recover`."
        )
    if move and volume.move_phase in ("fenced", "stopped", "abandoned"):
        raise WrongState(f"Volume {volume.name} is being moved, and is mounted once that ends.")


def require_deletable(volume: Volume) -> None:
    """Refuse where the delete would miss the other copy. A PV follows its volume by itself."""
    if volume.move_phase == "committed" or (volume.snapshot and volume.move_phase == "sealed"):
        raise Busy(f"The {volume.noun} {volume.name} can be deleted once it has been moved.")
