"""Asks another node's agent for the source that is due to a claim, or for a pass of a move."""

import contextlib
import socket
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TypeVar

from moorage.csi.peers import Peer
from moorage.pools.record import FEATURES, ClaimName, Resume, require_known
from moorage.transfer.changes import Change, Hashes
from moorage.transfer.stream import Data, Piece
from moorage.transfer.tls import TlsIdentity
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
    Request,
    send_at_once,
)
from moorage.util import metrics
from moorage.util.errors import MoorageError, Unavailable

_CONNECT_TIMEOUT_SECONDS = 5
# The source may take this long to get a point in time. After that it sends twice a second.
_OFFER_TIMEOUT_SECONDS, _IDLE_TIMEOUT_SECONDS = 150, 15

_Offer = TypeVar("_Offer", bound=Offer)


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
        self, request: PassRequest
    ) -> contextlib.AbstractContextManager[tuple[Link, PassOffer]]:
        return self._requesting(request, PassOffer, _OFFER_TIMEOUT_SECONDS)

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
        self, request: Request | PassRequest, answer: type[_Offer], seconds: float
    ) -> Iterator[tuple[Link, _Offer]]:
        with contextlib.ExitStack() as stack:
            with self._naming_the_peer():
                address = self.peer.host, self.peer.port
                plain = socket.create_connection(address, _CONNECT_TIMEOUT_SECONDS)
                link = Link(stack.enter_context(plain))
                send_at_once(plain)
                link.send(Hello(FORMAT, self.own_node))
                plain.settimeout(_IDLE_TIMEOUT_SECONDS)
                secured = self.identity.secure(plain, self.peer.certificate, as_server=False)
                link.connection = stack.enter_context(secured)
                link.send(request)
                secured.settimeout(seconds)
                offer = link.expect(answer)
                secured.settimeout(_IDLE_TIMEOUT_SECONDS)
            require_known(offer.volume, f"The source on {self.node}")
            yield link, offer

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
