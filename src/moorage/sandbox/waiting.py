"""Waits for a condition, with a deadline."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from moorage.host.commands import CommandFailed
from moorage.util.errors import Unavailable

# Long enough for an emulated processor. Whatever is known to have failed raises sooner.
_TIMEOUT_SECONDS = 180
_LOG_LINES = 15

_Value = TypeVar("_Value")


def wait_until(
    what: str,
    condition: Callable[[], _Value | None],
    *,
    log: Path | None = None,
    timeout: float = _TIMEOUT_SECONDS,
) -> _Value:
    """The condition's first true value. A command that fails within it counts as false."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        failure = ""
        try:
            if value := condition():
                return value
        except CommandFailed as error:
            failure = f" {error}"
        if time.monotonic() > deadline:
            raise Unavailable(f"Waited {timeout:g} s in vain until {what}.{failure}{log_tail(log)}")
        time.sleep(pause)
        pause = min(pause * 2, 0.25)


def log_tail(log: Path | None) -> str:
    """A log's last lines, for an error message: a sandbox that fails to start loses its logs."""
    if log is None or not log.exists():
        return ""
    lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
    return "\n  ".join([f"\nThe end of {log.parent.name}/{log.name}:", *lines])
