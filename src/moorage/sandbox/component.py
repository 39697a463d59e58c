"""One supervised program on a machine, such as a kubelet or the API server."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from moorage.sandbox.inside.protocol import Inquire, Start, Stop
from moorage.sandbox.machine import Machine
from moorage.sandbox.waiting import ending, wait_until
from moorage.util.errors import Unavailable

_EXITS_BEFORE_GIVING_UP = 3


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
        """By its machine's numbering, or None while it isn't running."""
        return self.machine.ask(Inquire(self.name)).pid

    def start(self, *, wait: bool = True) -> None:
        """Run it, and again whenever it exits. Does nothing more if it was started already."""
        self.machine.ask(
            Start(self.name, list(self.argv), dict(self.environment), self.takes_listener)
        )
        if wait:
            self.wait_until("is serving", self.is_serving)

    def stop(self) -> None:
        """SIGKILL it with all that it started, and hold it down until `start`."""
        wait_until(f"{self} has ended", lambda: self.machine.ask(Stop(self.name)).pid is None)

    def restart(self) -> None:
        self.stop()
        self.start()

    def wait_until(self, what: str, condition: Callable[[], object]) -> None:
        """Wait for something that this component brings about, unless it keeps crashing."""
        limit = self._exits() + _EXITS_BEFORE_GIVING_UP

        def holds() -> object:
            if self._exits() >= limit:
                raise Unavailable(f"{self} keeps exiting.{ending(self.log)}")
            return condition()

        wait_until(f"{self} {what}", holds, log=self.log)

    def _exits(self) -> int:
        return self.machine.ask(Inquire(self.name)).exits

    def __str__(self) -> str:
        return f"{self.machine.name}'s {self.name}"


def answers(machine: Machine, url: str) -> Callable[[], bool]:
    """A check that the URL gives a success, as seen from the machine."""

    def check() -> bool:
        machine.run("busybox", "wget", "-q", "-O", "/dev/null", url, timeout=10)
        return True

    return check
