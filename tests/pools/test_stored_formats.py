"""Whatever is on a disk, reading it gives a usable record or a reason, and never a crash."""

import json
import struct
import zlib
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from moorage.backends.disk import disk_label
from moorage.driver.inventory_service import _describe_volume
from moorage.kube.timestamps import timestamp
from moorage.pools import record
from moorage.pools.record import Handle, Unreadable
from moorage.pools.registry import Registry
from moorage.pools.status import PoolStatus
from moorage.util.errors import WrongState
from moorage.util.quantity import MiB

SOUND = {"format": 1, "id": "v1:default:a", "size": MiB, "filesystem": "ext4", "created": 1}
FIELDS = st.sampled_from(record.Volume.__struct_fields__)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=300)
    | st.sampled_from([2**63, 2**64, -1, "ready", "v1:x:a", "\ud800", "../a"]),
    lambda inner: (
        st.lists(inner, max_size=5)
        | st.dictionaries(st.sampled_from(["namespace", "name", "token", "mark"]), inner)
    ),
    max_leaves=6,
)
RECORDS = st.dictionaries(FIELDS, VALUES, max_size=3).map(lambda changes: SOUND | changes)
NESTED = b'{"format":1,"x":' + b"[" * 20_000


def require_usable(volume):
    """All that the agent does with every record that it lists."""
    assert Handle.parse(volume.id).name == volume.name
    assert timestamp(_describe_volume(volume, PoolStatus()).created // 10**9)
    assert record.decode(record.encode(volume), record.Volume, "it") == volume.stamped()
    assert volume.charge >= 0


@given(RECORDS.map(lambda one: json.dumps(one).encode()) | st.binary(max_size=200))
@example(NESTED)
@example(b" " * (2 * MiB) + json.dumps(SOUND).encode())
def test_a_record_is_usable_or_is_left_alone_with_a_reason(content):
    entry = record.entry("a", MiB, content, "the file")
    if isinstance(entry, Unreadable):
        assert (entry.charge, entry.reason[:8]) == (MiB, "the file")
    else:
        require_usable(entry)


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """A file, in place of a device."""
    path = tmp_path_factory.mktemp("formats") / "disk"
    path.touch()
    return SimpleNamespace(path=path, size=4 * MiB, sector=512)


def write(disk, offset, content):
    with disk.path.open("r+b") as file:
        file.truncate(disk.size)
        file.seek(offset)
        file.write(content)


@given(
    RECORDS.map(lambda one: json.dumps({"format": 1, "pool": "p", "volume": one}).encode())
    | st.binary(max_size=100),
    st.none() | st.integers(0, 2**32 - 1),
)
@example(NESTED[:4000], None)
def test_a_disks_header_is_usable_or_is_refused(disk, content, length):
    sizes = struct.pack("<II", len(content) if length is None else length, zlib.crc32(content))
    write(disk, MiB, (b"MOORAGE\n" + sizes + content).ljust(4096, b"\0")[:4096])
    try:
        header = disk_label.read_header(disk, "it")
    except WrongState as error:
        assert str(error).startswith("The record on it")  # noqa: PT017
    else:
        require_usable(header.volume)


@given(st.lists(st.tuples(st.integers(440, 1300), st.binary(min_size=1, max_size=8)), max_size=3))
def test_a_damaged_partition_table_is_ours_as_it_was_or_not_ours(disk, changes):
    write(disk, 0, bytes(MiB))
    with disk.path.open("r+b") as file:
        disk_label.write(file.fileno(), disk, disk_label.Header(pool="p"))
    sound = disk_label.read(disk)
    for offset, content in changes:
        write(disk, offset, content)
    label = disk_label.read(disk)
    assert label is None or label.data == sound.data


@given(
    st.binary(max_size=100)
    | VALUES.map(lambda one: json.dumps({"format": 1, "pools": one}).encode())
)
@example(NESTED)
def test_a_damaged_registry_remembers_nothing(disk, content):
    path = disk.path.with_name("pools.json")
    path.write_bytes(content)
    assert Registry(path).holder("v1:default:a", besides=()) is None


def test_a_record_keeps_the_fields_of_the_first_release():
    stored = msgspec.json.decode(record.encode(msgspec.convert(SOUND, record.Volume)))
    first = "format id size filesystem claim created state contents delivered snapshot source"
    assert {*first.split(), "growing_to", "outgrown", "frozen", "wiped", "resume"} <= stored.keys()
    assert stored["format"] == 1


def entry_with(location=None, **fields):
    content = json.dumps(SOUND | fields | {"location": location}).encode()
    return record.entry("a", MiB, content, "It", location)


def test_only_a_record_that_needs_a_feature_has_a_format_that_the_first_release_refuses(disk):
    owned = entry_with(owner={"kind": "copy", "name": "b"})
    located = entry_with("elsewhere", format=2, requires=["location"])
    write(disk, 0, bytes(2 * MiB))
    for volume, expected in [(owned, (1, [])), (located, (2, ["location"]))]:
        with disk.path.open("r+b") as file:
            disk_label.write(file.fileno(), disk, disk_label.Header(pool="p", volume=volume))
        header = json.loads(disk.path.read_bytes()[MiB + 16 :].partition(b"\n")[0])
        for stored in (json.loads(record.encode(volume)), header):
            assert (stored["format"], stored["requires"]) == expected


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"format": 2, "requires": ["unheard-of"]}, "needs the feature 'unheard-of'"),
        ({"format": 1, "requires": ["unheard-of"]}, "needs the feature 'unheard-of'"),
        ({"format": 2}, "has format 2"),
        ({"format": 3, "requires": ["location"]}, "has format 3"),
    ],
)
def test_a_record_from_a_later_release_is_refused_by_name(fields, reason):
    refusal = entry_with(**fields).reason
    assert reason in refusal
    assert "Upgrade" in refusal


def test_a_record_is_not_taken_for_data_that_it_places_elsewhere():
    content = record.encode(entry_with("elsewhere"))
    assert "is of data at 'elsewhere'" in record.entry("a", MiB, content, "It").reason
    assert (record.name_at(content, "elsewhere"), record.name_at(content, "here")) == ("a", "")
