"""Serves a source to the node that the API shows it is due to."""

import asyncio
import contextlib
import functools
import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from moorage.csi.peers import LOAN_PREFIX, Grant, Peers
from moorage.pools.manager import PoolManager
from moorage.pools.pool import Pool
from moorage.pools.record import ClaimName, Handle, Resume, Volume
from moorage.pools.sizing import ContentSource, CreateRequest
from moorage.transfer import stream
from moorage.transfer.read_ahead import ahead
from moorage.transfer.stream import Data, Mark, Piece
from moorage.transfer.tls import TlsIdentity
from moorage.transfer.wire import FORMAT, End, Hello, Link, Offer, Refusal, Request
from moorage.util import metrics
from moorage.util.errors import Busy, MoorageError, NoRoom, Unavailable
from moorage.util.text import shorten
from moorage.volumes.operations import Progress
from moorage.volumes.point_in_time import PointInTime

log = logging.getLogger(__name__)

MAX_STREAMS = 4

_MAX_CONNECTIONS = 32
_GREETING_SECONDS = 5
_SILENCE_SECONDS = 60
_MARK_SECONDS = 0.5
_ACCEPT_PAUSE_SECONDS = 0.5

_Result = TypeVar("_Result")


class _Pacer:
    """Holds all of a node's streams together to so many bytes a second."""

    def __init__(self, rate: int | None) -> None:
        self._rate, self._due, self._lock = rate, 0.0, threading.Lock()

    def pay(self, size: int) -> None:
        if self._rate:
            with self._lock:
                now = time.monotonic()
                start = max(self._due, now)
                self._due = start + size / self._rate
            time.sleep(start - now)


