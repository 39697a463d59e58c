"""`kubectl proxy` on a private socket, for the kubeconfigs that only kubectl can honour."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

from moorage.kube.kubeconfig import Context
from moorage.util.aio import wait_for_event
from moorage.util.errors import Invalid

_START_SECONDS = 60
# Its input closes however this process ends, so no socket with the user's rights outlives that.
_CLEAN_UP = 'read -r _; kill -KILL "$1"; rm -r "$2"'


class KubectlProxy:
    """The running program. It keeps the terminal, on which an exec plugin may prompt."""

    def __init__(self, context: Context) -> None:
        directory = tempfile.mkdtemp(prefix="moorage-")  # which only its owner may enter
        self.socket = Path(directory, "api")
        self._context = context
        # An empty flag means $KUBECONFIG, even if `kubectl` is a wrapper that names its own file.
        only = context.files[0] if len(context.files) == 1 else ""
        flags = [f"--kubeconfig={only}", f"--context={context.name}", "--append-server-path"]
        try:
            self._kubectl = subprocess.Popen(
                ["kubectl", "proxy", *flags, f"--unix-socket={self.socket}"],
                stdout=subprocess.PIPE,
                env=os.environ | {"KUBECONFIG": os.pathsep.join(map(str, context.files))},
            )
        except OSError as error:
            os.rmdir(directory)
            raise Invalid(f"kubectl can't be run: {error.strerror}. Install it again.") from None
        self._cleaner = subprocess.Popen(
            ["/bin/sh", "-c", _CLEAN_UP, "sh", str(self._kubectl.pid), directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,  # or Ctrl-C would end it too
        )

    @property
    def running(self) -> bool:
        return self._kubectl.poll() is None

    async def wait_until_serving(self) -> None:
        assert self._kubectl.stdout
        output, loop, spoke = self._kubectl.stdout, asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(output, spoke.set)  # it prints a line once it listens
        try:
            await wait_for_event(spoke, _START_SECONDS)
        finally:
            loop.remove_reader(output)
        if not self.socket.exists():
            raise Invalid(
                f"kubectl can't use the context {self._context.name}. Correct the kubeconfig, "
                "until `kubectl version` works with it and asks for no password."
            )

    def stop(self) -> None:
        self._cleaner.communicate()
        with self._kubectl:  # which closes its pipe and waits for it
            self._kubectl.kill()
