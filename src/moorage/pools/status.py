"""A pool's health and contents at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from moorage.api.capacity import PoolCapacity
from moorage.pools.backend import Disk
from moorage.pools.record import Volume
from moorage.pools.snapshot_space import SnapshotSpace
from moorage.util.quantity import human_size


class Health(Enum):
    CLOSED = auto()  # only opening it again can show what is on the disk
    STALLED = auto()  # its storage is slow to answer, so no new work starts
    DEGRADED = auto()  # its volumes can be used, but it takes no new ones
    HEALTHY = auto()


@dataclass(frozen=True)
class PoolStatus:
    """One consistent view of a pool: `capacity` accounts for exactly these volumes."""

    health: Health = Health.CLOSED
    message: str = "The pool is being opened."
    total: int = 0
    reserve: int = 0
    capacity: PoolCapacity = field(default_factory=PoolCapacity)
    sector_sizes: frozenset[int] = frozenset()  # of its disks, where volumes can have no other
    snapshot_space: SnapshotSpace | None = None
    volumes: tuple[Volume, ...] = ()
    identities: Mapping[str, str] = field(default_factory=dict)  # of their storage, by their names
    without_data: frozenset[str] = frozenset()  # their names
    problems: Mapping[str, str] = field(default_factory=dict)  # that need a person, by name
    disks: Sequence[Disk] = ()
    forget_token: str = ""  # set while something is missing that the pool can be told to forget

    @property
    def usable(self) -> bool:
        return self.health in (Health.DEGRADED, Health.HEALTHY)

    @property
    def healthy(self) -> bool:
        return self.health is Health.HEALTHY

    def shortage(self, pool: str) -> str:
        """The end of a sentence that says why something doesn't fit."""
        reserve = f" It keeps {human_size(self.reserve)} in reserve." if self.reserve else ""
        return (
            f"pool {pool} {self.capacity.describe()} of {human_size(self.total)}.{reserve} "
            f"{self.message}"
        ).strip()
