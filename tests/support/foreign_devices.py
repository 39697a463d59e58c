"""Devices that no pool may take."""

import contextlib
import os
import struct

from moorage.util.quantity import MiB
from tests.support.disks import make_device, run, write_durably

# One partition of type Linux, as fdisk would write it.
_DOS_TABLE = struct.pack("<446x4xB3xII48x2s", 0x83, 256, 1024, b"\x55\xaa")


@contextlib.contextmanager
def foreign_devices(home):
    """Makes `*.dev` in the directory, yields what should be said of each, and checks them after."""
    links = {
        name: make_device(home / f"{name}.dev", 16 * MiB)
        for name in ("filesystem", "table", "mounted", "held")
    }
    run("mkfs.ext4", "-q", links["filesystem"])
    write_durably(links["table"], _DOS_TABLE, "r+b")
    (home / "raw").touch()
    run("mount", "--bind", links["mounted"], home / "raw")
    holder = os.open(links["held"], os.O_RDONLY | os.O_EXCL)
    before = {name: link.with_suffix(".disk").read_bytes() for name, link in links.items()}
    try:
        yield [
            f"{links['filesystem']} is not used: it holds ext4",
            f"{links['table']} is not used: it holds dos partition table",
            f"{links['mounted']} is not used: it is mounted at {home}/raw",
            f"{links['held']} is not used: it is in use",
        ]
    finally:
        os.close(holder)
    for name, link in links.items():
        assert link.with_suffix(".disk").read_bytes() == before[name], f"{link} was changed"
