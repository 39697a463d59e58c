"""Compares a standby with its source's snapshot, a little after each refresh, and mends it."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator

from moorage.pools import standby_rules as rules
from moorage.pools.executor import Queue
from moorage.pools.progress import Progress
from moorage.pools.record import Volume
from moorage.transfer.changes import Change, Zeros
from moorage.transfer.client import CopyClient
from moorage.transfer.stream import Data
from moorage.transfer.wire import Copied, StandbyPass
from moorage.util import metrics
from moorage.util.quantity import GiB, MiB, human_size
from moorage.volumes.manager import VolumeManager
from moorage.volumes.moves.order import save
from moorage.volumes.point_in_time import contents_of
from moorage.volumes.standbys.refresh import Member, StandbyOrder, receive, stored_copy

log = logging.getLogger(__name__)

_BYTES_A_SECOND, _MAX_STEP_BYTES = 4 * MiB, 16 * GiB


async def step(
    volumes: VolumeManager, client: CopyClient, order: StandbyOrder, progress: Progress
) -> None:
    """Go on with the first of the copies that is due. They must be whole and left alone."""
    for member in order.members:
        executor, copy = stored_copy(volumes, member)
        if copy and rules.is_whole(copy) and _is_due(copy, order.scrub_seconds):
            break
    else:
        return
    pool, length = executor.pool, min(order.seconds * _BYTES_A_SECOND, _MAX_STEP_BYTES)

    def compare(_: object) -> None:
        copy = pool.existing(member.copy)
        own = rules.end(copy)
        start = own.scrub_offset or 0
        end = min(start + length, copy.size)
        copied = Copied(own.instant, own.instant, start)
        request = StandbyPass(member.order, str(member.source), own.instant, copied, end)
        receive(client, request, contents_of(pool, copy), progress, _counting(member))
        began = time.time_ns() if own.scrub_offset is None else own.scrubbed_at
        reached = end if end < copy.size else None
        save(pool, rules.changed(copy, scrubbed_at=began, scrub_offset=reached))

    await volumes.locks.run(
        compare,
        [executor],
        volumes=[member.copy.name],
        timeout=None,
        queue=Queue.REFRESH,
        progress=progress,
    )


def _is_due(copy: Volume, seconds: int) -> bool:
    own = rules.end(copy)
    return own.scrub_offset is not None or abs(time.time_ns() - own.scrubbed_at) >= seconds * 10**9


def _counting(member: Member) -> Callable[[Iterable[Change]], Iterator[Change]]:
    def count(changes: Iterable[Change]) -> Iterator[Change]:
        mended = 0
        for change in changes:
            if isinstance(change, Data | Zeros):
                mended += change.length
            yield change
        if mended:
            metrics.STANDBY_MENDED_BYTES.inc(mended)
            log.warning(
                "The standby %s differed from its source in %s, and is mended. Check both disks.",
                *(member.copy.name, human_size(mended)),
            )

    return count
