"""A volume's first stage and publish, against mkfs and mount by hand; and ext4's later check."""

import functools
import os
from pathlib import Path

from benchmarks.figures import Figure, in_turns, medians, timed
from moorage.host import mkfs
from moorage.util.quantity import GiB, TiB
from tests.support import disks
from tests.support.driver import Driver, Volume, file_pool

SIZE, ROUNDS = GiB, 21


def by_moorage(driver: Driver, filesystem: str, pool: str) -> float:
    volume = driver.create(SIZE, filesystem, pool=pool)
    seconds = timed(lambda: volume.stage().publish())
    volume.unpublish()
    volume.unstage()
    volume.delete()
    return seconds


def by_hand(home: Path, filesystem: str) -> float:
    """With Moorage's own options for mkfs, which are quicker than its defaults."""
    image, point = home / "bare.img", home / "bare"
    options = mkfs.arguments(filesystem, mkfs.version(filesystem), zeroed=True)
    point.mkdir(exist_ok=True)
    disks.run("fallocate", "--length", SIZE, image)
    os.sync()

    def make_and_mount() -> None:
        attach = ("losetup", "--find", "--show", "--direct-io=on", "--sector-size=4096", image)
        device = disks.run(*attach).strip()
        disks.run(f"mkfs.{filesystem}", *options, device)
        disks.run("mount", "-t", filesystem, device, point)

    seconds = timed(make_and_mount)
    device = disks.findmnt("SOURCE", point)
    disks.run("umount", point)
    disks.run("losetup", "--detach", device)
    image.unlink()
    return seconds


def later_stage(volume: Volume, *options: str) -> float:
    seconds = timed(lambda: volume.stage(options=options))
    volume.unstage()
    return seconds


def cost_of_the_check(driver: Driver, size: int) -> Figure:
    """A read-only stage is not checked."""
    volume = driver.create(size, "ext4", pool="sparse")
    later_stage(volume)
    turns = {"checked": functools.partial(later_stage, volume)}
    turns["read-only"] = functools.partial(later_stage, volume, "ro")
    print(f"A later stage of {size // GiB}Gi")
    found = medians(in_turns(turns, ROUNDS), "ms", 1000)
    volume.delete()
    name = f"Later stage of {size // GiB}Gi of ext4, checked, against read-only"
    return Figure(name, found["checked"] / found["read-only"], "lower")


def run() -> list[Figure]:
    figures = []
    with disks.scratch_directory() as home:
        pools = [
            file_pool(home / "full", "preallocated"),
            file_pool(home / "thin", "sparse", overcommit=100),
        ]
        names = [pool["name"] for pool in pools]
        with Driver(home, pools).running() as driver:
            for filesystem in ("ext4", "xfs", "btrfs"):
                turns = {
                    one: functools.partial(by_moorage, driver, filesystem, one) for one in names
                }
                turns["by hand"] = functools.partial(by_hand, home, filesystem)
                print(filesystem)
                found = medians(in_turns(turns, ROUNDS), "ms", 1000)
                figures += [
                    Figure(
                        f"First mount of {filesystem}, {one}, against by hand",
                        found[one] / found["by hand"],
                        "lower",
                    )
                    for one in names
                ]
            figures += [cost_of_the_check(driver, size) for size in (SIZE, TiB)]
    return figures
