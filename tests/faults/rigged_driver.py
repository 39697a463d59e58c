"""A driver that faults can be injected into, and that starts in an instant.

One process does the imports, and forks a driver whenever it is asked for one.
"""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from moorage.cli.daemons import daemon
from moorage.host import extents, syscalls
from moorage.pools import executor
from moorage.transfer.tls import TlsIdentity
from moorage.volumes import removal
from tests.faults.injection import Injector
from tests.support import copying_driver
from tests.support.copying_driver import CopyingDriver

_PR_SET_CHILD_SUBREAPER = 36


class RiggedDriver(CopyingDriver):
    def __init__(self, home, pools):
        super().__init__(home, pools)
        with self.log.open("ab") as log:
            self._parent = subprocess.Popen(
                [sys.executable, "-m", __name__, home],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def launch(self):
        return _Forked(self._parent)

    def wait_for_commands(self):
        """Those that a killed driver's other threads had started, which outlive it."""
        self._parent.stdin.write(b"reap\n")
        self._parent.stdout.readline()

    def close(self):
        self.kill()
        self._parent.communicate()


class _Forked:
    """As much of Popen as `Driver` uses. The parent reaps only when told, so the ID stays ours."""

    def __init__(self, parent):
        self._parent = parent
        self._pid = int(self._ask())

    def poll(self):
        return -1 if Path(f"/proc/{self._pid}/stat").read_text().split()[2] == "Z" else None

    def kill(self):
        os.kill(self._pid, signal.SIGKILL)

    def wait(self):
        self._ask()

    def _ask(self):
        self._parent.stdin.write(b"\n")
        return self._parent.stdout.readline()


def _fork_drivers(home):
    identity = TlsIdentity()
    removal._RETRY_SECONDS = executor._COALESCE_SECONDS = 0.01
    extents.BATCH = 4  # so that even these small volumes are reflinked in steps
    syscalls._libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    while request := sys.stdin.readline():
        if request == "reap\n":
            _reap_all()
            print(flush=True)
            continue
        if (pid := os.fork()) == 0:
            Injector(home).install()
            daemon.run(copying_driver.serve(home, identity), "info", "text")
        print(pid, flush=True)
        sys.stdin.readline()
        os.kill(pid, signal.SIGKILL)  # in case the test is gone
        os.waitpid(pid, 0)
        print(flush=True)


def _reap_all():
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


if __name__ == "__main__":
    _fork_drivers(Path(sys.argv[1]))
