"""The kinds of pool, by the `type` that names them in the pools file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from moorage.backends.directory.backend import DirectoryBackend
from moorage.backends.disk.backend import DiskBackend, DiskSpec
from moorage.backends.file import FileBackend
from moorage.backends.lvm.backend import LvmSpec
from moorage.backends.lvm.thick import ThickBackend
from moorage.backends.lvm.thin import ThinBackend
from moorage.backends.pool_directory import DirectorySpec
from moorage.pools.backend import Backend
from moorage.pools.spec import PoolSpec


class Kind(NamedTuple):
    spec: type[PoolSpec]
    make: Callable[[Any, Path], Backend]  # from its spec and kubelet's directory


KINDS = {
    "file": Kind(DirectorySpec, FileBackend),
    "lvm": Kind(LvmSpec, lambda spec, _: ThinBackend(spec) if spec.thin else ThickBackend(spec)),
    "directory": Kind(DirectorySpec, DirectoryBackend),
    "disk": Kind(DiskSpec, lambda spec, _: DiskBackend(spec)),
}
