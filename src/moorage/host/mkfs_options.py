"""The options that a class may give mkfs, and how they join Moorage's own.

Only what is listed is allowed. The rest could name another file or device, change the size,
discard, or make a filesystem that can't be grown, copied, or mounted by Linux 5.14.
"""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.util.errors import Invalid

MAX_OPTIONS_LENGTH = 256


class Flag(NamedTuple):
    """What may follow a flag: nothing, one value, or a list of items with commas between."""

    value: str = ""  # a regular expression, for the value or for each item
    is_list: bool = False
    long: str = ""


Flags = Mapping[str, Flag]
Option = tuple[str, str]  # a flag, and its value or one item of its list

_SIZE, _SWITCH, _LABEL = r"[0-9]+[kKmMgGtTbs]?", r"(=[01])?", r"\w[\w.-]*"

EXT4: Flags = {
    "-b": Flag("4096|4[kK]"),
    "-e": Flag("continue|remount-ro"),
    "-E": Flag(
        rf"(stride|stripe[_-]width|resize)={_SIZE}|root_owner=[0-9]+:[0-9]+|nodiscard"
        rf"|(lazy_itable_init|lazy_journal_init|packed_meta_blocks){_SWITCH}",
        is_list=True,
    ),
    "-F": Flag(),
    "-G": Flag(_SIZE),
    "-i": Flag(_SIZE),
    "-I": Flag(_SIZE),
    "-J": Flag(f"size={_SIZE}", is_list=True),
    "-L": Flag(_LABEL),
    "-m": Flag(r"[0-9]+(\.[0-9]+)?"),
    "-N": Flag(_SIZE),
    "-O": Flag(
        r"\^?(64bit|dir_index|dir_nlink|ea_inode|fast_commit|flex_bg|huge_file|inline_data"
        r"|large_dir|metadata_csum|metadata_csum_seed)|has_journal|extents?|\^orphan_file",
        is_list=True,
    ),
    "-q": Flag(),
    "-T": Flag("default|small|news|big|huge|largefile|largefile4"),
}
XFS: Flags = {
    "-b": Flag("size=(4096|4[kK])", is_list=True),
    "-d": Flag(
        rf"(agcount|agsize|su|sw|sunit|swidth|extszinherit|cowextsize)={_SIZE}|noalign",
        is_list=True,
    ),
    "-f": Flag(),
    "-i": Flag(rf"(size|maxpct)={_SIZE}|sparse{_SWITCH}", is_list=True),
    "-K": Flag(),
    "-l": Flag(rf"(size|su|sunit)={_SIZE}|internal(=1)?|version=2|lazy-count=1", is_list=True),
    "-L": Flag(_LABEL),
    "-m": Flag(rf"(reflink|finobt|bigtime|inobtcount|rmapbt){_SWITCH}|crc=1", is_list=True),
    "-n": Flag(rf"size={_SIZE}|ftype=1", is_list=True),
    "-q": Flag(),
    "-s": Flag("size=(4096|4[kK])", is_list=True),
}
BTRFS: Flags = {
    "-d": Flag("single|dup", long="--data"),
    "-f": Flag(long="--force"),
    "-K": Flag(long="--nodiscard"),
    "-L": Flag(_LABEL, long="--label"),
    "-m": Flag("single|dup", long="--metadata"),
    "-n": Flag(_SIZE, long="--nodesize"),
    "-O": Flag(r"\^?(extref|no-holes|skinny-metadata)", is_list=True, long="--features"),
    "-q": Flag(long="--quiet"),
}


def parse(text: str, flags: Flags) -> list[Option]:
    """The options in a class's mkfsOptions, which are split as a shell would and never run."""
    if len(text) > MAX_OPTIONS_LENGTH:
        raise Invalid(f"It is past the limit of {MAX_OPTIONS_LENGTH} characters.")
    try:
        words = iter(shlex.split(text))
    except ValueError:
        raise Invalid("It has a quote or a backslash that isn't closed.") from None
    short = {flag.long: name for name, flag in flags.items() if flag.long}
    options = []
    for word in words:
        typed, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
        if not (flag := flags.get(name := short.get(typed, typed))) or (value and not flag.value):
            raise Invalid(f"{word!r} is not allowed. Use only these flags: {' '.join(flags)}.")
        if flag.value and not (value := value or next(words, "")):
            raise Invalid(f"{typed} needs a value.")
        for item in value.split(",") if flag.is_list else [value]:
            if not re.fullmatch(flag.value, item, re.ASCII):
                raise Invalid(f"{f'{typed} {item}'!r} is not allowed. {_advice(typed, flag, item)}")
            options.append((name, item))
    return options


def _advice(typed: str, flag: Flag, item: str) -> str:
    if not item:
        return "Its list has an empty item. Leave no space after a comma."
    if flag.value == _SIZE:
        return f"{typed} takes a number."
    if re.fullmatch(r"[\w|-]+", words := flag.value.replace("[kK]", "k")):
        return f"{typed} takes only {' or '.join(words.split('|'))}."
    return f"The manual's page on classes lists what {typed} may have for each filesystem."


def arguments(options: Iterable[Option], flags: Flags) -> list[str]:
    """Each flag once, and a later value in place of an earlier one.

    mkfs.ext4 would drop all but the last of a list's repeats, and mkfs.xfs would refuse them.
    """
    merged: dict[str, dict[str, str]] = {}
    for name, item in options:
        is_list = name in flags and flags[name].is_list
        key = item.partition("=")[0].removeprefix("^") if is_list else ""
        merged.setdefault(name, {})[key] = item
    words = (word for name, items in merged.items() for word in (name, ",".join(items.values())))
    return list(filter(None, words))
