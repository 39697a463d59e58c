"""Each machine's cgroups, on v1 and v2. They are also the record of which processes are its own."""

import contextlib
import errno
import os
import signal
from pathlib import Path

from moorage.sandbox.waiting import wait_until
from moorage.util.errors import Unavailable

ROOT = Path("/sys/fs/cgroup")

# Pods can't start without these.
_CONTROLLERS = {"cpu", "memory", "pids"}


def choose_parents() -> dict[str, str]:
    """The parent of the machines' cgroups in each hierarchy: the nearest to the caller's own."""
    own = own_cgroups(
        Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text()
    )
    if not own:
        raise Unavailable(f"No cgroups are mounted at {ROOT}, and kubelet needs them.")
    if ROOT in own:
        own = {ROOT: _delegating_ancestor(own[ROOT])}
    return {str(hierarchy): str(cgroup) for hierarchy, cgroup in own.items()}


def own_cgroups(membership: str, mountinfo: str) -> dict[Path, Path]:
    """A process's cgroup directories, by the mount point of their hierarchy."""
    found = {}
    for fields in map(str.split, mountinfo.splitlines()):
        shown, point, fstype, options = fields[3], Path(fields[4]), fields[-3], fields[-1]
        if fstype not in ("cgroup", "cgroup2") or ROOT not in (point, point.parent):
            continue
        for line in membership.splitlines():
            _, controllers, path = line.split(":", 2)
            first = controllers.partition(",")[0]
            matches = first in options.split(",") if first else fstype == "cgroup2"
            if matches and Path(path).is_relative_to(shown):
                found[point] = point / Path(path).relative_to(shown)
    return found


def _delegating_ancestor(own: Path) -> Path:
    """The nearest v2 cgroup that delegates the controllers. One with processes in it can't."""
    for cgroup in (own, *own.parents):
        if cgroup == ROOT or _words(cgroup / "cgroup.subtree_control") >= _CONTROLLERS:
            break
    if missing := _CONTROLLERS - _words(cgroup / "cgroup.subtree_control"):
        try:
            _delegate(cgroup, missing)
        except OSError as error:
            raise Unavailable(
                f"{cgroup} can't pass on the controllers {', '.join(sorted(missing))} "
                f"({error.strerror}). In a container, run privileged with the host's cgroup "
                "namespace."
            ) from None
    return cgroup


class Cgroups:
    """One cgroup of the same name in every hierarchy."""

    def __init__(self, parents: dict[str, str], name: str) -> None:
        self.name = name
        self.by_hierarchy = {Path(mount): Path(parent, name) for mount, parent in parents.items()}

    def create(self) -> None:
        for cgroup in self.by_hierarchy.values():
            cgroup.mkdir()
            if ROOT not in self.by_hierarchy:
                _inherit_cpuset(cgroup)

    def join(self) -> None:
        for cgroup in self.by_hierarchy.values():
            (cgroup / "cgroup.procs").write_text("0")

    def destroy(self, timeout: float) -> None:
        """Kill the processes and remove the cgroups, which succeeds only once none is left."""
        what = f"the processes in the cgroup {self.name} have ended"
        wait_until(what, self._kill_and_remove, timeout=timeout)

    def _kill_and_remove(self) -> bool:
        for pid in self._processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for cgroup in self._deepest_first():
            try:
                cgroup.rmdir()
            except OSError as error:
                if error.errno not in (errno.EBUSY, errno.ENOENT):
                    raise
        return not any(cgroup.exists() for cgroup in self.by_hierarchy.values())

    def _processes(self) -> set[int]:
        pids: set[int] = set()
        for cgroup in self._deepest_first():
            with contextlib.suppress(OSError):  # the machine removes its pods' cgroups as we look
                pids.update(map(int, _words(cgroup / "cgroup.procs")))
        return pids - {0}  # how v2 lists a process that this PID namespace can't see

    def _deepest_first(self) -> list[Path]:
        walks = (os.walk(top, topdown=False) for top in self.by_hierarchy.values())
        return [Path(path) for walk in walks for path, _, _ in walk]


def delegate_to_pods() -> None:
    """Leave a machine's top cgroup on v2, so that it can delegate its controllers."""
    if (ROOT / "cgroup.controllers").exists():
        (ROOT / "system").mkdir()
        (ROOT / "system/cgroup.procs").write_text("0")
        _delegate(ROOT, _words(ROOT / "cgroup.controllers"))


def _inherit_cpuset(cgroup: Path) -> None:
    """Copy the parent's cpuset. A new one on v1 is empty, and so admits no process."""
    for name in ("cpuset.cpus", "cpuset.mems"):
        if (cgroup / name).exists():
            (cgroup / name).write_text((cgroup.parent / name).read_text())


def _delegate(cgroup: Path, controllers: set[str]) -> None:
    (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def _words(path: Path) -> set[str]:
    return set(path.read_text().split())
