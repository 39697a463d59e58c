"""Operates a sandbox that is up, and takes one down."""

import os
import shutil
from pathlib import Path

from moorage.sandbox import network
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.directory import SandboxDirectory
from moorage.sandbox.kubectl import Kubectl
from moorage.sandbox.machine import Machine
from moorage.sandbox.node import SandboxNode
from moorage.sandbox.plan import CONTROL_PLANE
from moorage.util.errors import Invalid, NotFound, WrongState


class Sandbox:
    """A handle on a running sandbox. It holds no state, so several processes can each have one."""

    def __init__(self, path: Path) -> None:
        require_root()
        self.directory = SandboxDirectory(path)
        self.plan = self.directory.plan()
        self.kubeconfig = self.directory.kubeconfig
        self.kubectl = Kubectl(self.directory)
        names = self.plan.options.machine_names
        self.machines = {name: Machine(self.directory, self.plan, name) for name in names}
        self.control_plane = ControlPlane(self.machines[CONTROL_PLANE], self.kubectl)
        names = self.plan.options.node_names
        self.nodes = {name: SandboxNode(self.machines[name], self.kubectl) for name in names}

    def machine(self, name: str) -> Machine:
        if name not in self.machines:
            raise NotFound(f"There is no {name!r}. Choose from {', '.join(self.machines)}.")
        return self.machines[name]

    def account_kubeconfig(self, account: str, node: str = "") -> Path:
        """The kubeconfig for acting from the host as Moorage's controller, or as one agent."""
        return self.directory.state / f"{account}{node and '.'}{node}.kubeconfig"

    def exec(self, node: str, *argv: str, stdin: str = "", timeout: float = 120) -> str:
        return self.machine(node).run(*argv, stdin=stdin, timeout=timeout)

    def restart(self, name: str, *, reboot: bool = False) -> None:
        """SIGKILL a node's agent, a whole node, or `controller`; return when it serves again."""
        if name != "controller" and name not in self.nodes:
            choices = ", ".join([*self.nodes, "controller"])
            raise NotFound(f"There is no {name!r} to restart. Choose from {choices}.")
        if reboot and name not in self.nodes:
            raise Invalid("Only a node can be rebooted. Leave out --reboot.")
        if reboot:
            self._reboot(self.nodes[name])
        elif self.plan.options.bare:
            raise WrongState("A --bare sandbox runs no Moorage to restart. Only --reboot applies.")
        elif name in self.nodes:
            self.nodes[name].agent.restart()
        else:
            self.control_plane.controller.restart()

    def stop(self, name: str) -> None:
        """Cut a node off and kill it, so that the others get no word of its end."""
        machine = self._node(name).machine
        with self.directory.locked():
            if machine.is_running:
                network.disconnect(machine, self.control_plane.machine)
            machine.power_off()

    def start(self, name: str) -> None:
        """Boot a node that was stopped, with its disks."""
        if not (node := self._node(name)).machine.is_running:
            self._reboot(node)

    def _node(self, name: str) -> SandboxNode:
        if name not in self.nodes:
            raise NotFound(f"There is no node {name!r}. Choose from {', '.join(self.nodes)}.")
        return self.nodes[name]

    def load_image(self, archive: Path) -> None:
        """Give every node the images in an OCI archive, now and after each reboot."""
        kept = self.directory.next_image_archive()
        shutil.copyfile(archive, kept)
        try:
            for node in self.nodes.values():
                node.import_image(kept)
        except BaseException:
            kept.unlink()
            raise

    def _reboot(self, node: SandboxNode) -> None:
        with self.directory.locked():
            node.machine.power_off()
            node.boot(self.control_plane.machine)
        node.kubelet.start()
        if not self.plan.options.bare:
            node.wait_until_volumes_can_be_made()
        node.wait_until_ready()


def down(path: Path) -> bool:
    """Remove the sandbox in whatever state it is. False if there was none."""
    require_root()
    directory = SandboxDirectory(path)
    if not directory.has_plan():
        return False
    with directory.locked():
        # Another `down`, or an `up` that failed, may have held the lock.
        if directory.has_plan():
            remove(directory)
    return True


def remove(directory: SandboxDirectory) -> None:
    """Power off the machines and delete their files. The caller holds the directory's lock."""
    directory.check_nothing_mounted()
    for machine in Sandbox(directory.path).machines.values():
        machine.power_off()
    directory.clear()


def require_root() -> None:
    if os.geteuid() != 0:
        raise WrongState("The sandbox needs root, for namespaces and loop devices. Use sudo.")
