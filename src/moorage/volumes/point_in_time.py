"""Gives a copy something to read that won't change, in the way that disturbs its source least."""

import contextlib
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from moorage.csi.peers import TEMPORARY_PREFIX
from moorage.host.direct_io import Watcher
from moorage.pools import fsfreeze, sizing
from moorage.pools.pool import Pool
from moorage.pools.progress import Progress
from moorage.pools.record import ClaimName, Owner, Volume
from moorage.pools.sizing import ContentSource, CreateRequest
from moorage.transfer.copy import Contents
from moorage.util.errors import Busy, NoRoom, WrongState
from moorage.volumes.instant import Instant, thawed
from moorage.volumes.lifecycle import NewVolume
from moorage.volumes.locks import Release, SourceReader

_FREEZE_BACKOFF_SECONDS = 1800


def source_record(pool: Pool, source: ContentSource) -> Volume:
    """The record of a source whose lock the caller holds."""
    volume = pool.existing(source.handle, snapshot=source.snapshot)
    if volume.growing_to or volume.being_replaced:
        raise Busy(f"An earlier operation on {volume.name} is still running.")
    return volume


def contents_of(pool: Pool, volume: Volume, size: int | None = None) -> Contents:
    path = pool.backend.contents(volume)
    usage = pool.backend.usage(volume)
    return Contents(path, usage.used if usage else size or volume.size, tree=path.is_dir())


@dataclass(frozen=True)
class PointInTime:
    """A source at one instant. It starts with the source's lock, and releases that when it can."""

    pool: Pool
    origin: Volume
    reader: SourceReader
    progress: Progress
    release: Release
    # The claim on another node that the copy is for, and its UID. The temporary snapshot is then
    # kept, for the copy to resume from, until `node/snapshot_gc.py` sees the claim stop waiting.
    remote: tuple[ClaimName, str] | None = None
    instant: Instant = field(default_factory=Instant)

    @contextlib.contextmanager
    def reading(self) -> Iterator[tuple[Volume, Contents, Watcher]]:
        """The contents' record, the contents, and the Watcher to read them with."""
        pool, origin = self.pool, self.origin
        with contextlib.ExitStack() as stack:
            snapshot, lack = (origin, "") if origin.snapshot else self._temporary_snapshot(stack)
            if snapshot is None:
                yield origin, contents_of(pool, origin), stack.enter_context(self._held(lack))
                return
            self.release()
            record = snapshot if snapshot.state == "ready" else origin
            try:
                yield record, contents_of(pool, snapshot, record.size), self.progress
            except OSError:
                pool.backend.explain_read_error(snapshot)
                raise

    def _temporary_snapshot(self, stack: contextlib.ExitStack) -> tuple[Volume | None, str]:
        """A snapshot of the source, or else words for what the pool lacks to take one."""
        pool, origin = self.pool, self.origin
        claim, key = self.remote or (None, str(uuid.uuid4()))
        name, owner = TEMPORARY_PREFIX + key, Owner("copy", self.reader.target)
        if kept := pool.record(name):
            if (kept.state, kept.source) != ("ready", origin.id):
                raise Busy(f"An earlier snapshot for {self.reader.target} is still being removed.")
            self.reader.source = name
            return kept, ""
        new = NewVolume(pool, CreateRequest(name, claim=claim, snapshot=True, owner=owner))
        try:
            new.begin(origin, pool.backend.prepare_temporary_snapshot, copy=False)
        except NoRoom:
            return None, "no room for a snapshot"
        if not new.clone:
            return None, "no way"
        stack.callback(new.discard)  # which spares one that has been finished
        new.take_clone(origin, self.instant)
        if new.clone.independent:
            self.reader.source = name  # so the source is free to be expanded or deleted
            if self.remote:
                return new.finish(sizing.inherit(new.record, origin)), ""
        return new.record, ""

    @contextlib.contextmanager
    def _held(self, lack: str) -> Iterator[Watcher]:
        """Keep the source itself from changing: by its lock if it is idle, or else by a freeze."""
        backend, origin, pool = self.pool.backend, self.origin, self.pool.spec.name
        seconds = self.pool.spec.freeze_seconds
        if not fsfreeze.in_use(backend, origin):
            with self.instant.for_reading(self.pool, origin):
                yield self.progress
            return
        # Never frozen for another node: a network can stall for longer than a database can.
        if self.remote or not fsfreeze.freezable_root(backend, origin):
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
        backoff = self.pool.freeze_backoff
        too_few, retry_at = backoff.get(origin.name, (0, 0))
        if seconds == too_few and time.monotonic() < retry_at:
            raise too_slow

        def watch(done: int) -> None:
            if time.monotonic() > deadline:
                backoff[origin.name] = seconds, time.monotonic() + _FREEZE_BACKOFF_SECONDS
                raise too_slow
            self.progress(done)

        with self.instant.for_reading(self.pool, origin) as freeze:
            deadline = time.monotonic() + seconds
            yield watch
            # Only a long copy can be torn: a reflink or an LVM snapshot is of one instant anyway.
            if freeze and not freeze.has_held():
                raise thawed(origin)
