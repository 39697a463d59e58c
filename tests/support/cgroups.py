"""The cgroup that the guest has in the place of kubelet's."""

import contextlib
import os
from pathlib import Path

from moorage.host.block import Device
from tests.support import disks

PODS = Path("/sys/fs/cgroup/kubepods")


def number_of(path):
    """That of the whole device, given a node or a mount point."""
    status = path.stat()
    number = status.st_rdev or status.st_dev
    if not os.major(number):  # btrfs
        number = os.stat(disks.findmnt("SOURCE", path)).st_rdev
    device = Device(Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve().name)
    return (device.disk or device).attribute("dev")


def limits(pods=PODS):
    """By device number, those that are not `max`."""
    lines = map(str.split, (pods / "io.max").read_text().splitlines())
    return {
        number: {key: int(rate) for key, rate in (one.split("=") for one in rest) if rate != "max"}
        for number, *rest in lines
    }


def limits_of(path, pods=PODS):
    return limits(pods).get(number_of(path), {})


def in_a_pod(script, *arguments):
    """Run a shell script two levels down, where a container would be."""
    (PODS / "cgroup.subtree_control").write_text("+io +memory")
    (pod := PODS / "pod").mkdir(exist_ok=True)
    return disks.run("sh", "-ec", f"echo $$ >{pod}/cgroup.procs; {script}", "sh", *arguments)


def charged(path):
    """What the kernel has counted against the pods' limit on this device."""
    lines = map(str.split, (PODS / "io.stat").read_text().splitlines())
    found = next((rest for number, *rest in lines if number == number_of(path)), ())
    return {key: int(count) for key, _, count in (one.partition("=") for one in found) if count}


@contextlib.contextmanager
def without_io_controller():
    for cgroup in (PODS, PODS.parent):
        (cgroup / "cgroup.subtree_control").write_text("-io")
    try:
        yield
    finally:
        (PODS.parent / "cgroup.subtree_control").write_text("+io")
