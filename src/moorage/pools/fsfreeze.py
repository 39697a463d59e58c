"""Holds a volume's filesystem still, in such a way that no crash leaves it frozen for good."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from moorage.host import block, files, filesystems
from moorage.host.mount_table import MountTable
from moorage.pools.backend import Backend
from moorage.pools.record import Volume


@contextlib.contextmanager
def frozen(
    backend: Backend, volume: Volume, save: Callable[[Volume], object]
) -> Iterator[filesystems.Frozen | None]:
    """The caller holds the volume's lock. A volume with nothing to freeze is only flushed."""
    root, device = _root(backend, volume), backend.attached(volume)
    if root is None or device is None:
        if device:
            files.sync(device)
        yield None
        return
    # Killed between the two saves, we find the mark when the pool is next opened.
    save(replace(volume, frozen=True))
    try:
        with filesystems.frozen(root, device) as freeze:
            yield freeze
    except filesystems.StillFrozen:
        raise
    except BaseException:
        save(volume)
        raise
    save(volume)


def thaw(backend: Backend, volume: Volume) -> None:
    if root := _root(backend, volume):
        filesystems.thaw(root)


def can_freeze(backend: Backend, volume: Volume) -> bool:
    return _root(backend, volume) is not None


def in_use(backend: Backend, volume: Volume) -> bool:
    source = backend.attached(volume)
    if source is None:
        return False
    return bool(MountTable.read().of(source)) or (not source.is_dir() and block.is_held(source))


def _root(backend: Backend, volume: Volume) -> Path | None:
    # A directory's filesystem is the whole pool's, and a raw volume's is its tenant's.
    if backend.holds_directories or not volume.filesystem:
        return None
    device = backend.attached(volume)
    roots = MountTable.read().roots_of(device) if device else []
    return Path(roots[0].point) if roots else None
