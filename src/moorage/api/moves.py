"""The names and limits of moves that the nodes, the controller and the commands share."""

import re
from typing import Literal

FEATURE = "move"  # in the NodeStorage of an agent that can be either end of one
# Before the pods are stopped, however much they write. The last pass is one more.
MAX_PASSES = 8
MAX_MOVES_PER_NODE = 4  # as source or target. Others wait
PROMOTE_SECONDS = 60  # after which a failover is given up, if the standby's node has not answered

# On a VolumeMove, followed by a node's label: it concerns that node.
NODE_PREFIX = "move.moorage.dev/"
# On a VolumeMove that a command made, and that is not kept once it has ended.
BY_COMMAND = "moorage.dev/by-command"
# On a VolumeMove from the fence on, and on a pod that it evicts. The pod has it as a label too.
FINALIZER = "moorage.dev/move"
# On a PV: an admin's word that its volume is the newest copy, though this order has sealed it.
UNFENCE = "moorage.dev/unfence"
# On a snapshot's content: it may no longer be on the node of the volume that it was taken from.
MOVED = "moorage.dev/moved"

# "Intact" answers a cancel: it is sealed, but has its data, and so could be gone back to.
SourceState = Literal["Sending", "Fenced", "Stopped", "Sealed", "Intact", "Released", "Removed"]
TargetState = Literal["Receiving", "Committed", "Used", "Abandoned"]

_CLAIMS_VOLUME = re.compile(r"pvc-[0-9a-f-]{36}")


def stem(volume: str) -> str:
    """The name that a volume had before its moves."""
    return found[0] if (found := _CLAIMS_VOLUME.match(volume)) else volume


def target_name(volume: str, claim_uid: str, order: str) -> str:
    """The name of a volume's next copy. No two copies share one, so none can pass for another."""
    first = stem(volume) if _CLAIMS_VOLUME.match(volume) else f"pvc-{claim_uid}"
    return f"{first}-{order[:7]}"
