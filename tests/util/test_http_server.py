"""The daemons' HTTP server, on loopback, on the event loop that they use."""

import asyncio
import contextlib
import http.client
import json
import os
import resource
import socket
import threading

import pytest
import uvloop
from hypothesis import example, given
from hypothesis import strategies as st

from moorage.controller.placement.extender import MAX_NODES, Extender
from moorage.util import http_server
from moorage.util.aio import run_together
from moorage.util.quantity import MiB
from tests.support.waiting import until


class Server:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.address = spare.getsockname()
        self.failures, self.holding = [], threading.Event()
        self.loop, self.stop, self.release = (
            uvloop.new_event_loop(),
            asyncio.Event(),
            asyncio.Event(),
        )
        self.loop.set_exception_handler(lambda _, context: self.failures.append(context))

    def run(self):
        async def hold(body):
            self.holding.set()
            await self.release.wait()
            return http_server.Reply(200, b"%d" % len(body))

        routes = {
            "GET /healthz": http_server.probe(lambda: None),
            "POST /hold": hold,
            **Extender("spread").routes(),
        }
        self.loop.run_until_complete(
            run_together(http_server.serve(self.address, routes), self.stop.wait())
        )

    def connect(self, source="127.0.0.1"):
        return socket.create_connection(self.address, 30, (source, 0))

    def ask(self, method="GET", path="/healthz", body=None):
        with contextlib.closing(http.client.HTTPConnection(*self.address, timeout=30)) as client:
            client.request(method, path, body)
            answer = client.getresponse()
            return answer.status, answer.read()

    def is_up(self):
        with contextlib.suppress(ConnectionError):
            return self.ask() == (200, b"ok\n")


@pytest.fixture(scope="module")
def server():
    server = Server()
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        until(server.is_up)
        yield server
    finally:
        server.loop.call_soon_threadsafe(server.stop.set)
        thread.join()
    assert not server.failures


def status_of(connection):
    with connection.makefile("rb") as stream:
        return int(stream.readline().split()[1])


CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("line", "rest", "status"),
    [
        (b"GET /healthz", b"Content-Length: 1\r\n\r\n", 413),
        (b"GET /healthz", CHUNKED + b"1\r\nx", 413),
        (b"GET /healthz", b"Content-Length: 0\r\n\r\n", 200),
        (b"POST /healthz", b"Content-Length: 99\r\n\r\n", 404),
        (b"POST /filter", b"Content-Length: %d\r\n\r\n" % (http_server.MAX_BODY_BYTES + 1), 413),
        (b"GET /healthz", b"X: " + b"x" * 2 * http_server.MAX_HEAD_BYTES, 431),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_request_is_refused_without_waiting_for_its_end(server, line, rest, status):
    with server.connect() as connection:
        connection.sendall(line + b" HTTP/1.1\r\nHost: x\r\n" + rest)
        assert status_of(connection) == status


def test_a_client_that_sends_all_before_it_reads_gets_the_refusal(server):
    assert server.ask(body=bytes(16 * MiB))[0] == 413


def test_bodies_are_limited_together_and_small_ones_always_pass(server, monkeypatch):
    monkeypatch.setattr(http_server, "MAX_BODY_BYTES", 4 * MiB)
    small = json.dumps({"Pod": {"metadata": {}, "spec": {}}, "NodeNames": ["a"]}).encode()
    assert server.ask("POST", "/filter", iter([bytes(MiB)] * 5))[0] == 413
    with server.connect() as first:
        first.sendall(b"POST /hold HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % (4 * MiB))
        first.sendall(bytes(4 * MiB))
        assert server.holding.wait(30)
        assert server.ask("POST", "/hold", bytes(MiB))[0] == 503
        assert server.ask("POST", "/filter", small)[0] == 200
        server.loop.call_soon_threadsafe(server.release.set)
        assert status_of(first) == 200
    assert server.ask("POST", "/hold", bytes(4 * MiB)) == (200, b"%d" % (4 * MiB))


def test_idle_connections_give_way_to_a_probe_and_to_other_peers(server):
    with contextlib.ExitStack() as stack:
        other = stack.enter_context(server.connect("127.0.0.2"))
        idle = []
        for _ in range(2 * http_server.MAX_CONNECTIONS):
            idle.append(stack.enter_context(server.connect()))
            assert server.is_up()
        assert all(connection.recv(1) == b"" for connection in idle[: http_server.MAX_CONNECTIONS])
        other.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
        assert status_of(other) == 200


def test_it_serves_again_after_running_out_of_descriptors(server):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with socket.socket() as client, contextlib.ExitStack() as stack:
        client.settimeout(30)
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        highest = max(map(int, os.listdir("/proc/self/fd")))
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 1, limits[1]))
        with contextlib.suppress(OSError):
            while True:
                stack.callback(os.close, os.dup(client.fileno()))
        client.connect(server.address)
        client.shutdown(socket.SHUT_WR)
        with contextlib.suppress(ConnectionError):
            assert client.recv(1) == b""
    until(server.is_up)


