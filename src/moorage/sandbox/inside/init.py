"""Boots a machine, and stays as its first process: `python -m ... DIRECTORY MACHINE`.

The command returns once the machine takes requests, and fails if it couldn't boot.
"""

import os
import socket
import sys
from pathlib import Path

from moorage.sandbox import cgroups
from moorage.sandbox.directory import SandboxDirectory
from moorage.sandbox.inside import filesystem, kernel
from moorage.sandbox.inside.supervisor import Supervisor
from moorage.sandbox.machine import Machine


def main(path: str, name: str) -> None:
    directory = SandboxDirectory(Path(path))
    machine = Machine(directory, directory.plan(), name)
    booted, announce = os.pipe()
    kernel.unshare(kernel.PID)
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

    kernel.unshare(kernel.MOUNT | kernel.CGROUP | kernel.UTS | kernel.IPC | kernel.NETWORK)
    kernel.set_propagation(kernel.PRIVATE)
    os.umask(0o022)
    socket.sethostname(machine.name)
    filesystem.assemble(machine)
    kernel.pivot_root(machine.disk)
    # Only now, when nothing could propagate to the host. Pods' Bidirectional mounts need it.
    kernel.set_propagation(kernel.SHARED)
    cgroups.delegate_to_pods()
    return Supervisor()


if __name__ == "__main__":
    main(*sys.argv[1:])
