"""What a kind of pool must do.

Locking, accounting, zeroing, copying, freezing, formatting and mounting are done above it.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from moorage.host.direct_io import Watcher
from moorage.pools.record import Entry, Volume
from moorage.util.errors import Unavailable
from moorage.util.quantity import MiB

# While entered, it keeps a volume's filesystem frozen.
Freeze = AbstractContextManager[object]
# By the identity of a piece of storage, how the handles of what it holds begin.
Holdings = dict[str, tuple[str, ...]]


class Missing(Unavailable):
    """A pool's storage isn't there. `found` is what another pool in its place holds."""

    def __init__(self, message: str, found: Sequence[Volume] = ()) -> None:
        super().__init__(message)
        self.found = tuple(found)


@dataclass(frozen=True)
class Usage:
    """A pool's storage at one moment, in real bytes.

    Read `allocated` first: a write between the two readings then errs on the safe side.
    """

    available: int  # allocated to nothing, by this pool or by anyone else
    allocated: int  # held by this pool's volumes, with what they share counted once
    reserve: int = 0  # the part of `available` that must stay free
    unit: int = MiB
    devices: tuple[int, ...] | None = None  # the free ones, where a volume takes a whole device
    warnings: Sequence[str] = ()
    fault: str = ""  # why the pool takes nothing new, though its volumes may still be usable
    after_forgetting: str = ""  # if the fault is a lost disk, the step that follows `forget-pool`


class Consumption(NamedTuple):
    """What a directory volume holds. No `inode_limit` means that inodes aren't counted."""

    used: int
    inodes: int = 0
    inode_limit: int = 0


class Backend(ABC):
    """Every method may block, and may be killed at any line and then called again.

    A snapshot is stored as a volume that is never staged. A pool whose storage is missing or
    failing raises MoorageError or OSError from `open`, `survey` or `measure`; it is then closed,
    and opened again later.
    """

    poll_seconds = 1.0  # how often it is worth looking at while nothing happens
    holds_directories = False  # and not block devices
    zero_before_use = False  # what `allocate` takes may hold old bytes
    zero_after_use = False  # what `remove` gives back would keep its bytes
    branches = False  # it has `branch`
    views = False  # it has `view`
    no_snapshots = ""  # why it takes none
    no_growth = ""  # why its volumes can't grow
    # Of the open storage; empty until it has been given one. None where each disk has its own.
    identity: str | None = ""
    unreadable_disks: frozenset[str] = frozenset()  # the identities of those with damaged records

    @abstractmethod
    def open(self, *, may_create: bool) -> str:
        """Take the storage into use, and name it. Pools that give one name share one budget."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def scan(self) -> list[Entry]:
        """Read the records."""

    def holdings(self, prefixes: tuple[str, ...]) -> Holdings:
        """The storage that is present, given how all of the pool's handles begin. No IO."""
        return {self.identity: prefixes} if self.identity else {}

    def identity_of(self, volume: Volume) -> str:
        """The identity of the storage that holds the volume. No IO."""
        return self.identity or ""

    @abstractmethod
    def without_data(self, volumes: Sequence[Volume]) -> Collection[str]:
        """The names of those of these finished volumes whose data is no longer there."""

    def survey(self, volumes: Sequence[Volume]) -> list[Entry]:
        """Do the upkeep that is too slow for `measure`. Return what has appeared since `scan`."""
        return []

    @abstractmethod
    def measure(self, volumes: Sequence[Volume]) -> Usage:
        """Every claim for space waits for this, so it must be quick."""

    @abstractmethod
    def allocate(self, volume: Volume) -> None:
        """Store the record, then take the space. This too must be quick."""

    @abstractmethod
    def save(self, volume: Volume) -> None:
        """Replace the record, atomically and durably."""

    @abstractmethod
    def remove(self, volume: Volume) -> None:
        """Give back the space, then remove the record. Either may be gone, or never made."""

    def is_gone(self, volume: Volume) -> bool:
        """Whether nothing is left to wipe, as after a `remove` that failed once it had worked."""
        return False

    @abstractmethod
    def attach(self, volume: Volume) -> Path:
        """Make the volume usable at its full size, and return its block device or directory.

        It is called again once the volume has been formatted.
        """

    @abstractmethod
    def attached(self, volume: Volume) -> Path | None:
        """What `attach` returned, read from the kernel, or None if that is no longer there."""

    @abstractmethod
    def detach(self, volume: Volume) -> bool:
        """Undo as much of `attach` as is worth undoing. False if something holds the volume."""

    def contents(self, volume: Volume) -> Path:
        """The file, device or directory through which Moorage itself reads and writes a volume."""
        return self.attach(volume)

    def branch(self, source: Volume, volume: Volume, freeze: Freeze) -> None:
        """Like `allocate`, but at once holding what the source holds, by sharing its blocks."""
        raise NotImplementedError

    def view(self, volume: Volume, freeze: Freeze) -> AbstractContextManager[Path]:
        """A device that shows the volume as it is now, while the volume goes on changing."""
        raise NotImplementedError

    def grow(self, volume: Volume, size: int, watch: Watcher) -> None:
        """The volume may be in use, and what is added must read as zeros from the first instant."""
        raise NotImplementedError

    def consumption(self, volume: Volume) -> Consumption:
        """Only for a pool that holds directories, where the filesystem's own figures mislead."""
        raise NotImplementedError
