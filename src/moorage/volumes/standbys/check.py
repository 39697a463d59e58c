"""Finds out whether a volume's standby has taken its place, and then fences the volume.

A failover can't fence a node that is off. So before a mount, and whenever its standby is silent,
a source asks both the standby's node and the API. Either will do if the other is down or restored.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable

from moorage.pools import fsfreeze
from moorage.pools import standby_rules as rules
from moorage.pools.record import Handle
from moorage.transfer.wire import WasPromoted
from moorage.util.errors import MoorageError
from moorage.volumes.manager import VolumeManager
from moorage.volumes.moves.order import Held, Stored, locked, save
from moorage.volumes.standbys.asking import Asker
from moorage.volumes.standbys.instants import is_source

log = logging.getLogger(__name__)

# A mount waits this long for a standby that has only just gone silent. Just after a restart or a
# restore of etcd, the two agents may not have each other's certificates.
PATIENCE_SECONDS = 10

_ANSWER_SECONDS, _RETRY_SECONDS = 2, 0.5
_VALID_SECONDS = 3  # so that a publish needn't ask again after its stage


class FailoverCheck:
    def __init__(self, volumes: VolumeManager, asker: Asker) -> None:
        self._volumes, self._asker = volumes, asker
        self._silent_since: dict[str, float] = {}  # by the standby's node
        self._passed_at: dict[Handle, float] = {}

    async def before_mount(self, handle: Handle) -> None:
        """Return once the record can be trusted, or once nobody has answered for a while."""
        started = time.monotonic()
        self._passed_at = {
            key: at for key, at in self._passed_at.items() if started - at < _VALID_SECONDS
        }
        if handle in self._passed_at:
            return
        while (stored := self._source(handle)) and not await self.ask(handle):
            since = self._silent_since.get(rules.end(stored.volume).peer, started)
            if time.monotonic() - min(started, since) > PATIENCE_SECONDS:
                await self._store(stored, unchecked=True)
                break
            await asyncio.sleep(_RETRY_SECONDS)
        if stored:
            self._passed_at[handle] = time.monotonic()

    async def ask(self, handle: Handle) -> bool:
        """Fence the volume if it has been replaced. Returns whether that is known either way."""
        if (stored := self._source(handle)) is None:
            return True
        own, places = rules.end(stored.volume), rules.places(stored.volume)

        async def by_api() -> bool:
            return not places.keys().isdisjoint(await self._asker.peers.failovers(own.holder))

        asked = (self._asker.whether(node, WasPromoted(one)) for one, node in places.items())
        api, *answers = await asyncio.gather(*map(_or_none, (by_api(), *asked)))
        if answers[-1] is None and api is not None:
            self._silent_since.setdefault(own.peer, time.monotonic())
        else:  # if the API is silent too, then it is this node that is cut off
            self._silent_since.pop(own.peer, None)
        if api or any(answers):
            where = (node for node, yes in zip(places.values(), answers, strict=True) if yes)
            await self._supersede(stored, next(where, own.peer))
        elif answers[-1] is not None and own.unchecked:
            await self._store(stored, unchecked=False)
        return bool(api) or any(answers) or answers[-1] is not None

    def _source(self, handle: Handle) -> Stored | None:
        with contextlib.suppress(MoorageError):  # the mount says what is wrong
            executor = self._volumes.pools.holding(handle)
            if is_source(volume := executor.pool.existing(handle)):
                return Stored(executor, volume)
        return None

    async def _supersede(self, stored: Stored, peer: str) -> None:
        def fence(held: Held) -> None:
            for pool, volume in _sources(held):
                used = rules.end(volume).unchecked or fsfreeze.in_use(pool.backend, volume)
                save(pool, rules.changed(volume, role="superseded", peer=peer, unchecked=used))
                log.warning("Volume %s has failed over to %s, so it is fenced.", volume.name, peer)

        await locked(self._volumes, [stored], fence)

    async def _store(self, stored: Stored, *, unchecked: bool) -> None:
        def store(held: Held) -> None:
            for pool, volume in _sources(held):
                if rules.end(volume).unchecked != unchecked:
                    save(pool, rules.changed(volume, unchecked=unchecked))

        await locked(self._volumes, [stored], store)


def _sources(held: Held) -> Held:
    return [(pool, volume) for pool, volume in held if is_source(volume)]


async def _or_none(asking: Awaitable[bool]) -> bool | None:
    with contextlib.suppress(MoorageError, TimeoutError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await asking
    return None
