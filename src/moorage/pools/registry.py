"""The node's list of its pools, kept outside them so that a missing one is known to be missing."""

import logging
import threading
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from moorage.host import files
from moorage.pools import record
from moorage.pools.backend import Holdings
from moorage.pools.spec import PoolSpec
from moorage.util.errors import WrongState

log = logging.getLogger(__name__)


class _Pool(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    location: str
    holds: Holdings


class _Document(msgspec.Struct, kw_only=True):
    format: int = record.FORMAT
    pools: list[_Pool]


class Registry:
    """The file that docs/formats.md describes. It is thread-safe."""

    def __init__(self, path: Path) -> None:
        self.error = ""  # why the file is not up to date
        self._path = path
        self._lock = threading.Lock()
        self._configured: frozenset[str] = frozenset()
        self._pools: list[_Pool] = []
        self._refusal = ""
        try:
            self._pools = record.decode(path.read_bytes(), _Document, str(path)).pools
        except FileNotFoundError:
            pass
        except record.NewerFormat as error:
            self._refusal = str(error)
        except (WrongState, OSError) as error:
            log.warning("Only the node's PVs can now tell which pools it had. %s", error)

    def configure(self, specs: Iterable[PoolSpec]) -> None:
        self._configured = frozenset(spec.location for spec in specs)

    def require_readable(self) -> None:
        if self._refusal:
            raise WrongState(self._refusal)

    def holdings(self, spec: PoolSpec) -> Holdings:
        """The holdings that the pool was last known to have."""
        known = self._find(spec)
        return known.holds if known else {}

    def holder(self, handle: str, besides: Collection[str]) -> str | None:
        """The location of a pool that may hold this volume, other than these."""
        for known in self._pools:
            prefixes = tuple(prefix for held in known.holds.values() for prefix in held)
            if known.location not in besides and handle.startswith(prefixes):
                return known.location
        return None

    def store(self, spec: PoolSpec, holds: Holdings) -> None:
        """Save a pool's holdings. Failure only sets `error`, or a full disk would stop deletes."""
        new = _Pool(name=str(spec.name), location=str(spec.location), holds=holds)
        if new == self._find(spec) and not self.error:
            return
        with self._lock:
            old = self._find(spec)
            others = [one for one in self._pools if one is not old and self._matters(one, holds)]
            self._pools = [*others, new]
            try:
                self._path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
                files.write_atomically(self._path, record.encode(_Document(pools=self._pools)))
                self.error = ""
            except OSError as error:
                self.error = f"{self._path} can't be written: {error.strerror}."

    def _find(self, spec: PoolSpec) -> _Pool | None:
        """The pool's entry: by location, as it may have been renamed, or else by its name."""
        here = [one for one in self._pools if one.location == spec.location]
        moved = [
            one
            for one in self._pools
            if one.name == spec.name and one.location not in self._configured
        ]
        return next(iter(here or moved), None)

    def _matters(self, known: _Pool, elsewhere: Holdings) -> bool:
        unaccounted = any(held and key not in elsewhere for key, held in known.holds.items())
        return unaccounted or known.location in self._configured
