"""The sandbox's directory: where things are in it, and which of them are the sandbox's own."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from moorage.host.files import opened
from moorage.host.mount_table import MountTable
from moorage.sandbox.plan import SandboxPlan
from moorage.util.errors import Conflict, Invalid, NotFound, WrongState

PROGRAMS = ("kubectl", "helm")
_CHOOSE_ANOTHER = "Choose another --dir."


class SandboxDirectory:
    """A sandbox's files. The plan is written first and removed last, so `down` can rely on it."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.kubeconfig = self.path / "kubeconfig"
        self.bin = self.path / "bin"
        self.state = self.path / "state"
        self.logs = self.state / "logs"
        self.images = self.state / "images"
        self._plan = self.path / "moorage-sandbox.json"

    def next_image_archive(self) -> Path:
        """A numbered path, so that of two images with one name the later wins after a reboot."""
        return self.images / f"{len(os.listdir(self.images)):04}.tar"

    def has_plan(self) -> bool:
        return self._plan.exists()

    def plan(self) -> SandboxPlan:
        if not self.has_plan():
            fix = "Start one with `moorage sandbox up`."
            raise NotFound(f"There is no sandbox in {self.path}. {fix}")
        try:
            return msgspec.json.decode(self._plan.read_bytes(), type=SandboxPlan)
        except msgspec.DecodeError as error:
            raise Invalid(f"{self._plan} is not a sandbox's record ({error}).") from None

    def check_free(self) -> None:
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir():
            raise Invalid(f"{nearest} is not a directory. {_CHOOSE_ANOTHER}")
        if self.has_plan():
            raise Conflict(
                f"{self.path} is in use by a sandbox. "
                "Remove that with `moorage sandbox down`, or choose another --dir."
            )
        for path in filter(os.path.lexists, (self._plan, self.kubeconfig, self.bin, self.state)):
            raise Conflict(f"{path} exists, and the sandbox needs that name. {_CHOOSE_ANOTHER}")

    @contextlib.contextmanager
    def creating(self, plan: SandboxPlan) -> Iterator[None]:
        """Record the plan, and hold the lock while the sandbox starts."""
        missing = sum(not path.exists() for path in (self.path, *self.path.parents))
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable("made", error) from None
        with self.locked():
            self.check_free()
            record = msgspec.json.encode(msgspec.structs.replace(plan, made_directories=missing))
            try:
                self._plan.write_bytes(record)
            except OSError as error:
                with contextlib.suppress(OSError):
                    self._plan.unlink()
                raise self._unusable("written", error) from None
            yield

    def _unusable(self, how: str, error: OSError) -> Invalid:
        return Invalid(f"{self.path} can't be {how} ({error.strerror}). {_CHOOSE_ANOTHER}")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock that keeps one command from taking down what another is starting."""
        with opened(self.path, os.O_RDONLY | os.O_DIRECTORY) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield

    def create_layout(self) -> None:
        self.state.mkdir(mode=0o700)
        for path in (self.bin, self.logs, self.images):
            path.mkdir()

    def check_nothing_mounted(self) -> None:
        """Refuse if a mount shows in the sandbox. The machines' own don't, so it is a user's."""
        for point in (mount.point for mount in MountTable.read()):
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
