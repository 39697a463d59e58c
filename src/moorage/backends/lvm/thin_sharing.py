"""Counts what each snapshot in a thin pool holds, from the pool's metadata."""

from moorage.backends.lvm.backend import lv_name
from moorage.backends.sharing import Counting, SnapshotFigures
from moorage.host import thin_metadata
from moorage.host.block import Device
from moorage.host.lvm import Lvm
from moorage.pools.record import Volume


class ThinFigures(SnapshotFigures):
    def __init__(self, lvm: Lvm, thin_pool: str) -> None:
        super().__init__()
        self._lvm, self._thin_pool = lvm, thin_pool

    def _modified(self, volume: Volume) -> int:
        device = self._lvm.device(lv_name(volume))
        return Device(device.name).sectors_changed if device else 0

    def _lacked_by(self, snapshot: Volume, following: Volume | None) -> Counting:
        yield
        if following is None:  # it is charged in full, so the figure isn't needed
            return snapshot.size
        names = lv_name(snapshot), lv_name(following)
        ranges = thin_metadata.changed(self._lvm, self._thin_pool, *names, only_base=True)
        return sum(end - start for start, end in ranges)
