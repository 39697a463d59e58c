"""Snapshots' figures while the counting is spread over many calls, on blocks in memory."""

import random

from moorage.backends.sharing import SnapshotFigures
from moorage.pools.record import Volume

BLOCKS = 8


class Figures(SnapshotFigures):
    """Of one volume. Each block holds the number of the write that made it."""

    def __init__(self):
        super().__init__()
        self.writes, self.snapshots = 0, []
        self.volume = Volume(id="v1:p:v", size=BLOCKS, filesystem=None, state="ready", created=0)
        self.blocks = {"v": [0] * BLOCKS}

    @property
    def volumes(self):
        return [*self.snapshots, self.volume]

    def write(self, place):
        self.writes += 1
        self.blocks["v"][place] = self.writes

    def snapshot(self):
        number = len(self.snapshots) + 1
        fields = {"snapshot": True, "source": self.volume.id, "state": "ready", "created": number}
        self.snapshots.append(Volume(id=f"v1:p:s{number}", size=BLOCKS, filesystem=None, **fields))
        self.blocks[f"s{number}"] = list(self.blocks["v"])

    def counted(self):
        return sum(map(self.held_by, self.snapshots))

    def real(self):
        return len({one for blocks in self.blocks.values() for one in enumerate(blocks)}) - BLOCKS

    def _modified(self, volume):
        return self.writes

    def _lacked_by(self, snapshot, following):
        yield
        pairs = zip(self.blocks[snapshot.name], self.blocks[following.name], strict=True)
        size = sum(ours != theirs for ours, theirs in pairs)
        yield
        return size


def test_a_count_that_began_before_a_snapshot_never_counts_a_block_twice(monkeypatch):
    """Too high a figure would have a snapshot given up while there is room for it."""
    monkeypatch.setattr("moorage.backends.sharing._STEP_SECONDS", -1)  # one step in each call
    monkeypatch.setattr("moorage.backends.sharing._MIN_RECOUNT_SECONDS", 0)
    monkeypatch.setattr("moorage.backends.sharing._RECOUNT_FACTOR", 0)
    for seed in range(200):
        choices, figures = random.Random(seed), Figures()
        for _ in range(30):
            match choices.randrange(6):
                case 0:
                    figures.snapshot()
                case 1 | 2:
                    figures.write(choices.randrange(BLOCKS))
                case 3 | 4:
                    figures.count(figures.volumes)
                case 5:
                    figures.count_newest(figures.volumes)
            assert figures.counted() <= figures.real(), seed
        for _ in range(100):
            figures.count(figures.volumes)
        assert figures.counted() == figures.real(), seed
