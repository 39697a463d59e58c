"""This node's part of each standby: as its source, and as the node that holds it."""
