"""What a benchmark finds, and how it times its contenders."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Literal

import msgspec


class Figure(msgspec.Struct):
    """One result. A ratio says which way is better, and only ratios are charted."""

    name: str
    value: float
    better: Literal["higher", "lower"] | None = None

    def __str__(self) -> str:
        direction = f" ({self.better} is better)" if self.better else ""
        return f"{self.name}: {self.value:.2f}{direction}"


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each contender's results. Every other round is in reverse, so that drift favours none."""
    found, names = defaultdict(list), list(contenders)
    for number in range(rounds):
        for name in names[:: -1 if number % 2 else 1]:
            found[name].append(contenders[name]())
    return found


def medians(found: Mapping[str, list[float]], unit: str, scale: float = 1) -> dict[str, float]:
    """Each contender's median, which is also printed with its range."""
    middle = {name: statistics.median(values) for name, values in found.items()}
    for name, values in found.items():
        low, median, high = (scale * one for one in (min(values), middle[name], max(values)))
        print(f"  {name}: {median:.1f} {unit} ({low:.1f} to {high:.1f})", flush=True)
    return middle


def paired_ratio(
    contenders: Mapping[str, Callable[[], float]], rounds: int, unit: str, scale: float = 1
) -> float:
    """The first contender's result over the second's, as the median of the rounds' ratios.

    A shared disk's speed drifts by more than the two differ, so each round is compared alone.
    """
    in_turns(contenders, 1)  # to warm up, and to sync what earlier work left unsynced
    medians(found := in_turns(contenders, rounds), unit, scale)
    ratios = [first / second for first, second in zip(*found.values(), strict=True)]
    print(f"  ratio in each round: {min(ratios):.2f} to {max(ratios):.2f}", flush=True)
    return statistics.median(ratios)
