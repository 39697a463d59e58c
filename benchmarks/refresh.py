"""What a standby's refresh sends, and how long a small one takes on a large volume."""

import contextlib
import functools
import os
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, paired_ratio, timed
from moorage.util.quantity import GiB, KiB, MiB
from tests.support import disks
from tests.support.copying_driver import CopyingDriver
from tests.support.driver import file_pool
from tests.support.standbys import StandbyOrder

SIZES = {"20Gi": 20 * GiB, "2Gi": 2 * GiB}
FULL, ROUNDS, BLOCKS, BLOCK_BYTES = 0.5, 9, 256, 4 * KiB


@contextlib.contextmanager
def two_nodes(*homes: Path, size: int) -> Iterator[list[CopyingDriver]]:
    """A driver in each of these directories, which may be on different storage."""
    with contextlib.ExitStack() as stack:
        drivers = []
        for number, home in enumerate(homes):
            (own := homes[0] / f"node-{number}").mkdir()
            pool = file_pool(disks.make_filesystem(home / f"disk-{number}", size))
            drivers.append(stack.enter_context(CopyingDriver(own, [pool]).running()))
        yield drivers


def written_by(driver: CopyingDriver) -> int:
    """All that it has written: to its link, with TLS and framing, and to its records."""
    return int(Path(f"/proc/{driver.process.pid}/io").read_text().split()[3])


def run() -> list[Figure]:
    places, sent = random.Random(1), []

    def refresh(order: StandbyOrder, device: Path, size: int) -> float:
        with device.open("r+b") as file:
            for block in places.sample(range(size // BLOCK_BYTES), BLOCKS):
                os.pwrite(file.fileno(), os.urandom(BLOCK_BYTES), block * BLOCK_BYTES)
            os.fsync(file.fileno())
        before, seconds = written_by(source), timed(order.refresh)
        sent.append((written_by(source) - before) / (BLOCKS * BLOCK_BYTES))
        return seconds

    with (
        disks.scratch_directory() as scratch,
        two_nodes(scratch, scratch, size=50 * GiB) as (source, target),
    ):
        turns = {}
        for name, size in SIZES.items():
            device = (volume := source.create(size, "block")).stage().publish()
            chunk = os.urandom(16 * MiB)
            with device.open("r+b") as file:
                for _ in range(int(FULL * size) // len(chunk)):
                    file.write(chunk)
            (order := StandbyOrder(source, target, volume)).at_source("MARK").refresh()
            turns[name] = functools.partial(refresh, order, device, size)
        ratio = paired_ratio(turns, ROUNDS, "ms", 1000)
    return [
        Figure("A refresh's bytes, against the changed blocks'", max(sent), "lower"),
        Figure("A small refresh's time with 20Gi, against 2Gi", ratio, "lower"),
    ]
