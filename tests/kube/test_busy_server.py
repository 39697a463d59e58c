"""What the client and the informer ask of a server that is slow, refuses them or is behind."""

import asyncio
import gzip
import json
import tracemalloc
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from moorage.kube import client, http, informer
from moorage.kube.client import EVERYTHING, ApiError
from moorage.kube.core import Lease, Node
from moorage.kube.election import Election, LeaseTiming
from moorage.kube.informer import Informer
from moorage.kube.objects import Key
from moorage.util.aio import forever, run_together
from moorage.util.quantity import MiB
from tests.kube.test_http import CLOSE, OK, node, page, reply, talk
from tests.support.objects import make

BUSY = reply({"code": 429}, 429, b"Retry-After: 0\r\n")
ABSENT = reply({"code": 404}, 404)
BEHIND = reply({"code": 504, "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}}, 504)
OUTAGE = [b"", CLOSE]


def failed_watch(code):
    return reply(json.dumps({"type": "ERROR", "object": {"code": code}}).encode() + b"\n")


def compressed(content):
    return reply(gzip.compress(content), headers=b"Content-Encoding: gzip\r\n")


async def silence(reader, writer):
    await reader.read()
    return b""


def queries(requests):
    return [dict(parse_qsl(urlsplit(head.split()[1]).query)) for _, head in requests]


def summary(requests):
    """Each request as its verb and the version that it named."""
    return [
        f"{'watch' if 'watch' in query else 'list'} {query.get('resourceVersion', 'now')}"
        for query in queries(requests)
    ]


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that informers choose, which are then not taken."""
    chosen, pause = [], informer._Backoff.pause
    monkeypatch.setattr(
        informer._Backoff, "pause", lambda *given: chosen.append(pause(*given)) or 0
    )
    monkeypatch.setattr(informer, "_MIN_WATCH_SECONDS", 0)
    return chosen


def follow(*replies, optional=False):
    """An informer's requests up to the one after these replies, and the names that it then has."""
    done, names = asyncio.Event(), []

    async def last(reader, writer):
        done.set()
        return await silence(reader, writer)

    async def story(kube):
        nodes = Informer(kube, Node, optional=optional)
        await run_together(nodes.run(), done.wait())
        names.extend(one.name for one in nodes)

    return talk([*replies, last], story), names


@pytest.mark.parametrize("refusal", [BUSY, failed_watch(429)], ids=["status", "event"])
def test_a_watch_that_gets_429_is_tried_again_ever_later_with_no_list(pauses, refusal):
    requests, names = follow(reply(page("a", version="7")), *[refusal] * 8)
    assert summary(requests) == ["list now", *["watch 7"] * 9]
    assert names == ["a"]
    assert 0.8 <= pauses[0] <= 1.6
    assert pauses[:6] == sorted(pauses[:6])
    assert all(30 <= pause <= 60 for pause in pauses[6:])


def test_a_watch_waits_as_long_as_the_server_asks(pauses, monkeypatch):
    slept, sleep = [], asyncio.sleep

    async def skip_seven(seconds):
        slept.append(seconds)
        await sleep(0 if seconds == 7 else seconds)

    monkeypatch.setattr(asyncio, "sleep", skip_seven)
    follow(reply(page()), reply({}, 429, b"Retry-After: 7\r\n"))
    assert 7 in slept


def test_a_list_that_succeeds_does_not_end_the_back_off(pauses):
    follow(*[reply(page()), reply({}, 500)] * 7)
    assert pauses[-1] >= 30


def test_a_server_that_is_down_is_tried_every_few_seconds(pauses):
    follow(*OUTAGE * 8)
    assert len(pauses) == 8
    assert max(pauses) <= 5


def test_a_missing_crd_is_looked_for_ever_less_often_and_found(pauses):
    _, names = follow(*[ABSENT] * 20, reply(page("a")), optional=True)
    assert names == ["a"]
    assert 4 <= pauses[0] <= 8
    assert all(30 <= pause <= 60 for pause in pauses[12:])


@pytest.mark.parametrize("end", [[failed_watch(410)], OUTAGE], ids=["too old", "outage"])
def test_a_later_list_asks_the_watch_cache_for_nothing_older_than_was_seen(pauses, end):
    requests, names = follow(reply(page("a", version="7")), *end, reply(page("b", version="9")))
    assert summary(requests) == ["list now", "watch 7", "list 7", "watch 9"]
    assert queries(requests)[2] == {"resourceVersion": "7", "resourceVersionMatch": "NotOlderThan"}
    assert names == ["b"]


def test_only_a_consistent_read_takes_a_cache_back_to_a_restored_etcd(pauses):
    first, restored = reply(page("a", version="7")), reply(page("b", version="3"))
    requests, names = follow(first, *OUTAGE, BEHIND, restored)
    assert summary(requests) == ["list now", "watch 7", "list 7", "list now", "watch 3"]
    assert names == ["b"]


def test_etcd_that_was_restored_during_a_pause_is_noticed(pauses, monkeypatch):
    async def accept(reader, writer):
        accepted.set()
        return await silence(reader, writer)

    async def until_accepted(seconds):
        await (accepted.wait() if seconds == informer._ACCEPTED_SECONDS else sleep(seconds))
        accepted.clear()

    accepted, sleep = asyncio.Event(), asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", until_accepted)
    first, restored = reply(page("a", version="7")), reply(page("b", version="3"))
    requests, names = follow(first, BUSY, accept, restored, BEHIND, restored)
    assert summary(requests)[2:] == ["watch 7", "list now", "list 7", "list now", "watch 3"]
    assert queries(requests)[3] == {"limit": "1"}
    assert names == ["b"]


def test_reads_that_guard_a_deletion_name_no_version():
    async def story(kube):
        nodes = Informer(kube, Node)
        await nodes.fill()
        await nodes.fill()
        await kube.list(Node)
        await kube.get(Node, Key("", "a"))

    requests = talk([reply(page("a"))] * 3 + [reply(node("a"))], story)
    assert queries(requests) == [{"limit": "500"}] * 3 + [{}]


@pytest.mark.parametrize("expected", [1, 501])
def test_a_large_cache_is_listed_again_in_pages(expected, monkeypatch):
    monkeypatch.setattr(http, "MAX_BODY_BYTES", 1000)
    too_large = [reply(page(*"a" * 100))] if expected == 1 else []

    async def story(kube):
        found, _ = await kube.relist(Node, EVERYTHING, "7", expected)
        assert [one.name for one in found] == ["a", "b"]

    pages = [reply(page("a", **{"continue": "more"})), reply(page("b"))]
    *_, first, second = queries(talk([*too_large, *pages], story))
    assert (first["limit"], first["resourceVersion"]) == ("500", "7")
    assert second == {"limit": "500", "continue": "more"}


def test_a_list_and_a_watch_may_wait_longer_than_the_servers_own_limit(monkeypatch):
    waits, receive = [], http.Response.receive
    monkeypatch.setattr(
        http.Response, "receive", lambda self, wait: waits.append(wait) or receive(self, wait)
    )

    async def story(kube):
        await kube.get(Node, Key("", "a"))
        await kube.list(Node)
        assert [change async for change in kube.watch(Node, EVERYTHING, "1", 1)] == []

    talk([reply(node("a")), reply(page()), reply(b"")], story)
    assert waits == [15, 120, 120]


def test_a_list_is_compressed():
    async def story(kube):
        assert [one.name for one in (await kube.list(Node))[0]] == ["a"]

    ((_, head),) = talk([compressed(json.dumps(page("a")).encode())], story)
    assert "Accept-Encoding: gzip\r\n" in head


@pytest.mark.parametrize("body", [b"plain", gzip.compress(b"{}")[:-4]], ids=["plain", "cut"])
def test_broken_gzip_is_no_answer(body):
    async def story(kube):
        with pytest.raises(ApiError, match="didn't answer"):
            await kube.list(Node)

    talk([reply(body, headers=b"Content-Encoding: gzip\r\n")], story)


def test_an_answer_is_inflated_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(http, "MAX_BODY_BYTES", MiB)

    async def story(kube):
        tracemalloc.start()
        try:
            assert [one.name for one in (await kube.list(Node))[0]] == ["a"]
            assert tracemalloc.get_traced_memory()[1] < 4 * MiB
        finally:
            tracemalloc.stop()

    requests = talk([compressed(b" " * 16 * MiB), reply(page("a"))], story)
    assert [query["limit"] for query in queries(requests)] == ["500", "62"]


def test_a_lease_waits_neither_for_a_connection_nor_for_the_throttle(monkeypatch):
    monkeypatch.setattr(http, "_MAX_CONNECTIONS", 1)
    taken = asyncio.Event()

    async def hold(reader, writer):
        taken.set()
        return await silence(reader, writer)

    async def story(kube):
        async def renew():
            await taken.wait()
            assert (await kube.patch(make(Lease), {})).name == "lease"

        await run_together(kube.read("/holds"), kube.read("/waits"), renew())

    throttle = SimpleNamespace(take=iter([0, 0, 3600]).__next__)
    requests = talk([hold, reply(node("lease")), OK], story, throttle=throttle)
    assert [head.split()[0] for _, head in requests] == ["GET", "PATCH"]


def test_a_leader_outlasts_one_renewal_that_hangs():
    class Leases:
        patches = 0

        async def get(self, kind, key):
            return make(Lease, spec={"holderIdentity": "me"})

        async def patch(self, lease, change):
            self.patches += 1
            if self.patches == 2:
                await forever()
            if self.patches == 3 and change["spec"]["holderIdentity"]:
                renewed.set()
            return lease

    renewed, timing = asyncio.Event(), LeaseTiming(renew_deadline=4, retry_period=0.01)
    asyncio.run(Election(Leases(), Key("a", "b"), "me", timing).run(renewed.wait))
    assert renewed.is_set()


def test_a_request_that_gets_429_is_tried_only_so_often():
    async def story(kube):
        with pytest.raises(ApiError) as caught:
            await kube.list(Node)
        assert caught.value.code == 429

    assert len(talk([BUSY] * 9, story)) == client._MAX_THROTTLED_TRIES
