"""Runs more programs on a sandbox's machines, for the length of a test."""

import shutil

import pytest

from moorage.sandbox.component import Component

KUBECONFIG = "/etc/kubernetes/admin.conf"


def needs_upstream(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"upstream's {missing} not on PATH")


def install_program(machine, program):
    """From this machine's PATH. Returns where the sandbox's machine has it."""
    copy = machine.disk / "var/lib/upstream" / program
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(shutil.which(program), copy)
    return f"/var/lib/upstream/{program}"


def install_admin_kubeconfig(sandbox, machine):
    admin = sandbox.control_plane.machine.disk / KUBECONFIG.lstrip("/")
    machine.write(KUBECONFIG, admin.read_text())


class Programs:
    """They are stopped once the test's volumes are gone. KUBECONFIG makes one an admin."""

    def __init__(self, cluster):
        self._cluster, self._sandbox = cluster, cluster.sandbox
        self._count = 0

    def moorage(self, machine, *arguments, **environment):
        python = self._sandbox.plan.python
        return self.start(
            machine, python.command("moorage", *arguments), python.environment | environment
        )

    def upstream(self, machine, program, *arguments, **environment):
        installed = install_program(self._sandbox.machine(machine), program)
        return self.start(machine, [installed, *arguments], environment)

    def start(self, name, argv, environment=()):
        machine = self._sandbox.machine(name)
        install_admin_kubeconfig(self._sandbox, machine)
        self._count += 1
        program = Component(
            machine, f"{self._cluster.namespace}-{self._count}", argv, environment=dict(environment)
        )
        program.start(wait=False)
        self._cluster.undo.callback(self._finish, program)
        return program

    def _finish(self, program):
        program.stop()
        log = program.log.read_text()
        print(f"{program.argv}:\n{log[-6000:]}")
        assert "Traceback" not in log
