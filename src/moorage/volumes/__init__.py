"""The life cycle of a volume: create, clone, snapshot, expand, stage and delete."""
