"""Decides whether the storage that was found is the pool that this node had.

There are two witnesses: the node's registry, and the handles in its PVs and snapshot contents.
The second is asked only while the first can't vouch for what was found.
"""

import secrets
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from moorage.api.names import name_in, pool_in
from moorage.pools.backend import Backend, Holdings, Missing
from moorage.pools.record import Entry, Handle, Volume
from moorage.pools.registry import Registry
from moorage.pools.spec import PoolSpec
from moorage.util.errors import Unavailable
from moorage.util.text import first_few

# The handles that the cluster's objects name and no other pool holds. None until they are known.
NamedHandles = Callable[[], frozenset[str] | None]

# In place of an identity, for volumes that only their PVs tell of.
_UNKNOWN = ""
_UNREAD = "It is new to this node, and waits for the API server to show whether PVs name it."


class Loss(NamedTuple):
    """The account of what an open pool should hold and doesn't."""

    message: str = ""
    fatal: bool = False  # the pool takes nothing new meanwhile


class PoolIdentity:
    """One pool's standing with both witnesses."""

    def __init__(
        self, spec: Callable[[], PoolSpec], registry: Registry, named: NamedHandles, node: str
    ) -> None:
        self._spec = spec
        self.token = secrets.token_hex(8)  # what `forget` must be given, and only once
        self.confirmed = False  # the open storage is this pool's
        self._registry, self._named, self._node = registry, named, node
        self._present: frozenset[str] = frozenset()
        self._lock = threading.Lock()

    @property
    def advice(self) -> str:
        pool = f"{self._node}/{self._spec().name}"
        return f"If it is gone for good, run `moorage forget-pool {pool}`."

    @property
    def expected(self) -> bool:
        """Whether a witness says that the pool held something."""
        return bool(self._held() or self._witnessed())

    @property
    def former_names(self) -> list[str]:
        """The pool's other names in handles, which a renamed pool's volumes keep."""
        held = self._registry.holdings(self._spec()).values()
        return sorted({pool_in(prefix) for each in held for prefix in each} - {self._spec().name})

    def may_create(self) -> bool:
        self._registry.require_readable()
        return self._named() is not None and not self.expected

    def explain(self, error: Missing) -> str:
        if self.expected:
            return f"{error} {self.advice}"
        return str(error) if self._named() is not None else _UNREAD

    def may_hold(self, handle: Handle) -> bool:
        """Whether the volume may be on storage of this pool's that isn't here."""
        text = str(handle)
        return any(
            text in prefixes or (key not in self._present and text.startswith(prefixes))
            for key, prefixes in self._registry.holdings(self._spec()).items()
        )

    def reset(self) -> None:
        self.confirmed, self._present = False, frozenset()

    def confirm(self, backend: Backend, found: Sequence[Entry]) -> None:
        """Take the storage for the pool's, or raise Missing. Neither, while the PVs are unread."""
        known = self._registry.holdings(self._spec())
        present = backend.presence()
        if known.keys().isdisjoint(present.holdings):
            whole = not present.per_disk
            if whole and self._held():
                raise self._another(found)
            if (witnessed := self._witnessed()) is None:
                return
            names = {entry.name for entry in found}
            absent = tuple(sorted(handle for handle in witnessed if name_in(handle) not in names))
            if whole and absent and len(absent) == len(witnessed):
                raise self._another(found)
            if absent:
                self._registry.store(self._spec(), {**known, _UNKNOWN: absent})
        self.confirmed = True

    def remember(self, backend: Backend, entries: Callable[[], Sequence[Entry]]) -> None:
        """Bring the registry up to date. It is written only if that changes it."""
        if not self.confirmed:
            return
        with self._lock:
            found = entries()
            present = backend.presence(self._prefixes(found)).holdings
            holds = {key: held for key, held in self._held().items() if key not in present}
            if unknown := self._still_unknown(found):
                holds[_UNKNOWN] = unknown
            self._present = frozenset(present)
            self._registry.store(self._spec(), holds | present)

    def loss(self, backend: Backend) -> Loss:
        if not self.confirmed:
            return Loss(_UNREAD, fatal=True)
        present, per_disk, unreadable = backend.presence()
        held = self._registry.holdings(self._spec())
        absent = {key: handles for key, handles in held.items() if handles and key not in present}
        if not absent:
            return Loss()
        names = first_few(sorted(name_in(handle) for each in absent.values() for handle in each))
        if not per_disk:
            return Loss(f"The storage that holds {names} may be another disk. {self.advice}")
        # A disk that is here with a damaged record is named in a warning, and hides nothing else.
        fatal = not absent.keys() <= unreadable
        state = "is missing" if fatal else "can't be read"
        return Loss(f"The disk that holds {names} {state}. {self.advice}", fatal)

    def forget(self) -> None:
        """Expect nothing more than what is found."""
        self._registry.store(self._spec(), {})
        self.token = secrets.token_hex(8)

    def _held(self) -> Holdings:
        known = self._registry.holdings(self._spec())
        return {key: held for key, held in known.items() if held and key != _UNKNOWN}

    def _witnessed(self) -> frozenset[str] | None:
        if (named := self._named()) is None:
            return None
        return frozenset(handle for handle in named if pool_in(handle) == self._spec().name)

    def _still_unknown(self, found: Sequence[Entry]) -> tuple[str, ...]:
        if not (unknown := self._registry.holdings(self._spec()).get(_UNKNOWN, ())):
            return ()
        named, names = self._named(), {entry.name for entry in found}
        return tuple(
            handle
            for handle in unknown
            if name_in(handle) not in names and (named is None or handle in named)
        )

    def _prefixes(self, entries: Sequence[Entry]) -> tuple[str, ...]:
        pools = {
            pool_in(entry.id) if isinstance(entry, Volume) else self._spec().name
            for entry in entries
            if not isinstance(entry, Volume) or entry.state == "ready"
        }
        return tuple(sorted(str(Handle(pool, "")) for pool in pools))

    def _another(self, found: Sequence[Entry]) -> Missing:
        return Missing(
            f"The pool at {self._spec().location} is not the one that held this node's volumes, "
            "so it is left as it is. Put the right disk back, and give this one a pool of its own.",
            [entry for entry in found if isinstance(entry, Volume)],
        )

    def refusal(self, handle: Handle) -> Unavailable:
        return Unavailable(
            f"Volume {handle.name} is on storage that pool {self._spec().name} is missing. "
            f"{self.advice}"
        )
