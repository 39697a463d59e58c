"""The names and limits of standbys that the nodes, the controller and the commands share."""

from typing import Literal

FEATURE = "standby"  # in the NodeStorage of an agent that can be either end of one
MAX_PER_NODE = 256  # as their source, and as many as their holder
# Automatic failover leaves a standby that was older than this when its source became NotReady.
MAX_INTERVALS_BEHIND, NOT_READY_SECONDS = 5, 60
LATE_INTERVALS = 2  # from this age on, a node's report gives a standby's time
SCRUB_SECONDS = 7 * 24 * 3600

# On a PV, and only the controller and admins can write them: the order, and the standby's node.
ORDER = "moorage.dev/standby-order"
NODE_LABEL = "moorage.dev/standby-node"
# On a PV: the IDs of the latest standbys that have taken its volume's place, with commas between.
FAILOVERS = "moorage.dev/failovers"
MAX_FAILOVERS = 4

# "superseded" is a source whose standby has taken its place.
Role = Literal["source", "copy", "superseded"]
