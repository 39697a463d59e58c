"""Errors that users read. Each message is a full sentence: the cause, then the fix."""

import difflib
import errno
from collections.abc import Iterable


class MoorageError(Exception):
    """A failure that is reported by its message alone, without a traceback."""


class Invalid(MoorageError):
    """The input is wrong, and repeating it can't help."""


class OutOfRange(MoorageError):
    """A size is past a stated limit."""


class NotFound(MoorageError):
    """What was named doesn't exist."""


class Conflict(MoorageError):
    """The name or path is taken by something different."""


class NoRoom(MoorageError):
    """This node can't hold the volume, though another might."""


class WrongState(MoorageError):
    """Something else must happen first, such as a pod letting go of the volume."""


class Busy(MoorageError):
    """An earlier operation on the same volume is still running."""


class Unavailable(MoorageError):
    """A pool or a service can't be reached at the moment."""


def is_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def choices(given: str, valid: Iterable[str]) -> str:
    """The sentence that follows a wrong word: its likely spelling, else all the right ones."""
    words = sorted(valid)
    by_last_part = {word.rpartition("/")[2].lower(): word for word in words}
    close = difflib.get_close_matches(given.rpartition("/")[2].lower(), by_last_part, n=1)
    listing = f"Use one of: {', '.join(words)}."
    return f"Did you mean {by_last_part[close[0]]}? {listing}" if close else listing
