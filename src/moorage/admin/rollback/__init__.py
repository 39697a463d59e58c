"""`moorage rollback`."""
