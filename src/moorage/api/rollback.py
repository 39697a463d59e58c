"""A rollback's order and its status, as annotations on the PV of its first volume.

Only an admin can write a PV, and one write orders all of the volumes. docs/formats.md has more.
"""

from typing import Annotated, Literal, TypeVar

import msgspec

from moorage.util.errors import Invalid

ORDER, STATUS = "moorage.dev/rollback", "moorage.dev/rollback-status"
KEPT_FROM = "moorage.dev/kept-from"  # on the VolumeSnapshot of what was replaced: its claim
FEATURE = "rollback"  # in the NodeStorage of an agent that takes these orders
# A rollback that hasn't started by then is cancelled, so that a forgotten one surprises nobody.
WAIT_MINUTES = 15
ORDER_ID = r"\A[0-9a-f]{16}\Z"

_FORMAT = 1


class _Part(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    pass


class Member(_Part, frozen=True, kw_only=True):
    claim: str
    volume_handle: str
    generation: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
    snapshot: str  # the name of its VolumeSnapshot
    snapshot_handle: str
    keep_as: str = ""  # the name of the VolumeSnapshot that is to hold what is replaced


class Order(_Part, frozen=True, kw_only=True):
    format: int = _FORMAT
    id: Annotated[str, msgspec.Meta(pattern=ORDER_ID)]
    namespace: str
    members: tuple[Member, ...]
    cancel: bool = False


class Status(_Part, frozen=True, kw_only=True):
    format: int = _FORMAT
    id: str
    phase: Literal["Pending", "Fenced", "Done", "Cancelled"]
    message: str = ""
    kept: dict[str, str] = {}  # by a volume's handle, that of the snapshot of what it held

    @property
    def ended(self) -> bool:
        return self.phase in ("Done", "Cancelled")


class _Versioned(msgspec.Struct):
    format: int


_Stored = TypeVar("_Stored", Order, Status)


def kept_group(order: str) -> str:
    """The name of the group snapshot of what an order replaces."""
    return f"snapshot-rollback-{order}"


def encode(stored: Order | Status) -> str:
    return msgspec.json.encode(stored).decode()


def order_in(annotations: dict[str, str]) -> Order | None:
    return _decode(annotations, ORDER, Order)


def status_in(annotations: dict[str, str], order: Order) -> Status:
    found = _decode(annotations, STATUS, Status)
    return found if found and found.id == order.id else Status(id=order.id, phase="Pending")


def _decode(annotations: dict[str, str], key: str, kind: type[_Stored]) -> _Stored | None:
    if (text := annotations.get(key)) is None:
        return None
    try:
        if msgspec.json.decode(text, type=_Versioned).format > _FORMAT:
            raise Invalid(f"The annotation {key} is from a newer Moorage. Upgrade this one.")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"The annotation {key} can't be read: {error}. Remove it.") from None
