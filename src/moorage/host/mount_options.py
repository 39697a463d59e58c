"""Turns mount(8)'s options into what the kernel's mount calls take."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from moorage.util.errors import Invalid

# The kernel's MOUNT_ATTR_* values. They belong to one mount; other options, to the filesystem.
READ_ONLY = 0x1
ATIME_MASK = 0x70
_NODIRATIME, _NOSYMFOLLOW = 0x80, 0x200000
# Option: the bits that it decides, and their value.
_ATTRIBUTES = {
    "ro": (READ_ONLY, READ_ONLY),
    "rw": (READ_ONLY, 0),
    "nosuid": (0x2, 0x2),
    "suid": (0x2, 0),
    "nodev": (0x4, 0x4),
    "dev": (0x4, 0),
    "noexec": (0x8, 0x8),
    "exec": (0x8, 0),
    "noatime": (ATIME_MASK, 0x10),
    "strictatime": (ATIME_MASK, 0x20),
    "relatime": (ATIME_MASK, 0),
    "atime": (ATIME_MASK, 0),
    "nodiratime": (_NODIRATIME, _NODIRATIME),
    "diratime": (_NODIRATIME, 0),
    "nosymfollow": (_NOSYMFOLLOW, _NOSYMFOLLOW),
    "symfollow": (_NOSYMFOLLOW, 0),
}
_ONLY_FOR_FSTAB = {"defaults", "auto", "noauto", "nofail", "nouser", "_netdev"}
_REACHING_OUTSIDE = {
    *("bind", "rbind", "move", "remount", "loop", "source"),
    *("device", "logdev", "rtdev", "journal_dev", "journal_path"),
}
# An SELinux context holds commas, so it comes in quotes.
_OPTION = re.compile(r'(?:[^,"]|"[^"]*"|")+')


@dataclass(frozen=True)
class MountOptions:
    attributes: int = 0
    filesystem: tuple[str, ...] = ()

    @property
    def read_only(self) -> bool:
        return bool(self.attributes & READ_ONLY)


def parse(flags: Iterable[str]) -> MountOptions:
    attributes = 0
    filesystem = []
    for option in (option.strip() for flag in flags for option in _OPTION.findall(flag)):
        if option.partition("=")[0] in _REACHING_OUTSIDE or "\0" in option:
            raise Invalid(
                f"The mount option {option!r} could reach outside the volume. "
                "Remove it from the mountOptions of the class, and of the PV if there is one."
            )
        if option in _ATTRIBUTES:
            decided, value = _ATTRIBUTES[option]
            attributes = attributes & ~decided | value
        elif option and option not in _ONLY_FOR_FSTAB and not option.startswith("x-"):
            filesystem.append(option.replace('"', ""))
    return MountOptions(attributes, tuple(filesystem))


def parse_mountinfo(field: str) -> int:
    """The attributes of a live mount. The kernel shows strictatime by showing no atime option."""
    return parse(["strictatime", field]).attributes