class Sender:
    def __init__(
        self, manager: PoolManager, identity: TlsIdentity, peers: Peers, rate: int | None
    ) -> None:
        self._manager, self._identity, self._peers = manager, identity, peers
        self._pacer = _Pacer(rate)
        self._threads = ThreadPoolExecutor(_MAX_CONNECTIONS, "copy-out")
        self._streams: dict[str, Progress] = {}  # by the claim's UID

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        conversations: set[asyncio.Task[None]] = set()
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:  # such as a caller that gave up, or no descriptor left
                log.warning("A connection to --copy-endpoint was not accepted: %s", error)
                await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)
                continue
            if len(conversations) >= _MAX_CONNECTIONS:
                connection.close()
                continue
            task = asyncio.create_task(self._converse(connection))
            conversations.add(task)
            task.add_done_callback(conversations.remove)

    async def _converse(self, connection: socket.socket) -> None:
        link, caller = Link(connection), "An unknown caller"
        try:
            connection.settimeout(_GREETING_SECONDS)
            hello = await self._blocking(lambda: link.expect(Hello))
            certificate = (await self._peers.find(hello.node)).certificate
            secure = functools.partial(
                self._identity.secure, connection, certificate, as_server=True
            )
            link.connection, caller = await self._blocking(secure), hello.node
            try:
                await self._answer(link, hello)
            except MoorageError as error:
                refusal = Refusal(type(error).__name__, str(error))
                await self._blocking(lambda: link.send(refusal))
                raise
        except (MoorageError, OSError) as error:
            log.info("%s got no copy, or only part of one: %s", caller, shorten(str(error)))
        except Exception:
            log.exception("Serving %s failed.", caller)
        finally:
            link.connection.close()

    async def _answer(self, link: Link, hello: Hello) -> None:
        if hello.format != FORMAT:
            raise Unavailable(
                f"Its agent copies in format {FORMAT}, not {hello.format}. Upgrade both."
            )
        request = await self._blocking(lambda: link.expect(Request))
        grant = await self._peers.grant(hello.node, request.namespace, request.claim)
        source = ContentSource(Handle.parse(grant.handle), grant.snapshot)
        link.connection.settimeout(_SILENCE_SECONDS)
        if request.resume is None:
            pool = self._manager.origin(source).executor.pool
            volume = pool.existing(source.handle, snapshot=source.snapshot)
            await self._blocking(
                lambda: link.send(Offer(volume, pool.backend.holds_directories, 0))
            )
            return
        # A caller that asks again has lost its last connection, though we may not have noticed.
        if earlier := self._streams.pop(grant.claim_uid, None):
            earlier.stop("The caller has asked again.")
        if len(self._streams) >= MAX_STREAMS:
            raise Busy(f"It is sending {MAX_STREAMS} other copies, so this one waits its turn.")
        progress = self._streams[grant.claim_uid] = Progress()
        try:
            lent = await self._lend(source, grant, ClaimName(request.namespace, request.claim))
            await self._stream(link, lent, request.resume, progress)
        finally:
            if self._streams.get(grant.claim_uid) is progress:
                del self._streams[grant.claim_uid]

    async def _lend(self, source: ContentSource, grant: Grant, claim: ClaimName) -> ContentSource:
        """A snapshot of a volume, which outlasts restarts, where the pool can make one at once."""
        if source.snapshot or not self._manager.origin(source).executor.pool.backend.branches:
            return source
        order = CreateRequest(
            LOAN_PREFIX + grant.claim_uid, claim=claim, source=source, snapshot=True
        )
        with contextlib.suppress(NoRoom):
            return ContentSource(
                Handle.parse((await self._manager.snapshot(order)).id), snapshot=True
            )
        return source

    async def _stream(
        self, link: Link, source: ContentSource, resume: Resume, progress: Progress
    ) -> None:
        origin = self._manager.origin(source)
        pool, loop, fixed = origin.executor.pool, asyncio.get_running_loop(), asyncio.Event()

        def release_source() -> None:
            loop.call_soon_threadsafe(fixed.set)

        def send(volume: Volume) -> None:
            try:
                # Never by freezing it throughout: a network can stall for longer than a database.
                with PointInTime(pool, volume, progress, release_source).reading(
                    may_freeze=False
                ) as (
                    path,
                    _,
                ):
                    last = self._send(link, pool, volume, path, resume, progress)
            finally:
                release_source()
            if volume.snapshot:  # deleted meanwhile, it may have been read as zeros
                pool.existing(source.handle, snapshot=True)
            link.send(End(last))

        async with contextlib.AsyncExitStack() as stack:
            async with origin.locked() as volume:
                await stack.enter_async_context(origin.executor.kept_open(progress))
                sending = asyncio.ensure_future(self._blocking(lambda: send(volume)))
                await fixed.wait()
            await sending

    def _send(
        self,
        link: Link,
        pool: Pool,
        volume: Volume,
        path: Path,
        resume: Resume,
        progress: Progress,
    ) -> Mark:
        token = f"{volume.id}@{volume.created}" if volume.snapshot else str(uuid.uuid4())
        tree = pool.backend.holds_directories
        link.send(
            Offer(
                volume, tree, pool.backend.consumption(volume).used if tree else volume.size, token
            )
        )
        last = resume.mark if resume.token == token else Mark()
        reader = stream.Reader(last)
        with ahead(reader.tree(path) if tree else reader.image(path, volume.size)) as pieces:
            return self._send_pieces(link, pieces, progress) or last

    def _send_pieces(self, link: Link, stream: Iterator[Piece], progress: Progress) -> Mark | None:
        last, marked = None, time.monotonic()
        sent = metrics.COPIED_BYTES.labels("sent")
        for piece in stream:
            progress(0)
            if isinstance(piece, Mark):
                last = piece
                if time.monotonic() - marked < _MARK_SECONDS:
                    continue
                marked = time.monotonic()
            elif isinstance(piece, Data):
                self._pacer.pay(len(piece.content))
                sent.inc(len(piece.content))
            link.send(piece)
        return last

    async def _blocking(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.wrap_future(self._threads.submit(work))
