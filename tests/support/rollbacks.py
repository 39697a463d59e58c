"""A rollback, as an agent orders it of its driver."""

import secrets


class RollbackOrder:
    def __init__(self, driver, *pairs, keep=True):
        """Each pair is a volume and its snapshot."""
        self.id, self._driver, self._keep = secrets.token_hex(8), driver, keep
        driver.free()  # so that the report is fresh
        stored = {one.id: one.generation for pool in driver.report().pools for one in pool.volumes}
        self._members = [
            {"volume_id": one.id, "snapshot_id": snapshot.snapshot_id, "generation": stored[one.id]}
            for one, snapshot in pairs
        ]

    def send(self):
        return self._driver.call("Rollback", id=self.id, members=self._members, keep=self._keep)

    def cancel(self):
        return self._driver.call("Rollback", id=self.id, cancel=True)
