"""The snapshot.storage.k8s.io API, and the marks that its controller and sidecars agree on."""

from moorage.api import names
from moorage.api.rollback import KEPT_FROM
from moorage.kube.objects import Api, Body, Object, Part, Reference
from moorage.kube.storage import SNAPSHOT_GROUP
from moorage.kube.timestamps import timestamp
from moorage.util.text import shorten

_PREFIX = "snapshot.storage.kubernetes.io/"
MANAGED_BY = f"{_PREFIX}managed-by"
DEFAULT_CLASS = f"{_PREFIX}is-default-class"
BEING_CREATED = f"{_PREFIX}volumesnapshot-being-created"
BEING_DELETED = f"{_PREFIX}volumesnapshot-being-deleted"
ALLOW_MODE_CHANGE = f"{_PREFIX}allow-volume-mode-change"
SECRET_NAME = f"{_PREFIX}deletion-secret-name"
SECRET_NAMESPACE = f"{_PREFIX}deletion-secret-namespace"
CLAIM_FINALIZER = f"{_PREFIX}pvc-as-source-protection"
SOURCE_FINALIZER = f"{_PREFIX}volumesnapshot-as-source-protection"
BOUND_FINALIZER = f"{_PREFIX}volumesnapshot-bound-protection"
CONTENT_FINALIZER = f"{_PREFIX}volumesnapshotcontent-bound-protection"
IN_GROUP_FINALIZER = f"{_PREFIX}volumesnapshot-in-group-protection"
# On the content of a group's member, which is never taken or deleted by itself.
GROUP_HANDLE = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle"
GIVEN_UP_MESSAGE = (
    "has no data any more: its pool gave it up, as a pool does when its snapshotSpace is full. "
    "Delete it, and use a later one."
)

_VERSION = f"{SNAPSHOT_GROUP}/v1"


class Failure(Part, frozen=True):
    message: str = ""
    time: str | None = None


def failure(had: Failure | None, message: str) -> Body | None:
    """The change that puts an error in a status, unless that is the one which it has."""
    error = {"message": shorten(message), "time": timestamp()}
    same = had and had.message == error["message"]
    return None if same else {"status": {"readyToUse": False, "error": error}}


class SnapshotSource(Part, frozen=True):
    persistent_volume_claim_name: str = ""
    volume_snapshot_content_name: str = ""


class SnapshotSpec(Part, frozen=True):
    source: SnapshotSource
    volume_snapshot_class_name: str = ""


class SnapshotStatus(Part, frozen=True):
    bound_volume_snapshot_content_name: str = ""
    ready_to_use: bool | None = None
    creation_time: str | None = None
    restore_size: str | int | None = None
    error: Failure | None = None
    volume_group_snapshot_name: str = ""


class Snapshot(Object, frozen=True):
    api = Api(_VERSION, "VolumeSnapshot", "volumesnapshots")
    spec: SnapshotSpec
    status: SnapshotStatus = SnapshotStatus()

    @property
    def origin(self) -> str:
        """The name of the claim that it is of, if that is known."""
        return self.spec.source.persistent_volume_claim_name or self.annotations.get(KEPT_FROM, "")


class SnapshotContentSource(Part, frozen=True):
    volume_handle: str = ""
    snapshot_handle: str = ""


class ContentSpec(Part, frozen=True):
    driver: str
    deletion_policy: str
    source: SnapshotContentSource
    volume_snapshot_ref: Reference
    volume_snapshot_class_name: str = ""
    source_volume_mode: str = ""


class ContentStatus(Part, frozen=True):
    snapshot_handle: str = ""
    ready_to_use: bool | None = None
    creation_time: int | None = None
    restore_size: int = 0
    error: Failure | None = None
    volume_group_snapshot_handle: str = ""


class Content(Object, frozen=True):
    api = Api(_VERSION, "VolumeSnapshotContent", "volumesnapshotcontents")
    spec: ContentSpec
    status: ContentStatus = ContentStatus()

    @property
    def snapshot_name(self) -> str:
        """The name that an agent gives CreateSnapshot for this content."""
        return f"snapshot-{self.spec.volume_snapshot_ref.uid}"

    @property
    def given_up(self) -> bool:
        return names.GIVEN_UP in self.annotations

    @property
    def in_group(self) -> bool:
        return GROUP_HANDLE in self.annotations or bool(self.status.volume_group_snapshot_handle)

    def bound_to(self, snapshot: Snapshot) -> bool:
        reference = self.spec.volume_snapshot_ref
        return (reference.key, reference.uid) == (snapshot.key, snapshot.uid)


class SnapshotClass(Object, frozen=True):
    api = Api(_VERSION, "VolumeSnapshotClass", "volumesnapshotclasses")
    driver: str
    deletion_policy: str
    parameters: dict[str, str] = {}
