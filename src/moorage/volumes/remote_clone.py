"""Makes a volume from a source on another node: resumably, and checked before it is ready."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.csi.peers import Peer, Peers
from moorage.host import direct_io
from moorage.pools import sizing
from moorage.pools.executor import PoolExecutor
from moorage.pools.manager import PoolManager
from moorage.pools.pool import is_full
from moorage.pools.record import Resume, Volume
from moorage.pools.sizing import CreateRequest
from moorage.transfer import stream, writers
from moorage.transfer.read_ahead import ahead
from moorage.transfer.stream import Data, Entry, Leave, Mark
from moorage.transfer.tls import TlsIdentity
from moorage.transfer.wire import FORMAT, End, Hello, Link, Message, Offer, Request
from moorage.transfer.writers import Writer
from moorage.util import metrics
from moorage.util.errors import Busy, Invalid, MoorageError, NoRoom, Unavailable
from moorage.volumes import clone, create
from moorage.volumes.operations import Progress

_CONNECT_SECONDS = 5
# The source may take this long to hold its volume still. After that it sends twice a second.
_OFFER_SECONDS, _SILENCE_SECONDS = 150, 15
_CHECKPOINT_SECONDS = 2
_REPORT_SECONDS = 3
_DAMAGED = "The copy's checksum is not its source's, so it starts again."


class _StartOver(Busy):
    """What has been received is of no use."""


class Receiver:
    def __init__(
        self, manager: PoolManager, identity: TlsIdentity, peers: Peers, node: str
    ) -> None:
        self._manager, self._identity, self._peers, self._node = manager, identity, peers, node

    async def create(self, pool: str, order: CreateRequest, source_node: str) -> Volume:
        """Raises Busy, with the progress, for as long as it is copying."""
        target = self._manager.executor_for_new(pool, order.name)

        async def work(progress: Progress) -> Volume:
            await target.removed(order.name)
            earlier = target.pool.record(order.name)
            if earlier and not earlier.resume:
                return create.repeated(earlier, order)
            caller = _Caller(
                self._identity, self._node, source_node, await self._peers.find(source_node)
            )
            return await _Copy(order, target, caller, progress, earlier).run()

        return await self._manager.run_job(order, target, work, _REPORT_SECONDS)


@dataclass(frozen=True)
class _Caller:
    identity: TlsIdentity
    own_node: str
    node: str
    peer: Peer

    @contextlib.contextmanager
    def asking(self, order: CreateRequest, resume: Resume | None) -> Iterator[tuple[Link, Offer]]:
        assert order.claim
        with contextlib.ExitStack() as stack:
            with self.talking():
                address = self.peer.host, self.peer.port
                link = Link(
                    stack.enter_context(socket.create_connection(address, _CONNECT_SECONDS))
                )
                link.send(Hello(FORMAT, self.own_node))
                link.connection.settimeout(_SILENCE_SECONDS)
                secured = self.identity.secure(
                    link.connection, self.peer.certificate, as_server=False
                )
                link.connection = stack.enter_context(secured)
                link.send(Request(order.claim.namespace, order.claim.name, resume))
                secured.settimeout(_OFFER_SECONDS if resume else _SILENCE_SECONDS)
                offer = link.expect(Offer)
                secured.settimeout(_SILENCE_SECONDS)
            yield link, offer

    def stream(self, link: Link) -> Iterator[Message | Data]:
        piece = None
        while not isinstance(piece, End):
            with self.talking():
                piece = link.receive()
            yield piece

    @contextlib.contextmanager
    def talking(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = f"{self.node} at {self.peer.host}:{self.peer.port}"
            raise Unavailable(
                f"The link to {where} failed: {error}. The copy will go on."
            ) from None
        except MoorageError as error:
            raise type(error)(f"{self.node} says: {error}") from None


class _Copy:
    def __init__(
        self,
        order: CreateRequest,
        target: PoolExecutor,
        caller: _Caller,
        progress: Progress,
        begun: Volume | None,
    ) -> None:
        self._order, self._target, self._pool = order, target, target.pool
        self._caller, self._progress = caller, progress
        self._volume = begun

    async def run(self) -> Volume:
        target, progress = self._target, self._progress
        progress.doing = f"Waiting to copy from {self._caller.node}"
        metrics.COPY_PROGRESS.labels(self._order.name).set_function(lambda: progress.share)
        try:
            if self._volume is None:
                origin = await asyncio.to_thread(self._describe)
                self._volume = await target.run(
                    lambda pool: pool.begin(self._order, origin, allocate=True)
                )
            async with target.copies, target.kept_open(progress):
                filled = await target.run_slowly(self._fill)
            return await target.run(lambda pool: pool.finish(self._record, filled))
        except Exception as error:
            # A broken link or a pause keeps what has come so far. Anything else spoils it.
            resumable = isinstance(error, MoorageError) and not isinstance(
                error, _StartOver | Invalid
            )
            if self._volume and not (resumable and self._volume.resume):
                await target.run(lambda pool: pool.give_up(self._record))
            if is_full(error):
                raise NoRoom(f"The storage under pool {target.spec.name} is full.") from error
            raise Busy(str(error)) if isinstance(error, _StartOver) else error from None
        finally:
            metrics.COPY_PROGRESS.remove(self._order.name)

    @property
    def _record(self) -> Volume:
        assert self._volume
        return self._volume

    def _describe(self) -> Volume:
        with self._caller.asking(self._order, None) as (_, offer):
            create.require_alike(f"a pool of {self._caller.node}", offer.tree, self._target)
            return self._origin(offer)

    def _origin(self, offer: Offer) -> Volume:
        """The source's record, under the name that we were asked for, though it may be a loan."""
        assert self._order.source
        return replace(offer.volume, id=str(self._order.source.handle))

    def _fill(self) -> Volume:
        backend, progress = self._pool.backend, self._progress
        self._pool.require_unfinished(self._record)
        if self._record.resume is None:
            if backend.zero_before_use:
                progress.begin("Zeroing the new volume", self._record.size)
                direct_io.zero(backend.contents(self._record), 0, self._record.size, progress)
            self._checkpoint(Resume())
        assert self._record.resume
        before = self._record.resume.mark
        offer, last = self._receive()
        self._read_back(last if backend.holds_directories else before)
        origin = self._origin(offer)
        volume = replace(sizing.inherit(self._record, origin), resume=None)
        # What follows changes the bytes, which a later try couldn't verify again.
        self._checkpoint(None)
        return clone.made_mountable(backend, origin, volume)

    def _receive(self) -> tuple[Offer, Mark]:
        backend, resume = self._pool.backend, self._record.resume
        assert resume
        with self._caller.asking(self._order, resume) as (link, offer):
            if resume.token not in ("", offer.token) or offer.volume.size > self._record.size:
                raise _StartOver(
                    f"The source on {self._caller.node} has changed, so the copy starts again."
                )
            self._checkpoint(replace(resume, token=offer.token))
            self._progress.begin(f"Copying from {self._caller.node}", offer.total, resume.mark.done)
            target, tree = backend.contents(self._record), backend.holds_directories
            with (
                writers.writing(target, offer.volume.size, resume.mark, tree=tree) as writer,
                ahead(self._caller.stream(link)) as stream,
            ):
                return offer, self._write(stream, writer, offer.token)

    def _write(self, stream: Iterator[Message | Data], writer: Writer, token: str) -> Mark:
        received, saved = metrics.COPIED_BYTES.labels("received"), time.monotonic()
        while not isinstance(piece := next(stream), End):
            if isinstance(piece, Entry | Leave):
                writer.write(piece)
            elif isinstance(piece, Data):
                writer.write(piece)
                received.inc(len(piece.content))
            elif isinstance(piece, Mark):
                self._progress(piece.done)
                if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    writer.sync()
                    self._checkpoint(Resume(token, piece))
                    saved = time.monotonic()
        if writer.contradicts(piece.last):
            raise _StartOver(_DAMAGED)
        writer.sync()
        self._checkpoint(Resume(token, piece.last))
        return piece.last

    def _read_back(self, wanted: Mark) -> None:
        """Up to the mark: all of a tree, and of an image what came before the last break."""
        backend, found = self._pool.backend, Mark()
        reader, path = stream.Reader(found), backend.contents(self._record)
        self._progress.begin(f"Verifying the copy from {self._caller.node}", wanted.done)
        tree = backend.holds_directories
        for piece in reader.tree(path) if tree else reader.image(path, wanted.offset):
            if isinstance(piece, Mark):
                self._progress((found := piece).done)
        if found != wanted:
            raise _StartOver(_DAMAGED)

    def _checkpoint(self, resume: Resume | None) -> None:
        self._volume = self._pool.save(replace(self._record, resume=resume))
