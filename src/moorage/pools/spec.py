"""The settings that every kind of pool has, and the types of their values."""

import os
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import msgspec

from moorage.api.parameters import POOL_NAME, POOL_NAME_RULE
from moorage.util.errors import Invalid
from moorage.util.quantity import EiB, MiB, parse_size

MAX_OVERCOMMIT = 100


class Setting:
    """A type that reads itself from the text in a pools file."""

    @classmethod
    def read(cls, given: object) -> "Setting":
        if not isinstance(given, str):
            raise Invalid("this must be one value, not a list or a map.")
        return cls.parse(given.strip())

    @classmethod
    def parse(cls, text: str) -> "Setting":
        raise NotImplementedError


class Size(int, Setting):
    @classmethod
    def parse(cls, text: str) -> "Size":
        size = _parse_size(text)
        if not MiB <= size <= EiB:
            raise Invalid(f"{text} is {size} bytes. Give between 1Mi and 1Ei, with a unit: 20Gi.")
        return cls(size)


class Overcommit(float, Setting):
    @classmethod
    def parse(cls, text: str) -> "Overcommit":
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) or not 1 <= float(text) <= MAX_OVERCOMMIT:
            raise Invalid(f"{text!r} is no ratio. Give 1 to {MAX_OVERCOMMIT}, like 2 or 1.5.")
        return cls(text)


class Seconds(float, Setting):
    @classmethod
    def parse(cls, text: str) -> "Seconds":
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) or not 0 < float(text) <= 3600:
            raise Invalid(f"{text!r} won't do. Give a number of seconds up to 3600, like 20.")
        return cls(text)


class AbsolutePath(str, Setting):
    @classmethod
    def parse(cls, text: str) -> "AbsolutePath":
        path = "/" + os.path.normpath(text).lstrip("/")
        if not text.startswith("/") or path == "/" or not text.isprintable():
            raise Invalid(f"{text!r} won't do. Give an absolute path, like /var/lib/moorage/fast.")
        return cls(path)


class PoolName(str, Setting):
    @classmethod
    def parse(cls, text: str) -> "PoolName":
        if not POOL_NAME.fullmatch(text):
            raise Invalid(f"{text!r} can't name a pool. {POOL_NAME_RULE}")
        return cls(text)


class GroupName(str, Setting):
    @classmethod
    def parse(cls, text: str) -> "GroupName":
        # Device-mapper limits the group's and the volume's names together, and doubles dashes.
        if not re.fullmatch(r"[A-Za-z0-9+_][A-Za-z0-9+_.-]{0,31}", text):
            raise Invalid(
                f"{text!r} can't name a volume group. Give it as `vgs` shows it, without /dev: "
                "1 to 32 letters, digits, dots, dashes and underscores."
            )
        return cls(text)


class DeviceGlobs(tuple[str, ...], Setting):
    @classmethod
    def read(cls, given: object) -> "DeviceGlobs":
        globs = [given] if isinstance(given, str) else given
        if not isinstance(globs, list) or not globs:
            raise Invalid("this must list paths or globs, like [/dev/disk/by-id/nvme-*].")
        for one in globs:
            if not isinstance(one, str) or not re.fullmatch(r"/[^{}]+", one.strip()):
                raise Invalid(
                    f"{one!r} won't do. Give absolute paths, like /dev/disk/by-id/nvme-*. "
                    "They may hold *, ? and [...], but not braces."
                )
            if not one.isprintable() or re.search(r"[,\s]\s*/", one.strip()):
                raise Invalid(f"{one!r} is not one path. Write a list: [/dev/a, /dev/b].")
        return cls(one.strip() for one in globs)


class Reserve(Setting):
    """Space that is set aside: a size, or a share of the whole."""

    def __init__(self, size: int = 0, percent: int = 0) -> None:
        self.size, self.percent = size, percent

    @classmethod
    def parse(cls, text: str) -> "Reserve":
        if not text.endswith("%"):
            return cls(size=_parse_size(text))
        if not re.fullmatch(r"[0-9]{1,2} ?%", text):
            raise Invalid(f"{text!r} is no share. Give a whole 0% to 99%, or a size like 10Gi.")
        return cls(percent=int(text[:-1]))

    def of(self, total: int) -> int:
        return max(self.size, total * self.percent // 100)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reserve) and vars(self) == vars(other)


class PoolSpec(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    name: PoolName
    type: str
    node_selector: dict[str, str] = {}
    # Where a volume can only be copied while it is frozen, the longest that its writers wait.
    freeze_seconds: Seconds = Seconds(20)

    @property
    def location(self) -> str:
        """Words for where the pool's data is. It is the same pool while they stay the same."""
        raise NotImplementedError

    def contains(self, path: Path) -> bool:
        """Whether the path is inside the pool's own directory."""
        return False

    @property
    def layout(self) -> str:
        """The way that the pool keeps its data, which can't change while it holds any."""
        return self.type

    @property
    def globs(self) -> Sequence[str]:
        """The devices that it may take."""
        return ()

    @property
    def cap(self) -> int | None:
        return None

    @property
    def ratio(self) -> Fraction:
        """The bytes that may be promised for each real one."""
        return Fraction(1)

    @property
    def set_aside(self) -> Reserve | None:
        """Its snapshotSpace."""
        return None

    def selects(self, node_labels: Mapping[str, str]) -> bool:
        return self.node_selector.items() <= node_labels.items()


class SizedSpec(PoolSpec, frozen=True, kw_only=True):
    """The settings of the kinds that cut volumes of any size from their storage."""

    size: Size | None = None
    overcommit: Overcommit | None = None

    @property
    def cap(self) -> int | None:
        return self.size

    @property
    def ratio(self) -> Fraction:
        return Fraction(str(self.overcommit or 1))


def check_snapshot_space(space: Reserve | None, cap: int | None) -> None:
    if space and not (space.percent or space.size >= MiB):
        raise Invalid("snapshotSpace: give a share like 20%, or a size with a unit, like 50Gi.")
    if space and cap and space.size >= cap:
        raise Invalid("snapshotSpace: it is a part of the pool's size, so it must be smaller.")


def _parse_size(text: str) -> int:
    """A quantity in bytes. `20 Gi` and `20GiB` are taken too, as they can mean only one thing."""
    return parse_size(re.sub(r"^([0-9.]+)\s*(?:([KMGTPE]i)B|([A-Za-z]+))$", r"\1\2\3", text))
