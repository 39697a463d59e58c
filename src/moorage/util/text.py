"""Users' text, made fit for a message or a log line."""

MAX_MESSAGE = 1024

_GAP = " … "


def shorten(text: str, limit: int = MAX_MESSAGE) -> str:
    """The text on one line, without its middle if it is long. A message ends with its fix."""
    if len(text) > limit:
        tail = limit // 3
        text = text[: limit - tail - len(_GAP)] + _GAP + text[-tail:]
    return "".join(character if character.isprintable() else " " for character in text)
