"""The control plane or a node, as the host sees it."""

import contextlib
import os
import shlex
import socket
import subprocess
from pathlib import Path

import msgspec

from moorage.host import commands
from moorage.host.commands import CommandFailed
from moorage.sandbox import loops
from moorage.sandbox.cgroups import Cgroups
from moorage.sandbox.directory import SandboxDirectory
from moorage.sandbox.inside import protocol
from moorage.sandbox.plan import SandboxPlan
from moorage.sandbox.waiting import log_tail
from moorage.util.errors import Unavailable

_NAMESPACES = ("--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup")
_REPLY_TIMEOUT_SECONDS = 60
_USUAL_STOP_SECONDS, _MAX_STOP_SECONDS = 3, 120


class Machine:
    def __init__(self, directory: SandboxDirectory, plan: SandboxPlan, name: str) -> None:
        self.name = name
        self.directory = directory
        self.plan = plan
        # Its root directory. While it runs, `path` also shows what is mounted there.
        self.disk = directory.state / "machines" / name
        self.pid_file = self.disk.with_suffix(".pid")
        self.logs = directory.logs / name
        self.restricted = name in plan.options.restricted_nodes
        self.cgroups = Cgroups(plan.cgroup_parents, f"moorage-{plan.id}-{name}")

    def write(self, path: str, content: str | dict[str, object]) -> None:
        """Put a file on the disk. A mapping is written as JSON, which is also YAML."""
        file = self.disk / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            content = msgspec.json.format(msgspec.json.encode(content)).decode()
        file.write_text(content)

    def boot(self, listener: socket.socket | None = None) -> None:
        """Start the machine with no component running. A component may ask for the listener."""
        self.logs.mkdir(exist_ok=True)
        self.disk.mkdir(parents=True, exist_ok=True)
        self.cgroups.create()
        python, log = self.plan.python, self.logs / "init.log"
        with log.open("ab") as output:
            status = subprocess.call(
                python.command("moorage.sandbox.inside.init", str(self.directory.path), self.name),
                stdin=listener.fileno() if listener else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=protocol.ENVIRONMENT | python.environment,
                start_new_session=True,
            )
        if status:
            raise Unavailable(f"{self.name} didn't boot.{log_tail(log)}")

    def power_off(self) -> None:
        """Kill the machine's processes, and with them its mounts; then free its loop devices."""
        try:
            self._stop_all(_USUAL_STOP_SECONDS)
        except Unavailable:
            loops.thaw(self.disk)
            self._stop_all(_MAX_STOP_SECONDS)
        self.pid_file.unlink(missing_ok=True)

    def _stop_all(self, timeout: float) -> None:
        self.cgroups.destroy(timeout)
        loops.release(self.disk, timeout)

    @property
    def is_running(self) -> bool:
        with contextlib.suppress(Unavailable):
            return bool(self.pid)
        return False

    @property
    def pid(self) -> int:
        """The PID of the machine's first process, as the host numbers it."""
        try:
            pid = int(self.pid_file.read_text())
            # After a crash the number may have passed to another process.
            if self.cgroups.name in Path(f"/proc/{pid}/cgroup").read_text():
                os.stat(f"/proc/{pid}/root")  # a zombie has none
                return pid
        except (OSError, ValueError):
            pass
        raise Unavailable(
            f"{self.name} is not running. Bring a node back with `moorage sandbox start`, "
            "or start afresh with `moorage sandbox down` and `up`."
        )

    def path(self, path: str) -> Path:
        """The host's path to a file in the machine, valid until the next reboot."""
        return Path(f"/proc/{self.pid}/root", path.lstrip("/"))

    def command(self, *argv: str) -> list[str]:
        """A command for the host that runs this one in the machine."""
        variables = [f"{name}={value}" for name, value in protocol.ENVIRONMENT.items()]
        enter = ["nsenter", f"--target={self.pid}", *_NAMESPACES, "--root", "--wd"]
        return [*enter, "/usr/bin/env", "--ignore-environment", *variables, *argv]

    def run(self, *argv: str, stdin: str = "", timeout: float = 120) -> str:
        enter = self.command()
        try:
            return commands.run(*enter, *argv, stdin=stdin.encode(), timeout=timeout)
        except CommandFailed as error:
            reason = str(error).replace(f"{shlex.join(enter)} ", "", 1)
            raise CommandFailed(f"On {self.name}, {reason}", error.status) from None

    def request(self, request: protocol.Request) -> protocol.ComponentStatus:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.settimeout(_REPLY_TIMEOUT_SECONDS)
            try:
                connection.connect(str(self.path(protocol.SOCKET)))
                connection.send(msgspec.json.encode(request))
                reply = connection.recv(protocol.MAX_BYTES)
                return msgspec.json.decode(reply, type=protocol.ComponentStatus)
            except (OSError, msgspec.DecodeError) as error:
                log = log_tail(self.logs / "init.log")
                raise Unavailable(f"{self.name} doesn't answer ({error}).{log}") from None
