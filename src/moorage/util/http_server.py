"""A small HTTP server for probes and the extender, light enough for every node to carry."""

import asyncio
import contextlib
import io
import logging
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

import h11

from moorage.util.aio import forever
from moorage.util.errors import Invalid, Unavailable
from moorage.util.quantity import KiB, MiB, human_size
from moorage.util.text import shorten

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
MAX_HEAD_BYTES = 16 * KiB
# Of one POST, and of all large ones together. A scheduler with no node cache sends nodes whole.
MAX_BODY_BYTES = 64 * MiB
# Up to this size a body is always taken, so that large ones can't keep the scheduler out.
MAX_SMALL_BODY_BYTES = 256 * KiB

_READ_BYTES = 64 * KiB
_IDLE_SECONDS = 120
_REQUEST_SECONDS = 30  # from its head to the end of its reply
_LINGER_SECONDS = 5


class Reply(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


Route = Callable[[bytes], Awaitable[Reply]]


def probe(find_problem: Callable[[], str | None]) -> Route:
    """A route that answers 200 unless a problem is found, and then 503."""

    async def answer(_: bytes) -> Reply:
        problem = find_problem()
        return _text_reply(503 if problem else 200, problem or "ok")

    return answer


async def serve(
    address: tuple[str, int] | None, routes: Mapping[str, Route], tls: ssl.SSLContext | None = None
) -> None:
    """Serve routes such as "GET /healthz" until cancelled. With no address, only wait.

    Only a POST route takes a body.
    """
    with contextlib.ExitStack() as stack:
        if address:
            handle, (host, port) = _Server(routes).handle, address
            try:
                server = await asyncio.start_server(
                    handle, host or None, port, limit=MAX_HEAD_BYTES, ssl=tls
                )
            except OSError as error:
                raise Unavailable(
                    f"--{'webhook' if tls else 'http'}-endpoint can't be served: {error}"
                ) from None
            stack.callback(server.close)
        await forever()


class _Refusal(Exception):
    """A request that is not read to its end. Its arguments are the status and the reason."""


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.peer = (writer.get_extra_info("peername") or ("",))[0]
        self.body_bytes = 0  # of the request that is being read or answered
        self.http = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        self._reader, self._writer = reader, writer
        # So that `drain` returns only once none of a reply is left in memory.
        writer.transport.set_write_buffer_limits(0)

    async def receive(self) -> object:
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                size = MAX_HEAD_BYTES if self.http.their_state is h11.IDLE else _READ_BYTES
                self.http.receive_data(await self._reader.read(size))
        except h11.RemoteProtocolError as error:
            reason = f"The request can't be read: {shorten(str(error))}."
            raise _Refusal(error.error_status_hint, reason) from None
        return event

    async def send(self, reply: Reply, *extra_headers: tuple[str, str]) -> None:
        if self._writer.is_closing():
            raise ConnectionError("the connection is closed")
        headers = [("Content-Type", reply.content_type), ("Content-Length", str(len(reply.body)))]
        head = h11.Response(status_code=reply.status, headers=[*headers, *extra_headers])
        for part in (head, h11.Data(reply.body), h11.EndOfMessage()):
            self._writer.write(self.http.send(part) or b"")
        await self._writer.drain()

    async def refuse(self, status: int, reason: str) -> None:
        """Send a refusal and discard what still comes, as closing on unread data could lose it."""
        async with asyncio.timeout(_LINGER_SECONDS):
            await self.send(_text_reply(status, reason), ("Connection", "close"))
            if not self._writer.is_closing() and self._writer.can_write_eof():
                self._writer.write_eof()
            while await self._reader.read(_READ_BYTES):
                pass

    def close(self) -> None:
        self._writer.transport.abort()


class _Server:
    def __init__(self, routes: Mapping[str, Route]) -> None:
        self._routes = routes
        self._connections: list[_Connection] = []  # by the age of their last request

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if writer.is_closing():
            return
        connection = _Connection(reader, writer)
        if len(self._connections) >= MAX_CONNECTIONS:
            self._evict()
        self._connections.append(connection)
        try:
            with contextlib.suppress(h11.ProtocolError, OSError):
                await connection.refuse(*await self._answer_until_refusal(connection))
        finally:
            self._close(connection)

    def _evict(self) -> None:
        """Close the idlest connection of the peer with the most, so that a probe always gets in."""
        counts = Counter(connection.peer for connection in self._connections)
        self._close(max(self._connections, key=lambda connection: counts[connection.peer]))

    def _close(self, connection: _Connection) -> None:
        connection.close()
        if connection in self._connections:
            self._connections.remove(connection)

    async def _answer_until_refusal(self, connection: _Connection) -> tuple[int, str]:
        """The refusal's status and reason, apart from its traceback, which holds the body."""
        try:
            while True:
                async with asyncio.timeout(_IDLE_SECONDS):
                    request = await connection.receive()
                if not isinstance(request, h11.Request) or connection not in self._connections:
                    raise ConnectionError("the connection is closed")
                self._connections.remove(connection)
                self._connections.append(connection)
                async with asyncio.timeout(_REQUEST_SECONDS):
                    await connection.send(await self._answer(connection, request))
                connection.body_bytes = 0
                connection.http.start_next_cycle()
        except _Refusal as refusal:
            connection.body_bytes = 0
            return refusal.args[0], refusal.args[1]

    async def _answer(self, connection: _Connection, request: h11.Request) -> Reply:
        route = (request.method + b" " + request.target.partition(b"?")[0]).decode("latin-1")
        if route not in self._routes:
            raise _Refusal(404, f"Try one of: {', '.join(self._routes)}")
        body = await self._body(connection, request)
        try:
            return await self._routes[route](body)
        except Invalid as error:
            return _text_reply(400, shorten(str(error)))
        except Exception:
            log.exception("%s failed.", route)
            return _text_reply(500, "The log has the cause.")

    async def _body(self, connection: _Connection, request: h11.Request) -> bytes:
        limit = MAX_BODY_BYTES if request.method == b"POST" else 0
        too_large = f"The body is past this route's limit of {human_size(limit)}."
        if int(dict(request.headers).get(b"content-length", 0)) > limit:
            raise _Refusal(413, too_large)
        body = io.BytesIO()  # which gives up its contents without a copy
        while isinstance(event := await connection.receive(), h11.Data):
            connection.body_bytes += len(event.data)
            if connection.body_bytes > limit:
                raise _Refusal(413, too_large)
            if connection.body_bytes > MAX_SMALL_BODY_BYTES and self._large_bytes() > limit:
                raise _Refusal(503, "Other large requests are being answered. Try again.")
            body.write(event.data)
        return body.getvalue()

    def _large_bytes(self) -> int:
        sizes = (connection.body_bytes for connection in self._connections)
        return sum(size for size in sizes if size > MAX_SMALL_BODY_BYTES)


def _text_reply(status: int, text: str) -> Reply:
    return Reply(status, f"{text}\n".encode())
