"""fio on each kind of volume, against the same storage without Moorage.

The kinds that need device-mapper or project quotas run in the emulated guest.
"""

import functools
import json
from collections.abc import Callable
from pathlib import Path

from benchmarks import guest
from benchmarks.figures import Figure, paired_ratio
from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.driver import Driver, file_pool

SIZE, SPAN = 512 * MiB, 256 * MiB
ROOMY_BTRFS, ROOMY = "a roomy btrfs directory", 8 * GiB
JOBS = {
    "random": "--rw=randrw --bs=4k --iodepth=32",
    "sequential": "--rw=rw --bs=1m --iodepth=4",
    "fsync": "--rw=randwrite --bs=4k --fsync=1",
}

# A pool, and what fio is given in its place, which is set up once the volume is mounted.
Setup = tuple[dict[str, object], Callable[[Path], Path]]


def _image_by_hand(home: Path) -> Setup:
    def bare(_: Path) -> Path:
        disks.run("fallocate", "--length", SIZE, home / "bare.img")
        flags = ("--find", "--show", "--direct-io=on", "--sector-size=4096")
        return Path(disks.run("losetup", *flags, home / "bare.img").strip())

    return file_pool(home / "pool"), bare


def _plain_directory(fstype: str, options: str, home: Path) -> Setup:
    point = disks.make_filesystem(home / "disk", 2 * ROOMY, fstype, options)
    return {"type": "directory", "path": str(point / "pool")}, lambda _: point / "bare"


def _same_disk(home: Path) -> Setup:
    """The very blocks of the volume, through the whole disk."""
    link = disks.make_device(home / "disk.dev", SIZE + 4 * MiB)
    return {"type": "disk", "devices": [str(link)]}, lambda _: link


def _lvm(home: Path, thin: bool) -> Setup:
    group = "thin" if thin else "thick"
    link = disks.make_device(home / "disk.dev", 4 * GiB)

    def bare(_: Path) -> Path:
        other = disks.make_device(home / "bare.dev", 4 * GiB)
        if not thin:
            return other
        settings = ("--config", "devices/obtain_device_list_from_udev=0 activation/monitoring=0")
        disks.lvm("vgcreate", "bare", other)
        disks.lvm("lvcreate", "-L3g", "-T", "bare/pool", f"-V{SIZE}b", "-n", "volume", *settings)
        return Path("/dev/mapper/bare-volume")

    return {"type": "lvm", "volumeGroup": group, "devices": [str(link)], "thin": thin}, bare


HERE = {
    "file": _image_by_hand,
    ROOMY_BTRFS: functools.partial(_plain_directory, "btrfs", "defaults"),
    "a tight btrfs directory": functools.partial(_plain_directory, "btrfs", "defaults"),
    "disk": _same_disk,
}
IN_GUEST = {
    "thick lvm": functools.partial(_lvm, thin=False),
    "thin lvm": functools.partial(_lvm, thin=True),
    "XFS directory": functools.partial(_plain_directory, "xfs", "prjquota"),
}


def fio(target: Path, job: str) -> float:
    """Operations a second."""
    # On a whole disk, from where Moorage's partition starts.
    offset = 2 * MiB if target.suffix == ".dev" else 0
    fixed = f"--name=job --direct=1 --ioengine=libaio --size={SPAN} --offset={offset}"
    words = f"{fixed} --output-format=json {job}".split()
    (result,) = json.loads(disks.run("fio", f"--filename={target}", *words))["jobs"]
    return result["read"]["iops"] + result["write"]["iops"]


def measure(kind: str, set_up: Callable[[Path], Setup], rounds: int) -> list[Figure]:
    size = ROOMY if kind == ROOMY_BTRFS else SIZE
    figures = []
    with disks.scratch_directory() as home:
        pool, bare = set_up(home)
        directories = pool["type"] == "directory"
        with Driver(home, [{**pool, "name": "default"}]).running() as driver:
            path = driver.create(size, "ext4" if directories else "block").stage().publish()
            targets = {"Moorage": path / "data" if directories else path, "bare": bare(path)}
            for target in targets.values():
                fio(target, "--rw=write --bs=1m --end_fsync=1")
            for name, job in JOBS.items():
                job += " --time_based --runtime=400ms"
                runs = {who: functools.partial(fio, at, job) for who, at in targets.items()}
                print(f"{kind}, {name}")
                ratio = paired_ratio(runs, rounds, "IOPS")
                figures.append(Figure(f"fio on {kind}, {name}", ratio, "higher"))
    return figures


def run() -> list[Figure]:
    here = [figure for kind, set_up in HERE.items() for figure in measure(kind, set_up, 10)]
    return here + guest.run_module(__name__)


if __name__ == "__main__":
    emulated = [figure for kind, set_up in IN_GUEST.items() for figure in measure(kind, set_up, 4)]
    guest.report(emulated)
