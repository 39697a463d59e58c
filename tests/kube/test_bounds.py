"""The limits on what is read from the API, and what happens past them."""

import asyncio
import json
import math
from fractions import Fraction

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from moorage.api import names
from moorage.cli import printing
from moorage.kube import admission, client, decoding, http
from moorage.kube.admission import Admission, Member, Need, RemoteSource
from moorage.kube.client import ApiError
from moorage.kube.core import Node
from moorage.kube.informer import Informer
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.sources import MAX_HANDLE
from moorage.kube.storage import Claim
from moorage.util.aio import KeyedRateLimiter, forever, run_together
from moorage.util.quantity import MAX_BYTES, PiB, bytes_in, exact_size, parse_size
from moorage.util.text import MAX_MESSAGE, shorten
from tests.kube.test_http import CLOSE, node, page, reply, talk
from tests.kube.test_queue import drive
from tests.support import odd
from tests.support.objects import make


@pytest.mark.parametrize(
    ("quantity", "size"),
    [
        *((one, 1) for one in ("100m", "0.5", "1n", "1e-999999", "1e-" + "9" * 30)),
        *((one, MAX_BYTES) for one in ("1e19", "8Ei", "1e999999", "1e" + "9" * 30, "9" * 9000)),
        *((one, 0) for one in ("0", "0e999999", "-1", "", "NaN", "1 Gi")),
        ("1E", 10**18),
        ("1E3", 1000),
        ("1.5Ki", 1536),
    ],
    ids=lambda value: str(value)[:20],
)
def test_any_quantity_is_a_size_that_csi_can_carry(quantity, size):
    assert bytes_in(quantity) == size


SCALES = {unit: 1024**power for power, unit in enumerate(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])}
SCALES |= {unit: Fraction(1000) ** power for power, unit in enumerate([*"num", "", *"kMGTPE"], -3)}
units = st.sampled_from(list(SCALES.items()))
exponents = st.integers(-99, 99).map(lambda power: (f"e{power}", Fraction(10) ** power))


@given(st.integers(0, 10**30 - 1), st.none() | st.text("0123456789", max_size=9), units | exponents)
def test_a_size_is_exact_and_reads_back_as_it_was_written(whole, decimals, suffix):
    number, (unit, scale) = f"{whole}" if decimals is None else f"{whole}.{decimals}", suffix
    quantity = number + unit
    assert parse_size(quantity) == math.ceil(Fraction(number) * scale)
    size = bytes_in(quantity)
    assert size == min(parse_size(quantity), MAX_BYTES)
    assert bytes_in(exact_size(size)) == size


def annotated(text):
    return make(Claim, metadata={"annotations": {names.ADMISSION: text}}, spec={})


@pytest.mark.parametrize("text", odd.ADMISSIONS, ids=lambda text: text[:20])
def test_junk_is_no_admission(text):
    assert admission.of(annotated(text)) is None
    assert admission.refuse_newer(annotated(text)) is None


def test_the_largest_admission_that_the_controller_writes_is_read_and_cached_whole():
    others = tuple(Member(f"{number:0253}", f"{number:036}") for number in range(63))
    source = RemoteSource("n" * 253, "\0" * MAX_HANDLE, snapshot=True)
    largest = Admission(1, "uid-it", "n" * 253, Need("p" * 63, PiB, "btrfs"), others, source)
    metadata = {"namespace": "a", "annotations": {names.ADMISSION: largest.encode()}}
    content = msgspec.json.encode(make(Claim, metadata=metadata, spec={}))
    assert admission.of(decoding.decode_trimmed(Claim, msgspec.Raw(content))) == largest


