"""Loop devices, by ioctl.

Each device is made for one attachment and removed after it, because turning discards off can't be
undone and would otherwise pass to the device's next user.
"""

import contextlib
import errno
import fcntl
import os
import struct
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from moorage.host.block import Device
from moorage.host.files import opened
from moorage.util.errors import Unavailable

# Always given, because XFS changes the size that the kernel would choose once a file is reflinked.
SECTOR_BYTES = 4096

_CONTROL = "/dev/loop-control"
_CLR_FD, _SET_STATUS, _GET_STATUS, _CONFIGURE = 0x4C01, 0x4C04, 0x4C05, 0x4C0A
_SET_CAPACITY, _CTL_ADD, _CTL_REMOVE, _CTL_GET_FREE = 0x4C07, 0x4C80, 0x4C81, 0x4C82
_READ_ONLY, _AUTOCLEAR, _DIRECT_IO = 1, 4, 16
# struct loop_info64, less the fields that we leave zero: device, inode, rdevice, flags, name.
_INFO = struct.Struct("=QQQ28xI64s112x")
_CONFIG = struct.Struct(f"=II{_INFO.size}s64x")
# Kept in the name field, to tell our devices from those that kubelet stacks on a raw volume.
_TAG = b"moorage"
_DELETED = " (deleted)"
_ATTACH_TRIES = 20
_DETACH_SECONDS = 2


@dataclass(frozen=True)
class Loop:
    path: Path
    backing_device: int
    backing_inode: int
    backing_rdev: int
    ours: bool
    closing: bool  # detached while something held it open; it goes at the last close


def attach(backing: Path, sector: int = SECTOR_BYTES, *, read_only: bool = False) -> Path:
    """Put a file or a block device on a new direct-IO loop device."""
    flags = _DIRECT_IO | (_READ_ONLY if read_only else 0)
    with opened(backing, os.O_RDONLY if read_only else os.O_RDWR) as file:
        config = _CONFIG.pack(file, sector, _INFO.pack(0, 0, 0, flags, _TAG))
        for _ in range(_ATTACH_TRIES):
            device = Device(f"loop{_control(_CTL_ADD, -1)}").node()
            try:
                with opened(device, os.O_RDWR) as fd:
                    fcntl.ioctl(fd, _CONFIGURE, config)
                return device
            except OSError as error:
                # EBUSY: another program took the device between our making it and using it.
                if error.errno != errno.EBUSY:
                    _remove(device)
                    raise
    raise Unavailable(f"Other programs took {_ATTACH_TRIES} new loop devices in a row.")


def make_spare_node() -> None:
    """Make sure that the device which `losetup --find` will choose has a node in /dev."""
    with contextlib.suppress(Unavailable):
        Device(f"loop{_control(_CTL_GET_FREE, 0)}").node()


def forbid_discards(device: Path) -> None:
    """Keep fstrim and tenants from punching holes in a preallocated image."""
    limit = Path("/sys/block", device.name, "queue/discard_max_bytes")
    if int(limit.read_text()):
        limit.write_text("0")


def follow_growth(device: Path) -> None:
    """Make the device as large as what is behind it has become."""
    with opened(device, os.O_RDONLY) as fd:
        fcntl.ioctl(fd, _SET_CAPACITY)


def find(backing: Path) -> Loop | None:
    """Our device on this file or block device, if there is one."""
    try:
        file = backing.stat()
    except FileNotFoundError:
        return None
    # The kernel's path belongs to whichever mount namespace attached it, so only its last part is
    # any guide. It spares us opening other people's devices, which would delay their detach.
    name = backing.resolve().name
    for device, backing_path in _bound():
        if os.path.basename(backing_path) != name or not (loop := describe(device)):
            continue
        same_file = (loop.backing_device, loop.backing_inode) == (file.st_dev, file.st_ino)
        if loop.ours and (same_file or 0 != loop.backing_rdev == file.st_rdev):
            return loop
    return None


