"""The kinds of pool, by the `type` that names them in the pools file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from moorage.backends.directory.backend import DirectoryPool
from moorage.backends.disk.backend import DiskPool, DiskSpec
from moorage.backends.file import FilePool
from moorage.backends.lvm.backend import LvmSpec
from moorage.backends.lvm.thick import ThickPool
from moorage.backends.lvm.thin import ThinPool
from moorage.backends.pool_directory import DirectorySpec
from moorage.pools.backend import Pool
from moorage.pools.spec import PoolSpec


class Kind(NamedTuple):
    spec: type[PoolSpec]
    make: Callable[[Any, Path], Pool]  # from its spec and kubelet's directory


KINDS = {
    "file": Kind(DirectorySpec, FilePool),
    "lvm": Kind(LvmSpec, lambda spec, _: ThinPool(spec) if spec.thin else ThickPool(spec)),
    "directory": Kind(DirectorySpec, DirectoryPool),
    "disk": Kind(DiskSpec, lambda spec, _: DiskPool(spec)),
}
