"""The rule for whether a volume fits a pool, which the node and the controller share."""

import msgspec
from msgspec.structs import replace

from moorage.api.parameters import MIN_FILESYSTEM_BYTES, MIN_GROWN_BYTES
from moorage.util.quantity import MiB, PiB, human_size, round_up

MAX_VOLUME_BYTES = PiB
MAX_VOLUMES_PER_POOL = 1024
MAX_TOGETHER = 64  # volumes that are snapshotted or cloned at one instant


class PoolCapacity(msgspec.Struct, frozen=True):
    """The space that a pool can still give, and in what shapes."""

    free: int = 0
    unit: int = MiB
    slots: int = MAX_VOLUMES_PER_POOL
    # False where volumes are directories: no raw block, and no filesystem's minimum size.
    block_devices: bool = True
    # Where each volume takes a whole device, the sizes of the free ones.
    devices: tuple[int, ...] | None = None

    @property
    def largest(self) -> int:
        if self.slots <= 0:
            return 0
        if self.devices is not None:
            return max(self.devices, default=0)
        return min(self.free, MAX_VOLUME_BYTES) // self.unit * self.unit

    def cost(self, size: int, filesystem: str | None) -> int:
        """The size that the volume really gets. No filesystem means raw block."""
        if filesystem and self.block_devices:
            size = max(size, MIN_FILESYSTEM_BYTES[filesystem])
        if self.devices is not None:
            return min((device for device in self.devices if device >= size), default=size)
        return round_up(max(size, 1), self.unit)

    def fits(self, size: int, filesystem: str | None) -> bool:
        return (
            bool(filesystem or self.block_devices) and self.cost(size, filesystem) <= self.largest
        )

    def after(self, size: int, filesystem: str | None) -> "PoolCapacity":
        """The capacity left once this volume is charged, whether or not it fits."""
        cost, devices = self.cost(size, filesystem), self.devices
        if devices and cost in devices:
            taken = devices.index(cost)
            devices = devices[:taken] + devices[taken + 1 :]
        return replace(self, free=max(0, self.free - cost), slots=self.slots - 1, devices=devices)

    def describe(self) -> str:
        if self.slots <= 0:
            return f"holds its limit of {MAX_VOLUMES_PER_POOL} volumes"
        if self.devices:
            return f"has {len(self.devices)} free devices, the largest {human_size(self.largest)}"
        return f"has {human_size(self.free)} free"


def most_rounded(size: int, filesystem: str | None, unit: int) -> int:
    """The largest volume that a request gets in a pool of this unit, when it is made or grown."""
    if filesystem:
        size = max(size, MIN_FILESYSTEM_BYTES[filesystem], MIN_GROWN_BYTES[filesystem])
    return round_up(size, max(unit, MiB))