def test_a_tenants_large_object_is_cached_small_with_what_moorage_reads():
    notes = {f"a.moorage.dev/{number}": "x" * 1000 for number in range(200)}
    notes |= {names.SELECTED_NODE: "node-1", names.NUDGE: "x" * 50_000}
    labels = dict.fromkeys(map(str, range(50_000)), "") | {names.NODE_LABEL: "node-1"}
    metadata = {"namespace": "a", "annotations": notes, "labels": labels}
    spec = {"dataSource": {"kind": "k" * 100_000, "name": "n" * 100_000}}
    content = msgspec.json.encode(make(Claim, metadata=metadata, spec=spec))

    cached = decoding.decode_trimmed(Claim, msgspec.Raw(content))

    assert len(msgspec.json.encode(cached)) < 40_000
    assert cached.selected_node == cached.labels[names.NODE_LABEL] == "node-1"
    assert decoding.is_cut(cached.annotations[names.NUDGE])


@given(st.text(alphabet='[]{}"\\a,'))
def test_a_field_nested_too_deeply_hides_nothing_beside_it(text):
    quoted = json.dumps(text)
    deep = f"[{quoted}," * 9000 + "0" + "]" * 9000
    content = f'{{"metadata":{{"name":{quoted},"managedFields":{deep},"uid":{quoted}}}}}'
    found = decoding.decode(Node, content.encode())
    assert (found.name, found.uid) == (text, text)


def test_a_deep_object_stops_neither_a_list_nor_a_watch():
    deep = f'{{"metadata":{{"name":"deep","managedFields":[{odd.nested(9000)}]}}}}'
    listed = json.dumps(page("plain")).replace('"items": [', f'"items": [{deep},')

    async def story(kube):
        assert [one.name for one in (await kube.list(Node))[0]] == ["deep", "plain"]
        changes = kube.watch(Node, client.EVERYTHING, "1", 1)
        assert [found.name async for _, _, found in changes] == ["deep"]

    talk([reply(listed.encode()), reply(f'{{"type":"ADDED","object":{deep}}}\n'.encode())], story)


def test_a_page_that_is_too_large_is_asked_for_in_smaller_ones(monkeypatch):
    monkeypatch.setattr(http, "MAX_BODY_BYTES", 1000)

    async def story(kube):
        assert [one.name for one in (await kube.list(Node))[0]] == ["a"]

    requests = talk([reply(page(*"a" * 100)), reply(page("a"))], story)
    assert ["limit=500" in head for _, head in requests] == [True, False]


@pytest.mark.parametrize("name", ["", "..", "a/b", "a\0b", "x" * 254])
def test_a_name_that_no_object_can_have_is_not_asked_for(name):
    async def story(kube):
        assert await kube.get(Node, Key("", name)) is None

    assert talk([reply(node("a"))], story) == []


def test_one_object_is_patched_only_so_often_and_others_still_are(monkeypatch):
    monkeypatch.setattr(client, "MAX_PATCHES_A_SECOND", 1e-6)

    async def story(kube):
        for _ in range(client.MAX_PATCH_BURST):
            await kube.patch(make(Node, "busy"), {})
        with pytest.raises(ApiError, match="too often"):
            await kube.patch(make(Node, "busy"), {})
        await kube.patch(make(Node, "other"), {})

    requests = talk([reply(node("a"))] * (client.MAX_PATCH_BURST + 2), story)
    assert len(requests) == client.MAX_PATCH_BURST + 1


@pytest.mark.parametrize(
    ("details", "code"),
    [({}, 409), ({"causes": [{"reason": "FieldValueInvalid", "field": "metadata.labels"}]}, 422)],
)
@pytest.mark.parametrize("message", ["It is invalid.", "It was rejected."])
def test_a_failed_patch_test_is_told_from_an_invalid_value_by_its_causes(details, code, message):
    async def story(kube):
        with pytest.raises(ApiError) as caught:
            await kube.annotate(make(Node), {"key": "value"}, {})
        assert caught.value.code == code

    talk([reply({"reason": "Invalid", "message": message, "details": details}, 422)], story)


