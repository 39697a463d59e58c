"""A snapshot of a mounted volume that holds much, against one that holds little."""

import functools
import os
from pathlib import Path

from benchmarks.figures import Figure, in_turns, medians, timed
from moorage.util.quantity import GiB, MiB, human_size
from tests.support import disks
from tests.support.driver import Driver, Volume, file_pool

SMALL, LARGE, ROUNDS = GiB, 10 * GiB, 15


def fill(path: Path, size: int) -> None:
    block = os.urandom(MiB)
    with path.open("wb") as file:
        for _ in range(size // MiB):
            file.write(block)
        file.flush()
        os.fsync(file.fileno())


def snapshot_time(volume: Volume) -> float:
    disks.write_durably(volume.staging / "recent", os.urandom(MiB))
    seconds = timed(volume.snapshot)
    (snapshot_id,) = volume.driver.snapshot_ids()
    volume.driver.call("DeleteSnapshot", snapshot_id=snapshot_id)
    volume.driver.wait_until_wiped()
    return seconds


def run() -> list[Figure]:
    with disks.scratch_directory() as home:
        disk = disks.make_filesystem(home / "disk", 3 * (SMALL + LARGE) + 2 * GiB)
        with Driver(home, [file_pool(disk)]).running() as driver:
            contenders = {}
            for amount in (SMALL, LARGE):
                volume = driver.create(amount * 11 // 10 + 300 * MiB, "xfs").stage()
                fill(volume.staging / "data", amount)
                contenders[human_size(amount)] = functools.partial(snapshot_time, volume)
            small, large = medians(in_turns(contenders, ROUNDS), "ms", 1000).values()
    return [Figure("Snapshot of 10Gi of data, against 1Gi", large / small, "lower")]
