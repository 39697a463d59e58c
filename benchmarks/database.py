"""pgbench and fsync on each kind of pool, against a plain directory on the same sort of storage.

Where this machine lacks LVM or device-mapper, the LVM pools run in the emulated guest.
"""

import contextlib
import functools
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import guest
from benchmarks.figures import Figure, paired_ratio
from moorage.util.quantity import GiB, KiB
from tests.support import disks, postgres
from tests.support.driver import Driver, file_pool

SIZE = 2 * GiB
PAGE, SYNCS = 8 * KiB, 100
SYNC_CALLS = {"append and fsync": True, "overwrite and fdatasync": False}  # whether it appends

# From a scratch directory to a pool's entry in the pools file, and the plain directory.
Setup = Callable[[Path], tuple[dict[str, object], Path]]


class Schedule(NamedTuple):
    clients: tuple[int, ...]  # the most is also pgbench's scale, so that they seldom share a row
    rounds: int
    seconds: int  # of each pgbench run
    times_syncs: bool


HERE = Schedule(clients=(1, 8), rounds=9, seconds=1, times_syncs=True)
IN_GUEST = Schedule(clients=(1,), rounds=5, seconds=3, times_syncs=False)


class Contender(NamedTuple):
    directory: Path
    sockets: Path  # of the server whose data is in that directory


def _file(home: Path) -> tuple[dict[str, object], Path]:
    """The plain directory is on the filesystem that holds the volume's image."""
    (home / "plain").mkdir()
    return file_pool(home / "pool"), home / "plain"


def _directory(home: Path) -> tuple[dict[str, object], Path]:
    """Each has a btrfs of its own, because quotas slow the whole of one."""
    pool, plain = (disks.make_filesystem(home / one, 4 * SIZE, "btrfs") for one in ("a", "b"))
    return {"type": "directory", "path": str(pool / "pool")}, plain


def _disk(home: Path) -> tuple[dict[str, object], Path]:
    device = disks.make_device(home / "pool.dev", SIZE * 9 // 8)
    return {"type": "disk", "devices": [str(device)]}, _plain_ext4(home)


def _lvm(home: Path, thin: bool) -> tuple[dict[str, object], Path]:
    device = disks.make_device(home / "pool.dev", 2 * SIZE)
    pool = {"type": "lvm", "volumeGroup": home.name, "devices": [str(device)], "thin": thin}
    return pool, _plain_ext4(home)


def _plain_ext4(home: Path) -> Path:
    return disks.make_filesystem(home / "plain", SIZE, "ext4")


KINDS: dict[str, Setup] = {"file": _file, "directory": _directory, "disk": _disk}
LVM_KINDS: dict[str, Setup] = {
    "thick lvm": functools.partial(_lvm, thin=False),
    "thin lvm": functools.partial(_lvm, thin=True),
}


@contextlib.contextmanager
def serving(set_up: Setup, template: Path) -> Iterator[tuple[Contender, Contender]]:
    """A copy of the database on a volume, and another in the plain directory."""
    with disks.scratch_directory() as home, contextlib.ExitStack() as stack:
        home.chmod(0o711)
        pool, plain = set_up(home)
        driver = stack.enter_context(Driver(home, [{**pool, "name": "default"}]).running())
        volume = driver.create(SIZE, "ext4").stage().publish()

        def serve(directory: Path) -> Contender:
            disks.run("cp", "--archive", "--sparse=never", template, directory / "data")
            disks.run("sync", "--file-system", directory)
            return Contender(directory, stack.enter_context(postgres.running(directory / "data")))

        yield serve(volume), serve(plain)


def transaction_rate(clients: int, seconds: int, contender: Contender) -> float:
    return postgres.transactions_a_second(contender.sockets, clients, seconds)


def sync_latency(append: bool, contender: Contender) -> float:
    """The median seconds to append a page and fsync it, or to overwrite one and fdatasync it."""
    page, seconds, sync = os.urandom(PAGE), [], os.fsync if append else os.fdatasync
    path = contender.directory / "synced"
    disks.write_durably(path, b"" if append else page * SYNCS)
    with path.open("r+b", buffering=0) as file:
        for _ in range(SYNCS):
            start = time.perf_counter()
            file.write(page)
            sync(file)
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def measure(kind: str, set_up: Setup, template: Path, schedule: Schedule) -> list[Figure]:
    figures = []
    with serving(set_up, template) as (volume, plain):

        def compare(name: str, take: Callable[[Contender], float], unit: str, scale: int) -> float:
            print(name, flush=True)
            turns = {"Moorage": lambda: take(volume), "plain": lambda: take(plain)}
            return paired_ratio(turns, schedule.rounds, unit, scale)

        for clients in schedule.clients:
            name = f"pgbench on {kind}, {clients} client{'s' * (clients > 1)}"
            rate = functools.partial(transaction_rate, clients, schedule.seconds)
            figures.append(Figure(name, compare(name, rate, "tps", 1), "higher"))
        for call, append in SYNC_CALLS.items() if schedule.times_syncs else ():
            name = f"Latency on {kind}, {call}"
            ratio = compare(name, functools.partial(sync_latency, append), "µs", 10**6)
            figures.append(Figure(name, ratio, "lower"))
    return figures


def _has_lvm() -> bool:
    programs = all(map(shutil.which, ("lvm", "dmsetup", "thin_check")))
    return programs and "device-mapper" in Path("/proc/misc").read_text()


def run() -> list[Figure]:
    figures = []
    with disks.scratch_directory() as home:
        template = postgres.make_template(home, max(HERE.clients))
        for kind, set_up in (KINDS | LVM_KINDS if _has_lvm() else KINDS).items():
            figures += measure(kind, set_up, template, HERE)
        if not _has_lvm():
            print(
                "This machine lacks LVM or device-mapper, so the LVM pools run in the guest.\n"
                "Its disks ignore flushes, so it has no fsync latency to measure, and pgbench\n"
                "there shows only what the volume costs an emulated processor.",
                flush=True,
            )
            small = postgres.make_template(home, max(IN_GUEST.clients))
            figures += guest.run_module(__name__, small)
    return figures


if __name__ == "__main__":
    found = (measure(*one, Path(sys.argv[1]), IN_GUEST) for one in LVM_KINDS.items())
    guest.report([figure for figures in found for figure in figures])
