"""What lvm can't do with a live thin pool: compare two volumes, and snapshot a suspended one."""

import contextlib
import re
import threading
from array import array
from collections.abc import Generator, Iterable, Iterator

from moorage.host import commands, device_mapper, extents
from moorage.host.extents import Range
from moorage.host.lvm import NO_UDEV, SLOW_TIMEOUT_SECONDS, Lvm
from moorage.util.errors import Unavailable

_CHUNK = re.compile(r'data_block_size="(\d+)"')  # in sectors
_DIFFERENCE = re.compile(r'<(?:different|left_only|right_only) begin="(\d+)" length="(\d+)"')
# A thin pool holds one snapshot of its metadata at a time.
_READING = threading.Lock()


def device_id(lvm: Lvm, volume: str) -> str:
    """The number by which the kernel knows a thin volume in its pool."""
    return str(int(lvm.run("lvs", "--noheadings", "--options=thin_id", lvm.path(volume))))


def snapshot_again(lvm: Lvm, pool: str, origin: str, snapshot: str) -> None:
    """Replace an inactive snapshot by a new one, given their IDs. lvm's metadata stays true.

    Killed in between, it leaves a logical volume with nothing behind it, which lvm can remove.
    """
    _send(lvm.mapped_name(pool), f"delete {snapshot}")
    _send(lvm.mapped_name(pool), f"create_snap {snapshot} {origin}")


def changed(lvm: Lvm, pool: str, base: str, later: str) -> Generator[Range, None, None]:
    """The ranges in which two thin volumes differ, in whole chunks. Neither may be changing."""
    first, second = device_id(lvm, base), device_id(lvm, later)
    if not (metadata := lvm.device(f"{pool}_tmeta")):
        raise Unavailable(f"The thin pool {lvm.path(pool)} is not active.")
    found = array("q")
    with _metadata_snapshot(lvm.mapped_name(pool)):
        flags = ("--metadata-snap", "--snap1", first, "--snap2", second, metadata)
        lines = commands.lines("thin_delta", *flags, timeout=SLOW_TIMEOUT_SECONDS)
        for one in extents.joined(_ranges(lines)):
            found.extend(one)
    yield from zip(found[::2], found[1::2], strict=True)


def _ranges(lines: Iterable[str]) -> Iterator[Range]:
    chunk = 0
    for line in lines:
        if not chunk and (match := _CHUNK.search(line)):
            chunk = int(match[1]) * 512
        elif match := _DIFFERENCE.search(line):
            yield int(match[1]) * chunk, (int(match[1]) + int(match[2])) * chunk


@contextlib.contextmanager
def _metadata_snapshot(pool: str) -> Iterator[None]:
    with _READING:
        with contextlib.suppress(commands.CommandFailed):  # unless a crash left one
            _send(pool, "release_metadata_snap")
        _send(pool, "reserve_metadata_snap")
        try:
            yield
        finally:
            _send(pool, "release_metadata_snap")


def _send(pool: str, message: str) -> None:
    target = f"{pool}-tpool" if f"{pool}-tpool" in device_mapper.devices() else pool
    commands.run("dmsetup", "message", target, "0", message, env=NO_UDEV)
