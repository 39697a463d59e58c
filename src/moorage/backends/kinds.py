"""The kinds of pool. A new kind is one module, and one entry here."""

from moorage.backends.directory.backend import DirectoryBackend
from moorage.backends.disk.backend import DiskBackend, DiskSpec
from moorage.backends.file import FileBackend
from moorage.backends.lvm.backend import LvmSpec
from moorage.backends.lvm.thick import ThickBackend
from moorage.backends.lvm.thin import ThinBackend
from moorage.backends.pool_directory import DirectorySpec
from moorage.pools.backend import PoolKind

KINDS = (
    PoolKind("file", DirectorySpec, FileBackend, control_device=("/dev/loop-control", "loop")),
    PoolKind(
        "lvm",
        LvmSpec,
        lambda spec, _: ThinBackend(spec) if spec.thin else ThickBackend(spec),
        programs={"lvm": "lvm2", "dmsetup": "dmsetup", "blkid": "util-linux"},
        control_device=("/dev/mapper/control", "dm_mod"),
    ),
    PoolKind("directory", DirectorySpec, DirectoryBackend),
    PoolKind("disk", DiskSpec, lambda spec, _: DiskBackend(spec), programs={"blkid": "util-linux"}),
)
