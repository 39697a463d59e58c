"""The one place that runs cryptsetup. A passphrase reaches it only through memory."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from moorage.host import commands, device_mapper, files, syscalls
from moorage.host.block import Device
from moorage.host.device_mapper import NO_UDEV
from moorage.util.errors import Unavailable

PREFIX = "moorage_crypt-"  # of a mapping's name. The volume's follows

# Fixed, and not measured on the machine, so that a copy opens as quickly on any other.
_DERIVATION = (
    *("--pbkdf=argon2id", "--pbkdf-memory=32768"),
    *("--pbkdf-force-iterations=4", "--pbkdf-parallel=1"),
)
# So however many volumes open at once, their keys take twice that memory.
_DERIVING = threading.Semaphore(2)
_WRONG_PASSPHRASE = 2  # cryptsetup's status
_RELEASE_SECONDS = 2


def require_support() -> None:
    try:
        os.close(os.open(device_mapper.CONTROL, os.O_RDONLY))
    except OSError:
        raise Unavailable(
            "An encrypted volume needs device-mapper. Run `modprobe dm_crypt` on the node."
        ) from None


def format_device(device: Path, passphrase: bytes, header_bytes: int, sector: int) -> None:
    layout = f"--offset={header_bytes // 512}", f"--sector-size={sector}"
    cipher = "--type=luks2", "--cipher=aes-xts-plain64", "--key-size=512"
    # Two or three slots are ever used, and all of their area is overwritten with random bytes.
    slots = "--luks2-keyslots-size=1m"
    _derive(passphrase, "luksFormat", *cipher, *layout, slots, *_DERIVATION, device)
    files.sync(device)


def accepts(device: Path, passphrase: bytes) -> bool:
    return _unless_wrong(passphrase, "open", "--test-passphrase", device)


def open_device(device: Path, name: str, passphrase: bytes) -> Path | None:
    """The mapping, or None for a wrong passphrase. Its key is in its table, so it can grow."""
    opened = _unless_wrong(passphrase, "open", "--disable-keyring", device, PREFIX + name)
    return mapping(name) if opened else None


def add_passphrase(device: Path, known: bytes, new: bytes) -> None:
    with _in_memory(new) as path:
        _derive(known, "luksAddKey", *_DERIVATION, device, path)
    files.sync(device)


def remove_passphrase(device: Path, passphrase: bytes) -> None:
    _derive(passphrase, "luksRemoveKey", device)
    files.sync(device)


def mapping(name: str) -> Path | None:
    found = device_mapper.devices().get(PREFIX + name)
    return found.node() if found else None


def name_of(device: Device) -> str | None:
    """The volume whose mapping this is."""
    name = device.attribute("dm/name")
    return name.removeprefix(PREFIX) if name.startswith(PREFIX) else None


def follow_growth(name: str) -> None:
    _run("resize", PREFIX + name)


def close(name: str) -> bool:
    """Remove the mapping, and so its key. False if it is open."""
    if not mapping(name):
        return True
    deadline = time.monotonic() + _RELEASE_SECONDS  # udev opens it for a moment after a write
    while device_mapper.is_open(PREFIX + name):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    # Not cryptsetup, which reads the device beneath, and that may be dead.
    commands.run("dmsetup", "remove", "--retry", PREFIX + name, env=NO_UDEV)
    return True


def _unless_wrong(passphrase: bytes, *arguments: str | Path) -> bool:
    try:
        _derive(passphrase, *arguments)
    except commands.CommandFailed as error:
        if error.status != _WRONG_PASSPHRASE:
            raise
        return False
    return True


def _derive(passphrase: bytes, *arguments: str | Path) -> None:
    with _DERIVING:
        _run(*arguments, "--key-file=-", stdin=passphrase)


def _run(*arguments: str | Path, stdin: bytes = b"") -> None:
    # The caller has the volume's lock, and cryptsetup's own would need a writable /run.
    flags = "--batch-mode", "--disable-locks", "--disable-external-tokens"
    commands.run("cryptsetup", *flags, *arguments, stdin=stdin, env=NO_UDEV)


@contextlib.contextmanager
def _in_memory(content: bytes) -> Iterator[str]:
    with files.closing(syscalls.memory_file("passphrase", content)) as fd:
        yield f"/proc/{os.getpid()}/fd/{fd}"
