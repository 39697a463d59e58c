"""Finds what a machine lacks for serving volumes. Each agent reports its own findings."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from moorage.backends.kinds import KINDS
from moorage.host.filesystems import FILESYSTEMS, Filesystem
from moorage.host.mount_table import MountTable
from moorage.host.mounts import can_mount
from moorage.kube.node_storage import Finding
from moorage.pools.backend import PoolKind

TOOLS, KERNEL, MOUNTS = "tools", "kernel", "mounts"

_OLDEST_KERNEL = (5, 14)


def examine(
    kubelet_dir: Path, pools: Collection[str], filesystems: Collection[str]
) -> tuple[Finding, ...]:
    """The findings for these kinds of pool, such as `file`, and these filesystems."""
    kinds = [kind for kind in KINDS if kind.name in pools]
    wanted = [one for one in FILESYSTEMS.values() if one.name in filesystems]
    return (*_tools(kinds, wanted), *_kernel(kinds, wanted), *_mounts(kubelet_dir.resolve()))


def _tools(kinds: list[PoolKind], filesystems: list[Filesystem]) -> Iterator[Finding]:
    needs = {one.name: dict.fromkeys(one.programs, one.package) for one in filesystems}
    for need, programs in sorted((needs | {kind.name: kind.programs for kind in kinds}).items()):
        for program, package in programs.items():
            if not shutil.which(program):
                fix = f"Install {package} where the agent runs. Moorage's image has it."
                yield Finding(TOOLS, f"{program} is missing, and {need} needs it.", fix)


def _kernel(kinds: list[PoolKind], filesystems: list[Filesystem]) -> Iterator[Finding]:
    release = os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        oldest = ".".join(map(str, _OLDEST_KERNEL))
        yield Finding(KERNEL, f"Linux {release} is too old.", f"Upgrade to {oldest} or later.")
    for kind in kinds:
        if kind.control_device and not _opens(kind.control_device[0]):
            device, module = kind.control_device
            problem = f"{kind.name} pools need {device}, which won't open."
            yield Finding(KERNEL, problem, _load(module))
    for filesystem in filesystems:
        if not can_mount(name := filesystem.name):
            problem = f"The kernel can't mount {name}, which a class asks for."
            yield Finding(KERNEL, problem, _load(name))
        if not filesystem.grows_while_mounted:
            problem = f"Without CAP_SYS_RESOURCE, an {name} volume can't grow while it is mounted."
            fix = "Give the agent that capability, or use a class with xfs."
            yield Finding(KERNEL, problem, fix, minor=True)


def _mounts(kubelet_dir: Path) -> Iterator[Finding]:
    table = MountTable.read()
    if not (kubelet_dir / "pods").is_dir():
        fix = "Set the chart's kubeletDir to kubelet's --root-dir."
        yield Finding(MOUNTS, f"{kubelet_dir} is not kubelet's directory.", fix)
    elif not table.containing(kubelet_dir).shared:
        problem = f"{kubelet_dir} is not on a shared mount, so pods won't see their volumes."
        fix = "Run `mount --make-rshared /` on the node, and mount it Bidirectional in the agent."
        yield Finding(MOUNTS, problem, fix)
    if table.containing(Path("/dev")).fstype != "devtmpfs":
        problem = "/dev is not the kernel's own, so new devices won't appear in it."
        yield Finding(MOUNTS, problem, "Mount the node's /dev in the agent.")
    if os.statvfs("/sys").f_flag & os.ST_RDONLY:
        problem = "/sys is read-only, so a volume's device can't be set up."
        yield Finding(MOUNTS, problem, "Run the agent privileged, with the node's /sys.")


def _load(module: str) -> str:
    return f"Run `modprobe {module}` on the node, and list it in /etc/modules-load.d."


def _opens(device: str) -> bool:
    """Whether it opens. lvm makes its device's node even with no driver behind it."""
    try:
        os.close(os.open(device, os.O_RDONLY))
    except OSError:
        return False
    return True
