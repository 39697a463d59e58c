"""Gives a copy something to read that won't change, however the source's pool can."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from moorage.host import direct_io
from moorage.pools import fsfreeze
from moorage.pools.backend import Freeze
from moorage.pools.pool import Pool
from moorage.pools.record import Volume
from moorage.pools.sizing import CreateRequest
from moorage.util.errors import NoRoom, WrongState
from moorage.volumes.operations import Progress

_SPARE_SECONDS = 1800


@dataclass(frozen=True)
class PointInTime:
    """It starts with the source's lock held, and calls `let_go` once the source may change."""

    pool: Pool
    origin: Volume
    progress: Progress
    release_source: Callable[[], object]

    @contextlib.contextmanager
    def reading(self, *, may_freeze: bool) -> Iterator[tuple[Path, direct_io.Watcher]]:
        """Something to read that won't change, got by the way that disturbs the source least."""
        backend, origin = self.pool.backend, self.origin
        with contextlib.ExitStack() as stack:
            if origin.snapshot:
                path = backend.contents(origin)
            elif backend.views:
                path = stack.enter_context(backend.view(origin, self.freeze()))
            elif branch := stack.enter_context(self._temporary_branch()):
                path = backend.contents(branch)
            else:
                yield backend.contents(origin), stack.enter_context(self._held(may_freeze))
                return
            self.release_source()
            yield path, self.progress

    @contextlib.contextmanager
    def _temporary_branch(self) -> Iterator[Volume | None]:
        """A snapshot that is charged like any other, and removed because it is never finished."""
        branch = None
        if self.pool.backend.branches:
            order = CreateRequest(f"copying-{uuid.uuid4()}", snapshot=True)
            with contextlib.suppress(NoRoom):
                branch = self.pool.begin(order, self.origin, allocate=False)
        try:
            if branch:
                self.pool.backend.branch(self.origin, branch, self.freeze())
            yield branch
        finally:
            if branch:
                self.pool.abandon(branch, written=True)

    @contextlib.contextmanager
    def _held(self, may_freeze: bool) -> Iterator[direct_io.Watcher]:
        backend, origin, pool = self.pool.backend, self.origin, self.pool.spec.name
        seconds = self.pool.spec.freeze_seconds
        if not fsfreeze.in_use(backend, origin):
            yield self.progress  # its lock keeps it so
            return
        if not may_freeze or not fsfreeze.can_freeze(backend, origin):
            lack = "no room for a snapshot" if backend.branches else "no way"
            raise WrongState(
                f"Volume {origin.name} is in use, and pool {pool} has {lack} to hold it still for "
                "a copy. Stop its pods first."
            )
        too_slow = WrongState(
            f"Volume {origin.name} must be frozen while it is copied, and pool {pool} "
            f"allows that for {seconds:g} s, which was too short. It is "
            "thawed. Stop its pods first, or raise the pool's freezeSeconds."
        )
        # The request will be repeated, and must not keep the volume frozen most of the time.
        if time.monotonic() < self.pool.freeze_backoff.get((origin.name, seconds), 0):
            raise too_slow

        def watch(done: int) -> None:
            if time.monotonic() > deadline:
                self.pool.freeze_backoff[origin.name, seconds] = time.monotonic() + _SPARE_SECONDS
                raise too_slow
            self.progress(done)

        with self.pool.frozen(origin) as freeze:
            deadline = time.monotonic() + seconds
            yield watch
            # Only a long copy can be torn: a reflink or an LVM snapshot is of one instant anyway.
            if freeze and not freeze.has_held():
                raise WrongState(
                    f"Volume {origin.name} was thawed while it was being copied, as by a backup "
                    "hook's `fsfreeze --unfreeze`. That copy is discarded, and it is taken again."
                )

    def freeze(self) -> Freeze:
        return self.pool.frozen(self.origin)