def test_a_keys_burst_comes_back_and_the_key_is_then_forgotten(monkeypatch):
    clock, limiter = [0], KeyedRateLimiter(rate=1, burst=2)
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    assert [limiter.take("a") for _ in range(3)] == [True, True, False]
    clock[0] = 1
    assert [limiter.take("a") for _ in range(2)] == [True, False]
    clock[0] = 10
    assert limiter.take("b")
    assert list(limiter._full_at) == ["b"]


FRAGMENTS = [
    *(b"HTTP/1.1 200 OK\r\n", b"HTTP/1.1 100 X\r\n", b"HTTP/1.1 101 X\r\n", b"HTTP/1.1 000 X\r\n"),
    *(b"HTTP/1.1 500 X\r\n", b"Content-Length: 2\r\n", b"Content-Length: -1\r\n", b"\r\n"),
    *(b"Content-Length: " + b"9" * 30 + b"\r\n", b"Transfer-Encoding: chunked\r\n", b"0\r\n\r\n"),
    *(b"Connection: upgrade\r\nUpgrade: x\r\n", b"ffffffffffffffffff\r\n", b"2\r\n{}\r\n", b"{}"),
    *(b"X: " + b"x" * 100_000, b"[" * 5000, b'{"message":"\xff"}', b'{"metadata":{"name":"\xff"}}'),
]


@settings(max_examples=50)
@given(st.sampled_from(FRAGMENTS[:5]), st.lists(st.sampled_from(FRAGMENTS) | st.binary()))
@example(reply(b"{}"), [reply(b"{}")])
@example(reply(b'{"x":' + b"[" * 5000, 500), [])
def test_any_answer_is_an_object_or_an_api_error(start, rest):
    outcomes = []

    async def story(kube):
        outcomes.extend(await asyncio.gather(kube.get(Node, Key("", "a")), return_exceptions=True))

    talk([b"".join([start, *rest]), CLOSE], story)
    assert isinstance(outcomes[0], Node | ApiError | None), outcomes


class Scripted:
    async def list(self, kind, selector):
        return [make(Node, "odd"), make(Node, "listed")], "1"

    async def watch(self, *_):
        for change, name in (("DELETED", "odd"), ("ADDED", "odd"), ("ADDED", "watched")):
            yield change, "2", make(Node, name)
        await forever()


def test_a_handler_that_fails_on_one_object_still_gets_the_others():
    seen, done = set(), asyncio.Event()

    def checked(found):
        if found.name == "odd":
            raise RecursionError
        return found.name

    async def main():
        informer = Informer(Scripted(), Node)
        await informer.fill()
        index = informer.index(lambda found: [checked(found)])
        informer.on_object(lambda found: seen.add(checked(found)))
        informer.on_object(lambda found: checked(found) == "watched" and done.set())
        await run_together(informer.run(), done.wait())
        assert len(index["listed"] + index["watched"]) == 2

    asyncio.run(main())
    assert seen == {"listed", "watched"}


def test_a_key_whose_partition_is_unknown_is_reconciled_and_partitions_are_not_kept():
    passes = asyncio.Queue()

    async def reconcile(key):
        passes.put_nowait(key)

    async def story():
        for key in range(100):
            queue.add(key)
        assert [await passes.get() for _ in range(100)] == list(range(100))
        while queue._partitions._locks:
            await asyncio.sleep(0)

    queue = WorkQueue("test", reconcile, partition_of=lambda key: 1 / key)
    drive(queue, story)


@given(st.text(), st.integers(0, 3000))
def test_a_message_is_one_short_line_that_keeps_its_fix(text, repeats):
    message = shorten(f"Cause {text * repeats}. Fix.")
    assert len(message) <= MAX_MESSAGE
    assert message.isprintable()
    assert message.startswith("Cause")
    assert message.endswith("Fix.")


def test_a_bar_keeps_its_width_when_more_is_used_than_there_is():
    assert len(printing.bar(10**6, 1).plain.split()[0]) == 20
