"""Boots a machine, and stays as its first process: `python -m ... DIRECTORY MACHINE`.

The command returns once the machine takes requests, and fails if it couldn't boot.
"""

import ctypes
import os
import socket
import sys
from pathlib import Path

from moorage.host.syscalls import libc
from moorage.sandbox import cgroups
from moorage.sandbox.directory import SandboxDirectory
from moorage.sandbox.inside import filesystem
from moorage.sandbox.inside.supervisor import Supervisor
from moorage.sandbox.machine import Machine

# For unshare(2), mount(2) and umount2(2), which Python 3.11 doesn't wrap.
_NEWNS, _NEWCGROUP, _NEWUTS, _NEWIPC = 0x00020000, 0x02000000, 0x04000000, 0x08000000
_NEWPID, _NEWNET = 0x20000000, 0x40000000
_MS_REC, _MS_PRIVATE, _MS_SHARED, _MNT_DETACH = 0x4000, 0x40000, 0x100000, 0x2


def main(path: str, name: str) -> None:
    directory = SandboxDirectory(Path(path))
    machine = Machine(directory, directory.plan(), name)
    booted, announce = os.pipe()
    libc("unshare", _NEWPID)
    if os.fork():
        os.close(announce)
        sys.exit(0 if os.read(booted, 1) else 1)
    os.close(booted)

    supervisor = _boot(machine)
    os.write(announce, b".")
    os.close(announce)
    supervisor.run()


def _boot(machine: Machine) -> Supervisor:
    # First, so that whatever follows is either found by `down` or never happens.
    machine.cgroups.join()
    # /proc is still the host's, and so is the number.
    machine.pid_file.write_text(os.readlink("/proc/self"))

    libc("unshare", _NEWNS | _NEWCGROUP | _NEWUTS | _NEWIPC | _NEWNET)
    _set_propagation(_MS_PRIVATE)
    os.umask(0o022)
    socket.sethostname(machine.name)
    filesystem.assemble(machine)
    _pivot_root(machine.disk)
    # Only now, when nothing could propagate to the host. Pods' Bidirectional mounts need it.
    _set_propagation(_MS_SHARED)
    cgroups.delegate_to_pods()
    return Supervisor()


def _set_propagation(propagation: int) -> None:
    libc("mount", None, b"/", None, ctypes.c_ulong(propagation | _MS_REC), None)


def _pivot_root(root: Path) -> None:
    """Make this mount the root, and detach all of the host's mounts."""
    os.chdir(root)
    libc("pivot_root", b".", b".")
    libc("umount2", b".", _MNT_DETACH)
    os.chdir("/")


if __name__ == "__main__":
    main(*sys.argv[1:])
