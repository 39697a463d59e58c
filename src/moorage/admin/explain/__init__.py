"""`explain`: the reason for the state of a claim, a pod or a snapshot, and a fix."""
