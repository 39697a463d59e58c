"""Posts Events in the background, without repeating itself."""

import asyncio
import contextlib
import logging
import time
from collections import OrderedDict

from moorage.kube.client import Kube
from moorage.kube.core import Event
from moorage.kube.objects import Body, Object
from moorage.kube.timestamps import timestamp
from moorage.util.aio import KeyedRateLimiter
from moorage.util.errors import MoorageError
from moorage.util.text import shorten

log = logging.getLogger(__name__)

_MAX_REMEMBERED = 4096
# The API server forgets an Event after an hour, so one that still holds is posted again.
_REPEAT_SECONDS = 600
# New messages for one object and reason: a few at once, and after that one a minute.
_BURST, _REFILL_SECONDS = 10, 60


def event_body(about: Object, kind: str, reason: str, message: str, source: Body) -> Body:
    return {
        "metadata": {
            "namespace": about.metadata.namespace or "default",
            "name": f"{about.name[:200].rstrip('.-')}.{time.time_ns():x}",
        },
        "involvedObject": about.reference(),
        "type": kind,
        "reason": reason,
        "message": message,
        "source": source,
        "count": 1,
        **dict.fromkeys(("firstTimestamp", "lastTimestamp"), timestamp()),
    }


class Recorder:
    def __init__(self, kube: Kube, component: str, host: str = "") -> None:
        self._kube, self._source = kube, {"component": component, "host": host}
        self._pending: asyncio.Queue[Body] = asyncio.Queue(_MAX_REMEMBERED)
        # By UID and reason: the last message, and when it was recorded.
        self._last: OrderedDict[tuple[str, str], tuple[str, float]] = OrderedDict()
        self._limiter = KeyedRateLimiter(1 / _REFILL_SECONDS, _BURST)

    def normal(self, about: Object, reason: str, message: str) -> None:
        self._record(about, "Normal", reason, message)

    def warning(self, about: Object, reason: str, message: str) -> None:
        self._record(about, "Warning", reason, message)

    def has_posted(self, about: Object, reason: str, message: str) -> bool:
        """Whether this is the latest message, and was not dropped for coming too soon."""
        return self._last.get((about.uid, reason), ("",))[0] == shorten(message)

    async def run(self) -> None:
        while True:
            try:
                await self._kube.create(Event, await self._pending.get())
            except MoorageError as error:
                log.info("An Event was not posted: %s", error)

    def _record(self, about: Object, kind: str, reason: str, message: str) -> None:
        message = shorten(message)
        if not self._should_post((about.uid, reason), message):
            return
        fields = {"kind": about.api.kind, "key": str(about.key), "reason": reason}
        log.info("%s %s: %s: %s", *fields.values(), message, extra={"fields": fields})
        with contextlib.suppress(asyncio.QueueFull):
            self._pending.put_nowait(event_body(about, kind, reason, message, self._source))

    def _should_post(self, topic: tuple[str, str], message: str) -> bool:
        now = time.monotonic()
        last, when = self._last.get(topic, (None, now))
        if (last == message and now - when < _REPEAT_SECONDS) or not self._limiter.take(topic):
            return False
        self._last[topic] = message, now
        self._last.move_to_end(topic)
        if len(self._last) > _MAX_REMEMBERED:
            self._last.popitem(last=False)
        return True
