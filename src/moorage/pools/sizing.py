"""Decides what a request becomes in a pool, or why it is refused. No IO."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from moorage.api.capacity import PoolCapacity
from moorage.host.filesystems import MIN_GROWN_BTRFS
from moorage.pools.record import ClaimName, Handle, Volume
from moorage.util.errors import Conflict, Invalid, NoRoom, OutOfRange
from moorage.util.quantity import human_size, round_up


@dataclass(frozen=True)
class ContentSource:
    handle: Handle
    snapshot: bool


@dataclass(frozen=True)
class CreateRequest:
    """A request for a new volume, or for a snapshot, which takes its shape from its source."""

    name: str
    size: int = 0
    limit: int | None = None
    filesystem: str | None = None
    claim: ClaimName | None = None
    source: ContentSource | None = None
    snapshot: bool = False


@dataclass(frozen=True)
class PoolStatus:
    """One consistent view of a pool: `room` accounts for exactly these volumes and snapshots."""

    open: bool = False  # its volumes can be used
    healthy: bool = False  # and nothing is wrong with its storage
    message: str = "The pool is being opened."
    total: int = 0
    reserve: int = 0
    room: PoolCapacity = field(default_factory=PoolCapacity)
    volumes: tuple[Volume, ...] = ()
    identities: Mapping[str, str] = field(default_factory=dict)  # of their storage, by their names
    without_data: frozenset[str] = frozenset()  # their names
    problems: Mapping[str, str] = field(default_factory=dict)  # that need a person, by name
    forget_token: str = ""  # set while something is missing that the pool can be told to forget

    def shortage(self, pool: str) -> str:
        reserve = f" It keeps {human_size(self.reserve)} in reserve." if self.reserve else ""
        return (
            f"pool {pool} {self.room.describe()} of {human_size(self.total)}.{reserve} "
            f"{self.message}"
        ).strip()


def admit(order: CreateRequest, origin: Volume | None, pool: str, status: PoolStatus) -> Volume:
    """The record for an order whose source, if it has one, is `origin`."""
    room, filesystem = status.room, order.filesystem
    if origin and (order.snapshot or (filesystem and origin.filesystem)):
        filesystem = origin.filesystem
    if not filesystem and not room.block_devices:
        raise Invalid(
            f"Pool {pool} holds directories, not devices. "
            "Set volumeMode to Filesystem, or use a class with another pool."
        )
    if origin:  # its filesystem exists, so no minimum applies
        size = room.cost(_grown(origin, order.size, room), None)
    else:
        size = room.cost(order.size, filesystem)
    if order.limit and size > order.limit:
        raise OutOfRange(
            f"Pool {pool} would make this volume {size} bytes, past its limit of {order.limit}."
        )
    volume = Volume(
        id=str(Handle(pool, order.name)),
        size=size,
        filesystem=filesystem,
        claim=order.claim,
        created=time.time_ns(),
        snapshot=order.snapshot,
        source=origin.id if origin else None,
        # A snapshot with a claim exists only until that claim has been copied from it.
        delivered=order.snapshot and not order.claim,
    )
    if size > room.largest:
        raise NoRoom(f"The {volume.noun} needs {human_size(size)}, and {status.shortage(pool)}")
    return volume


def inherit(volume: Volume, origin: Volume) -> Volume:
    """The record of a copy, given its source's record at the instant of copying."""
    # Raw bytes may be anything, so they are never formatted over.
    contents = origin.contents if origin.filesystem else "formatted"
    outgrown = origin.outgrown or volume.size > origin.size or not origin.filesystem
    return replace(volume, contents=contents, outgrown=outgrown, created=time.time_ns())


def admit_growth(
    volume: Volume, size: int, limit: int | None, pool: str, status: PoolStatus
) -> int:
    """The size that the volume will get."""
    size = round_up(_grown(volume, size, status.room), status.room.unit)
    if limit and size > limit:
        raise Invalid(
            f"Pool {pool} would make this volume {size} bytes, past its limit of {limit}."
        )
    if (more := size - volume.charge) > status.room.free:
        raise OutOfRange(
            f"Growing to {human_size(size)} needs {human_size(more)} more, "
            f"and {status.shortage(pool)}"
        )
    return size


def if_compatible(volume: Volume, order: CreateRequest) -> Volume:
    """What a repeated order gets."""
    exists = f"The {volume.noun} {volume.name} exists"
    if volume.snapshot != order.snapshot:
        raise Conflict(f"{exists}, and volumes and snapshots can't share a name.")
    if volume.source != (str(order.source.handle) if order.source else None):
        raise Conflict(f"{exists}, made from {volume.source or 'no source'}.")
    if volume.snapshot:
        return volume
    inherited = volume.source and volume.filesystem and order.filesystem
    if volume.filesystem != order.filesystem and not inherited:
        raise Conflict(f"{exists}, as {volume.filesystem or 'raw block'}.")
    if not order.size <= volume.size <= (order.limit or volume.size):
        raise Conflict(f"{exists}, with a size of {human_size(volume.size)}.")
    return volume


def _grown(volume: Volume, wanted: int, room: PoolCapacity) -> int:
    if wanted > volume.size and volume.filesystem == "btrfs" and room.block_devices:
        wanted = max(wanted, MIN_GROWN_BTRFS)
    return max(wanted, volume.charge)
