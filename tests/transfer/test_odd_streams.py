"""The copy stream's parser, writers and port, given what no agent would send."""

import asyncio
import contextlib
import errno
import io
import os
import socket
import stat
import struct
import tempfile
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from moorage.pools.record import Mark, Resume, Volume
from moorage.transfer import wire
from moorage.transfer.server import CopyServer
from moorage.transfer.stream import CHUNK_BYTES, Data, Reader
from moorage.transfer.tree import Entry, Leave
from moorage.transfer.wire import End, Hello, Link, Offer, Refusal, Request
from moorage.transfer.writers import writing
from moorage.util.aio import run_together
from moorage.util.errors import Invalid, MoorageError, OutOfRange, Unavailable
from moorage.util.quantity import MAX_BYTES, MiB

numbers = st.sampled_from([0, 0, 1, 4096, -1, -(2**63), 2**31, 2**32, MAX_BYTES, 2**63, 2**64 - 1])
marks = st.builds(Mark, numbers, numbers, numbers, numbers)
file_names = st.sampled_from([b"a", b"b", b"c", b"", b"..", b"../outside", b"a\0", b"x" * 5000])
kinds = st.sampled_from([stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO, 0, -1, 2**40])
entries = st.builds(
    Entry,
    name=st.sampled_from([b"a", b"b"]) | file_names,
    mode=kinds.map(lambda kind: kind | 0o700),
    uid=st.just(os.getuid()) | numbers,
    gid=st.just(os.getgid()) | numbers,
    size=numbers,
    device=numbers,
    points_to=file_names,
    same_as=st.just(()) | st.tuples(file_names) | st.tuples(file_names, file_names),
    attributes=st.just(()) | st.tuples(st.tuples(file_names, st.binary())),
    times=st.tuples(numbers, numbers),
)
data = st.builds(Data, numbers, st.sampled_from([b"", b"x", bytes(4096)]).map(memoryview))


def offer(size, filesystem, total):
    volume = Volume(id="v1:a:b", size=size, filesystem=filesystem, created=0)
    return ["Offer", volume, False, total, ""]


messages = st.one_of(
    entries,
    marks,
    st.builds(End, marks),
    st.builds(Request, st.text(), st.text(), st.builds(Resume, st.text(), marks)),
    st.builds(Refusal, st.text(), st.text().map(lambda text: text * 1000)),
    st.builds(offer, numbers, st.sampled_from([None, "xfs", "zfs"]), numbers),
).map(msgspec.msgpack.encode)


def frame(content):
    return struct.pack("<?QI", False, 0, len(content)) + content


def link_to(content):
    return Link(mock.Mock(recv_into=io.BytesIO(content).readinto, gettimeout=lambda: None))


@st.composite
def damaged(draw):
    content = bytearray(frame(draw(messages)))
    for _ in range(draw(st.integers(0, 2))):
        content[draw(st.integers(0, len(content) - 1))] = draw(st.integers(0, 255))
    return bytes(content)


@settings(max_examples=300)
@given(damaged() | st.binary().map(frame) | st.binary())
@example(frame(b"\x92\xa5Leave" + b"\x91" * 100_000))
@example(frame(b"\x93\xa5Hello\x01\xa1\xff"))
def test_any_bytes_are_a_message_within_its_limits_or_a_failed_link(content):
    try:
        message = link_to(content).receive()
    except (ConnectionError, MoorageError) as error:
        message = str(error)
    if isinstance(message, str):
        assert len(message) < 2000
    elif isinstance(message, Mark):
        assert all(0 <= field <= MAX_BYTES for field in msgspec.structs.astuple(message))
    elif isinstance(message, Offer):
        assert 0 <= message.volume.size <= MAX_BYTES
        assert message.volume.filesystem != "zfs"


def test_a_greeting_can_be_neither_large_nor_drawn_out(monkeypatch):
    large = frame(msgspec.msgpack.encode(Hello(1, "x" * wire.MAX_OPENING_BYTES)))
    with pytest.raises(ConnectionError, match="protocol"):
        link_to(large).expect(Hello)

    stream = io.BytesIO(frame(msgspec.msgpack.encode(Hello(1, "node"))))
    monkeypatch.setattr(wire, "time", mock.Mock(monotonic=stream.tell))  # a second for each byte
    slow = mock.Mock(recv_into=lambda buffer: stream.readinto(buffer[:1]), gettimeout=lambda: 5)
    with pytest.raises(TimeoutError):
        Link(slow).expect(Hello)


def test_a_file_whose_attributes_no_message_can_hold_is_refused_with_the_limit():
    with pytest.raises(OutOfRange, match="limit of 2Mi"):
        link_to(b"").send(Entry(b"a", 0, 0, 0, attributes=((b"user.a", bytes(CHUNK_BYTES)),)))


def test_a_file_from_any_year_can_be_sent():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as root:  # tmpfs keeps any time
        os.utime(root, (-(2**40), 2**40))
        first = next(Reader(Mark()).tree(Path(root)))
    assert link_to(frame(msgspec.msgpack.encode(first))).receive() == first


@settings(max_examples=300)
@given(st.lists(entries | data | st.just(Leave()), max_size=6))
def test_any_tree_is_written_or_refused_and_leaks_nothing(pieces):
    with tempfile.TemporaryDirectory() as directory:
        volume, outside = Path(directory, "volume"), Path(directory, "outside")
        volume.mkdir()
        outside.write_text("mine")
        before, descriptors = outside.stat(), os.listdir("/proc/self/fd")
        root = Entry(b".", stat.S_IFDIR | 0o700, os.getuid(), os.getgid())
        with writing(volume, 0, Mark(), tree=True) as writer, contextlib.suppress(Invalid, OSError):
            for piece in (root, *pieces, Leave()):
                writer.write(piece)
        assert outside.stat() == before
        assert sorted(Path(directory).iterdir()) == [outside, volume]
        assert set(os.listdir("/proc/self/fd")) <= set(descriptors)


@given(data)
def test_an_image_is_written_only_within_its_size(piece):
    with tempfile.NamedTemporaryFile() as image:
        with (
            writing(Path(image.name), MiB, Mark(), tree=False) as writer,
            contextlib.suppress(Invalid, OSError),
        ):
            writer.write(piece)
        assert os.stat(image.name).st_size <= MiB


def test_the_port_is_still_served_after_an_accept_fails():
    class Failing(socket.socket):
        failures = [errno.EMFILE]

        def accept(self):
            if self.failures:
                raise OSError(self.failures.pop(), "Too many open files")
            return super().accept()

    async def main():
        asked = asyncio.Event()

        async def find(node):
            asked.set()
            raise Unavailable(f"{node} is unknown.")

        server = CopyServer(*[mock.Mock()] * 4, mock.Mock(find=find), None)
        with Failing() as listener:
            listener.bind(("127.0.0.1", 0))
            listener.listen()
            with socket.create_connection(listener.getsockname()) as caller:
                Link(caller).send(Hello(1, "node"))
                await run_together(server.serve(listener), asked.wait())

    asyncio.run(main())
    assert not Failing.failures
