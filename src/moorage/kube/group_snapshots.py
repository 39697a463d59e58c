"""The groupsnapshot.storage.k8s.io API, and the marks that its controller and sidecars agree on."""

import asyncio
import contextlib
import hashlib
import random
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

import msgspec

from moorage.kube.client import ApiError, Kube
from moorage.kube.objects import Api, Key, Object, Part, Reference
from moorage.kube.snapshots import Failure, Snapshot
from moorage.kube.storage import LabelSelector
from moorage.util.aio import forever, run_together

GROUP = "groupsnapshot.storage.k8s.io"
_PREFIX = "groupsnapshot.storage.kubernetes.io/"
DEFAULT_CLASS = f"{_PREFIX}is-default-class"
BEING_CREATED = f"{_PREFIX}volumegroupsnapshot-being-created"
BEING_DELETED = f"{_PREFIX}volumegroupsnapshot-being-deleted"
BOUND_FINALIZER = f"{_PREFIX}volumegroupsnapshot-bound-protection"
CONTENT_FINALIZER = f"{_PREFIX}volumegroupsnapshotcontent-bound-protection"

_V1, _BETA = f"{GROUP}/v1", f"{GROUP}/v1beta2"  # v1beta1 can't hold a content's list of members
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 8, 60


class GroupSource(Part, frozen=True):
    selector: LabelSelector | None = None
    volume_group_snapshot_content_name: str = ""


class GroupSpec(Part, frozen=True):
    source: GroupSource
    volume_group_snapshot_class_name: str = ""


class GroupStatus(Part, frozen=True):
    bound_volume_group_snapshot_content_name: str = ""
    ready_to_use: bool | None = None
    creation_time: str | None = None
    error: Failure | None = None


class GroupSnapshot(Object, frozen=True):
    api = Api(_V1, "VolumeGroupSnapshot", "volumegroupsnapshots")
    spec: GroupSpec
    status: GroupStatus = GroupStatus()

    @property
    def content_name(self) -> str:
        return self.spec.source.volume_group_snapshot_content_name or f"groupsnapcontent-{self.uid}"

    def member_name(self, volume_handle: str) -> str:
        """The name of a member's VolumeSnapshot, as upstream's controller gives it."""
        return f"snapshot-{hashlib.sha256((self.uid + volume_handle).encode()).hexdigest()}"


class GroupHandles(Part, frozen=True):
    volume_group_snapshot_handle: str
    volume_snapshot_handles: tuple[str, ...]


class GroupContentSource(Part, frozen=True):
    volume_handles: tuple[str, ...] = ()
    group_snapshot_handles: GroupHandles | None = None


class GroupContentSpec(Part, frozen=True):
    driver: str
    deletion_policy: str
    source: GroupContentSource
    volume_group_snapshot_ref: Reference
    volume_group_snapshot_class_name: str = ""


class MemberInfo(Part, frozen=True):
    volume_handle: str = ""
    snapshot_handle: str = ""
    creation_time: int | None = None
    ready_to_use: bool | None = None
    restore_size: int = 0


class GroupContentStatus(Part, frozen=True):
    volume_group_snapshot_handle: str = ""
    volume_snapshot_info_list: tuple[MemberInfo, ...] = ()
    ready_to_use: bool | None = None
    creation_time: str | None = None
    error: Failure | None = None


class GroupContent(Object, frozen=True):
    api = Api(_V1, "VolumeGroupSnapshotContent", "volumegroupsnapshotcontents")
    spec: GroupContentSpec
    status: GroupContentStatus = GroupContentStatus()

    @property
    def group_name(self) -> str:
        """The name that an agent gives CreateVolumeGroupSnapshot for this content."""
        return f"snapshot-{self.spec.volume_group_snapshot_ref.uid}"

    @property
    def snapshot_handles(self) -> tuple[str, ...]:
        if given := self.spec.source.group_snapshot_handles:
            return given.volume_snapshot_handles
        return tuple(one.snapshot_handle for one in self.status.volume_snapshot_info_list)


class GroupClass(Object, frozen=True):
    api = Api(_V1, "VolumeGroupSnapshotClass", "volumegroupsnapshotclasses")
    driver: str
    deletion_policy: str
    parameters: dict[str, str] = {}


class _BetaGroupSnapshot(GroupSnapshot, frozen=True):
    api = GroupSnapshot.api._replace(version=_BETA)


class _BetaGroupContent(GroupContent, frozen=True):
    api = GroupContent.api._replace(version=_BETA)


class _BetaGroupClass(GroupClass, frozen=True):
    api = GroupClass.api._replace(version=_BETA)


class GroupKinds(NamedTuple):
    """The three kinds, in the version that the cluster serves."""

    group: type[GroupSnapshot]
    content: type[GroupContent]
    group_class: type[GroupClass]


_KINDS = {
    _V1: GroupKinds(GroupSnapshot, GroupContent, GroupClass),
    _BETA: GroupKinds(_BetaGroupSnapshot, _BetaGroupContent, _BetaGroupClass),
}


class _Version(Part, frozen=True):
    group_version: str


class _Discovery(Part, frozen=True):
    versions: tuple[_Version, ...] = ()


def group_of(snapshot: Snapshot) -> Reference | None:
    """The VolumeGroupSnapshot that owns a snapshot."""
    for owner in snapshot.metadata.owner_references:
        if owner.kind == GroupSnapshot.api.kind and owner.api_version.startswith(f"{GROUP}/"):
            return Reference(owner.name, snapshot.metadata.namespace, owner.uid)
    return None


def group_keys(snapshot: Snapshot) -> list[Key]:
    return [group.key] if (group := group_of(snapshot)) else []


async def while_served(kube: Kube, work: Callable[[GroupKinds], Coroutine[Any, Any, None]]) -> None:
    """Run the work once the cluster has the API, and again if it moves on to the stable version."""
    version = await _other_than("", kube)
    while version != _V1:
        looking = asyncio.ensure_future(_other_than(version, kube))
        try:
            await run_together(work(_KINDS[version]), asyncio.wait([looking]))
            version = looking.result()
        finally:
            looking.cancel()
    await run_together(work(_KINDS[version]), forever())


async def _other_than(current: str, kube: Kube) -> str:
    """The best version that is served, once there is one and it isn't this."""
    pause = float(_FIRST_PAUSE_SECONDS)
    while True:
        with contextlib.suppress(ApiError, msgspec.DecodeError):
            found = msgspec.json.decode(await kube.read(f"/apis/{GROUP}"), type=_Discovery)
            served = {one.group_version for one in found.versions}
            if (best := next((one for one in _KINDS if one in served), current)) != current:
                return best
        await asyncio.sleep(random.uniform(pause / 2, pause))
        pause = min(_LONGEST_PAUSE_SECONDS, pause * 1.2)
