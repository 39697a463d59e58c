"""What the reconcilers of a standby's two ends share."""

from collections.abc import Iterable

from moorage.csi.proto import inventory_pb2
from moorage.kube.objects import Metadata
from moorage.kube.storage import Claim, ClaimSpec, PersistentVolume
from moorage.node.context import Context

Stored = dict[str, inventory_pb2.Volume]  # by ID

# At the longest, between two questions to a silent node: with an order on a PV, and without.
POLL_SECONDS, UNORDERED_POLL_SECONDS = 10, 60


def changed(before: Stored, after: Stored) -> Iterable[str]:
    """The IDs of those that have come or gone, or whose end of a standby differs."""

    def ends(stored: Stored) -> set[tuple[str, bytes]]:
        return {(handle, one.standby.SerializeToString()) for handle, one in stored.items()}

    return {handle for handle, _ in ends(before) ^ ends(after)}


def warn(context: Context, volume: PersistentVolume, reason: str, message: str) -> None:
    """On the claim, which this node need not have read."""
    own = volume.spec.claim_ref if volume.status.phase == "Bound" else None
    claim = Claim(Metadata(own.name, own.namespace, own.uid), ClaimSpec()) if own else None
    context.events.warning(claim or volume, reason, message)
