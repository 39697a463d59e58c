"""The decisions about standbys that need no disk and no cluster."""

import itertools
import time
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from moorage.api import policies, standbys
from moorage.controller.caches import StoredStandby
from moorage.controller.standbys import failover, grouping
from moorage.kube.core import OUT_OF_SERVICE, Node, Pod
from moorage.kube.node_storage import Orphan, StandbyEnd
from moorage.kube.standbys import StandbyOrder, is_newer, order_of
from moorage.kube.storage import Claim, PersistentVolume
from moorage.kube.timestamps import timestamp
from moorage.pools import standby_rules as rules
from moorage.pools.record import Owner, Standby, Volume, decode, encode
from moorage.util.errors import Conflict, Invalid, WrongState
from moorage.volumes.standbys.instants import bounded, coarser


def record(name="a", **fields):
    fields = {"size": 100, "filesystem": None, "created": 0, "state": "ready", **fields}
    return Volume(id=f"v1:default:{name}", **fields)


def copy(instant="", name="a", **fields):
    return record(name, standby=Standby("o", "copy", "n", "pv", instant=instant), **fields)


def order(*together):
    places = {"source": "old", "node": "new", "handle": "v1:default:a"}
    return StandbyOrder(format=1, id="0" * 16, seconds=10, together=together, **places)


def volume(name, text="", node="old"):
    metadata = {"name": name, "annotations": {standbys.ORDER: text}}
    metadata["labels"] = {"moorage.dev/node": node}
    spec = {"csi": {"driver": "csi.moorage.dev", "volumeHandle": f"v1:default:{name}"}}
    return msgspec.convert({"metadata": metadata, "spec": spec}, PersistentVolume)


def claim(name):
    return msgspec.convert({"metadata": {"name": name}, "spec": {}}, Claim)


@pytest.mark.parametrize(
    ("text", "seconds"),
    {"off": 0, "False": 0, " '30S'\n": 30, "1m30s": 90, "5 min": 300, "1.5h": 5400}.items(),
)
def test_an_interval_is_read_as_people_write_it(text, seconds):
    assert policies.standby_seconds({policies.STANDBY: text}, {policies.STANDBY: "1h"}) == seconds


@pytest.mark.parametrize(
    "text", ["", "on", "30", "9s", "25h", "500ms", "-30s", "30s\x1b", "1s" * 99]
)
def test_any_other_interval_is_refused_with_the_fix(text):
    with pytest.raises(Invalid, match="like 30s or 5m") as caught:
        policies.standby_seconds({policies.STANDBY: text})
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("text", ["off", "{", "[" * 9999, '{"format":1}', '{"format":2,"id":7}'])
def test_an_order_that_can_not_be_read_is_none_and_a_newer_one_is_known(text):
    assert order_of(volume("a", text)) is None
    assert is_newer(volume("a", text)) == (":2" in text)


def test_the_first_release_refuses_either_end_and_takes_a_promoted_copy():
    for end in (copy("i"), rules.marked(record(), "o", "n", "pv")):
        assert decode(encode(end), Volume, "").requires == ("standby",)
    assert decode(encode(rules.promoted(copy("i"))), Volume, "").format == 1


def test_a_source_keeps_its_last_whole_standby_however_often_that_is_replaced():
    source = record()
    for number in "123":
        source = rules.marked(source, number, f"node-{number}", "pv")
    assert rules.places(source) == {"1": "node-1", "3": "node-3"}
    assert rules.places(rules.marked(source, "1", "node-1", "pv")) == {"1": "node-1"}


def test_a_copy_never_follows_an_older_source_or_another_of_the_same_age():
    held = copy("i", source="v1:default:b", generation=4)
    rules.require_follows(held, record("b", generation=4))
    rules.require_follows(held, record("c", generation=5))
    for older in (record("b", generation=3), record("c", generation=4)):
        with pytest.raises(Conflict):
            rules.require_follows(held, older)


@pytest.mark.parametrize("instants", list(itertools.product(["old", "", "new"], repeat=2)))
def test_a_refresh_counts_only_once_every_copy_has_it(instants):
    copies = [copy(instant, name) for instant, name in zip(instants, "ab", strict=True)]
    undo = replace(rules.changed(copy("old"), members=2), owner=Owner(rules.UNDO, "new"))
    assert bool(rules.finished(copies, [undo])) == (instants == ("new", "new"))
    if instants not in (("old", "old"), ("new", "new")):
        with pytest.raises(Conflict):
            rules.require_promotable(copies)


