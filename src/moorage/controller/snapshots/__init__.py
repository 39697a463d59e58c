"""The controller's part in snapshots: binding them, and routing their contents."""
