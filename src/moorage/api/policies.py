"""The policies that annotations set. One on a claim wins over one on its class."""

import re
from collections.abc import Mapping

from moorage.util.errors import Invalid, choices
from moorage.util.text import shorten

ON_DRAIN = "moorage.dev/on-drain"
STANDBY = "moorage.dev/standby"
FAILOVER = "moorage.dev/failover"

MIN_STANDBY_SECONDS, MAX_STANDBY_SECONDS = 10, 24 * 3600

_PART = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,3})?) ?(h|min|m|sec|s) ?")
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}
_MAX_SHOWN = 64


def moves_on_drain(*annotations: Mapping[str, str]) -> bool:
    """The policy of the first of these that has one. Raises Invalid if that is no policy."""
    effect = "the volume stays when its node is drained"
    return _word(ON_DRAIN, ("stay", "move"), effect, annotations) == "move"


def fails_over(*annotations: Mapping[str, str]) -> bool:
    """Whether failover is automatic."""
    return _word(FAILOVER, ("manual", "auto"), "failover is manual", annotations) == "auto"


def standby_seconds(*annotations: Mapping[str, str]) -> int:
    """The interval between a standby's refreshes, or 0 for none."""
    given, value = _given(STANDBY, "off", annotations)
    if value in ("off", "false"):  # as a template may print YAML's `off`
        return 0
    seconds = sum(float(n) * _UNIT_SECONDS[unit[0]] for n, unit in _PART.findall(value))
    if (
        len(value) > _MAX_SHOWN
        or _PART.sub("", value)
        or not MIN_STANDBY_SECONDS <= seconds <= MAX_STANDBY_SECONDS
    ):
        raise Invalid(
            f"The annotation {STANDBY} is {given!r}, so nothing is changed. Write off, or how "
            "often to refresh the standby, from 10s to 24h and with its unit, like 30s or 5m."
        )
    return round(seconds)


def _word(
    key: str, words: tuple[str, ...], effect: str, annotations: tuple[Mapping[str, str], ...]
) -> str:
    given, value = _given(key, words[0], annotations)
    if value not in words:
        raise Invalid(f"The annotation {key} is {given!r}, so {effect}. {choices(value, words)}")
    return value


def _given(key: str, default: str, annotations: tuple[Mapping[str, str], ...]) -> tuple[str, str]:
    """The value as it is to be shown, and as it is to be read."""
    given = next((one[key] for one in annotations if key in one), default)
    return shorten(given, _MAX_SHOWN), given.strip().strip("\"'").lower()[: 2 * _MAX_SHOWN]
