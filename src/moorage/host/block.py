"""Block devices, as sysfs and blkid describe them. Nothing here needs udev."""

import contextlib
import errno
import os
import stat
import threading
from dataclasses import dataclass
from pathlib import Path

from moorage.host import commands
from moorage.host.files import opened
from moorage.host.mount_table import MountTable

_ALL = Path("/sys/class/block")
_SYSFS_SECTOR = 512
_CHANGE_COUNTERS = 6, 13  # in `stat`
_NOTHING_FOUND, _SEVERAL_FOUND = 2, 8  # blkid's statuses
_MAKING_NODES = threading.Lock()


@dataclass(frozen=True, order=True)
class Device:
    """A device by the kernel's name for it, which may mean another after a reboot or a replug."""

    name: str

    @classmethod
    def at(cls, path: Path | str) -> "Device | None":
        """The device that a node, or a link to one, stands for."""
        with contextlib.suppress(OSError):
            status = os.stat(path)
            if stat.S_ISBLK(status.st_mode):
                return cls.numbered(f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}")
        return None

    @classmethod
    def holding(cls, path: Path) -> "Device | None":
        """The device that a file's filesystem is on."""
        number = path.stat().st_dev
        return cls.numbered(f"{os.major(number)}:{os.minor(number)}")

    @classmethod
    def numbered(cls, number: str) -> "Device | None":
        """The device whose number is `MAJOR:MINOR`."""
        with contextlib.suppress(OSError):
            return cls(os.path.basename(os.readlink(f"/sys/dev/block/{number}")))
        return None

    @property
    def path(self) -> Path:
        return Path("/dev", self.name.replace("!", "/"))

    def node(self) -> Path:
        """Its `path`, which is made or corrected where the kernel doesn't keep /dev.

        In kind and k3d that is a tmpfs, with the devices that there were when the node started.
        """
        path, number = self.path, self.attribute("dev")
        if number and Device.at(path) != self and not _kernel_keeps(path):
            with _MAKING_NODES:
                if Device.at(path) != self:
                    path.unlink(missing_ok=True)  # a partition's number may have passed to another
                    os.mknod(path, stat.S_IFBLK | 0o600, os.makedev(*map(int, number.split(":"))))
        return path

    @property
    def size(self) -> int:
        return int(self.attribute("size") or 0) * _SYSFS_SECTOR

    @property
    def start(self) -> int:
        """The offset at which a partition starts on its disk."""
        return int(self.attribute("start") or 0) * _SYSFS_SECTOR

    @property
    def sector(self) -> int:
        return int((self.disk or self).attribute("queue/logical_block_size") or _SYSFS_SECTOR)

    @property
    def sectors_changed(self) -> int:
        """The sectors that have been written or discarded since the device appeared."""
        counters = self.attribute("stat").split()
        return sum(int(counters[field]) for field in _CHANGE_COUNTERS if field < len(counters))

    @property
    def disk(self) -> "Device | None":
        """The device that this is a partition of."""
        is_partition = self.attribute("partition")
        return Device((_ALL / self.name).resolve().parent.name) if is_partition else None

    def partitions(self) -> dict[int, "Device"]:
        inside = (Device(name) for name in self._listing("") if name.startswith(self.name))
        return {int(number): part for part in inside if (number := part.attribute("partition"))}

    def beneath(self) -> list["Device"]:
        """The devices that a RAID or device-mapper device is made of."""
        return [Device(name) for name in self._listing("slaves")]

    def attribute(self, name: str) -> str:
        """An attribute from sysfs, or nothing if the device has none such, or has gone."""
        with contextlib.suppress(OSError):
            return os.fsdecode((_ALL / self.name / name).read_bytes()).strip()
        return ""

    def _listing(self, name: str) -> list[str]:
        with contextlib.suppress(OSError):
            return os.listdir(_ALL / self.name / name)
        return []


def every_device() -> list[Device]:
    return sorted(Device(name) for name in os.listdir(_ALL))


def size_of(device: Path) -> int:
    with opened(device, os.O_RDONLY) as fd:
        return os.lseek(fd, 0, os.SEEK_END)


def is_held(device: Path) -> bool:
    """Whether a mount, swap, RAID, device-mapper or a program has it, or a partition, to itself."""
    try:
        with opened(device, os.O_RDONLY | os.O_EXCL):
            return False
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return True


def signature(device: Path) -> str | None:
    """The format that blkid recognises, such as `xfs`, `LVM2_member` or `gpt partition table`."""
    with opened(device, os.O_RDONLY) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        # blkid has one answer for a blank device and an unreadable one.
        for offset in (0, max(0, os.lseek(fd, 0, os.SEEK_END) - 1)):
            os.pread(fd, 1, offset)
    try:
        output = commands.run(
            "blkid", "--probe", "--no-part-details", "--output", "export", device, lane=str(device)
        )
    except commands.CommandFailed as error:
        if error.status not in (_NOTHING_FOUND, _SEVERAL_FOUND):
            raise
        return "several formats at once" if error.status == _SEVERAL_FOUND else None
    found = dict(line.partition("=")[::2] for line in output.splitlines())
    table = f"{found['PTTYPE']} partition table" if "PTTYPE" in found else None
    return found.get("TYPE") or table


def _kernel_keeps(node: Path) -> bool:
    return MountTable.read().containing(node.parent).fstype == "devtmpfs"
