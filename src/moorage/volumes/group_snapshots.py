"""Group snapshots. A group has no record of its own: it is the snapshots that name it."""

import contextlib
from collections.abc import Collection

from msgspec.structs import replace

from moorage.api.names import member_name
from moorage.pools.pool import Pool
from moorage.pools.record import Group, Handle, Volume, stored_name
from moorage.pools.sizing import ContentSource, CreateRequest
from moorage.util.errors import Conflict, Invalid, NotFound, WrongState
from moorage.volumes.delete import delete
from moorage.volumes.manager import VolumeManager
from moorage.volumes.together import Member, create_together


async def create_group(
    volumes: VolumeManager, name: str, sources: list[Handle], in_full: Collection[str] = ()
) -> list[Volume]:
    """Snapshot each volume into its own pool. A repeat finds them even if the volumes are gone."""
    found, wanted = members(volumes, name), set(map(str, sources))
    for one in found:
        if one.source not in wanted or one.group != Group(name, len(sources)):
            raise Conflict(f"The group snapshot {name} exists, made from other volumes.")
    if len(found) < len(sources):
        group = Group(name, len(sources))
        requests = [
            _member(volumes, group, index, source, in_full=source.name in in_full)
            for index, source in enumerate(sorted(sources))
        ]
        found = await create_together(volumes, name, requests)
    for one in found:
        if not one.delivered:
            await _deliver(volumes, Handle.parse(one.id))
    return found


def get_group(volumes: VolumeManager, name: str, listed: Collection[str]) -> list[Volume]:
    found = _checked_members(volumes, name, listed)
    if not found:
        raise NotFound(f"This node has no group snapshot {name}.")
    assert found[0].group
    if len(found) < (size := found[0].group.size):
        raise NotFound(f"This node has only {len(found)} of the {size} snapshots of group {name}.")
    return found


async def delete_group(volumes: VolumeManager, name: str, listed: Collection[str]) -> None:
    """Delete its members. Those that are listed and not found may be in a pool that is missing."""
    await volumes.operations.stop(name, f"The group snapshot {name} was deleted meanwhile.")
    found = {one.id for one in _checked_members(volumes, name, listed)}
    for member in sorted(found | set(listed)):
        await delete(volumes, member, snapshot=True)


def members(volumes: VolumeManager, name: str) -> list[Volume]:
    snapshots = volumes.pools.finished(snapshots=True)
    return [one for one in snapshots if one.group and one.group.name == name]


def _checked_members(volumes: VolumeManager, name: str, listed: Collection[str]) -> list[Volume]:
    found = members(volumes, name)
    present = {one.id for one in volumes.pools.finished(snapshots=True)}
    for odd in sorted({one.id for one in found} ^ (present & set(listed))) if listed else ():
        what = "is not in" if odd in listed else "is left out of the list for"
        raise Invalid(f"The snapshot {odd} {what} the group snapshot {name}.")
    return found


def _member(
    volumes: VolumeManager, group: Group, index: int, handle: Handle, *, in_full: bool
) -> Member:
    target = volumes.locate(source := ContentSource(handle, snapshot=False))
    try:
        target.pool.backend.check_snapshot()
    except Invalid as error:  # CSI's code for volumes that can't be taken together
        raise WrongState(f"Volume {handle.name} can't be in a group snapshot. {error}") from None
    name = stored_name(member_name(group.name, index))
    return target, CreateRequest(name, source=source, snapshot=True, group=group, in_full=in_full)


async def _deliver(volumes: VolumeManager, handle: Handle) -> None:
    def save(pool: Pool) -> None:
        with contextlib.suppress(NotFound):
            pool.save(replace(pool.existing(handle, snapshot=True), delivered=True))

    await volumes.change(handle, save)
