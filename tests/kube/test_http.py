"""The API client's own HTTP, against a server that says exactly what a test tells it to."""

import asyncio
import contextlib
import json

import pytest

from moorage.kube import credentials, http
from moorage.kube.client import ApiError, Kube
from moorage.kube.core import Node
from moorage.kube.kubeconfig import Cluster, Context, User
from moorage.kube.objects import Key

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CLOSE = None


def reply(body, status=200, headers=b""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return b"HTTP/1.1 %d X\r\n%sContent-Length: %d\r\n\r\n%s" % (status, headers, len(body), body)


def node(name):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": "1"}}


def page(*names, version="1", **metadata):
    return {"metadata": {"resourceVersion": version, **metadata}, "items": list(map(node, names))}


def talk(replies, story, user=(), throttle=None):
    """Returns each request's head, with the number of the connection that it came on.

    A reply is its bytes, or a coroutine function that is given the connection and returns them.
    """
    replies, requests, connections = list(replies), [], []

    async def serve(reader, writer):
        connections.append(writer)
        number = len(connections)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            while replies and replies[0] is not CLOSE:
                requests.append((number, (await reader.readuntil(b"\r\n\r\n")).decode()))
                reply = replies.pop(0)
                writer.write(await reply(reader, writer) if callable(reply) else reply)
                await writer.drain()
            del replies[:1]

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/prefix"
            kube = Kube(Context(Cluster(url), User(**dict(user)), "default"), throttle=throttle)
            await asyncio.wait_for(story(kube), 30)
            await kube.close()

    asyncio.run(main())
    return requests


def test_a_connection_is_kept_until_a_reply_ends_it():
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n"
    unmeasured = b"HTTP/1.0 200 OK\r\n\r\nok"

    async def story(kube):
        assert [await kube.read("/path") for _ in range(4)] == [b"ok"] * 4

    requests = talk([OK, chunked, unmeasured, CLOSE, OK], story)
    assert [number for number, _ in requests] == [1, 1, 1, 2]
    assert requests[0][1].startswith("GET /prefix/path HTTP/1.1\r\n")


def test_connections_that_were_idle_too_long_are_given_up(monkeypatch):
    async def story(kube):
        await asyncio.gather(kube.read("/path"), kube.read("/path"))
        monkeypatch.setattr(http, "_IDLE_SECONDS", -1)
        await kube.read("/path")

    assert sorted(number for number, _ in talk([OK] * 3, story)) == [1, 2, 3]


@pytest.mark.parametrize("reply", [b"", OK[:-1], b"SSH-2.0\r\n"])
def test_half_an_answer_is_no_answer(reply):
    async def story(kube):
        with pytest.raises(ApiError, match="didn't answer") as caught:
            await kube.read("/path")
        assert caught.value.code == 0
        assert await kube.read("/path") == b"ok"

    talk([reply, CLOSE, OK], story)


def test_a_rotated_token_is_read_again_when_the_old_one_is_refused(tmp_path):
    token, refusal = tmp_path / "token", b"HTTP/1.1 401 No\r\nContent-Length: 2\r\n\r\nno"
    token.write_text("old")

    async def story(kube):
        await kube.read("/")
        token.write_text("new")
        assert [await kube.read("/"), await kube.read("/")] == [b"ok", b"ok"]
        with pytest.raises(ApiError, match="no"):
            await kube.read("/")

    requests = talk([OK, refusal, OK, OK, refusal, refusal], story, {"token_file": str(token)})
    used = [head.partition("Bearer ")[2][:3] for _, head in requests]
    assert used == ["old", "old", "new", "new", "new", "new"]


def test_a_rotated_token_is_read_before_it_is_refused_and_a_lost_one_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_TOKEN_FILE_SECONDS", 0)
    token = tmp_path / "token"

    async def story(kube):
        for text in ("old", "new", ""):
            token.write_text(f"{text}\n")
            await kube.read("/")
        token.unlink()
        await kube.read("/")

    requests = talk([OK] * 4, story, {"token_file": str(token)})
    assert [head.partition("Bearer ")[2][:3] for _, head in requests] == ["old", *["new"] * 3]


def test_a_name_stays_inside_the_path():
    async def story(kube):
        assert await kube.get(Node, Key("", "a b\r\nEvil: é")) is None

    ((_, head),) = talk([b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n"], story)
    assert head.startswith("GET /prefix/api/v1/nodes/a%20b%0D%0AEvil:%20%C3%A9 HTTP/1.1\r\n")
