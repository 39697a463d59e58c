"""What a pool stores about each volume, and the handle that names it."""

import hashlib
import re
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec

from moorage.api.names import name_in
from moorage.api.parameters import MIN_FILESYSTEM_BYTES, POOL_NAME
from moorage.transfer.stream import Mark
from moorage.util.errors import NotFound, WrongState
from moorage.util.quantity import EiB, MiB

FORMAT = 1
MAX_RECORD_BYTES = MiB

_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,47}")
STORED_NAME = re.compile(rf"{_PLAIN_NAME.pattern}|h_[0-9a-f]{{40}}")
_HANDLE = re.compile(rf"v1:(?P<pool>{POOL_NAME.pattern}):(?P<name>{STORED_NAME.pattern})")
_LATER_HANDLE = re.compile(r"v([2-9]|[1-9][0-9]+):")

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=EiB)]
_Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class NewerFormat(WrongState):
    """What was read is from a later Moorage."""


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
    """CSI allows any text as a name. A plain one is kept, so that admins recognise it on disk."""
    if _PLAIN_NAME.fullmatch(requested):
        return requested
    return f"h_{hashlib.sha256(requested.encode()).hexdigest()[:40]}"


class ClaimName(msgspec.Struct, frozen=True):
    namespace: Annotated[str, msgspec.Meta(max_length=63)]
    name: Annotated[str, msgspec.Meta(max_length=253)]


class Resume(msgspec.Struct, frozen=True):
    """How far a copy from another node has durably come."""

    token: str = ""  # names the contents that are being copied; empty before the first byte
    mark: Mark = Mark()


class Volume(msgspec.Struct, frozen=True, kw_only=True):
    """A volume or a snapshot. docs/formats.md describes it as it is stored."""

    format: int = FORMAT
    id: str
    size: _Bytes
    filesystem: str | None  # None is raw block
    claim: ClaimName | None = None  # the one that its PV is bound to or reserved for, or last was
    released: bool = False  # its PV has left that claim
    created: _Nanoseconds  # since 1970
    state: Literal["creating", "ready", "deleting"] = "creating"
    # mkfs runs only before "formatted" is stored, and nothing is mounted until it is.
    contents: Literal["blank", "formatting", "formatted"] = "blank"
    # Someone may be relying on it, so it is never removed unasked.
    delivered: bool = False
    snapshot: bool = False
    source: str | None = None  # the ID of what it was copied from, which may be gone
    growing_to: _Bytes | None = None  # a size that is charged for, but may not be reached yet
    outgrown: bool = False  # its filesystem may not fill it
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
    def noun(self) -> str:
        return "snapshot" if self.snapshot else "volume"


@dataclass(frozen=True)
class Unreadable:
    """Something in a pool that may hold data, but has no usable record. It is left as it is."""

    name: str
    charge: int
    reason: str


Entry = Volume | Unreadable


class _Versioned(msgspec.Struct):
    format: int


_Record = TypeVar("_Record", bound=msgspec.Struct)


def encode(record: msgspec.Struct) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def decode(content: bytes, kind: type[_Record], where: str) -> _Record:
    if len(content) > MAX_RECORD_BYTES:
        raise WrongState(f"{where} is damaged: it is far too long.")
    try:
        found = msgspec.json.decode(content, type=_Versioned).format
        if found > FORMAT:
            raise NewerFormat(
                f"{where} has format {found}, and this Moorage reads up to {FORMAT}. Upgrade it."
            )
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise WrongState(f"{where} is damaged: {error}.") from None


def checked(volume: Volume, where: str) -> Volume:
    """The record, unless it holds a value that no Moorage writes."""
    if not _HANDLE.fullmatch(volume.id):
        raise WrongState(f"{where} is damaged: {volume.id[:128]!r} is no handle.")
    if volume.filesystem not in (None, *MIN_FILESYSTEM_BYTES):
        raise WrongState(f"{where} is damaged: it names an unknown filesystem.")
    return volume


def entry(name: str, size: int, content: bytes, where: str) -> Entry:
    """The record that was found with the data of this name and size, if it can be trusted."""
    try:
        volume = checked(decode(content, Volume, where), where)
    except WrongState as error:
        return Unreadable(name, size, str(error))
    if volume.name != name:
        return Unreadable(name, size, f"{where} describes another volume, {volume.id}.")
    return volume
