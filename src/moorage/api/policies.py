"""The policies that annotations set. One on a claim wins over one on its class."""

from collections.abc import Mapping

from moorage.util.errors import Invalid, choices
from moorage.util.text import shorten

ON_DRAIN = "moorage.dev/on-drain"

_ON_DRAIN_VALUES = ("stay", "move")


def moves_on_drain(*annotations: Mapping[str, str]) -> bool:
    """The policy of the first of these that has one. Raises Invalid if that is no policy."""
    given = next((one[ON_DRAIN] for one in annotations if ON_DRAIN in one), "stay")
    if (value := given.strip().strip("\"'").lower()) not in _ON_DRAIN_VALUES:
        raise Invalid(
            f"The annotation {ON_DRAIN} is {shorten(given, 64)!r}, so the volume stays when its "
            f"node is drained. {choices(value[:64], _ON_DRAIN_VALUES)}"
        )
    return value == "move"