def test_a_source_s_snapshots_are_charged_once_and_an_undo_what_was_overwritten():
    ours = {"snapshot": True, "owner": Owner(rules.SNAPSHOT, "i"), "source": "a"}
    undo = replace(rules.changed(copy(), overwritten=30), owner=Owner(rules.UNDO, "i"))
    assert rules.rebate([record(), record(**ours), record(**ours | {"source": "b"})]) == 0
    assert rules.rebate([record(**ours), record(**ours, size=150), undo]) == 100 + 70


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(1, 10**4))), st.integers(1, 8))
def test_too_many_ranges_are_joined_and_none_is_lost(pieces, limit):
    ranges = sorted((start, start + length) for start, length in pieces)
    numbers = bounded(ranges, limit)
    kept = list(zip(numbers[::2], numbers[1::2], strict=True))
    assert len(kept) <= limit
    assert list(numbers) == sorted(numbers)
    assert all(any(low <= start and end <= high for low, high in kept) for start, end in ranges)


def test_claims_share_a_standby_through_their_pods_and_keep_it_without_them():
    def pod(*claims):
        volumes = [{"name": one, "persistentVolumeClaim": {"claimName": one}} for one in claims]
        return msgspec.convert({"metadata": {}, "spec": {"volumes": volumes}}, Pod)

    volumes = [volume(name) for name in "abc"] + [volume("d", node="far")]
    volumes += [volume(name, order("e", "f").encode()) for name in "ef"]
    members = [grouping.Wanted(one, claim(one.name), 10) for one in volumes]

    def grouped(*pods):
        return [
            "".join(one.volume.name for one in group) for group in grouping.groups(members, pods)
        ]

    assert grouped(pod("a", "b"), pod("b", "c", "d", "other")) == ["abc", "d", "ef"]
    assert grouped(pod("e"), pod("f")) == list("abcdef")


@pytest.mark.parametrize(
    ("ready", "tainted", "behind", "kind", "refusal"),
    [
        ("Unknown", True, 100, "auto", ""),
        ("Unknown", True, 120, "auto", "the limit is 110 s"),
        ("Unknown", True, 9999, "manual", ""),
        ("Unknown", False, 0, "manual", "may only be cut off"),
        ("Unknown", False, 0, "forced", ""),
    ],
)
def test_who_may_fail_over(monkeypatch, ready, tainted, behind, kind, refusal):
    """The node has been down for an hour, which is not held against its standby."""
    down = time.time() - 3600
    condition = {"type": "Ready", "status": ready, "lastTransitionTime": timestamp(down)}
    taints = [{"key": OUT_OF_SERVICE, "effect": "NoExecute"}] * tainted
    old = {"metadata": {"name": "old"}, "spec": {"taints": taints}}
    old = msgspec.convert(old | {"status": {"conditions": [condition]}}, Node)
    nodes = {"old": old, "new": msgspec.convert({"metadata": {"name": "new"}}, Node)}
    caches = SimpleNamespace(nodes=SimpleNamespace(named=nodes.get), node_of=lambda _: old)
    fields = {"equal_at": timestamp(down - behind), "stored": Orphan("v1:default:b", 1, "")}
    end = StandbyEnd(name="b", order="0" * 16, role="copy", peer="old", **fields)
    stored = StoredStandby("new", SimpleNamespace(name="default"), end)
    group = [failover.Protected(claim("a"), volume("a"), order("a"), stored)]
    monkeypatch.setattr(failover, "protected", lambda *_: group)
    if refusal:
        with pytest.raises(WrongState, match=refusal):
            failover.plan(caches, "", ["a"], kind)
    else:
        assert failover.plan(caches, "", ["a"], kind).target == "new"


def test_close_ranges_are_sent_as_one_but_never_with_much_that_is_unchanged():
    def sent(*pages):
        ranges = bounded((8192 * page, 8192 * (page + 1)) for page in pages)
        return [(start // 8192, end // 8192) for start, end in coarser(ranges)]

    assert sent(0, 1, 2, 4, 5, 50) == [(0, 6), (50, 51)]
    assert sent(0, 2, 4) == [(0, 1), (2, 3), (4, 5)]
    assert sent() == []
