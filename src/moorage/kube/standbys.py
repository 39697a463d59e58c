"""The annotation on a PV by which the controller orders its standby."""

import functools
from typing import Annotated

import msgspec

from moorage.api import names, policies, standbys
from moorage.api.capacity import MAX_TOGETHER
from moorage.api.rollback import ORDER_ID
from moorage.kube.objects import Part
from moorage.kube.storage import PersistentVolume

FORMAT = 1

_MAX_LENGTH = 32 * 1024
_Name = Annotated[str, msgspec.Meta(max_length=253)]


class StandbyOrder(Part, frozen=True, kw_only=True):
    format: int
    id: Annotated[str, msgspec.Meta(pattern=ORDER_ID)]
    source: _Name  # the volume's node
    node: _Name
    handle: _Name  # of the copy
    seconds: Annotated[int, msgspec.Meta(ge=1, le=policies.MAX_STANDBY_SECONDS)]
    # The PVs that share its instant, with this one.
    together: Annotated[tuple[_Name, ...], msgspec.Meta(min_length=1, max_length=MAX_TOGETHER)]
    former: _Name = ""  # the ID of an earlier standby, which is kept until this one is whole

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


# The word to a source that its standby has been turned off. A missing order doesn't say that.
OFF = "off"


class _Versioned(Part, frozen=True):
    format: int


def order_of(volume: PersistentVolume) -> StandbyOrder | None:
    """The PV's order, if it has one that this version can read."""
    ours = volume.spec.csi.driver == names.DRIVER
    found = _parse(volume.annotations.get(standbys.ORDER, "")) if ours else None
    return found if isinstance(found, StandbyOrder) else None


def is_newer(volume: PersistentVolume) -> bool:
    found = _parse(volume.annotations.get(standbys.ORDER, ""))
    return found is not None and found.format > FORMAT


def is_off(volume: PersistentVolume) -> bool:
    return volume.annotations.get(standbys.ORDER) == OFF


def is_in_force(order: StandbyOrder, volume: PersistentVolume) -> bool:
    """False from a move's hand-over until the controller has written the order anew."""
    return names.node_label(order.source) == volume.labels.get(names.NODE_LABEL)


def failovers_of(volume: PersistentVolume) -> list[str]:
    return [one for one in volume.annotations.get(standbys.FAILOVERS, "").split(",") if one]


@functools.lru_cache(1024)
def _parse(text: str) -> StandbyOrder | _Versioned | None:
    if not text or len(text) > _MAX_LENGTH:
        return None
    try:
        if (found := msgspec.json.decode(text, type=_Versioned)).format != FORMAT:
            return found
        return msgspec.json.decode(text, type=StandbyOrder)
    except (msgspec.DecodeError, RecursionError):
        return None
