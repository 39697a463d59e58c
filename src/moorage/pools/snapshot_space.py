"""The rules of a pool's snapshotSpace: what counts against it, and what is given up. No IO."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from moorage.pools.record import Volume
from moorage.util.quantity import human_size

WARN_SHARE, STOP_SHARE, GIVE_UP_SHARE = 0.7, 0.8, 0.9


@dataclass(frozen=True)
class SnapshotSpace:
    """A pool's snapshotSpace at one moment."""

    size: int
    held: Mapping[str, int]  # by the name of each snapshot that counts against it
    # By the name of a volume's newest snapshot: what it is expected to gain before we can act.
    growth: Mapping[str, int] = field(default_factory=dict)
    available: int = 0  # really free in the pool's storage, promised or not

    @property
    def used(self) -> int:
        return sum(self.held.values())

    def reaches(self, share: float) -> bool:
        return self.used >= share * self.size

    def describe(self) -> str:
        return f"holds {human_size(self.used)} of {human_size(self.size)}"

    def warning(self) -> str:
        if not self.reaches(WARN_SHARE):
            return ""
        when = "now" if self.reaches(STOP_SHARE) else f"from {STOP_SHARE:.0%}"
        return (
            f"Its snapshotSpace {self.describe()}. It takes no new snapshots "
            f"{when}, and gives up the oldest at {GIVE_UP_SHARE:.0%}. "
            "Delete snapshots, or raise snapshotSpace."
        )


def histories(volumes: Iterable[Volume]) -> list[list[Volume]]:
    """Each volume's ready snapshots, the oldest first, and then the volume if it is still here."""
    found = defaultdict(list)
    for one in sorted(volumes, key=lambda one: (not one.snapshot, one.created)):
        if one.state == "ready":
            found[one.source if one.snapshot else one.id].append(one)
    return list(found.values())


def counted_against(volumes: Iterable[Volume]) -> list[Volume]:
    """The snapshots that are charged what they hold.

    Once a volume is gone, its newest snapshot holds all of its data. That one is then charged in
    full, from what the volume gave back, or deleting a volume could cost it its snapshots.
    """
    return [one for history in histories(volumes) for one in history[:-1] if one.in_snapshot_space]


def to_give_up(
    space: SnapshotSpace, volumes: Iterable[Volume], spared: Collection[str] = ()
) -> list[Volume]:
    """The snapshots to delete: each time the oldest, of the volume whose snapshots hold most.

    A volume's standby needs its snapshot only to be quick, so that goes before the others.
    """
    lines = [
        sorted((one for one in history if one.name in space.held), key=lambda one: not one.owner)
        for history in histories(volumes)
        if not history[-1].snapshot  # only a volume that is here can be using up the space
    ]
    used, available, growth = space.used, space.available, dict(space.growth)
    chosen = []

    def weight(line: list[Volume]) -> int:
        can_go = any(one.name not in spared for one in line)
        return can_go * sum(space.held[one.name] + growth.get(one.name, 0) for one in line)

    while used >= GIVE_UP_SHARE * space.size or sum(growth.values()) > available:
        if not weight(line := max(lines, key=weight, default=[])):
            break
        line.remove(oldest := next(one for one in line if one.name not in spared))
        chosen.append(oldest)
        used, available = used - space.held[oldest.name], available + space.held[oldest.name]
        growth.pop(oldest.name, None)
    return chosen
