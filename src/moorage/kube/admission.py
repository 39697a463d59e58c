"""The annotation by which the controller lets a node make a claim's volume."""

from typing import Annotated, NamedTuple, TypeVar

import msgspec

from moorage.api import names
from moorage.api.parameters import MIN_FILESYSTEM_BYTES
from moorage.kube.objects import Key, Part
from moorage.kube.storage import Claim
from moorage.util.errors import WrongState
from moorage.util.quantity import MAX_BYTES

FORMAT = 1
VOLUME_PREFIX = "pvc-"

# Anyone can write the annotation. The largest that the controller writes is a third of these.
MAX_LENGTH = 64 * 1024
MAX_BRACKETS = 256

_Name = Annotated[str, msgspec.Meta(max_length=253)]
_Parsed = TypeVar("_Parsed")


class Member(Part, frozen=True, order=True):
    name: _Name
    uid: _Name


class AdmittedGroup(NamedTuple):
    """The claims of one pod, whose volumes are made all or none."""

    namespace: str
    members: tuple[Member, ...]

    @property
    def claims(self) -> list[Key]:
        return [Key(self.namespace, member.name) for member in self.members]

    def __str__(self) -> str:
        return ", ".join(map(str, self.claims))


class Need(Part, frozen=True):
    """The space that a claim takes from a pool. No filesystem means raw block."""

    pool: _Name
    size: Annotated[int, msgspec.Meta(ge=0, le=MAX_BYTES)]
    filesystem: str | None


class RemoteSource(Part, frozen=True):
    """A data source that another node is to hand over."""

    node: _Name
    handle: str
    snapshot: bool


class Admission(Part, frozen=True):
    format: int
    # A template or a backup copies annotations, but never a UID.
    uid: str
    node: _Name
    need: Need
    others: tuple[Member, ...] = ()
    source: RemoteSource | None = None

    def group(self, claim: Claim) -> AdmittedGroup:
        members = sorted({Member(claim.name, self.uid), *self.others})
        return AdmittedGroup(claim.metadata.namespace, tuple(members))

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class _Envelope(Part, frozen=True):
    format: int
    uid: str


def of(claim: Claim) -> Admission | None:
    """The claim's own admission, if it has one that this version can read."""
    found = _parse(claim, Admission)
    if found is None or found.uid != claim.uid or found.format != FORMAT:
        return None
    return found if found.need.filesystem in (None, *MIN_FILESYSTEM_BYTES) else None


def refuse_newer(claim: Claim) -> None:
    found = _parse(claim, _Envelope)
    if found and found.uid == claim.uid and found.format > FORMAT:
        raise WrongState(
            f"A newer Moorage admitted this claim, in format {found.format}. Finish the upgrade."
        )


def _parse(claim: Claim, kind: type[_Parsed]) -> _Parsed | None:
    text = claim.annotations.get(names.ADMISSION, "")
    if not 0 < len(text) <= MAX_LENGTH or text.count("{") + text.count("[") > MAX_BRACKETS:
        return None
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        return None


def volume_name(claim_uid: str) -> str:
    return VOLUME_PREFIX + claim_uid
