"""A sandbox's settings, which are fixed before anything starts and kept on disk."""

import os
import site
import sys
from pathlib import Path

import msgspec

import moorage
from moorage.sandbox import versions
from moorage.util.errors import Invalid, OutOfRange
from moorage.util.quantity import GiB, MiB, TiB, exact_size, human_size

CONTROL_PLANE = "control-plane"
MAX_NODES = 16
MIN_POOL_SIZE, MAX_POOL_SIZE = 16 * MiB, 8 * TiB

# Every machine has these already.
_SYSTEM_DIRECTORIES = ("usr", "bin", "sbin", "lib", "lib64")


class Options(msgspec.Struct, frozen=True, kw_only=True):
    nodes: int = 2
    pool_size: int = 4 * GiB
    bare: bool = False
    extender: bool = False
    kubernetes: str = versions.NEWEST
    # Nodes with a tmpfs /dev and a read-only /sys, as in kind, and a read-only root, as in Talos.
    restricted_nodes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= self.nodes <= MAX_NODES:
            raise OutOfRange(f"--nodes is {self.nodes}. Choose from 1 to {MAX_NODES}.")
        if not MIN_POOL_SIZE <= self.pool_size <= MAX_POOL_SIZE:
            raise OutOfRange(
                f"--pool-size is {human_size(self.pool_size)}. "
                f"Choose from {exact_size(MIN_POOL_SIZE)} to {exact_size(MAX_POOL_SIZE)}."
            )
        if self.bare and self.extender:
            raise Invalid("--extender needs Moorage, which --bare leaves out. Drop one of them.")

    @property
    def node_names(self) -> list[str]:
        return [f"node-{number}" for number in range(1, self.nodes + 1)]

    @property
    def machine_names(self) -> list[str]:
        return [CONTROL_PLANE, *self.node_names]


class Python(msgspec.Struct, frozen=True):
    """An interpreter, and what a machine must see of the host to run Moorage with it."""

    executable: str
    import_paths: list[str]
    directories: list[str]

    @classmethod
    def running(cls) -> "Python":
        import_paths = [str(Path(moorage.__file__).parents[1])]
        import_paths += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        if site.ENABLE_USER_SITE:
            import_paths.append(site.getusersitepackages())
        import_paths = [os.path.abspath(path) for path in import_paths if os.path.isdir(path)]

        needed = [Path(path) for path in (sys.prefix, sys.base_prefix, *import_paths)]
        needed += [link.parent for link in _symlink_chain(Path(sys.executable))]
        needed += [path.resolve() for path in needed]
        return cls(sys.executable, import_paths, [str(path) for path in outermost(needed)])

    def command(self, module: str, *arguments: str) -> list[str]:
        # -P: whatever lies in the working directory must not be imported.
        return [self.executable, "-P", "-m", module, *arguments]

    @property
    def environment(self) -> dict[str, str]:
        return {"PYTHONPATH": os.pathsep.join(self.import_paths), "PYTHONUNBUFFERED": "1"}


class SandboxPlan(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # tells this sandbox's cgroups from another's
    options: Options
    python: Python
    kubernetes: str  # the installed conda-forge packages
    system: str  # the unpacked Debian packages
    cgroup_parents: dict[str, str]  # by the mount point of their hierarchy
    made_directories: int = 0  # the sandbox's directory and its parents, as far as they were new


def outermost(directories: list[Path]) -> list[Path]:
    """The fewest of these directories that hold them all, less those that every machine has."""
    kept: list[Path] = []
    for path in sorted(set(directories)):
        is_system = len(path.parts) == 1 or path.parts[1] in _SYSTEM_DIRECTORIES
        if not is_system and not any(path.is_relative_to(other) for other in kept):
            kept.append(path)
    return kept


def _symlink_chain(path: Path) -> list[Path]:
    if not path.is_symlink():
        return [path]
    return [path, *_symlink_chain(Path(os.path.normpath(path.parent / path.readlink())))]
