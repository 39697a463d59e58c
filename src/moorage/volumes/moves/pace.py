"""Decides when a move has copied enough ahead, and estimates what is left. No IO."""

import time
from dataclasses import dataclass, field

from moorage.api.moves import MAX_PASSES

# A round this short leaves so little that the pods may stop.
_SHORT_SECONDS = 1
# A round that takes this share of the one before, or more, shows that the writer keeps up.
_NO_GAIN = 0.8
# Between rounds, while the move waits for its pods to be allowed to stop.
_PAUSE_SECONDS = 5


@dataclass
class Pace:
    """A round is one pass for each of a move's volumes."""

    ready: bool = False
    rounds: list[float] = field(default_factory=list)  # the seconds of the last few
    count: int = 0
    _ended: float = 0

    def add(self, seconds: float) -> None:
        self.rounds, self.count = [*self.rounds[-1:], seconds], self.count + 1
        self._ended = time.monotonic()
        # The first round is of everything, so the third is the first that can be compared.
        outrun = self.count > 2 and seconds > _NO_GAIN * self.rounds[0]
        self.ready |= seconds < _SHORT_SECONDS or outrun or self.count >= MAX_PASSES

    @property
    def is_due(self) -> bool:
        return not self.ready or time.monotonic() - self._ended > _PAUSE_SECONDS


def seconds_left(elapsed: float, share: float) -> float | None:
    """The time that the rest of a round will take, once enough of it is done to tell."""
    return elapsed * (1 - share) / share if share > 0.01 and elapsed > 0.5 else None