def on_files_named(name: str) -> list[Path]:
    """Our devices on files of this name, even if those are gone or their filesystem has failed."""
    found = []
    for device, backing_path in _bound():
        if os.path.basename(backing_path.removesuffix(_DELETED)) == name:
            with contextlib.suppress(OSError):  # a failed filesystem leaves only the name to go by
                if not (loop := describe(device)) or not loop.ours or _is_other(loop, backing_path):
                    continue
            found.append(device)
    return found


def sectors_changed(names: Collection[str]) -> dict[str, int]:
    """By each of these files' names, the writes and discards of the devices on such a file."""
    found: Counter[str] = Counter()
    for device, backing_path in _bound():
        if (name := os.path.basename(backing_path)) in names:
            found[name] += Device(device.name).sectors_changed
    return found


def attached() -> list[Loop]:
    """Every loop device in use on this machine, ours or not, but those on a failed filesystem."""
    found = []
    for device, _ in _bound():
        with contextlib.suppress(OSError):
            found.append(describe(device))
    return list(filter(None, found))


def describe(device: Path) -> Loop | None:
    try:
        with opened(Device(device.name).node(), os.O_RDONLY) as fd:
            info = fcntl.ioctl(fd, _GET_STATUS, bytes(_INFO.size))
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT, errno.ENODEV):
            return None
        raise
    backing_device, inode, rdev, flags, name = _INFO.unpack(info)
    ours = name.rstrip(b"\0") == _TAG
    return Loop(device, backing_device, inode, rdev, ours, closing=bool(flags & _AUTOCLEAR))


def ensure_attached(backing: Path, sector: int, *, read_only: bool = False) -> Path:
    """Attach, or reuse our device: two on one image would each cache and corrupt it."""
    loop = find(backing)
    if loop is None:
        return attach(backing, sector, read_only=read_only)
    if loop.closing:
        with opened(loop.path, os.O_RDONLY) as fd:
            if describe(loop.path) != loop:
                raise Unavailable(f"{loop.path} was detached just as it was needed again.")
            fcntl.ioctl(fd, _SET_STATUS, _INFO.pack(0, 0, 0, 0, _TAG))
    return loop.path


def detach(device: Path) -> bool:
    """Detach a device. Returns False if it is open; the kernel then does it at the last close."""
    loop = describe(device)
    return loop is None or release(device, ours=loop.ours)


def _is_other(loop: Loop, backing_path: str) -> bool:
    """Whether the path is of another mount namespace, and means another file here."""
    try:
        file = os.stat(backing_path)
    except FileNotFoundError:
        return False
    return (loop.backing_device, loop.backing_inode) != (file.st_dev, file.st_ino)


def release(device: Path, *, ours: bool) -> bool:
    """Like `detach`, but it asks nothing of the file behind the device."""
    with opened(device, os.O_RDONLY) as fd:
        fcntl.ioctl(fd, _CLR_FD)
    # udev and the like hold a device for a moment after each change.
    deadline = time.monotonic() + _DETACH_SECONDS
    while time.monotonic() < deadline:
        if _remove(device) if ours else not Path("/sys/block", device.name, "loop").exists():
            return True
        time.sleep(0.01)
    return False


def _remove(device: Path) -> bool:
    try:
        _control(_CTL_REMOVE, int(device.name.removeprefix("loop")))
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.ENODEV):
            raise
        return error.errno == errno.ENODEV
    return True


def _bound() -> Iterator[tuple[Path, str]]:
    for name in os.listdir("/sys/block"):
        if name.startswith("loop"):
            try:
                with open(f"/sys/block/{name}/loop/backing_file", "rb") as file:
                    backing_path = os.fsdecode(file.read()).removesuffix("\n")
            except OSError:
                continue
            yield Path("/dev", name), backing_path


def _control(request: int, index: int) -> int:
    if not os.path.exists(_CONTROL):
        raise Unavailable(f"{_CONTROL} is missing. Run `modprobe loop`, and mount the host's /dev.")
    with opened(_CONTROL, os.O_RDWR) as fd:
        return fcntl.ioctl(fd, request, index)
