"""VolumeImport. `moorage import` writes its spec, which is the order, and one node its status."""

from typing import Literal

from moorage.kube.objects import Api, Key, OrderObject, Part

FORMAT = 1

Phase = Literal[
    "Surveying",  # the node says how it would take each volume. Such an object goes no further
    "Copying",  # the pods run
    "Stopping",  # the claims are deleted but kept, so no new pod gets them, and the pods evicted
    "Finishing",  # the last pass, or the wait for the old driver to let go
    "Committing",  # the volumes become the pool's
    "HandingOver",  # the claims are made again, on the new PVs
    "GivingBack",  # what was taken in place is the old driver's again
    "Restoring",  # the claims are made again, on the old PVs
]


class Report(Part, frozen=True):
    """The node's answer for one member. ImportResponse in inventory.proto explains it."""

    in_place: bool = False
    reason: str = ""
    needs_pod: bool = False
    measured: bool = False
    used_bytes: int = 0
    size_bytes: int = 0
    room_bytes: int = 0
    sector_size: int = 0
    tracks_changes: bool = False
    filesystem: str = ""
    storage_id: str = ""
    root_inode: str = ""


class Member(Part, frozen=True, kw_only=True):
    name: str  # of the claim
    uid: str
    old_volume: str
    old_volume_uid: str
    old_policy: str
    new_volume: str
    new_policy: str
    handle: str
    block: bool = False
    report: Report = Report()  # the survey's, and then with the figures of the commit
    pods: tuple[str, ...] = ()  # the UIDs of those through whose mounts it may be read
    saved_claim: str = ""  # as JSON, from which it is made again


class ImportSpec(Part, frozen=True, kw_only=True):
    format: int
    phase: Phase
    serial: int = 1  # raised with each change
    node: str
    namespace: str
    storage_class: str
    parameters: dict[str, str] = {}
    mount_options: tuple[str, ...] = ()
    rawfile_directories: tuple[str, ...] = ()
    undo: bool = False  # it takes claims back that were imported earlier
    failure: str = ""  # why it has turned round
    stopped_pods: int = 0
    members: tuple[Member, ...]


class ImportStatus(Part, frozen=True, omit_defaults=False):
    serial: int = 0  # of the spec that it answers
    done: bool = False
    fatal: bool = False  # the message is of a failure that won't pass
    message: str = ""
    reports: tuple[Report, ...] = ()


class VolumeImport(OrderObject, frozen=True):
    api = Api("moorage.dev/v1alpha1", "VolumeImport", "volumeimports")
    spec: ImportSpec
    status: ImportStatus = ImportStatus()

    @property
    def answer(self) -> ImportStatus:
        return self.status if self.status.serial == self.spec.serial else ImportStatus()

    def claim_keys(self) -> list[Key]:
        return [Key(self.spec.namespace, member.name) for member in self.spec.members]
