"""Filesystems on image files, and the cleaning up after them."""

import contextlib
import fcntl
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from moorage.host import loop
from moorage.host.files import opened

_SHUT_DOWN, _WITHOUT_FLUSHING = 0x8004587D, struct.pack("=I", 2)  # XFS_IOC_GOINGDOWN


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
    return done.stdout


def mounts_under(directory):
    """Mount points by findmnt, so that the product's own reader isn't its own witness."""
    points = run("findmnt", "--list", "--noheadings", "--output", "TARGET").splitlines()
    return [point for point in points if Path(point).is_relative_to(directory)]


def loop_backings():
    backing = {}
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            backing[Path("/dev", path.parts[3])] = Path(path.read_text().strip())
    return backing


def loops_under(directory):
    """The loop devices on files in the directory, and then those stacked on them."""
    backing = loop_backings()
    direct = [device for device, file in backing.items() if file.is_relative_to(directory)]
    beneath = {*direct, *(Path(f"{device}p2") for device in direct)}
    return direct + [device for device, file in backing.items() if file in beneath]


def clear(directory):
    """Unmount and detach everything in a directory of the test's own."""
    for _ in range(5):  # each pass frees one layer of filesystems within filesystems
        points = mounts_under(directory)
        if not points and not loops_under(directory):
            return
        if points:
            subprocess.run(["umount", *reversed(points)], capture_output=True)
        mounted = run("findmnt", "--list", "--noheadings", "--output", "SOURCE").split()
        for device in reversed(loops_under(directory)):
            if str(device) not in mounted:
                _unmap(device)
                loop.detach(device)
    raise AssertionError(f"Left in {directory}: {mounts_under(directory)} {loops_under(directory)}")


@contextlib.contextmanager
def scratch_directory():
    """Short, unlike pytest's own, because a socket's path is limited to 107 bytes."""
    assert os.geteuid() == 0, "This mounts filesystems, so it needs root."
    path = Path(tempfile.mkdtemp(prefix="moorage-test-")).resolve()
    try:
        yield path
    finally:
        clear(path)
        shutil.rmtree(path)


def _unmap(device):
    """Take down the logical volumes that rest on a device."""
    holders = Path("/sys/class/block", device.name, "holders")
    while holders.exists() and (holder := next(holders.iterdir(), None)):
        _unmap(holder)
        name = (holder / "dm/name").read_text().strip()
        run("dmsetup", "remove", "--retry", "--noudevsync", name)
        # Without udev lvm made the links, and it won't make the group again while they are there.
        for link in Path("/dev").glob("*/*"):
            if link.is_symlink() and link.readlink() == Path("/dev/mapper", name):
                link.unlink()
                with contextlib.suppress(OSError):
                    link.parent.rmdir()


def attach(image, size=None):
    """A loop device on a sparse image, which is made if a size is given. `clear` undoes it."""
    if size:
        image.touch()
        os.truncate(image, size)
    return loop.attach(image)


def make_device(link, size=None):
    """Like a disk's link in /dev/disk/by-id. With no size, plugs in the same disk again."""
    device = attach(link.with_suffix(".disk"), size)
    link.unlink(missing_ok=True)
    link.symlink_to(device)
    return link


def unplug(link):
    device = link.resolve()
    link.unlink()
    assert loop.detach(device)


def make_filesystem(point, size, fstype="xfs", options="defaults"):
    """Mount a new filesystem from a sparse image beside the mount point. `clear` undoes it."""
    device = attach(point.with_suffix(".disk"), size)
    run(f"mkfs.{fstype}", "-q", device)
    point.mkdir(exist_ok=True)
    run("mount", "-o", options, device, point)
    return point


def allocated(path):
    return path.stat().st_blocks * 512


def as_user(uid, gid):
    """The start of a command. subprocess's own `user` forks, and gRPC may then abort the child."""
    return "setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"


def write_durably(path, content, mode="wb", offset=0):
    with path.open(mode) as file:
        file.seek(offset)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync(directory):
    fd = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def mounted(path):
    """The path, which must not be on the machine's own disk, as it is if a mount is missing."""
    own = {os.stat(one).st_dev for one in ("/", "/var/tmp", tempfile.gettempdir())}
    assert os.stat(path).st_dev not in own, f"Nothing is mounted at {path}."
    return path


def freeze(path):
    run("fsfreeze", "--freeze", mounted(path))


def crash(point):
    """Stop an XFS filesystem dead. Whatever it had only cached is lost."""
    with opened(mounted(point), os.O_RDONLY) as fd:
        fcntl.ioctl(fd, _SHUT_DOWN, _WITHOUT_FLUSHING)


def findmnt(column, path):
    return run("findmnt", "--noheadings", "--output", column, "--mountpoint", path).strip()


def device_size(path):
    with path.open("rb") as file:
        return file.seek(0, os.SEEK_END)


def filesystem_size(path):
    status = os.statvfs(path)
    return status.f_blocks * status.f_frsize


def node_of(device):
    """The node in /dev for a device that is seen elsewhere."""
    number = device.stat().st_rdev
    entry = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}")
    return Path("/dev", entry.resolve().name)


def is_frozen(path):
    """Whether a freeze is refused. If it isn't, it is undone at once."""
    if subprocess.run(["fsfreeze", "--freeze", mounted(path)], capture_output=True).returncode:
        return True
    run("fsfreeze", "--unfreeze", path)
    return False


def lvm(*argv):
    """As the host's admin would run it."""
    settings = "devices/obtain_device_list_from_udev=0 backup/archive=0 global/use_aio=0"
    options = [] if "--config" in argv else ["--config", settings]
    argv = [word.resolve() if isinstance(word, Path) else word for word in argv]
    return run("lvm", *argv, *options, env={**os.environ, "DM_DISABLE_UDEV": "1"})
