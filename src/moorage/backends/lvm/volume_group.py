"""An lvm pool's volume group: finding it, making it, adding to it, and what it last reported."""

import fcntl
import glob
import os
import secrets
import time
from collections.abc import Sequence

from moorage.backends import devices
from moorage.backends.devices import DeviceFilter, Refused
from moorage.host import lvm
from moorage.host.block import Device
from moorage.host.lvm import GroupReport, Lvm
from moorage.pools.backend import Missing
from moorage.util.errors import Unavailable, WrongState

# Room for the records of as many volumes as a pool may hold.
_METADATA_SIZE = "6m"
# It marks a physical volume as ours, in case we are killed before it joins the group.
_OUR_UUID = "Moorag-e"
_EVERYWHERE = ("/dev/*", "/dev/mapper/*")


class VolumeGroup:
    def __init__(self, name: str, globs: Sequence[str]) -> None:
        self.lvm = Lvm(name)
        self.filter = DeviceFilter()
        self.uuid = ""  # of the group that was opened
        self.reported = 0.0  # when the report was made
        self._name, self.globs = name, globs
        self._lock: int | None = None
        self._report: GroupReport | None = None

    def open(self, *, may_create: bool) -> None:
        lvm.LOCKS.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(lvm.LOCKS / f"moorage_{self._name}", os.O_CREAT | os.O_RDONLY, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Unavailable(f"Volume group {self._name} is in use by another process.") from None
        if not self._find() and not (may_create and self.take_new_devices()):
            raise self._absent()
        self.uuid = self.report().totals.vg_uuid

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def report(self, max_age: float = float("inf")) -> GroupReport:
        with self.lvm.lock:
            if self._report is None or time.monotonic() - self.reported > max_age:
                self._report = None
                report = self._ours(self.lvm.report())
                # Its devices may have been renamed, or an admin may have added one.
                if not report or report.totals.vg_missing_pv_count:
                    report = self._find()
                self._report, self.reported = report, time.monotonic()
            if self._report is None or self.uuid not in ("", self._report.totals.vg_uuid):
                raise self._absent()
            return self._report

    def forget_report(self) -> None:
        with self.lvm.lock:
            self._report = None

    def fault(self) -> str:
        if missing := self.report().totals.vg_missing_pv_count:
            hint = ", or doesn't match the pool's devices" if self.globs else ""
            return f"{missing} of the disks of volume group {self._name} is missing{hint}."
        return devices.absence(self.globs)

    def after_forgetting(self) -> str:
        """The step that Moorage leaves to the admin, because no returning disk can undo it."""
        if not self.report().totals.vg_missing_pv_count:
            return ""
        return (
            f"To use the other disks again, run `vgreduce --removemissing --force {self._name}` on "
            "the node, which destroys every volume that the lost disk had a part of, and then "
            "forget-pool once more."
        )

    def take_new_devices(self) -> bool:
        matching = devices.matching(self.globs)
        members = {*self.lvm.devices, *(device.disk for device in self.lvm.devices)}
        candidates = {
            device: path
            for device, path in matching.items()
            # A blank partition may hold a boot loader, so a glob's match isn't enough for one.
            if device not in members and (not device.disk or path in self.globs)
        }
        return self.filter.offer(candidates, self._take)

    def _find(self) -> GroupReport | None:
        candidates = devices.matching(self.globs or _EVERYWHERE)
        self.lvm.devices = set(filter(lvm.is_physical_volume, candidates))
        report = self._ours(self.lvm.report())
        members = (Device.at(volume.pv_name) for volume in (report.pv if report else ()))
        self.lvm.devices = set(filter(None, members))
        self._report, self.reported = report, time.monotonic()
        return report

    def _ours(self, groups: list[GroupReport]) -> GroupReport | None:
        found = [group for group in groups if group.vg and group.totals.vg_name == self._name]
        if len(found) > 1:
            raise WrongState(
                f"{len(found)} volume groups are named {self._name}. Rename one with `vgrename`, "
                "or set the pool's devices so that they match only one."
            )
        return found[0] if found else None

    def _take(self, device: Device) -> None:
        if not (lvm.is_physical_volume(device) and self._half_taken(device)):
            devices.require_blank(device)
            devices.require_idle(device)
            uuid = _OUR_UUID + secrets.token_hex(13)[:25]
            # Neither --yes nor --force, so that lvm too refuses a signature, with the device held.
            self.lvm.run(
                *("pvcreate", "--norestorefile", f"--uuid={uuid}"),
                *(f"--metadatasize={_METADATA_SIZE}", device.path),
                also=[device],
            )
        with self.lvm.lock:
            command = "vgextend" if self.lvm.devices else "vgcreate"
            self.lvm.run(command, self._name, device.path, also=[device])
            self.lvm.devices = {*self.lvm.devices, device}
            self.forget_report()

    def _half_taken(self, device: Device) -> bool:
        for group in self.lvm.report(also=[device]):
            for volume in group.pv:
                if Device.at(volume.pv_name) == device:
                    if group.vg and group.totals.vg_name:
                        raise Refused(f"it belongs to volume group {group.totals.vg_name}.")
                    return volume.pv_uuid.startswith(_OUR_UUID)
        return False

    def _absent(self) -> Missing:
        if not self.globs:
            fix = "Make it, or give the pool devices to make it from."
        elif any(map(glob.glob, self.globs)):
            fix = " ".join(self.filter.notes[:4]) or "Check that its disks are present."
        else:
            fix = f"No device matches {', '.join(self.globs)}."
        return Missing(f"There is no volume group {self._name}. {fix}")
