"""Places standbys, and promotes them when their volumes are lost."""
