"""Serves a source to the node that the API shows it is due to."""

import asyncio
import contextlib
import functools
import logging
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Protocol, TypeVar, get_args

from moorage.csi.peers import Grant, Peers
from moorage.host.extents import Range
from moorage.pools.move_rules import LIVE
from moorage.pools.progress import Progress
from moorage.pools.record import ClaimName, Mark, Resume
from moorage.transfer import copy
from moorage.transfer.changes import Change, ChangeReader, Hashes, OtherCopy
from moorage.transfer.copy import Contents
from moorage.transfer.stream import CHUNK_BYTES, Data
from moorage.transfer.tls import TlsIdentity, fingerprint
from moorage.transfer.wire import (
    FORMAT,
    Answer,
    End,
    Hello,
    InstantOffer,
    Link,
    More,
    Offer,
    PassOffer,
    PassRequest,
    Question,
    Refusal,
    Request,
    StandbyPass,
    send_at_once,
)
from moorage.util import metrics
from moorage.util.aio import Throttle
from moorage.util.errors import Busy, MoorageError, Unavailable
from moorage.util.text import shorten

log = logging.getLogger(__name__)

MAX_STREAMS = 4

_MAX_CONNECTIONS = 32
_HELLO_TIMEOUT_SECONDS = 5
_IDLE_TIMEOUT_SECONDS = 60
_MARK_SECONDS = 0.5
_ACCEPT_PAUSE_SECONDS = 0.5
_CERTIFICATE_SECONDS = 300  # for which a caller is known without a look-up

_Result = TypeVar("_Result")
_Opening = Request | PassRequest | StandbyPass | Question
# Sends the offer and the contents, and returns the last mark.
Send = Callable[[Offer, Contents], Mark]


class Sources(Protocol):
    """The node's volumes and snapshots, as the server needs them."""

    def describe(self, grant: Grant) -> Offer: ...

    async def export(
        self, grant: Grant, claim: ClaimName, send: Send, progress: Progress, threads: Executor
    ) -> Mark:
        """Call `send` on one of the threads, with contents that don't change meanwhile."""


# Sends the offer and its changes, given the ranges if it is by those, and returns the last mark.
SendPass = Callable[[PassOffer, Contents, Iterable[Range]], Mark]


class MovingSources(Protocol):
    """The volumes and snapshots that are moving away, as the server needs them."""

    async def describe(self, order: str, handle: str) -> PassOffer: ...

    async def export(
        self,
        order: str,
        request: PassRequest,
        send: SendPass,
        progress: Progress,
        threads: Executor,
    ) -> Mark:
        """Call `send` on one of the threads."""


class Standbys(Protocol):
    """This node's ends of standbys, as the server needs them. Their records are the grants."""

    async def answer(self, caller: str, question: Question) -> Answer | InstantOffer: ...

    async def export(
        self,
        caller: str,
        request: StandbyPass,
        send: SendPass,
        progress: Progress,
        threads: Executor,
    ) -> Mark:
        """Call `send` on one of the threads."""


