"""The sandbox's directory: where things are in it, and which of them are the sandbox's own."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from moorage.host.files import opened
from moorage.sandbox.plan import Plan
from moorage.util.errors import Conflict, Invalid, NotFound, WrongState

PROGRAMS = ("kubectl", "helm")


class Directory:
    """The plan is the first thing written and the last removed: no plan, nothing to undo."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.kubeconfig = self.path / "kubeconfig"
        self.bin = self.path / "bin"
        self.state = self.path / "state"
        self.logs = self.state / "logs"
        self.images = self.state / "images"
        self._plan = self.path / "moorage-sandbox.json"

    def machine_root(self, machine: str) -> Path:
        return self.state / "machines" / machine

    def pid_file(self, machine: str) -> Path:
        return self.state / "machines" / f"{machine}.pid"

    def next_image_archive(self) -> Path:
        """Numbered, so that of two images with one name the later wins after a reboot too."""
        return self.images / f"{len(os.listdir(self.images)):04}.tar"

    def holds_sandbox(self) -> bool:
        return self._plan.exists()

    def plan(self) -> Plan:
        if not self.holds_sandbox():
            raise NotFound(
                f"There is no sandbox in {self.path}. Start one with `moorage sandbox up`."
            )
        try:
            return msgspec.json.decode(self._plan.read_bytes(), type=Plan)
        except msgspec.DecodeError as error:
            raise Invalid(f"{self._plan} is not a sandbox's record ({error}).") from None

    def check_free(self) -> None:
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir():
            raise Invalid(f"{nearest} is not a directory. Choose another --dir.")
        if self.holds_sandbox():
            raise Conflict(
                f"{self.path} is in use by a sandbox. "
                "Remove that with `moorage sandbox down`, or choose another --dir."
            )
        for path in (self._plan, self.kubeconfig, self.bin, self.state):
            if os.path.lexists(path):
                raise Conflict(
                    f"{path} exists, and the sandbox needs that name. Choose another --dir."
                )

    @contextlib.contextmanager
    def claimed(self, plan: Plan) -> Iterator[None]:
        """Record the plan, and hold the lock while it is carried out."""
        missing = sum(not path.exists() for path in (self.path, *self.path.parents))
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Invalid(
                f"{self.path} can't be made ({error.strerror}). Choose another --dir."
            ) from None
        with self.locked():
            self.check_free()
            record = msgspec.json.encode(msgspec.structs.replace(plan, made_directories=missing))
            try:
                self._plan.write_bytes(record)
            except OSError as error:
                with contextlib.suppress(OSError):
                    self._plan.unlink()
                raise Invalid(
                    f"{self.path} can't be written ({error.strerror}). Choose another --dir."
                ) from None
            yield

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps one command from taking down what another is still starting."""
        with opened(self.path, os.O_RDONLY | os.O_DIRECTORY) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield

    def furnish(self) -> None:
        self.state.mkdir(mode=0o700)
        for path in (self.bin, self.logs, self.images):
            path.mkdir()

    def check_nothing_mounted(self) -> None:
        """The machines' mounts are invisible from here, so any that shows is somebody else's."""
        for line in Path("/proc/self/mounts").read_bytes().splitlines():
            point = os.fsdecode(line.split()[1].decode("unicode_escape").encode("latin-1"))
            if Path(point).is_relative_to(self.state):
                raise WrongState(f"The sandbox didn't mount {point}. Unmount it, then try again.")

    def clear(self) -> None:
        """Remove what the sandbox made, and leave whatever was put beside it."""
        made = [self.path, *self.path.parents][: self.plan().made_directories]
        if self.state.exists():
            shutil.rmtree(self.state)
        for path in (self.kubeconfig, *(self.bin / name for name in PROGRAMS), self._plan):
            path.unlink(missing_ok=True)
        for path in (self.bin, *made):
            with contextlib.suppress(OSError):
                path.rmdir()
