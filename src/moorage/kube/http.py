"""HTTP/1.1 to one server, over kept connections. A failure to talk to it raises OSError."""

import asyncio
import contextlib
import socket
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import httptools

MAX_HEAD_BYTES = 64 * 1024
MAX_BODY_BYTES = 32 * 1024 * 1024  # of an answer, once inflated, or of one line of a watch
TIMEOUT_SECONDS = 15

_MAX_CONNECTIONS = 64
_IDLE_SECONDS = 80  # the API server closes a connection after 90
_READ_BYTES = 256 * 1024
# Without these, a watch whose peer vanished would stay silent until its own timeout.
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": 10,
    "TCP_KEEPALIVE": 10,  # macOS's name for the same
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 25_000,  # in ms, for a request that is never acknowledged. Only on Linux
}


class Request(NamedTuple):
    method: str
    path: str
    query: Mapping[str, str] = {}
    content: bytes = b""
    content_type: str = "application/json"
    timeout: float = TIMEOUT_SECONDS  # the longest silence, until the answer has been read
    gzip: bool = False  # whether the answer may be compressed
    urgent: bool = False  # whether it goes ahead when every connection is in use


class TooLarge(OSError):
    """An answer that is past a limit, so that asking for less may help."""


class Response:
    """One answer, as it arrives. The `on_` methods are the parser's callbacks."""

    def __init__(self, reader: asyncio.StreamReader, timeout: float) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.reusable = False  # it has ended, and its connection can carry another
        self._reader, self._timeout = reader, timeout
        self._parser = httptools.HttpResponseParser(self)
        self._body: list[bytes] = []
        self._complete = False
        self._unread_bytes = 0  # received since the body was last taken

    def on_message_begin(self) -> None:
        if self._complete:
            self.reusable = False
            raise ValueError("a second answer")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self._body.append(part)

    def on_message_complete(self) -> None:
        self._complete, self.reusable = True, self._parser.should_keep_alive()

    async def receive(self, timeout: float) -> None:
        async with asyncio.timeout(timeout):
            data = await self._reader.read(_READ_BYTES)
        self._unread_bytes += len(data)
        if data:
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                raise ConnectionError(f"its answer is not HTTP ({error})") from None
            if self._unread_bytes > (limit := MAX_BODY_BYTES if self.status else MAX_HEAD_BYTES):
                raise TooLarge(f"its answer is past the limit of {limit} bytes")
        elif self.status and self.headers.keys().isdisjoint(
            (b"content-length", b"transfer-encoding")
        ):
            self._complete = True
        else:
            raise ConnectionError("it closed the connection")

    async def part(self, timeout: float) -> bytes:
        """The part of the body that has come since the last call, or nothing at its end."""
        while not self._body and not self._complete:
            await self.receive(timeout)
        part, self._body, self._unread_bytes = b"".join(self._body), [], 0
        return part

    async def read(self) -> bytes:
        while not self._complete:
            await self.receive(self._timeout)
        body = await self.part(self._timeout)
        return _inflated(body) if self.headers.get(b"content-encoding") == b"gzip" else body

    def close(self) -> None:
        self._body.clear()
        del self._parser  # it refers back to us, which would leave both to the cycle collector


def _inflated(body: bytes) -> bytes:
    inflater = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    try:
        inflated = inflater.decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise ConnectionError(f"its answer is not gzip ({error})") from None
    if len(inflated) > MAX_BODY_BYTES:
        raise TooLarge(f"its answer inflates past the limit of {MAX_BODY_BYTES} bytes")
    if not inflater.eof:
        raise ConnectionError("its compressed answer is cut short")
    return inflated


class Http:
    def __init__(self, url: str, tls: ssl.SSLContext | None = None, tls_name: str = "") -> None:
        server = urlsplit(url)
        self.unix_socket: Path | None = None  # to connect to instead of the URL's host
        self._tls, self._tls_name = tls, tls_name if tls and tls_name else None
        self._address = server.hostname, server.port or (443 if tls else 80)
        self._host, self._root = server.netloc, server.path.rstrip("/")
        self._connection_limit = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter, float]] = []

    @contextlib.asynccontextmanager
    async def request(
        self, request: Request, headers: Mapping[str, str]
    ) -> AsyncIterator[Response]:
        """Send a request, and yield its response once the headers have come."""
        target = self._root + quote(request.path, safe="/:")
        target += f"?{urlencode(request.query)}" if request.query else ""
        fields = {"Host": self._host, "Content-Type": request.content_type, **headers}
        fields["Content-Length"] = str(len(request.content))
        lines = [f"{request.method} {target} HTTP/1.1", *map(": ".join, fields.items())]
        async with contextlib.nullcontext() if request.urgent else self._connection_limit:
            reader, writer = await self._connection()
            response = Response(reader, request.timeout)
            try:
                writer.write("\r\n".join([*lines, "", ""]).encode() + request.content)
                while not response.status:
                    await response.receive(request.timeout)
                yield response
            except OSError:
                self.close()  # what broke this connection has probably broken the idle ones
                raise
            finally:
                response.close()
                if response.reusable:
                    self._idle.append((reader, writer, time.monotonic()))
                else:
                    writer.transport.abort()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.abort()

    async def _connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        # The oldest are at the bottom, where a burst would leave them and their buffers for good.
        while self._idle and time.monotonic() - self._idle[0][2] > _IDLE_SECONDS:
            self._idle.pop(0)[1].transport.abort()
        while self._idle:
            reader, writer, _ = self._idle.pop()
            if not (reader.at_eof() or writer.is_closing()):
                return reader, writer
            writer.transport.abort()
        async with asyncio.timeout(TIMEOUT_SECONDS):
            if self.unix_socket:
                return await asyncio.open_unix_connection(self.unix_socket)
            reader, writer = await asyncio.open_connection(
                *self._address, ssl=self._tls, server_hostname=self._tls_name
            )
        if connection := writer.get_extra_info("socket"):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _TCP_OPTIONS.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return reader, writer
