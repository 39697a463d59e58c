"""Asks another node's agent for the source that is due to a claim."""

import contextlib
import socket
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from moorage.csi.peers import Peer
from moorage.pools.record import FEATURES, ClaimName, Resume, require_known
from moorage.transfer.stream import Data, Piece
from moorage.transfer.tls import TlsIdentity
from moorage.transfer.wire import FORMAT, End, Hello, Link, Offer, Request
from moorage.util import metrics
from moorage.util.errors import MoorageError, Unavailable

_CONNECT_TIMEOUT_SECONDS = 5
# The source may take this long to get a point in time. After that it sends twice a second.
_OFFER_TIMEOUT_SECONDS, _IDLE_TIMEOUT_SECONDS = 150, 15


@dataclass(frozen=True)
class CopyClient:
    """The caller's end of the protocol. It blocks, and makes a connection for each call."""

    identity: TlsIdentity
    own_node: str
    node: str
    peer: Peer
    claim: ClaimName

    def describe(self) -> Offer:
        with self._requesting(None) as (_, offer):
            return offer

    @contextlib.contextmanager
    def fetching(self, resume: Resume) -> Iterator[tuple[Offer, Generator[Piece, None, None]]]:
        """The offer and its pieces. Those end with the source's last mark, or with an error."""
        with self._requesting(resume) as (link, offer):
            yield offer, self._pieces(link)

    @contextlib.contextmanager
    def _requesting(self, resume: Resume | None) -> Iterator[tuple[Link, Offer]]:
        with contextlib.ExitStack() as stack:
            with self._naming_the_peer():
                address = self.peer.host, self.peer.port
                plain = socket.create_connection(address, _CONNECT_TIMEOUT_SECONDS)
                link = Link(stack.enter_context(plain))
                link.send(Hello(FORMAT, self.own_node))
                plain.settimeout(_IDLE_TIMEOUT_SECONDS)
                secured = self.identity.secure(plain, self.peer.certificate, as_server=False)
                link.connection = stack.enter_context(secured)
                link.send(Request(self.claim.namespace, self.claim.name, resume, tuple(FEATURES)))
                secured.settimeout(_OFFER_TIMEOUT_SECONDS if resume else _IDLE_TIMEOUT_SECONDS)
                offer = link.expect(Offer)
                secured.settimeout(_IDLE_TIMEOUT_SECONDS)
            require_known(offer.volume, f"The source on {self.node}")
            yield link, offer

    def _pieces(self, link: Link) -> Generator[Piece, None, None]:
        received = metrics.COPIED_BYTES.labels("received")
        with self._naming_the_peer():
            while not isinstance(message := link.receive(), End):
                if isinstance(message, Data):
                    received.inc(len(message.content))
                if isinstance(message, Piece):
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
