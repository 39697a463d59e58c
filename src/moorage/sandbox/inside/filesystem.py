"""Assembles a machine's root: its own disk, with programs and kernel interfaces mounted on it."""

import contextlib
import os
import shutil
import stat
import uuid
from pathlib import Path

from moorage.host import mount_options, mounts
from moorage.host.mount_options import READ_ONLY
from moorage.sandbox import cgroups
from moorage.sandbox.inside import protocol
from moorage.sandbox.machine import Machine

_LINKS = {
    "bin": "usr/bin",
    "sbin": "usr/sbin",
    "lib": "usr/lib",
    "lib64": "usr/lib64",
    "var/run": "../run",
    "etc/mtab": "../proc/self/mounts",
}
# kubelet would set these for the whole host, so it is shown plain files that already agree.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
}


def assemble(machine: Machine) -> None:
    root = machine.disk
    if not (root / "etc/machine-id").exists():
        _populate(machine)
    mounts.bind(root, root)  # only a mount can become the root
    if machine.restricted:
        _bind(root / "var", root, "/var")  # a mount of its own stays writable
        _mount("tmpfs", root / "tmp")
    _mount("tmpfs", root / "run", "mode=755")
    _mount_kernel_interfaces(machine)
    _mask_sysctls(root)
    _mount_programs(machine)
    _bind(machine.logs, root, protocol.LOGS)
    _bind(machine.directory.images, root, protocol.IMAGES, READ_ONLY)
    # On a disk, unpacking images and removing them again take most of a minute.
    _mount("tmpfs", root / "var/lib/containerd", "mode=711")
    if machine.restricted:
        mounts.make_read_only(root)


def _populate(machine: Machine) -> None:
    root = machine.disk
    for name in ("etc", "root", "mnt", "tmp", "var"):
        (root / name).mkdir(exist_ok=True)
    root.chmod(0o755)
    (root / "tmp").chmod(0o1777)
    for name, target in _LINKS.items():
        (root / name).symlink_to(target)
    for name in ("os-release", "ld.so.cache", "mke2fs.conf"):
        for source in (Path("/"), Path(machine.plan.system)):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(source / "etc" / name, root / "etc" / name)
    machine.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")
    machine.write("/etc/group", "root:x:0:\n")
    machine.write("/etc/hosts", f"127.0.0.1 localhost {machine.name}\n")
    machine.write("/etc/resolv.conf", "")
    machine.write("/etc/machine-id", f"{uuid.uuid4().hex}\n")


def _mount_kernel_interfaces(machine: Machine) -> None:
    root = machine.disk
    if machine.restricted:
        _copy_devices(root / "dev")
    else:
        _bind(Path("/dev"), root, "/dev")  # the real one, where new loop devices appear
    _mount("devpts", root / "dev/pts", "ptmxmode=666")
    _mount("tmpfs", root / "dev/shm")
    _mount("proc", root / "proc")
    _mount("sysfs", root / "sys", "ro" if machine.restricted else "rw")
    hierarchies = machine.cgroups.by_hierarchy
    if cgroups.ROOT not in hierarchies:
        _mount("tmpfs", root / cgroups.ROOT.relative_to("/"), "mode=755")
    for point, cgroup in hierarchies.items():
        _bind(cgroup, root, point)


def _copy_devices(target: Path) -> None:
    """Make a /dev that the kernel doesn't keep. It starts with no block device."""
    _mount("tmpfs", target, "mode=755")
    for name in ("full", "kmsg", "loop-control", "null", "ptmx", "random", "urandom", "zero"):
        status = os.stat(f"/dev/{name}")
        os.mknod(target / name, stat.S_IFCHR, status.st_rdev)
        (target / name).chmod(stat.S_IMODE(status.st_mode))


def _mask_sysctls(root: Path) -> None:
    masks = root / "run/sysctl"
    masks.mkdir()
    # A boot ID of its own is how Kubernetes learns that a node was rebooted.
    for name, value in (_KUBELET_SYSCTLS | {"kernel/random/boot_id": str(uuid.uuid4())}).items():
        mask = masks / name.replace("/", ".")
        mask.write_text(f"{value}\n")
        mounts.bind(mask, root / "proc/sys" / name, READ_ONLY)


def _mount_programs(machine: Machine) -> None:
    """Mount the host's /usr with the unpacked Debian packages over it, Kubernetes and Python."""
    root, plan = machine.disk, machine.plan
    # Named from within, because an overlay's options can't hold every path.
    with contextlib.chdir(plan.system):
        _mount("overlay", root / "usr", "ro", "lowerdir=usr:/usr")
    _bind(Path(plan.kubernetes), root, protocol.KUBERNETES, READ_ONLY)
    for directory in ("/etc/alternatives", *plan.python.directories):
        _bind(Path(os.path.realpath(directory)), root, directory, READ_ONLY)


def _mount(fstype: str, target: Path, *options: str) -> None:
    target.mkdir(parents=True, exist_ok=True)
    mounts.mount(Path(fstype), target, fstype, mount_options.parse(options))


def _bind(source: Path, root: Path, point: Path | str, attributes: int = 0) -> None:
    target = root / Path(point).relative_to("/")
    target.mkdir(parents=True, exist_ok=True)
    mounts.bind(source, target, attributes)
