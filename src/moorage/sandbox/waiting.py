"""Waits for a condition, with a deadline."""

import time
from collections.abc import Callable
from pathlib import Path

from moorage.host.commands import CommandFailed
from moorage.util.errors import Unavailable

# Long enough for an emulated processor. Whatever is known to have failed raises sooner.
_TIMEOUT_SECONDS = 180
_LOG_LINES = 15


def wait_until(
    what: str,
    condition: Callable[[], object],
    *,
    log: Path | None = None,
    timeout: float = _TIMEOUT_SECONDS,
) -> None:
    """A command that fails within the condition counts as "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        complaint = ""
        try:
            if condition():
                return
        except CommandFailed as error:
            complaint = f" {error}"
        if time.monotonic() > deadline:
            raise Unavailable(f"Waited {timeout:g} s in vain until {what}.{complaint}{ending(log)}")
        time.sleep(pause)
        pause = min(pause * 2, 0.25)


def ending(log: Path | None) -> str:
    """For an error message, because a sandbox that fails to start takes its logs with it."""
    if log is None or not log.exists():
        return ""
    lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
    return "\n  ".join([f"\nThe end of {log.parent.name}/{log.name}:", *lines])
