"""The states of a record. Nothing else moves one between them, except recovery in `Pool.reopen`.

    creating -> ready -> deleting -> gone
        `------------------^

There is one rule for failure. A creation that fails is aborted, which means `deleting`, unless it
has a checkpoint and the cause may pass. After a crash the record on the disk says the same.
"""

import contextlib
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from moorage.host import files
from moorage.host.direct_io import Watcher
from moorage.pools import fsfreeze, sizing
from moorage.pools.backend import Clone
from moorage.pools.pool import Pool
from moorage.pools.record import Resume, Volume
from moorage.pools.sizing import CreateRequest
from moorage.transfer.copy import StartOver
from moorage.util.errors import Busy, Conflict, Invalid, MoorageError
from moorage.volumes.instant import Instant

PrepareClone = Callable[[Volume, Volume], Clone | None]


class NewVolume:
    """A volume or snapshot, from its charge until it is ready or aborted. Its methods block."""

    def __init__(self, pool: Pool, request: CreateRequest, resumed: Volume | None = None) -> None:
        self.pool, self.request = pool, request
        self.clone: Clone | None = None
        self._record = resumed

    @property
    def begun(self) -> bool:
        return self._record is not None

    @property
    def record(self) -> Volume:
        assert self._record
        return self._record

    def begin(
        self,
        origin: Volume | None = None,
        prepare: PrepareClone | None = None,
        *,
        copy: bool = True,
    ) -> None:
        """Charge for it, and allocate it unless `prepare` offers an instant copy to take instead.

        Without `copy`, nothing but an instant copy will do.
        """
        pool = self.pool
        with pool.charging() as status:
            volume = sizing.new_record(self.request, origin, pool.spec.name, status)
            if origin and prepare and (clone := prepare(origin, volume)):
                self.clone, volume = clone, clone.volume
            elif not copy:
                return
            if (unpaid := volume.size - self.request.prepaid) > 0:
                sizing.require_room(replace(volume, size=unpaid), pool.spec.name, status)
            self._record = pool.put(volume)
            if not self.clone:
                with self._taking_space():
                    pool.backend.allocate(volume)

    def take_clone(self, origin: Volume, instant: Instant) -> None:
        """Take the instant copy of a source whose lock the caller holds."""
        assert self.clone
        with self._taking_space():
            if root := fsfreeze.freezable_root(self.pool.backend, origin):
                self.clone.prepare(lambda: files.sync(root))
            instant.take(self.pool, origin, self.clone)

    def checkpoint(self, resume: Resume | None, volume: Volume | None = None) -> None:
        self._record = self.pool.save(replace(volume or self.record, resume=resume))

    def finish(self, volume: Volume) -> Volume:
        """Store it as ready. A pool that has stalled meanwhile is no reason to lose the work."""
        # After an error only the disk knows whether it is finished, so that is read again.
        with self.pool.failing_on_error():
            volume = self.pool.save(replace(volume, state="ready"))
        self.pool.update_registry()
        return volume

    def discard(self) -> None:
        """Remove it at once, unfinished. If that fails, it is removed in the background."""
        if self._record and self.pool.is_current(self._record):
            with contextlib.suppress(MoorageError, OSError), self.aborted_on_failure():
                self.pool.backend.remove(self._record)
                self.pool.drop(self._record.name)

    @contextlib.contextmanager
    def aborted_on_failure(self) -> Iterator[None]:
        """The rule for failure. It does IO only to undo a checkpoint, which a lock never does."""
        if self._record and not self.pool.is_current(self._record):
            raise Busy(
                f"Pool {self.pool.spec.name} was opened again, so {self._record.name} starts anew."
            )
        try:
            yield
        except Exception as error:
            volume = self._record
            if volume and self.pool.is_current(volume) and not (volume.resume and _may_pass(error)):
                abort(self.pool, volume)
            raise

    @contextlib.contextmanager
    def _taking_space(self) -> Iterator[None]:
        try:
            yield
        except Conflict:  # what is in its place isn't ours to remove
            self.pool.drop(self.record.name)
            raise


def abort(pool: Pool, volume: Volume) -> None:
    """Have an unfinished volume removed. Without a checkpoint, its record already says as much."""
    try:
        if volume.resume:
            pool.backend.mark_deleting(volume.aborted())
    finally:
        pool.put(volume.aborted())


def mark_deleting(pool: Pool, volume: Volume) -> None:
    """Have a ready volume removed. The caller has made sure that nothing is using it."""
    pool.require_data_reachable(volume)
    volume = replace(volume, state="deleting")
    pool.backend.mark_deleting(volume)
    pool.put(volume)
    pool.update_registry()


def remove(pool: Pool, volume: Volume, watch: Watcher) -> None:
    """Wipe a `deleting` volume where its backend needs that, and give back its space."""
    if volume.wiped < volume.charge:
        for offset in pool.backend.wipe(volume, watch):
            volume = pool.save(replace(volume, wiped=offset))
    pool.backend.remove(volume)
    pool.drop(volume.name)


def _may_pass(error: Exception) -> bool:
    """Whether it is a broken link or a pause, which spoils nothing that has been copied."""
    return isinstance(error, MoorageError) and not isinstance(error, StartOver | Invalid)
