"""Runs programs: always an argument list, always with a deadline."""

import contextlib
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping

from moorage.util.errors import MoorageError

# A process in uninterruptible IO ignores even SIGKILL, and must not hold its caller too.
_REAP_SECONDS = 5
# Such processes, by lane. They are this process's children, whichever object started them.
_survivors: dict[str, subprocess.Popen[bytes]] = {}


class CommandFailed(MoorageError):
    """The error for a failed program. `status` is None if it didn't start or didn't finish."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def run(
    *argv: str | os.PathLike[str],
    timeout: float = 60,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    with_stderr: bool = False,
    lane: str | None = None,
) -> str:
    """Return the program's output. Past the deadline it is killed, with all that it started.

    Commands of one `lane` wait on the same device, so none starts while an earlier one is stuck.
    """
    words = [os.fspath(word) for word in argv]
    if lane and (stuck := _survivors.get(lane)) and stuck.poll() is None:
        raise CommandFailed(f"An earlier command on {lane} is stuck, as process {stuck.pid}.")
    process = _start(words, env or {}, with_stderr)
    try:
        output, complaint = process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        _kill(process)
        if lane and process.poll() is None:
            _survivors[lane] = process
        raise CommandFailed(f"`{shlex.join(words)}` was killed after {timeout:g} s.") from None
    except BaseException:
        _kill(process)
        raise
    if process.returncode:
        reason = (complaint or output).decode(errors="replace").strip()[-2000:]
        raise CommandFailed(
            f"`{shlex.join(words)}` exited with {process.returncode}: {reason}", process.returncode
        )
    return output.decode(errors="replace")


def lines(*argv: str | os.PathLike[str], timeout: float) -> Iterator[str]:
    """Like `run`, for output that may be too long to hold. Its complaints are among the lines."""
    words, last = [os.fspath(word) for word in argv], ""
    process = _start(words, {}, with_stderr=True)
    deadline = threading.Timer(timeout, process.kill)
    deadline.start()
    try:
        for line in process.stdout or ():
            yield (last := line.decode(errors="replace"))
        status = process.wait()
    finally:
        deadline.cancel()
        if process.poll() is None:
            _kill(process)
    if status:
        raise CommandFailed(f"`{shlex.join(words)}` exited with {status}: {last.strip()}", status)


def _start(words: list[str], env: Mapping[str, str], with_stderr: bool) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if with_stderr else subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C", **env},
            start_new_session=True,
        )
    except FileNotFoundError:
        raise CommandFailed(f"{words[0]} is not installed, or is not on PATH.") from None


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=_REAP_SECONDS)
