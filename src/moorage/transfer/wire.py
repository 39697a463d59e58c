"""The protocol between two agents.

caller:  Hello, in the clear, so that the other knows whose certificate to demand
both:    TLS
caller:  Request
source:  Offer or Refusal; then, if data was asked for, its pieces and End

For a move, the caller sends a PassRequest instead, and gets a PassOffer, the changes and End.
Among the changes may be More, which it answers with Hashes.

For a standby, the caller sends a Question and gets its answer, or a StandbyPass as for a move.
"""

import math
import socket
import struct
import time
from typing import Annotated, Literal, TypeVar

import msgspec

from moorage.api.parameters import MIN_FILESYSTEM_BYTES
from moorage.pools.record import Mark, Resume, Volume
from moorage.transfer import read_ahead
from moorage.transfer.changes import Hashes, Keep, Zeros
from moorage.transfer.stream import CHUNK_BYTES, Data
from moorage.transfer.tree import Entry, Leave
from moorage.util import errors
from moorage.util.quantity import MAX_BYTES, KiB, human_size
from moorage.util.text import shorten

FORMAT = 1
# Of the messages that come before the pieces. Anyone who reaches the port can send the first.
MAX_OPENING_BYTES = 64 * KiB

_HEADER = struct.Struct("<?QI")  # whether it is data, its offset, its length
_ERRORS = {
    kind.__name__: kind
    for kind in (errors.Busy, errors.Invalid, errors.NotFound, errors.OutOfRange, errors.WrongState)
}


class _Message(msgspec.Struct, frozen=True, tag=True, array_like=True):
    pass


class Hello(_Message, frozen=True):
    format: int
    node: str
    fingerprint: str = ""  # of its certificate, which need not be looked up again for a while


class Request(_Message, frozen=True):
    namespace: str
    claim: str
    resume: Resume | None  # None asks only what the source is
    features: tuple[str, ...] = ()  # of records, that the caller knows. Older ones name none


class Offer(_Message, frozen=True):
    volume: Volume
    tree: bool
    total: int  # bytes, for showing progress
    # It names these very contents. If the request's differs, the pieces start from the beginning.
    token: str = ""

    def __post_init__(self) -> None:
        if not all(0 <= size <= MAX_BYTES for size in (self.volume.size, self.total)):
            raise ValueError("a size is out of range")
        if self.volume.filesystem not in (None, *MIN_FILESYSTEM_BYTES):
            raise ValueError("the filesystem is unknown")


_Offset = Annotated[int, msgspec.Meta(ge=0, le=MAX_BYTES)]
_Token = Annotated[str, msgspec.Meta(max_length=253)]
# How a pass finds what to send: all but zeros, by changed ranges, by hashes, or not at all.
Method = Literal["whole", "ranges", "hashes", "none"]


class Copied(_Message, frozen=True):
    """What a move's target holds. Tokens are the source's names for contents."""

    base: _Token = ""  # of the last whole pass; empty while the copy is all zeros
    token: _Token = ""  # of a pass that was broken off, and has spoilt the base
    offset: _Offset = 0  # up to which that pass is done


class PassRequest(_Message, frozen=True):
    namespace: str
    move: str
    handle: str
    copied: Copied | None  # None asks only what the source is
    last: bool = False  # the caller knows that the source's pods have stopped


class PassOffer(Offer, frozen=True):
    method: Method = "none"
    offset: _Offset = 0  # where the changes start


class Held(_Message, frozen=True):
    """One of a standby's copies."""

    order: _Token
    handle: _Token  # of its source
    instant: _Token = ""  # that it holds whole
    broken_off: _Token = ""  # the instant of a first copy that could go on


class WantInstant(_Message, frozen=True):
    """Asks for one instant of these volumes, which is their present state unless it says not."""

    copies: list[Held]


class Origin(_Message, frozen=True):
    volume: Volume  # as it was at the instant
    storage: _Token


