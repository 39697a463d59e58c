"""Times as the API writes them."""

import math
import time
from datetime import UTC, datetime


def timestamp(seconds: float | None = None, precision: str = "seconds") -> str:
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, UTC)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def age(stamp: str | None) -> float:
    """The seconds since then. A time that Python lacks, such as the year 0, is infinitely old."""
    try:
        return time.time() - datetime.fromisoformat(stamp).timestamp() if stamp else 0
    except (ValueError, OverflowError):
        return math.inf
