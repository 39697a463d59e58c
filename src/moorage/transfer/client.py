"""Asks another node's agent for the source that is due to a claim, or on a move or a standby."""

import contextlib
import socket
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TypeVar

from moorage.csi.peers import Peer
from moorage.pools.record import FEATURES, ClaimName, Resume, require_known
from moorage.transfer.changes import Change, Hashes
from moorage.transfer.stream import CHUNK_BYTES, Data, Piece
from moorage.transfer.tls import TlsIdentity, fingerprint
from moorage.transfer.wire import (
    FORMAT,
    End,
    Hello,
    Link,
    Message,
    More,
    Offer,
    PassOffer,
    PassRequest,
    Question,
    Request,
    StandbyPass,
    send_at_once,
)
from moorage.util import metrics
from moorage.util.errors import MoorageError, Unavailable

_CONNECT_TIMEOUT_SECONDS = 5
# The source may take this long to get a point in time. After that it sends twice a second.
_OFFER_TIMEOUT_SECONDS, _IDLE_TIMEOUT_SECONDS = 150, 15

_Offer = TypeVar("_Offer", bound=Offer)
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class CopyClient:
    """The caller's end of the protocol. It blocks, and makes a connection for each call."""

    identity: TlsIdentity
    own_node: str
    node: str
    peer: Peer

    def describe(self, claim: ClaimName) -> Offer:
        request = Request(claim.namespace, claim.name, None, tuple(FEATURES))
        with self._requesting(request, Offer, _IDLE_TIMEOUT_SECONDS) as (_, offer):
            return offer

    @contextlib.contextmanager
    def fetching(
        self, claim: ClaimName, resume: Resume
    ) -> Iterator[tuple[Offer, Generator[Piece, None, None]]]:
        """The offer and its pieces. Those end with the source's last mark, or with an error."""
        request = Request(claim.namespace, claim.name, resume, tuple(FEATURES))
        with self._requesting(request, Offer, _OFFER_TIMEOUT_SECONDS) as (link, offer):
            yield offer, (one for one in self._messages(link) if isinstance(one, Piece))

    def passing(
        self, request: PassRequest | StandbyPass
    ) -> contextlib.AbstractContextManager[tuple[Link, PassOffer]]:
        taken = isinstance(request, StandbyPass)  # its point in time
        seconds = _IDLE_TIMEOUT_SECONDS if taken else _OFFER_TIMEOUT_SECONDS
        return self._requesting(request, PassOffer, seconds)

    def ask(self, question: Question, answer: type[_Answer], *, slow: bool = False) -> _Answer:
        seconds = _OFFER_TIMEOUT_SECONDS if slow else _IDLE_TIMEOUT_SECONDS
        with self._connected(question, seconds) as link, self._naming_the_peer():
            return link.expect(answer, limit=CHUNK_BYTES)

    def changes(self, link: Link, hashes: Iterator[Hashes]) -> Generator[Change, None, None]:
        """The changes of a pass. The source is sent the hashes as it asks for them."""
        for message in self._messages(link):
            if isinstance(message, Change):
                yield message
            elif isinstance(message, More):
                batch = next(hashes, Hashes([]))
                with self._naming_the_peer():
                    link.send(batch)

    @contextlib.contextmanager
    def _requesting(
        self, request: Request | PassRequest | StandbyPass, answer: type[_Offer], seconds: float
    ) -> Iterator[tuple[Link, _Offer]]:
        with self._connected(request, seconds) as link:
            with self._naming_the_peer():
                offer = link.expect(answer)
                link.connection.settimeout(_IDLE_TIMEOUT_SECONDS)
            require_known(offer.volume, f"The source on {self.node}")
            yield link, offer

    @contextlib.contextmanager
    def _connected(self, request: Message, seconds: float) -> Iterator[Link]:
        often = isinstance(request, Question | StandbyPass)
        known_by = fingerprint(self.identity.certificate) if often else ""
        with contextlib.ExitStack() as stack:
            with self._naming_the_peer():
                address = self.peer.host, self.peer.port
                plain = socket.create_connection(address, _CONNECT_TIMEOUT_SECONDS)
                link = Link(stack.enter_context(plain))
                send_at_once(plain)
                _keep_alive(plain)
                link.send(Hello(FORMAT, self.own_node, known_by))
                plain.settimeout(_IDLE_TIMEOUT_SECONDS)
                secured = self.identity.secure(plain, self.peer.certificate, as_server=False)
                link.connection = stack.enter_context(secured)
                link.send(request)
                secured.settimeout(seconds)
            yield link

    def _messages(self, link: Link) -> Generator[Message | Data, None, None]:
        received = metrics.COPIED_BYTES.labels("received")
        with self._naming_the_peer():
            while not isinstance(message := link.receive(), End):
                if isinstance(message, Data):
                    received.inc(len(message.content))
                yield message
        yield message.last

    @contextlib.contextmanager
    def _naming_the_peer(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = f"{self.node} at {self.peer.host}:{self.peer.port}"
            raise Unavailable(
                f"The link to {where} failed: {error}. The copy will go on."
            ) from None
        except MoorageError as error:
            raise type(error)(f"{self.node} says: {error}") from None


def _keep_alive(connection: socket.socket) -> None:
    """Notice a node that has died, even while waiting long for its offer."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
        connection.setsockopt(socket.IPPROTO_TCP, option, 3)
