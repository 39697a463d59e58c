"""Measures a pool's snapshotSpace, and has its snapshots recounted only when that could matter."""

import time
from collections.abc import Mapping, Sequence

from moorage.pools.backend import Backend
from moorage.pools.record import Volume
from moorage.pools.snapshot_space import (
    GIVE_UP_SHARE,
    STOP_SHARE,
    WARN_SHARE,
    SnapshotSpace,
    counted_against,
)
from moorage.util.quantity import GiB

# How long it may take to notice writes, count them, and have a snapshot's blocks freed.
REACTION_SECONDS = 3
_MIN_RATE_SECONDS = 0.1  # or one short burst would be taken for a very fast writer
_DRIFT_SHARE = 0.01  # how far the count may fall behind, once there is a warning
_FASTEST_WRITES = 8 * GiB  # in a second


class SnapshotMeter:
    def __init__(self) -> None:
        self._watch = Watch()
        self._growth: Mapping[str, int] = {}

    def read(
        self, backend: Backend, volumes: Sequence[Volume], *, recount: bool = False
    ) -> SnapshotSpace | None:
        """None if the pool has no snapshotSpace, or its snapshots share nothing."""
        set_aside, cap = backend.spec.set_aside, backend.spec.cap
        if not set_aside or not (usage := backend.snapshot_usage(volumes, recount=recount)):
            return None
        held = {one.name: usage.held_by(one) for one in counted_against(volumes)}
        size = set_aside.of(min(usage.total, cap or usage.total))
        # Some kernels overstate what is reclaimable, so it counts only as far as it was set aside.
        hoped = min(usage.available + usage.reclaimable, size - sum(held.values()))
        return SnapshotSpace(size, held, self._growth, max(usage.available, hoped))

    def maintain(self, backend: Backend, volumes: Sequence[Volume]) -> None:
        self._growth = {}
        if not (before := self.read(backend, volumes)):
            return
        sources = {one.source for one in volumes if one.snapshot}
        written = backend.bytes_written([one for one in volumes if one.id in sources])
        if self._watch.is_due(before, written):
            after = self.read(backend, volumes, recount=True)
            self._growth = self._watch.growth(before, after or before)


def poll_seconds(space: SnapshotSpace | None, usual: float) -> float:
    """The time until the next upkeep: less where the quickest of disks could soon fill the pool."""
    return min(usual, 1, space.available / _FASTEST_WRITES) if space and space.held else usual


class Watch:
    """Tells from the volumes' counters of writes, which are cheap to read, when to recount."""

    def __init__(self) -> None:
        self._written: Mapping[str, int] = {}
        self._uncounted = 0  # bytes written since the last count, each of which a snapshot may hold
        self._looked_at = time.monotonic()
        self._rate = 0.0  # of the writes since the last look, in bytes a second
        self._seconds = 1.0  # since the last look

    def is_due(self, space: SnapshotSpace, written: Mapping[str, int]) -> bool:
        """Whether the writes since the last count would matter if snapshots had gained them all."""
        now, before, self._written = time.monotonic(), self._written, written
        self._seconds, self._looked_at = max(now - self._looked_at, _MIN_RATE_SECONDS), now
        deltas = [written[name] - before[name] for name in written.keys() & before.keys()]
        reattached = written.keys() != before.keys() or any(delta < 0 for delta in deltas)
        self._uncounted += (new := sum(delta for delta in deltas if delta > 0))
        self._rate = new / self._seconds
        shares, most = (WARN_SHARE, STOP_SHARE, GIVE_UP_SHARE), space.used + self._uncounted
        crossed = any(space.used < share * space.size <= most for share in shares)
        drifted = space.reaches(WARN_SHARE) and self._uncounted >= _DRIFT_SHARE * space.size
        running_out = self._rate * REACTION_SECONDS > space.available
        return bool(space.held) and (reattached or crossed or drifted or running_out)

    def growth(self, before: SnapshotSpace, after: SnapshotSpace) -> dict[str, int]:
        """Note a count, and return what each snapshot will gain if the writes go on."""
        self._uncounted = 0
        gains = {name: size - before.held.get(name, 0) for name, size in after.held.items()}
        gains = {name: gain for name, gain in gains.items() if gain > 0}
        # Some of the gain may be from before the last look.
        rate = min(self._rate, (total := sum(gains.values())) / self._seconds)
        return {name: int(REACTION_SECONDS * rate * gain / total) for name, gain in gains.items()}
