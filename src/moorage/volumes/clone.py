"""Gives a new volume or snapshot its source's contents, as they were at one instant."""

from msgspec.structs import replace

from moorage.api.parameters import MIN_FILESYSTEM_BYTES
from moorage.host import block, btrfs_id, direct_io, files, trees
from moorage.pools import sizing
from moorage.pools.backend import Backend
from moorage.pools.record import Volume
from moorage.volumes.point_in_time import PointInTime


def by_branching(source: PointInTime, backend: Backend, begun: Volume) -> Volume:
    volume = sizing.inherit(begun, source.origin)
    backend.branch(source.origin, begun, source.freeze())
    source.release_source()
    return made_mountable(backend, source.origin, volume)


def by_transfer(source: PointInTime, backend: Backend, begun: Volume) -> Volume:
    origin, volume = source.origin, sizing.inherit(begun, source.origin)
    destination = backend.contents(volume)
    source.progress.total = volume.size
    with source.reading(may_freeze=True) as (path, watch):
        if backend.holds_directories:
            trees.copy(path, destination, watch)
        else:
            onto_zeros = not backend.zero_before_use
            direct_io.copy(path, destination, origin.size, watch, onto_zeros=onto_zeros)
    if backend.zero_before_use:
        direct_io.zero(destination, origin.size, volume.size, source.progress)
    files.sync(destination)
    return made_mountable(backend, origin, volume)


def made_mountable(backend: Backend, origin: Volume, volume: Volume) -> Volume:
    unformatted = not volume.filesystem or volume.contents != "formatted"
    if volume.snapshot or backend.holds_directories or unformatted:
        return volume
    if not origin.filesystem:
        found = block.signature(backend.contents(volume))
        if found not in MIN_FILESYSTEM_BYTES:
            return volume  # it won't mount, and stage will say so
        volume = replace(volume, filesystem=found)
    if volume.filesystem == "btrfs":
        btrfs_id.renew(backend.contents(volume))
    return volume
