"""What a pool stores about each volume, and the handle that names it."""

import contextlib
import hashlib
import re
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from moorage.api.encryption import HEADER_BYTES
from moorage.api.limits import Limits
from moorage.api.names import name_in
from moorage.api.parameters import DEFAULT_ROOT_MODE, MIN_FILESYSTEM_BYTES, POOL_NAME, SectorSize
from moorage.api.standbys import Role
from moorage.host.mkfs_options import MAX_OPTIONS_LENGTH
from moorage.util.errors import NotFound, WrongState
from moorage.util.quantity import MAX_BYTES, EiB, MiB

FORMAT = 1
# A record that lists features in `requires`. The first release refuses it, as it must.
FORMAT_WITH_FEATURES = 2
FEATURES = frozenset(
    {"location", "sector_size", "rollback", "move", "standby", "thin_pool", "encrypted"}
)
MAX_RECORD_BYTES = MiB

_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,47}")
STORED_NAME = re.compile(rf"{_PLAIN_NAME.pattern}|h_[0-9a-f]{{40}}")
_HANDLE = re.compile(rf"v1:(?P<pool>{POOL_NAME.pattern}):(?P<name>{STORED_NAME.pattern})")
_LATER_HANDLE = re.compile(r"v([2-9]|[1-9][0-9]+):")

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=EiB)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_BYTES)]
_Name = Annotated[str, msgspec.Meta(max_length=253)]
_Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class NewerFormat(WrongState):
    """The error for something that a later Moorage stored."""


class Handle(NamedTuple):
    """A volume's ID, or a snapshot's. Both parts are safe as a file's name."""

    pool: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Handle":
        if match := _HANDLE.fullmatch(text):
            return cls(match["pool"], match["name"])
        if _LATER_HANDLE.match(text):
            raise WrongState(f"Volume {text[:128]!r} is from a newer Moorage. Upgrade this node.")
        raise NotFound(f"{text[:128]!r} is not the ID of a Moorage volume.")

    def __str__(self) -> str:
        return f"v1:{self.pool}:{self.name}"


def stored_name(requested: str) -> str:
    """The name on disk for any that CSI allows. A plain one is kept, so admins recognise it."""
    if _PLAIN_NAME.fullmatch(requested):
        return requested
    return f"h_{hashlib.sha256(requested.encode()).hexdigest()[:40]}"


class ClaimName(msgspec.Struct, frozen=True):
    namespace: Annotated[str, msgspec.Meta(max_length=63)]
    name: _Name


class Owner(msgspec.Struct, frozen=True):
    """What a volume exists for, where that is not a claim or a snapshot object."""

    # "copy": a temporary snapshot, from which the volume of this name is copied.
    # "move": a temporary snapshot of the order of this name, or its unfinished target.
    # "standby": a source's snapshot at the instant of this name.
    # "undo": what a standby held before the refresh to the instant of this name.
    # "import": the unfinished copy of the order of this name.
    kind: _Name
    name: _Name


class Group(msgspec.Struct, frozen=True):
    """The group snapshot that a snapshot is a member of."""

    name: _Name
    size: _Count  # its number of members


Phase = Literal["waiting", "started", "done", "cancelled"]


class Rollback(msgspec.Struct, frozen=True):
    """The latest rollback that a volume was ordered to make."""

    order: _Name
    phase: Phase
    snapshot: _Name  # in the volume's pool
    members: _Count  # the number of volumes in the order
    ordered: _Nanoseconds


SourcePhase = Literal["sending", "fenced", "stopped", "sealed", "cancelled"]
TargetPhase = Literal["receiving", "committed", "used", "abandoned"]


class Move(msgspec.Struct, frozen=True, omit_defaults=True):
    """The latest move that a volume was the source or the target of. See `move_rules`."""

    order: _Name
    phase: SourcePhase | TargetPhase
    peer: _Name  # the node at the other end
    members: _Count  # the number of volumes in the order
    base: _Name = ""  # in a target, the token of the last whole pass