class InstantOffer(_Message, frozen=True):
    instant: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
    age: _Offset  # the nanoseconds since it was the present state
    origins: list[Origin]


class StandbyPass(_Message, frozen=True):
    order: _Token
    handle: _Token
    instant: _Token
    copied: Copied
    end: _Offset = 0  # for a scrub, which compares hashes from the offset up to here


class Applied(_Message, frozen=True):
    copies: list[Held]


class IsWanted(_Message, frozen=True):
    """Asks a source whether it still wants a copy, which last saw it at this generation."""

    order: _Token
    handle: _Token
    generation: _Offset
    storage: _Token  # given only if the copy is to go once its volume has


class WasPromoted(_Message, frozen=True):
    order: _Token


class Answer(_Message, frozen=True):
    yes: bool


Question = WantInstant | Applied | IsWanted | WasPromoted


class More(_Message, frozen=True):
    pass


class Refusal(_Message, frozen=True):
    kind: str
    message: str


class End(_Message, frozen=True):
    last: Mark


_ForMoves = PassRequest | PassOffer | More | Hashes | Keep | Zeros
_ForStandbys = Question | Answer | InstantOffer | StandbyPass
Message = Hello | Request | Offer | Refusal | End | Entry | Leave | Mark | _ForMoves | _ForStandbys

_Expected = TypeVar("_Expected")


def send_at_once(connection: socket.socket) -> None:
    """Or each short message would wait for the acknowledgement of the one before it."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Link:
    """A blocking connection. Its failure is an OSError, and a Refusal is raised as its error."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._buffers = read_ahead.buffers(CHUNK_BYTES)
        self._decoder = msgspec.msgpack.Decoder(Message)

    def send(self, message: Message | Data) -> None:
        if isinstance(message, Data):
            self.connection.sendall(_HEADER.pack(True, message.offset, len(message.content)))
            self.connection.sendall(message.content)
        else:
            encoded = msgspec.msgpack.encode(message)
            if len(encoded) > CHUNK_BYTES:
                raise errors.OutOfRange(
                    f"A file's attributes are past the limit of {human_size(CHUNK_BYTES)}. "
                    "Remove some of its extended attributes."
                )
            self.connection.sendall(_HEADER.pack(False, 0, len(encoded)) + encoded)

    def receive(self) -> Message | Data:
        return self._receive(CHUNK_BYTES, math.inf)

    def _receive(self, limit: int, deadline: float) -> Message | Data:
        is_data, offset, length = _HEADER.unpack(self._fill(bytearray(_HEADER.size), deadline))
        if length > limit:
            raise ConnectionError("the peer doesn't speak Moorage's protocol")
        if is_data:
            return Data(offset, self._fill(next(self._buffers)[:length], deadline))
        try:
            message: Message = self._decoder.decode(self._fill(bytearray(length), deadline))
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise ConnectionError(f"the peer's message can't be read ({error})") from None
        if isinstance(message, Refusal):
            raise _ERRORS.get(message.kind, errors.Unavailable)(shorten(message.message))
        return message

    def expect(self, *kinds: type[_Expected], limit: int = MAX_OPENING_BYTES) -> _Expected:
        """A message of these kinds. The timeout is for all of it, however its bytes are spread."""
        deadline = time.monotonic() + (self.connection.gettimeout() or math.inf)
        if not isinstance(message := self._receive(limit, deadline), kinds):
            raise ConnectionError(f"the peer sent no {kinds[0].__name__}")
        return message

    def _fill(self, empty: bytearray | memoryview, deadline: float) -> memoryview:
        buffer, done, receive = memoryview(empty), 0, self.connection.recv_into
        while done < len(buffer):
            if time.monotonic() > deadline:
                raise TimeoutError("the peer is too slow")
            if not (count := receive(buffer[done:])):
                raise ConnectionError("the connection was closed")
            done += count
        return buffer
