"""Keeps a machine's components running, and reaps whatever else ends there."""

import contextlib
import os
import select
import signal
import socket
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import msgspec

from moorage.sandbox.inside import protocol
from moorage.sandbox.inside.protocol import ComponentStatus, Request, StartComponent, StopComponent

_RESTART_SECONDS = 1


@dataclass
class _ComponentState:
    wanted: StartComponent | None = None
    pid: int | None = None
    exits: int = 0
    not_before: float = 0


class Supervisor:
    def __init__(self) -> None:
        self._components: defaultdict[str, _ComponentState] = defaultdict(_ComponentState)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(protocol.SOCKET)
        self._listener.listen()

    def run(self) -> NoReturn:
        child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        listener = self._listener.fileno()
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            pending = any(each.wanted and not each.pid for each in self._components.values())
            timeout = _RESTART_SECONDS if pending else None
            readable, _, _ = select.select([listener, child_ended], [], [], timeout)
            if child_ended in readable:
                os.read(child_ended, 4096)
            self._reap()
            self._start_due()
            if listener in readable:
                self._serve_request()

    def _serve_request(self) -> None:
        connection, _ = self._listener.accept()
        # A caller that was interrupted must not take the machine down with it.
        with connection, contextlib.suppress(OSError, msgspec.DecodeError):
            connection.settimeout(5)
            request = msgspec.json.decode(connection.recv(protocol.MAX_BYTES), type=Request)
            connection.send(msgspec.json.encode(self._handle(request)))

    def _handle(self, request: Request) -> ComponentStatus:
        component = self._components[request.name]
        if isinstance(request, StartComponent):
            component.wanted, component.not_before = request, 0
            self._start_due()
        elif isinstance(request, StopComponent):
            component.wanted = None
            if component.pid:
                _kill_tree(component.pid)
        return ComponentStatus(component.pid, component.exits)

    def _start_due(self) -> None:
        for component in self._components.values():
            if component.wanted and not component.pid and component.not_before <= time.monotonic():
                component.pid = _spawn(component.wanted)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                for component in self._components.values():
                    if component.pid == pid:
                        component.pid = None
                        component.exits += 1
                        component.not_before = time.monotonic() + _RESTART_SECONDS


def _spawn(request: StartComponent) -> int:
    log = f"{protocol.LOGS}/{request.name}.log"
    files: list[tuple[object, ...]] = [
        (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    if not request.takes_listener:
        files.append((os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
    # Through a shell's exec, so that a missing program is an exit with a line in the log.
    return os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", 'exec "$@"', "sh", *request.argv],
        protocol.ENVIRONMENT | request.environment,
        file_actions=files,
        setsid=True,
        setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
    )


def _kill_tree(pid: int) -> None:
    """Kill a process and its descendants: an agent's mkfs must not outlive the agent."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        children = _children(pid)
        os.kill(pid, signal.SIGKILL)
        for child in children:
            _kill_tree(child)


def _children(parent: int) -> list[int]:
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{parent}\n".encode() in status.read_bytes():
                children.append(int(status.parent.name))
    return children