class Standby(msgspec.Struct, frozen=True, omit_defaults=True):
    """One end of a standby. See `standby_rules`."""

    order: _Name
    role: Role
    peer: _Name  # the node at the other end
    holder: _Name  # the name of the volume's PV
    # In a source.
    former: tuple[_Name, _Name] | None = None  # an order and its node, until this one is whole
    unchecked: bool = False  # it was mounted without its standby's word that it is the volume
    # In a copy, and in its undo snapshot.
    instant: _Name = ""  # of the source's, that it holds. Empty while it holds none whole
    equal_at: _Nanoseconds = 0  # when it was known to be equal to its source, or earlier
    storage: _Name = ""  # the identity of its source's storage
    scrubbed_at: _Nanoseconds = 0  # when the latest scrub began
    scrub_offset: _Count | None = None  # how far that has come, unless it has ended
    # In an undo snapshot.
    members: _Count = 0  # the number of copies in the refresh
    overwritten: _Bytes = 0  # at the most, which is all that it is charged


class Mark(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """A place in a copy's stream, and the checksum of all that comes before it."""

    entry: _Count = 0
    offset: _Count = 0
    checksum: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    done: _Count = 0  # bytes, for showing progress


class Resume(msgspec.Struct, frozen=True):
    """A checkpoint: how far a copy from another node has durably come."""

    token: str = ""  # names the contents that are being copied; empty before the first byte
    mark: Mark = Mark()


class Volume(msgspec.Struct, frozen=True, kw_only=True):
    """A volume or a snapshot. docs/formats.md describes it as it is stored."""

    format: int = FORMAT
    requires: tuple[_Name, ...] = ()  # the features that a reader must know
    id: str
    location: _Name | None = None  # where its data is, if that doesn't follow from its name
    # Of a logical volume that is not laid out as its pool's own are. Empty if it is a plain one.
    thin_pool: _Name | None = None
    owner: Owner | None = None
    size: _Bytes  # in its pool, which includes the header of one that is encrypted
    encrypted: bool = False
    limits: Limits | None = None
    filesystem: str | None  # None is raw block
    sector_size: SectorSize | None = None  # None is its pool's own
    # These two are used once, when its filesystem is made.
    root_mode: Annotated[int, msgspec.Meta(ge=0, le=0o7777)] = DEFAULT_ROOT_MODE
    mkfs_options: Annotated[str, msgspec.Meta(max_length=MAX_OPTIONS_LENGTH)] = ""
    claim: ClaimName | None = None  # the one that its PV is bound to or reserved for, or last was
    released: bool = False  # its PV has left that claim
    created: _Nanoseconds  # since 1970
    state: Literal["creating", "ready", "deleting"] = "creating"
    # mkfs runs only before "formatted" is stored, and nothing is mounted until it is.
    contents: Literal["blank", "formatting", "formatted"] = "blank"
    # Someone may be relying on it, so it is never removed unasked.
    delivered: bool = False
    snapshot: bool = False
    group: Group | None = None
    in_snapshot_space: bool = False  # a snapshot that is charged what it holds, and may be given up
    rollbacks: _Count = 0  # that the volume has had; in a snapshot, that its volume had
    generation: _Count = 0  # the number of orders that it has taken. An order must name it
    rollback: Rollback | None = None
    move: Move | None = None
    standby: Standby | None = None
    failovers: tuple[_Name, ...] = ()  # the orders of the latest standbys that became this volume
    source: str | None = None  # the ID of what it was copied from, which may be gone
    growing_to: _Bytes | None = None  # a size that is charged for, but may not be reached yet
    outgrown: bool = False  # its filesystem may not fill it
    shares_id: bool = False  # its filesystem, which is encrypted, still has its source's ID
    frozen: bool = False  # Moorage may have frozen its filesystem, and must thaw it
    wiped: _Bytes = 0  # while it is being deleted, the bytes that need no more zeroing
    resume: Resume | None = None  # only while it is being created

    @property
    def name(self) -> str:
        return name_in(self.id)

    @property
    def charge(self) -> int:
        return self.growing_to or self.size

    @property
    def header(self) -> int:
        return HEADER_BYTES if self.encrypted else 0

    @property
    def capacity(self) -> int:
        """The size that its claim has."""
        return self.size - self.header

    @property
    def noun(self) -> str:
        return "snapshot" if self.snapshot else "volume"

    @property
    def rolling_back(self) -> bool:
        """Whether a rollback keeps it from being mounted."""
        return bool(self.rollback and self.rollback.phase in ("waiting", "started"))

    @property
    def move_phase(self) -> SourcePhase | TargetPhase | None:
        """Its phase in a move, unless that has ended."""
        ended = self.move is None or self.move.phase in ("cancelled", "used")
        return self.move.phase if self.move and not ended else None

    @property
    def standby_role(self) -> Role | None:
        return self.standby.role if self.standby and not self.snapshot else None

    @property
    def being_replaced(self) -> bool:
        """Whether a rollback may have left its data torn, or gone."""
        return bool(self.rollback and self.rollback.phase == "started")

    def as_copy_of(self, origin: "Volume") -> "Volume":
        """The record of a copy that may take its source's place, once it has that one's data."""
        return replace(
            self,
            claim=origin.claim,
            released=origin.released,
            contents=origin.contents,
            outgrown=origin.outgrown or self.size > origin.size,
            root_mode=origin.root_mode,
            mkfs_options=origin.mkfs_options,
            created=origin.created,
            failovers=origin.failovers,
            limits=origin.limits,
            shares_id=origin.shares_id,
        )

    def aborted(self) -> "Volume":
        """The record of a creation that won't finish.

        Only a copy can have written anything. An import's has no source, but it has an owner.
        """
        wiped = 0 if self.source or self.resume or self.owner else self.size
        return replace(self, state="deleting", resume=None, wiped=wiped)

    def stamped(self) -> "Volume":
        """The record to store, in the oldest format that is safe for it."""
        # An older reader gives an image 4096-byte sectors, so only the other size needs saying.
        used = {"location": self.location, "sector_size": self.sector_size == 512}
        used["rollback"] = self.rolling_back
        used["move"] = self.move_phase not in (None, "sending")
        used["encrypted"] = self.encrypted
        used["standby"] = self.standby is not None
        used["thin_pool"] = self.thin_pool is not None
        requires = tuple(feature for feature, value in used.items() if value)
        return replace(self, requires=requires, format=FORMAT_WITH_FEATURES if requires else FORMAT)


@dataclass(frozen=True)
class Unreadable:
    """Something in a pool that may hold data, but has no usable record. It is left as it is."""

    name: str
    charge: int
    reason: str


Entry = Volume | Unreadable


class _Versioned(msgspec.Struct):
    format: int
    requires: tuple[_Name, ...] = ()


class _Located(msgspec.Struct):
    id: str
    location: str | None = None


_Record = TypeVar("_Record", bound=msgspec.Struct)


def encode(record: msgspec.Struct) -> bytes:
    return msgspec.json.encode(record.stamped() if isinstance(record, Volume) else record) + b"\n"


def decode(content: bytes, kind: type[_Record], where: str) -> _Record:
    if len(content) > MAX_RECORD_BYTES:
        raise WrongState(f"{where} is damaged: it is far too long.")
    try:
        require_known(msgspec.json.decode(content, type=_Versioned), where)
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WrongState(f"{where} is damaged: {error}.") from None


def require_known(found: _Versioned | Volume, where: str) -> None:
    if unknown := sorted(set(found.requires) - FEATURES):
        raise NewerFormat(
            f"{where} needs the feature {unknown[0]!r}, which this Moorage lacks. Upgrade it."
        )
    if found.format > (FORMAT_WITH_FEATURES if found.requires else FORMAT):
        raise NewerFormat(
            f"{where} has format {found.format}, in a form that this Moorage can't read. "
            "Upgrade it."
        )


def checked(volume: Volume, where: str, location: str | None = None) -> Volume:
    """The record, unless it holds a value that no Moorage writes, or is of data elsewhere."""
    require_known(volume, where)
    if volume.location != location:
        raise WrongState(f"{where} is of data at {volume.location!r}, where its pool has none.")
    if not _HANDLE.fullmatch(volume.id):
        raise WrongState(f"{where} is damaged: {volume.id[:128]!r} is no handle.")
    if volume.filesystem not in (None, *MIN_FILESYSTEM_BYTES):
        raise WrongState(f"{where} is damaged: it names an unknown filesystem.")
    return volume


def name_at(content: bytes, location: str) -> str:
    """The name in a record of any format whose data is at this location, or nothing."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        found = msgspec.json.decode(content, type=_Located)
        if found.location == location and _HANDLE.fullmatch(found.id):
            return name_in(found.id)
    return ""


def entry(name: str, size: int, content: bytes, where: str, location: str | None = None) -> Entry:
    """The record that was found with the data of this name and size, if it can be trusted."""
    try:
        volume = checked(decode(content, Volume, where), where, location)
    except WrongState as error:
        return Unreadable(name, size, str(error))
    if volume.name != name:
        return Unreadable(name, size, f"{where} describes another volume, {volume.id}.")
    return volume
