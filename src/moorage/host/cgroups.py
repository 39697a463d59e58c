"""Limits the IO of a node's pods on a device, through cgroup v2.

The limit is on the cgroup that holds all pods, so it needs no pod's path and covers every pod.
"""

import functools
import time
from collections.abc import Sequence
from pathlib import Path

from moorage.host.block import Device

_KEYS = ("rbps", "wbps", "riops", "wiops")
# By systemd's driver and by cgroupfs's, directly or under kubelet's cgroupRoot.
_PODS = ("kubepods.slice", "kubepods", "*/*kubepods.slice", "*/kubepods")
_LOOK_SECONDS = 10


def io_max(root: Path) -> Path | None:
    """The pods' `io.max`, given the node's root directory. None with cgroup v1.

    The agent's own root serves too, since a privileged pod is in the node's cgroup namespace.
    """
    period = time.monotonic() // _LOOK_SECONDS
    if (found := _find(root, period)) and not found.exists():
        _find.cache_clear()
    return _find(root, period)


@functools.lru_cache(1)
def _find(root: Path, _period: float) -> Path | None:
    files = (path for one in _PODS for path in (root / "sys/fs/cgroup").glob(f"{one}/io.max"))
    return next(files, None)


def limit(root: Path, device: Device, rates: Sequence[int] = (0, 0, 0, 0)) -> None:
    """Set the bytes that are read and written in a second, and the reads and writes. 0 is none."""
    if not (file := io_max(root)) or not (number := (device.disk or device).attribute("dev")):
        return
    values = (f"{key}={rate or 'max'}" for key, rate in zip(_KEYS, rates, strict=True))
    wanted = " ".join([number, *values])
    present = [line for line in file.read_text().splitlines() if line.startswith(f"{number} ")]
    if present != [wanted] * any(rates):
        file.write_text(wanted)
