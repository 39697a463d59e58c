"""One supervised program on a machine, such as a kubelet or the API server."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from moorage.sandbox.inside.protocol import GetStatus, StartComponent, StopComponent
from moorage.sandbox.machine import Machine
from moorage.sandbox.waiting import log_tail, wait_until
from moorage.util.errors import Unavailable

_MAX_EXITS = 3


@dataclass(frozen=True)
class Component:
    machine: Machine
    name: str
    argv: Sequence[str]
    is_serving: Callable[[], object] = lambda: True
    environment: Mapping[str, str] = field(default_factory=dict)
    takes_listener: bool = False

    @property
    def log(self) -> Path:
        return self.machine.logs / f"{self.name}.log"

    @property
    def pid(self) -> int | None:
        """The PID within the machine, or None while the component isn't running."""
        return self.machine.request(GetStatus(self.name)).pid

    @property
    def exits(self) -> int:
        return self.machine.request(GetStatus(self.name)).exits

    def start(self, *, wait: bool = True) -> None:
        """Run the program, and again whenever it exits. It may have been started already."""
        argv, environment = list(self.argv), dict(self.environment)
        self.machine.request(StartComponent(self.name, argv, environment, self.takes_listener))
        if wait:
            self.wait_until("is serving", self.is_serving)

    def stop(self) -> None:
        """SIGKILL the program and its descendants, and keep it stopped until `start`."""
        stop = StopComponent(self.name)
        wait_until(f"{self} has ended", lambda: self.machine.request(stop).pid is None)

    def restart(self) -> None:
        self.stop()
        self.start()

    def wait_until(self, what: str, condition: Callable[[], object]) -> None:
        """Wait for something that this component brings about, unless it keeps crashing."""
        limit = self.exits + _MAX_EXITS

        def holds() -> object:
            if self.exits >= limit:
                raise Unavailable(f"{self} keeps exiting.{log_tail(self.log)}")
            return condition()

        wait_until(f"{self} {what}", holds, log=self.log)

    def __str__(self) -> str:
        return f"{self.machine.name}'s {self.name}"


def http_probe(machine: Machine, url: str) -> Callable[[], bool]:
    """A check that the URL gives a success, as seen from the machine."""

    def check() -> bool:
        machine.run("busybox", "wget", "-q", "-O", "/dev/null", url, timeout=10)
        return True

    return check
