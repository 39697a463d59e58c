"""The arithmetic of how much more a pool may promise."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Account:
    promised: int  # the sum of the sizes that its volumes can grow to
    allocated: int  # the real bytes that they hold now
    cap: int | None = None
    ratio: Fraction = Fraction(1)  # bytes promised for each real one

    @property
    def committed(self) -> Fraction:
        """The real bytes that are spoken for."""
        return max(self.promised / self.ratio, Fraction(self.allocated))


def free_bytes(pool: Account, others: Iterable[Account], available: int) -> int:
    """The bytes that a pool can promise, given the others on its storage and what that has left."""
    free = available - _owed([pool, *others])
    if pool.cap is not None:
        free = min(free, pool.cap - pool.committed)
    return max(0, math.floor(free * pool.ratio))


def shortfall(pool: Account, others: Iterable[Account], available: int) -> int:
    """The promised bytes that no longer exist, because something else has filled the storage."""
    return max(0, math.floor(_owed([pool, *others]) - available)) if _owed([pool]) else 0


def _owed(accounts: Iterable[Account]) -> Fraction:
    return sum((account.committed - account.allocated for account in accounts), Fraction(0))
