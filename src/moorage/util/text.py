"""Users' text, made fit for a message or a log line."""

from collections.abc import Sequence

MAX_MESSAGE = 1024

_GAP = " … "


def shorten(text: str, limit: int = MAX_MESSAGE) -> str:
    """The text on one line, without its middle if it is long. A message ends with its fix."""
    if len(text) > limit:
        tail = limit // 3
        text = text[: limit - tail - len(_GAP)] + _GAP + text[-tail:]
    return "".join(character if character.isprintable() else " " for character in text)


def first_few(names: Sequence[str], shown: int = 3) -> str:
    more = len(names) - shown
    return ", ".join(names[:shown]) + (f" and {more} more" if more > 0 else "")


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.0f} hours"
    return f"{max(seconds, 0):.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
