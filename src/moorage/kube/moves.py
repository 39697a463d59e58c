"""VolumeMove. Its spec is a request, and its status is the order that the nodes follow."""

from typing import Literal

from moorage.api import names
from moorage.api.moves import NODE_PREFIX, SourceState, TargetState
from moorage.kube.objects import Api, Key, OrderObject, Part

FORMAT = 1

Phase = Literal[
    "Pending",  # it waits for its turn or, in a drain, for a node that fits
    "Copying",  # the pods run
    "Stopping",  # the source is fenced, the pods are evicted, and the last changes go
    "Promoting",  # in a failover, in place of those two
    "HandingOver",  # the PVs are replaced
    "Starting",  # it waits for the first stage on the target, and can still go back
    "Finishing",  # the target is told to keep its copies, as no pod has staged them
    "Done",
    "Cancelling",  # it waits until it is sure that the target won't be used
    "Restoring",  # the PVs are put back, and the source is released
    "Failed",
]
ENDED: tuple[Phase, ...] = ("Done", "Failed")


class MoveSpec(Part, frozen=True):
    claims: tuple[str, ...] = ()
    snapshots: tuple[str, ...] = ()
    node: str = ""
    pool: str = ""
    drain_of: str = ""  # the node whose drain began it
    failover: Literal["", "manual", "auto", "forced"] = ""


class Member(Part, frozen=True, kw_only=True):
    name: str  # of a claim or a VolumeSnapshot
    uid: str
    holder: str  # the name of its PV or content
    snapshot: bool = False
    source_handle: str
    generation: int = 0
    target_handle: str
    pool: str  # the target's
    size_bytes: int
    directory: bool = False
    by_hashes: bool = False  # its pool is expected to have no snapshots for the move
    standby: str = ""  # in a failover, the order of the standby that is promoted
    equal_since: int = 0  # in an automatic one, the oldest that it may be, in seconds since 1970
    saved_volume: str = ""  # the PV as JSON, from which it is made again


class PodName(Part, frozen=True):
    name: str
    uid: str


class Copy(Part, frozen=True):
    handle: str
    size_bytes: int
    storage_id: str = ""


class SourceReport(Part, frozen=True, omit_defaults=False):
    state: SourceState | Literal[""] = ""
    message: str = ""
    fatal: bool = False  # the message is of a failure that won't pass


class TargetReport(Part, frozen=True, omit_defaults=False):
    state: TargetState | Literal[""] = ""
    message: str = ""
    fatal: bool = False
    ready: bool = False  # for the pods to stop
    passes: int = 0
    percent: int = 0  # of the next pass
    done_bytes: int = 0
    seconds_left: int | None = None
    pass_seconds: int = 0
    copies: tuple[Copy, ...] = ()


class MoveStatus(Part, frozen=True):
    format: int = 0
    phase: Phase = "Pending"
    since: str | None = None
    message: str = ""
    progress: str = ""
    estimate: str = ""
    source: str = ""
    target: str = ""
    members: tuple[Member, ...] = ()
    pods: tuple[PodName, ...] | None = None  # those that used the claims when they were fenced
    evicted_at: str | None = None
    stopped_at: str | None = None  # when the last of those pods was seen to have ended
    snapshots_left: tuple[str, ...] = ()
    failure: str = ""  # why it is going back
    source_report: SourceReport = SourceReport()
    target_report: TargetReport = TargetReport()


class VolumeMove(OrderObject, frozen=True):
    api = Api("moorage.dev/v1alpha1", "VolumeMove", "volumemoves")
    spec: MoveSpec = MoveSpec()
    status: MoveStatus = MoveStatus()

    @property
    def ended(self) -> bool:
        return self.status.phase in ENDED

    def claim_keys(self) -> list[Key]:
        """The claims that it was asked to move, and those that go with them."""
        members = (one.name for one in self.status.members if not one.snapshot)
        return [Key(self.key.namespace, name) for name in {*self.spec.claims, *members}]

    def snapshot_keys(self) -> list[Key]:
        members = (one.name for one in self.status.members if one.snapshot)
        return [Key(self.key.namespace, name) for name in {*self.spec.snapshots, *members}]


def node_key(node: str) -> str:
    """The label by which a node watches the moves that concern it."""
    return NODE_PREFIX + names.node_label(node)
