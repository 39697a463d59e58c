"""Leader election on a Lease, by the same rules as client-go."""

import asyncio
import contextlib
import logging
import math
import os
import socket
import time
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from moorage.kube.client import ApiError, Kube
from moorage.kube.core import Lease
from moorage.kube.objects import Body, Key
from moorage.kube.timestamps import timestamp
from moorage.util.aio import forever, run_together

log = logging.getLogger(__name__)

_Work = Callable[[], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class LeaseTiming:
    duration: float = 15  # how long rivals wait after the last renewal that they saw
    renew_deadline: float = 10  # how long the leader goes on without renewing
    retry_period: float = 2


def own_identity() -> str:
    """A pod runs one copy at a time, so a restarted one may take its lease back at once."""
    return os.environ.get("POD_NAME") or f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"


class Election:
    def __init__(self, kube: Kube, lease: Key, identity: str, timing: LeaseTiming) -> None:
        self._kube, self._key, self._identity, self._timing = kube, lease, identity, timing
        self._held: Lease | None = None
        self._renewed = 0.0
        # Expiry is timed on our own clock, from when we saw the lease change, so skew is harmless.
        self._seen, self._seen_at = "", 0.0

    async def run(self, lead: _Work, stand_by: _Work = forever) -> None:
        """Win the lease, and return once it is lost. `lead` ends before a rival starts."""
        try:
            await run_together(stand_by(), self._acquire())
            log.info("Leading %s as %s.", self._key, self._identity)
            await run_together(lead(), self._renew())
            log.warning("No longer leading: the lease %s could not be renewed.", self._key)
        finally:
            await self._release()

    async def _acquire(self) -> None:
        while not await self._try():
            await asyncio.sleep(self._timing.retry_period)

    async def _renew(self) -> None:
        with contextlib.suppress(TimeoutError):
            while True:
                left = self._renewed + self._timing.renew_deadline - time.monotonic()
                async with asyncio.timeout(left):
                    await asyncio.sleep(self._timing.retry_period)
                    # One request that hangs must leave time for another.
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(max(1, self._timing.renew_deadline / 2)):
                            await self._try()

    async def _try(self) -> bool:
        started = time.monotonic()
        held, self._held = self._held, None
        try:
            lease = held or await self._kube.get(Lease, self._key)
            if lease is None:
                metadata = {"namespace": self._key.namespace, "name": self._key.name}
                body = {"metadata": metadata, "spec": self._spec(None)}
                self._held = await self._kube.create(Lease, body)
            elif self._may_take(lease):
                self._held = await self._kube.patch(lease, {"spec": self._spec(lease)})
        except ApiError as error:
            log.log(logging.DEBUG if error.code == 409 else logging.WARNING, "Lease: %s", error)
        if self._held:
            self._renewed = started
        return self._held is not None

    def _may_take(self, lease: Lease) -> bool:
        if lease.metadata.resource_version != self._seen:
            self._seen, self._seen_at = lease.metadata.resource_version, time.monotonic()
        expired = time.monotonic() - self._seen_at > lease.spec.lease_duration_seconds
        return expired or lease.spec.holder_identity in ("", self._identity)

    def _spec(self, lease: Lease | None) -> Body:
        now = timestamp(precision="microseconds")
        spec: Body = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._timing.duration),
            "renewTime": now,
        }
        if lease is None or lease.spec.holder_identity != self._identity:
            transitions = lease.spec.lease_transitions + 1 if lease else 0
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        return spec

    async def _release(self) -> None:
        self._held = None
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._timing.retry_period):
                lease = await self._kube.get(Lease, self._key)
                if lease and lease.spec.holder_identity == self._identity:
                    await self._kube.patch(lease, {"spec": {"holderIdentity": None}})
