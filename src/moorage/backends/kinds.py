"""The kinds of pool. A new kind is one module, and one entry here."""

from pathlib import Path

from moorage.backends.directory.backend import DirectoryBackend
from moorage.backends.disk.backend import DiskBackend, DiskSpec
from moorage.backends.file import FileBackend, FileSpec
from moorage.backends.lvm.backend import LvmSpec
from moorage.backends.lvm.backing_file import BackingFileBackend
from moorage.backends.lvm.thick import ThickBackend
from moorage.backends.lvm.thin import ThinBackend
from moorage.backends.pool_directory import DirectorySpec
from moorage.pools.backend import Backend, PoolKind


def _lvm_backend(spec: LvmSpec, kubelet_dir: Path) -> Backend:
    if spec.backing_file:
        return BackingFileBackend(spec, kubelet_dir)
    return ThinBackend(spec) if spec.thin else ThickBackend(spec)


KINDS = (
    PoolKind("file", FileSpec, FileBackend, control_device=("/dev/loop-control", "loop")),
    PoolKind(
        "lvm",
        LvmSpec,
        _lvm_backend,
        programs={"lvm": "lvm2", "dmsetup": "dmsetup", "blkid": "util-linux"},
        control_device=("/dev/mapper/control", "dm_mod"),
    ),
    PoolKind("directory", DirectorySpec, DirectoryBackend),
    PoolKind("disk", DiskSpec, lambda spec, _: DiskBackend(spec), programs={"blkid": "util-linux"}),
)