FRAGMENTS = [
    *(b"GET /healthz HTTP/1.1\r\nHost: x\r\n", b"POST /filter HTTP/1.1\r\nHost: x\r\n"),
    *(b"HEAD /healthz HTTP/1.1\r\nHost: x\r\n", b"CONNECT x HTTP/1.1\r\nHost: x\r\n"),
    *(b"GET /healthz HTTP/1.0\r\n", b"GET /healthz HTTP/1.1\r\nHost: x\r\nUpgrade: x\r\n"),
    *(b"\r\n", CHUNKED, b"Content-Length: 2\r\n", b"Content-Length: -1\r\n", b"{}", b"0\r\n\r\n"),
    *(b"Content-Length: " + b"9" * 5000 + b"\r\n", b"Content-Length: 2, 2\r\n", b"2\r\n{}\r\n"),
    *(b"f" * 19 + b"\r\n", b"Expect: 100-continue\r\n", b"Transfer-Encoding: gzip\r\n"),
]


@given(st.sampled_from(FRAGMENTS[:6]), st.lists(st.sampled_from(FRAGMENTS) | st.binary()))
@example(FRAGMENTS[0], [FRAGMENTS[12], b"\r\n"])
@example(FRAGMENTS[0], [FRAGMENTS[13], b"\r\n"])
@example(FRAGMENTS[2], [b"\r\n"])
def test_any_bytes_leave_it_serving(server, start, rest):
    with server.connect() as connection, contextlib.suppress(ConnectionError):
        connection.sendall(b"".join([start, *rest]))
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as stream:
            assert b"HTTP/1.1 500" not in stream.read()
    assert server.is_up()
    assert not server.failures


POD = b'"Pod":{"metadata":{},"spec":{}}'


@pytest.mark.parametrize(
    "body",
    [
        b'{"x":' + b"[" * 20_000,
        b'{"Pod":{"metadata":{"name":"\xff"},"spec":{}}}',
        b'{"Pod":{"metadata":{},"spec":{"tolerations":[%s{}]}}}' % (b"{}," * 2 * MiB),
        b'{%s,"NodeNames":[%s"a"]}' % (POD, b'"a",' * MAX_NODES),
        b'{%s,"Nodes":{"items":[0]}}' % POD,
        b'{%s,"Nodes":{"items":[{"metadata":0}]}}' % POD,
        b'{%s,"Nodes":{"items":[%s{}]}}' % (POD, b'{"metadata":{}},' * 30_000),
    ],
    ids=lambda body: str(body[30:60]),
)
def test_the_extender_refuses_what_no_scheduler_sends(server, body):
    assert server.ask("POST", "/filter", body)[0] == 400


def test_the_extender_takes_the_whole_nodes_of_the_largest_cluster(server):
    nodes = [{"metadata": {"name": f"n{number}"}, "status": "x" * 2000} for number in range(5000)]
    body = b'{%s,"NodeNames":null,"Nodes":{"items":%s}}' % (POD, json.dumps(nodes).encode())
    status, answer = server.ask("POST", "/filter", body)
    assert (status, json.loads(answer)["Nodes"]["items"]) == (200, nodes)
