"""Creates copies of several volumes at one instant, all or none."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from moorage.api.capacity import MAX_TOGETHER
from moorage.pools import sizing
from moorage.pools.executor import PoolExecutor, Queue
from moorage.pools.pool import Pool
from moorage.pools.progress import Progress
from moorage.pools.record import Volume
from moorage.pools.sizing import CreateRequest
from moorage.util.errors import Busy, Invalid, NoRoom, OutOfRange, WrongState, is_full
from moorage.volumes import lifecycle
from moorage.volumes.clone import LocalCopy
from moorage.volumes.create import require_only_in
from moorage.volumes.delete import delete
from moorage.volumes.instant import Instant
from moorage.volumes.lifecycle import NewVolume
from moorage.volumes.locks import SOURCE_TIMEOUT_SECONDS, Release
from moorage.volumes.manager import VolumeManager

# A request with a source, and the pool that is to hold the copy.
Member = tuple[PoolExecutor, CreateRequest]
MakeInstant = Callable[[Sequence[tuple[Pool, Volume]]], Instant]


async def create_together(
    volumes: VolumeManager, name: str, members: Sequence[Member]
) -> list[Volume]:
    """The copies, in order. `name` is the operation's, which a repeated request joins."""
    if len(members) > MAX_TOGETHER:
        raise OutOfRange(f"{MAX_TOGETHER} volumes can be taken together, not {len(members)}.")
    sources = Counter(request.source.handle.name for _, request in members if request.source)
    for source in (source for source, times in sources.items() if times > 1):
        raise Invalid(f"Volume {source} is named twice. Name each once.")

    async def operation(progress: Progress) -> list[Volume]:
        if made := await _made_earlier(volumes, members):
            return made
        try:
            return await create_at_once(volumes, members, progress)
        except Exception as error:
            for target, request in members:
                await volumes.remover.wait(target, request.name)
            if is_full(error):
                raise NoRoom("The storage under one of the volumes' pools is full.") from error
            raise

    return await volumes.operations.run(name, tuple(members), operation)


async def _made_earlier(volumes: VolumeManager, members: Sequence[Member]) -> list[Volume]:
    """All of the copies, or none. Those that a crash left without the others are removed."""
    found = []
    for target, request in members:
        require_only_in(volumes, target, request.name)
        if (earlier := target.pool.record(request.name)) and earlier.state == "ready":
            found.append(sizing.if_compatible(earlier, request))
    if len(found) == len(members):
        return found
    for one in (one for one in found if one.delivered):
        raise WrongState(
            f"The {one.noun} {one.name} was taken together with others, of which some are gone. "
            "They can't be taken at that instant again."
        )
    for one in found:
        await delete(volumes, one.id, snapshot=one.snapshot, if_delivered=False)
    for target, request in members:
        await volumes.remover.wait(target, request.name)
        if request.name in target.pool:
            raise Busy(f"What an earlier {request.name} held is still being wiped.")
    return []


async def create_at_once(
    volumes: VolumeManager,
    members: Sequence[Member],
    progress: Progress,
    instant: MakeInstant = Instant,
) -> list[Volume]:
    """The copies, whose names must be new."""
    copies = [LocalCopy(volumes, NewVolume(to.pool, request), progress) for to, request in members]
    pools = [*(target for target, _ in members), *(copy.holder for copy in copies)]

    async def step(work: Callable[[Release], list[Volume]], queue: Queue | None) -> list[Volume]:
        def guarded(release: Release) -> list[Volume]:
            with _aborted_on_failure(copies):
                progress(progress.done)  # it may have been stopped while it waited
                return work(release)

        with _aborted_on_failure(copies):  # if a lock can't be had
            return await volumes.locks.run(
                guarded,
                pools,
                volumes=[copy.source.handle.name for copy in copies],
                timeout=SOURCE_TIMEOUT_SECONDS,
                queue=queue,
                progress=progress if queue else None,
            )

    with contextlib.ExitStack() as reading:
        for copy in copies:
            reading.enter_context(copy.reading())
        await step(lambda _: [copy.begin() for copy in copies], None)
        queue = Queue.CLONE if all(copy.new.clone for copy in copies) else Queue.COPY
        return await step(functools.partial(_fill, copies, instant), queue)


def _fill(copies: Sequence[LocalCopy], kind: MakeInstant, release: Release) -> list[Volume]:
    instant = kind([(copy.holder.pool, copy.origin()) for copy in copies])
    holding = set(copies)

    def release_one(copy: LocalCopy) -> None:
        holding.discard(copy)
        if not holding:
            release()

    def fill(copy: LocalCopy) -> Volume:
        try:
            return copy.fill(lambda: release_one(copy), instant)
        except BaseException:
            instant.abort()
            raise

    with ThreadPoolExecutor(len(copies), "together") as threads:
        filling = [threads.submit(fill, copy) for copy in copies]
    errors = [error for one in filling if (error := one.exception())]
    for error in errors:
        if not isinstance(error, threading.BrokenBarrierError):
            raise error
    if errors:
        raise WrongState(
            "The volumes were not all frozen within their pools' freezeSeconds, so they are thawed."
        )
    # Until all are ready none is delivered, so that a repeat may remove them and start again.
    finished: list[Volume] = []
    try:
        for copy, one in zip(copies, filling, strict=True):
            finished.append(copy.new.finish(replace(one.result(), delivered=False)))
    except Exception:
        for copy, volume in zip(copies, finished, strict=False):
            with contextlib.suppress(Exception):  # a repeat removes it
                lifecycle.mark_deleting(copy.new.pool, volume)
        raise
    return finished


def _aborted_on_failure(copies: Sequence[LocalCopy]) -> contextlib.ExitStack:
    with contextlib.ExitStack() as stack:
        for copy in copies:
            stack.enter_context(copy.new.aborted_on_failure())
        return stack.pop_all()
