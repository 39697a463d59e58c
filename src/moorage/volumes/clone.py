"""Gives a new volume or snapshot its source's contents, as they were at one instant."""

from msgspec.structs import replace

from moorage.api.parameters import SMALLEST_FILESYSTEM
from moorage.host import block, btrfs_id, direct_io, files, trees
from moorage.pools import sizing
from moorage.pools.backend import Pool
from moorage.pools.record import Volume
from moorage.volumes.point_in_time import Stillness


def by_branching(source: Stillness, storage: Pool, begun: Volume) -> Volume:
    volume = sizing.inherit(begun, source.origin)
    storage.branch(source.origin, begun, source.freeze())
    source.let_go()
    return made_mountable(storage, source.origin, volume)


def by_transfer(source: Stillness, storage: Pool, begun: Volume) -> Volume:
    origin, volume = source.origin, sizing.inherit(begun, source.origin)
    destination = storage.contents(volume)
    source.progress.total = volume.size
    with source.reading(may_freeze=True) as (path, watch):
        if storage.holds_directories:
            trees.copy(path, destination, watch)
        else:
            onto_zeros = not storage.zero_before_use
            direct_io.copy(path, destination, origin.size, watch, onto_zeros=onto_zeros)
    if storage.zero_before_use:
        direct_io.zero(destination, origin.size, volume.size, source.progress)
    files.sync(destination)
    return made_mountable(storage, origin, volume)


def made_mountable(storage: Pool, origin: Volume, volume: Volume) -> Volume:
    unformatted = not volume.filesystem or volume.contents != "formatted"
    if volume.snapshot or storage.holds_directories or unformatted:
        return volume
    if not origin.filesystem:
        found = block.signature(storage.contents(volume))
        if found not in SMALLEST_FILESYSTEM:
            return volume  # it won't mount, and stage will say so
        volume = replace(volume, filesystem=found)
    if volume.filesystem == "btrfs":
        btrfs_id.renew(storage.contents(volume))
    return volume
