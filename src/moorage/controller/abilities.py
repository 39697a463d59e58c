"""What a volume needs of a pool besides room: encryption, and the means to limit its IO."""

from typing import NamedTuple

from moorage.api import encryption, limits
from moorage.api.limits import Limits
from moorage.controller.caches import Caches
from moorage.kube import storage
from moorage.kube.node_storage import PoolReport
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import MoorageError


class Abilities(NamedTuple):
    encryption: bool = False
    io_limits: bool = False

    def unfit_reason(self, caches: Caches, node: str, pool: str) -> str | None:
        """A pool that isn't there, or can't be read, is refused for that."""
        report = caches.reports.named(node) if any(self) else None
        found = (
            next((one for one in report.status.pools if one.name == pool), None) if report else None
        )
        if not report or not found or not found.healthy:
            return None
        if found.filesystem_only:
            what = "be encrypted" if self.encryption else "have IO limits"
            return f"pool {pool} holds directories, which can't {what}"
        if self.encryption and encryption.FEATURE not in report.status.features:
            return "its agent is too old for encryption"
        if self.io_limits and not found.limits_io:
            is_old = encryption.FEATURE not in report.status.features  # which came with limits
            return (
                f"it can't enforce IO limits without {'a newer agent' if is_old else 'cgroup v2'}"
            )
        return None


def has_limits(caches: Caches, name: str, before: Limits | None = None) -> bool:
    """Whether the VolumeAttributesClass of this name, if any, leaves one. Raises if it is wrong."""
    if not name:
        return False
    given = storage.mutable_parameters(name, caches.attributes.named(name))
    return limits.restrict(limits.changed(before, given))


def of_volume(caches: Caches, volume: object, pool: PoolReport) -> Abilities:
    """Given the pool that has it. A snapshot needs none that a pool wouldn't refuse it for."""
    if not isinstance(volume, PersistentVolume):
        return Abilities()
    # An earlier class may have set what its present one leaves out, and only its record knows.
    before = Limits(1, 1, 1, 1) if pool.limits_io else None
    try:
        limited = has_limits(caches, volume.spec.volume_attributes_class_name, before)
    except MoorageError:  # its record still has them
        limited = True
    return Abilities(encryption.LABEL in volume.labels, limited)
