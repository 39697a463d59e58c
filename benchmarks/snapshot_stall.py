"""How long a snapshot holds a writer, and what many snapshots cost the driver."""

import mmap
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.figures import Figure, in_turns, medians
from moorage.host import extents, files, freeze
from moorage.host.reflinks import Reflink
from moorage.util.quantity import GiB, KiB, MiB
from tests.support import disks
from tests.support.driver import Driver, Volume, file_pool
from tests.support.waiting import until

BLOCK, ROUNDS, WRITES_A_SECOND = 4 * KiB, 7, 1000
SNAPSHOTS, IDLE_SECONDS, WRITER_ROUNDS = 200, 120, 30
COUNTING_SHARE = 0.1  # of a core. Counting takes several times that


def fragment(volume: Volume, image: Path, wanted: int) -> Path:
    """A file in the volume, of which every other block was overwritten after a snapshot."""
    data = volume.staging / "data"
    disks.write_durably(data, b"x" * wanted * BLOCK)
    Reflink(image, image.with_name("held")).take(None)
    with files.opened(data, os.O_WRONLY | os.O_DIRECT) as fd, mmap.mmap(-1, BLOCK) as buffer:
        for number in range(0, wanted, 2):
            os.pwrite(fd, buffer, number * BLOCK)
        os.fsync(fd)
    image.with_name("held").unlink()
    with files.opened(image, os.O_RDONLY) as fd:
        print(f"  The image has {sum(1 for _ in extents.written(fd)):,} extents.", flush=True)
    return data


def longest_write(data: Path, work: Callable[[], object]) -> float:
    """The slowest of the direct, synced writes that are made at random places during the work."""
    blocks, longest = data.stat().st_size // BLOCK, 0.0
    flags = os.O_WRONLY | os.O_DIRECT | os.O_DSYNC
    with files.opened(data, flags) as fd, mmap.mmap(-1, BLOCK) as buffer, ThreadPoolExecutor() as t:
        working = t.submit(work)
        while not working.done():
            started = time.perf_counter()
            os.pwrite(fd, buffer, random.randrange(blocks) * BLOCK)
            longest = max(longest, took := time.perf_counter() - started)
            time.sleep(max(0, 1 / WRITES_A_SECOND - took))
        working.result()
    return longest


def stall(driver: Driver, pool: Path) -> Figure:
    volume = driver.create(GiB, "xfs").stage()
    image = pool / f"volumes/{volume.name}.img"
    data, device = fragment(volume, image, 100_000), Path(disks.findmnt("SOURCE", volume.staging))

    def plain_reflink() -> None:
        with freeze.frozen(volume.staging, device):
            Reflink(image, pool / "plain").take(None)

    def plain() -> float:
        longest = longest_write(data, plain_reflink)
        (pool / "plain").unlink()
        return settled(longest)

    def moorage() -> float:
        longest = longest_write(data, volume.snapshot)
        driver.call("DeleteSnapshot", snapshot_id=driver.snapshot_ids()[0])
        driver.wait_until_wiped()
        return settled(longest)

    def settled(result: float) -> float:
        with freeze.frozen(pool, device):  # XFS frees a removed file's blocks before it freezes
            return result

    found = in_turns({"Moorage": moorage, "A plain freeze and reflink": plain}, ROUNDS)
    ours, theirs = medians(found, "ms", 1000).values()
    driver.delete_everything()
    return Figure("A writer's longest stall, against a plain reflink's", ours / theirs, "lower")


def processor_seconds(driver: Driver) -> float:
    fields = Path(f"/proc/{driver.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def processor_share(driver: Driver, seconds: float) -> float:
    before = processor_seconds(driver)
    time.sleep(seconds)
    return (processor_seconds(driver) - before) / seconds


def peak_bytes(driver: Driver) -> int:
    status = Path(f"/proc/{driver.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * KiB


def many_snapshots(driver: Driver, pool: Path) -> list[Figure]:
    volume = driver.create(300 * MiB, "ext4").stage()
    data = fragment(volume, pool / f"volumes/{volume.name}.img", 50_000)
    for number in range(SNAPSHOTS):
        disks.write_durably(data, os.urandom(BLOCK), "r+b", number * BLOCK)
        volume.snapshot()
    peak = peak_bytes(driver)
    driver.restart()
    started = time.monotonic()
    until(lambda: processor_share(driver, 5) < COUNTING_SHARE, timeout=1800)
    print(f"  After a restart, it counted them in {time.monotonic() - started:.0f} s.", flush=True)
    share = processor_share(driver, IDLE_SECONDS)
    peak = max(peak, peak_bytes(driver))
    return [
        Figure(f"Peak MiB with {SNAPSHOTS} snapshots", peak / MiB),
        Figure("Per cent of a core while idle", 100 * share),
    ]


def heavy_writer(home: Path) -> Figure:
    """Overwrites a snapshotted volume at full speed, in a pool that is promised and written."""
    pool = disks.make_filesystem(home / "tight", 3 * GiB)
    spec = file_pool(pool, reserve="16Mi", snapshotSpace="512Mi")
    with Driver(home, [spec]).running() as driver, mmap.mmap(-1, 4 * MiB) as buffer:

        def overwrite(volume: Volume) -> float:
            with files.opened(volume.stage().publish(), os.O_WRONLY | os.O_DIRECT) as fd:
                started = time.perf_counter()
                for offset in range(0, volume.size, len(buffer)):
                    os.pwrite(fd, buffer, offset)
                os.fsync(fd)
                return volume.size / (time.perf_counter() - started)

        busy = driver.create(2 * GiB, "block")
        overwrite(busy)
        overwrite(driver.create(driver.free() // len(buffer) * len(buffer), "block"))
        errors, speeds = 0, []
        for _ in range(WRITER_ROUNDS):
            busy.snapshot()
            try:
                speeds.append(overwrite(busy) / MiB)
            except OSError:
                errors += 1
            until(lambda: not driver.snapshot_ids())
            driver.wait_until_wiped()
        print(f"  It wrote {min(speeds):.0f} to {max(speeds):.0f} MiB a second.", flush=True)
    return Figure(f"Rounds with a failed write in a full snapshotSpace, of {WRITER_ROUNDS}", errors)


def run() -> list[Figure]:
    with disks.scratch_directory() as home:
        writer = heavy_writer(home)
    with disks.scratch_directory() as home:
        pool = disks.make_filesystem(home / "disk", 72 * GiB)
        with Driver(home, [file_pool(pool)]).running() as driver:
            return [stall(driver, pool), *many_snapshots(driver, pool), writer]