class CopyServer:
    """The source's end of the protocol."""

    def __init__(
        self,
        sources: Sources,
        moving: MovingSources,
        standbys: Standbys,
        identity: TlsIdentity,
        peers: Peers,
        rate: int | None,
    ) -> None:
        self._moving, self._standbys = moving, standbys
        self._certificates: dict[str, tuple[str, float]] = {}  # by node, and when it was looked up
        self._sources, self._identity, self._peers = sources, identity, peers
        self._throttle = Throttle(rate, CHUNK_BYTES) if rate else None  # of all streams together
        self._threads = ThreadPoolExecutor(_MAX_CONNECTIONS, "copy-out")
        self._streams: dict[str, Progress] = {}  # by a claim's UID, a handle or an order

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        connections: set[asyncio.Task[None]] = set()
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:  # such as a caller that gave up, or no descriptor left
                log.warning("A connection to --copy-endpoint was not accepted: %s", error)
                await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)
                continue
            if len(connections) >= _MAX_CONNECTIONS:
                connection.close()
                continue
            task = asyncio.create_task(self._handle(connection))
            connections.add(task)
            task.add_done_callback(connections.remove)

    async def _handle(self, connection: socket.socket) -> None:
        link, caller = Link(connection), "An unknown caller"
        try:
            send_at_once(connection)
            connection.settimeout(_HELLO_TIMEOUT_SECONDS)
            hello = await self._blocking(lambda: link.expect(Hello))
            certificate = await self._certificate_of(hello)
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

    async def _certificate_of(self, hello: Hello) -> str:
        known, since = self._certificates.get(hello.node, ("", 0))
        fresh = time.monotonic() - since < _CERTIFICATE_SECONDS
        if not (known and fresh and fingerprint(known) == hello.fingerprint):
            known = (await self._peers.find(hello.node)).certificate
            self._certificates[hello.node] = known, time.monotonic()
        return known

    async def _answer(self, link: Link, hello: Hello) -> None:
        if hello.format != FORMAT:
            raise Unavailable(
                f"Its agent copies in format {FORMAT}, not {hello.format}. Upgrade both."
            )
        request: _Opening = await self._blocking(lambda: link.expect(*get_args(_Opening)))
        if isinstance(request, Question | StandbyPass):
            await self._answer_standby(link, hello, request)
            return
        if isinstance(request, PassRequest):
            await self._answer_move(link, hello, request)
            return
        grant = await self._peers.grant(hello.node, request.namespace, request.claim)
        link.connection.settimeout(_IDLE_TIMEOUT_SECONDS)
        if request.resume is None:
            offer = self._sources.describe(grant)
            if offer.volume.sector_size == 512 and "sector_size" not in request.features:
                raise Unavailable(
                    f"The agent of {hello.node} can't keep the source's sectorSize. Upgrade it."
                )
            if offer.volume.encrypted and "encrypted" not in request.features:
                raise Unavailable(f"The agent of {hello.node} knows no encryption. Upgrade it.")
            await self._blocking(lambda: link.send(offer))
            return
        claim = ClaimName(request.namespace, request.claim)
        with self._stream(grant.claim_uid) as progress:
            send = functools.partial(self._send, link, request.resume, progress)
            last = await self._sources.export(grant, claim, send, progress, self._threads)
        await self._blocking(lambda: link.send(End(last)))

    async def _answer_move(self, link: Link, hello: Hello, request: PassRequest) -> None:
        order = await self._peers.grant_move(
            hello.node, request.namespace, request.move, request.handle
        )
        link.connection.settimeout(_IDLE_TIMEOUT_SECONDS)
        if request.copied is None:
            offer = await self._moving.describe(order, request.handle)
            await self._blocking(lambda: link.send(offer))
            return
        # The last pass waits for no turn, because its pods are down.
        with self._stream(request.handle, limited=not request.last) as progress:
            send = functools.partial(self._send_pass, link, progress)
            last = await self._moving.export(order, request, send, progress, self._threads)
        await self._blocking(lambda: link.send(End(last)))

    async def _answer_standby(
        self, link: Link, hello: Hello, request: Question | StandbyPass
    ) -> None:
        link.connection.settimeout(_IDLE_TIMEOUT_SECONDS)
        if not isinstance(request, StandbyPass):
            answer = await self._standbys.answer(hello.node, request)
            await self._blocking(lambda: link.send(answer))
            return
        # A refresh doesn't wait behind others' first copies.
        with self._stream(request.order, limited=not request.copied.base) as progress:
            send = functools.partial(self._send_pass, link, progress)
            last = await self._standbys.export(hello.node, request, send, progress, self._threads)
        await self._blocking(lambda: link.send(End(last)))

    @contextlib.contextmanager
    def _stream(self, key: str, *, limited: bool = True) -> Iterator[Progress]:
        # A caller that asks again has lost its last connection, though we may not have noticed.
        if earlier := self._streams.pop(key, None):
            earlier.stop("The caller has asked again.")
        if limited and len(self._streams) >= MAX_STREAMS:
            raise Busy(f"It is sending {MAX_STREAMS} other copies, so this one waits its turn.")
        progress = self._streams[key] = Progress()
        try:
            yield progress
        finally:
            if self._streams.get(key) is progress:
                del self._streams[key]

    def _send(
        self, link: Link, resume: Resume, progress: Progress, offer: Offer, contents: Contents
    ) -> Mark:
        link.send(offer)
        last = resume.mark if resume.token == offer.token else Mark()
        with copy.reading(contents, last) as pieces:
            return self._send_pieces(link, pieces, last, progress)

    def _send_pass(
        self,
        link: Link,
        progress: Progress,
        offer: PassOffer,
        contents: Contents,
        ranges: Iterable[Range],
    ) -> Mark:
        def fetch() -> Hashes:
            if offer.method == "whole":
                return Hashes([])
            link.send(More())
            return link.expect(Hashes, limit=CHUNK_BYTES)

        link.send(offer)
        if offer.method == "none":
            return Mark()
        reader, (path, size, tree) = ChangeReader(), contents
        if tree:
            changes = reader.tree(path, OtherCopy(fetch), live=offer.token == LIVE)
        elif offer.method == "ranges":
            changes = reader.ranges(path, size, offer.offset, ranges)
        else:
            changes = reader.image(path, size, offer.offset, OtherCopy(fetch))
        # Comparing hashes uses the link, which only one thread may do.
        with copy.reading_ahead(changes, offer.method != "hashes") as ready:
            return self._send_pieces(link, ready, Mark(), progress)

    def _send_pieces(
        self, link: Link, pieces: Iterable[Change], last: Mark, progress: Progress
    ) -> Mark:
        sent, marked = metrics.COPIED_BYTES.labels("sent"), time.monotonic()
        for piece in pieces:
            progress(last.done)
            if isinstance(piece, Mark):
                last = piece
                if time.monotonic() - marked < _MARK_SECONDS:
                    continue
                marked = time.monotonic()
            elif isinstance(piece, Data):
                if self._throttle:
                    time.sleep(self._throttle.take(len(piece.content)))
                sent.inc(len(piece.content))
            link.send(piece)
        return last

    async def _blocking(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.wrap_future(self._threads.submit(work))
