"""Holds several volumes still at one instant, while a thread for each takes its copy.

Each thread does its long preparation, waits for the others, holds its volume, and waits again. At
that instant all are held, and each stays so until its own copy is safe from later writes.

One volume in use that nothing can hold may join them, if its copy is atomic. The others then wait
for that copy, whose instant becomes theirs.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

from moorage.host import files
from moorage.host.freeze import Frozen
from moorage.pools import fsfreeze
from moorage.pools.backend import Clone, Freeze
from moorage.pools.pool import Pool
from moorage.pools.record import Volume
from moorage.util.errors import Busy, WrongState


class Instant:
    """The instant of one copy, or of several. Each source's lock must be held."""

    def __init__(self, together: Sequence[tuple[Pool, Volume]] = ()) -> None:
        self._barrier = threading.Barrier(len(together)) if len(together) > 1 else None
        self._timeout = min((pool.spec.freeze_seconds for pool, _ in together), default=0)
        self._moving = [one.name for pool, one in together if not _can_be_held(pool, one)]
        if len(self._moving) > 1:
            raise WrongState(
                f"Volumes {self._moving[0]} and {self._moving[1]} can't be held still together, "
                "because each is in use and is a directory, or a raw volume outside an lvm pool. "
                "Stop their pods first."
            )

    def take(self, pool: Pool, origin: Volume, clone: Clone) -> None:
        """Take an instant copy, under the hold that suits it."""
        if not (suspension := pool.backend.suspension(origin)):
            clone.take(self.for_reading(pool, origin))
        elif self._barrier:
            (clone.take_suspended or clone.take)(self._held(pool, origin, suspension))
        else:
            clone.take(contextlib.nullcontext())

    def for_reading(self, pool: Pool, origin: Volume) -> Freeze:
        """The hold under which the volume itself is read."""
        return self._held(pool, origin, pool.frozen(origin))

    def abort(self) -> None:
        """Have the threads that wait, or come to, raise BrokenBarrierError."""
        if self._barrier:
            self._barrier.abort()

    @contextlib.contextmanager
    def _held(self, pool: Pool, origin: Volume, hold: Freeze) -> Iterator[Frozen | None]:
        if not self._barrier:
            with hold as frozen:
                yield frozen
            return
        if root := fsfreeze.freezable_root(pool.backend, origin):
            files.sync(root)  # or the others would be frozen while it is flushed
        self._barrier.wait()
        with hold as frozen:
            self._barrier.wait(self._timeout)
            if origin.name in self._moving:
                yield frozen
                self._barrier.wait(self._timeout)
                return
            if self._moving:
                self._barrier.wait(self._timeout)
            yield frozen
            if frozen and not frozen.has_held():
                raise thawed(origin)


class NotIdle(Busy):
    """The error for a copy that was spoilt by a write."""


class IdleInstant(Instant):
    """Holds nothing, and so writes nothing. `unchanged` says that no volume has been written to."""

    def __init__(self, unchanged: Callable[[], bool], _: Sequence[tuple[Pool, Volume]]) -> None:
        super().__init__()
        self._unchanged = unchanged

    def take(self, pool: Pool, origin: Volume, clone: Clone) -> None:
        assert clone.take_idle
        if self._unchanged():
            clone.take_idle()
        if not self._unchanged():
            raise NotIdle(f"Volume {origin.name}, or another that goes with it, was written to.")


def thawed(origin: Volume) -> WrongState:
    return WrongState(
        f"Volume {origin.name} was thawed while it was being copied, as by a backup "
        "hook's `fsfreeze --unfreeze`. That copy is discarded, and it is taken again."
    )


def _can_be_held(pool: Pool, volume: Volume) -> bool:
    backend = pool.backend
    stoppable = fsfreeze.freezable_root(backend, volume) or backend.suspension(volume)
    return bool(stoppable) or not fsfreeze.in_use(backend, volume)
