"""The two ends of a move, on real pools. One driver plays both nodes."""

import json
import os

import pytest

from moorage.host import loop
from moorage.host.block import Device
from moorage.util.quantity import MiB
from tests.support import disks, trees, workloads
from tests.support.copying_driver import CopyingDriver
from tests.support.driver import Code, file_pool, refused
from tests.support.moves import MoveOrder
from tests.support.rollbacks import RollbackOrder
from tests.support.waiting import until

pytestmark = pytest.mark.root

GUEST = {"marks": pytest.mark.guest}


@pytest.fixture
def node(both):
    both.delete_everything()
    yield both
    print(both.log.read_text()[-2000:])


def held(node, pool):
    found = node.pool(pool)
    return sorted(one.name for one in (*found.volumes, *found.snapshots))


def read_bytes(node):
    """All that the driver has read, from disks and from its own link."""
    with open(f"/proc/{node.process.pid}/io") as figures:
        return int(figures.readline().split()[1])


def stop_pod(volume):
    """Kubelet leaves it staged, as it does while a replacement pod wants it."""
    volume.unpublish()


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("default", "disks"),
        ("disks", "no-reflinks"),
        ("no-reflinks", "default"),
        ("subvolumes", "more-subvolumes"),
        pytest.param("thin", "thick", **GUEST),
        pytest.param("thick", "thin", **GUEST),
    ],
)
@pytest.mark.long_with("thin-thick")
def test_a_database_that_writes_throughout_loses_nothing(node, source, target):
    volume = node.create(32 * MiB, pool=source)
    path = volume.stage().publish()
    order = MoveOrder(node, node, volume, pool=target)
    with workloads.sqlite(path / "db") as writer:
        for _ in range(2):
            writer.wait_for(3)
            order.one_round()
        assert order.at_source("STOP") == "Fenced"
        with refused(Code.FAILED_PRECONDITION, "being moved"):
            volume.publish("replacement")
        writer.wait_for(3)
    stop_pod(volume)
    (copy,) = order.commit()
    with refused(Code.FAILED_PRECONDITION, "handed over"):
        volume.stage()

    with copy.mounted() as path:
        assert workloads.checked_transactions(path / "db") == writer.done
    assert order.at_target("ABANDON").state == "Used"
    assert order.at_source("CANCEL") == "Intact"
    assert order.at_source("REMOVE") == "Removed"
    node.wait_until_wiped()
    assert (held(node, source), held(node, target)) == ([], [copy.name])


@pytest.mark.parametrize(
    ("source", "target"), [("default", "no-reflinks"), pytest.param("thin", "default", **GUEST)]
)
def test_with_snapshots_the_last_pass_reads_only_what_changed(node, source, target):
    volume = node.create(48 * MiB, "block", pool=source)
    disks.write_durably(device := volume.stage().publish(), os.urandom(32 * MiB), "r+b")
    order = MoveOrder(node, node, volume, pool=target)
    order.one_round()
    disks.write_durably(device, bytes(MiB), "r+b", 3 * MiB)
    order.one_round()
    assert len(held(node, source)) <= 3
    disks.write_durably(device, b"last", "r+b", 40 * MiB)
    content = device.read_bytes()
    stop_pod(volume)
    before = read_bytes(node)
    (copy,) = order.commit()
    assert source == "thin" or read_bytes(node) - before < 2 * MiB  # lvm's own reads count too
    order.finish()
    with copy.mounted() as device:
        assert device.read_bytes() == content


def test_a_raw_volume_keeps_the_size_of_its_sectors(home):
    (image := home / "small.disk").write_bytes(bytes(19 * MiB))
    disk = {"name": "disk", "type": "disk", "devices": [str(loop.attach(image, 512))]}
    pools = [file_pool(disks.make_filesystem(home / "files", 512 * MiB)), disk]
    with CopyingDriver(home, pools).running() as node:
        (copy,) = MoveOrder(node, node, node.create(16 * MiB, "block", pool="disk")).run()
        assert Device.at(copy.stage().publish()).sector == 512
        node.wait_until_wiped()
        with refused(Code.RESOURCE_EXHAUSTED, "sectorSize of 4096"):
            MoveOrder(node, node, node.create(16 * MiB, "block"), pool="disk").one_round()


def test_a_directory_keeps_all_that_it_had_last(node):
    volume = node.create(64 * MiB, pool="subvolumes")
    trees.plant(path := volume.stage().publish())
    order = MoveOrder(node, node, volume, pool="more-subvolumes")
    order.one_round()
    (path / "deep").rename(path / "renamed")
    (path / "empty").unlink()
    os.removexattr(path / "hard", "user.note")
    described = trees.describe(path)
    stop_pod(volume)
    (copy,) = order.commit()
    order.finish()
    with copy.mounted() as path:
        assert trees.describe(path) == described


def test_a_blank_volume_is_formatted_as_its_class_asked(node):
    volume = node.create(16 * MiB, parameters={"pool": "default", "rootMode": "0750"})
    (copy,) = MoveOrder(node, node, volume, pool="no-reflinks").run()
    with copy.mounted() as path:
        assert path.stat().st_mode & 0o7777 == 0o750


def with_note(node, note=b"note", pool="default"):
    volume = node.create(16 * MiB, pool=pool)
    with volume.mounted() as path:
        disks.write_durably(path / "note", note)
    return volume


def note_of(volume):
    with volume.mounted() as path:
        return (path / "note").read_bytes()


@pytest.mark.parametrize("reached", ["copied", "stopped", "committed"])
def test_a_move_that_goes_back_leaves_nothing_and_is_never_replayed(node, reached):
    volumes = [with_note(node), with_note(node)]
    order = MoveOrder(node, node, *volumes, pool="no-reflinks")
    order.one_round()
    if reached != "copied":
        assert order.at_source("STOP") == "Stopped"
    if reached == "committed":
        copies = order.commit()
        assert order.at_source("CANCEL") == "Intact"
    else:
        assert order.at_source("CANCEL") == "Released"
    assert order.at_target("ABANDON").state == "Abandoned"
    assert order.at_source("RELEASE") == "Released"
    if reached == "committed":
        with refused(Code.NOT_FOUND):
            copies[0].stage()

    assert order.at_source("STOP") == "Released"
    assert order.at_source("REMOVE") == "Released"
    with refused(Code.ABORTED, "cancelled"):
        order.at_target("RECEIVE_LAST")
    assert list(map(note_of, volumes)) == [b"note", b"note"]
    node.wait_until_wiped()
    assert held(node, "default") == sorted(one.name for one in volumes)
    assert held(node, "no-reflinks") == []


def test_an_order_for_another_generation_is_refused(node):
    volume = with_note(node)
    stale, first = (MoveOrder(node, node, volume, pool="no-reflinks") for _ in range(2))
    first.at_source("SEND")
    with refused(Code.ABORTED, "in another move"):
        stale.at_source("SEND")
    first.at_source("CANCEL")
    with refused(Code.ALREADY_EXISTS, "generation 0", "at 1"):
        stale.at_source("SEND")


def test_without_its_order_nothing_that_may_be_the_only_copy_is_removed_or_mounted(node):
    volumes = [with_note(node), with_note(node)]
    order = MoveOrder(node, node, *volumes, pool="no-reflinks")
    order.one_round()
    order.commit()
    node.restart()
    node.wait_until_open()
    assert order.at_source("CANCEL", members=[]) == "Intact"
    assert order.at_target("DROP", members=[]).state == "Committed"

    order.at_source("UNFENCE", members=order.members[:1])
    assert order.at_source("CANCEL", members=[]) == "Intact"
    assert note_of(volumes[0]) == b"note"
    with refused(Code.FAILED_PRECONDITION, "moorage recover"):
        volumes[1].stage()
    order.at_target("KEEP")


def test_while_it_moves_it_is_neither_grown_nor_rolled_back_but_can_be_snapshotted(node):
    volume = with_note(node)
    order = MoveOrder(node, node, volume, pool="no-reflinks")
    order.one_round()
    snapshot = volume.snapshot()
    with refused(Code.ABORTED, "once it has been moved"):
        volume.grow(32 * MiB)
    with refused(Code.ALREADY_EXISTS, "being moved"):
        RollbackOrder(node, (volume, snapshot)).send()
    (copy,) = order.commit()
    with refused(Code.ABORTED, "once it has been moved"):
        copy.delete()
    order.finish()
    copy.grow(32 * MiB)
    assert note_of(node.create(16 * MiB, source=snapshot)) == b"note"


def test_a_group_of_snapshots_keeps_its_handles_and_still_restores(node):
    volumes = [with_note(node, b"one"), with_note(node, b"two")]
    group = node.group_snapshot(volumes)
    order = MoveOrder(node, node, *group.snapshots, pool="no-reflinks")
    order.one_round()
    order.commit()
    with refused(Code.ABORTED, "once it has been moved"):
        node.call("DeleteMember", volume_id=group.snapshots[0].snapshot_id)
    order.finish()
    assert held(node, "default") == sorted(one.name for one in volumes)
    found = node.call("GetVolumeGroupSnapshot", group_snapshot_id=group.group_snapshot_id)
    assert found.group_snapshot == group
    restored = (node.create(16 * MiB, source=one) for one in group.snapshots)
    assert sorted(map(note_of, restored)) == [b"one", b"two"]


def test_a_target_that_cant_hold_it_is_refused_before_any_copying(node):
    volumes = [node.create(16 * MiB), node.create(500 * MiB)]
    with refused(Code.RESOURCE_EXHAUSTED, "needs 500Mi"):
        (order := MoveOrder(node, node, *volumes, pool="disks")).one_round()
    assert held(node, "default") == sorted(one.name for one in volumes)  # so no pass began
    order.at_target("ABANDON")
    order.at_source("CANCEL")
    with refused(Code.INVALID_ARGUMENT, "holds directories"):
        MoveOrder(node, node, volumes[0], pool="subvolumes").one_round()


@pytest.mark.parametrize("room", [0, 1], ids=["full", "room-for-one-snapshot"])
def test_a_full_pool_can_be_moved_from_and_older_agents_keep_off_a_fenced_copy(home, room):
    disk = disks.make_filesystem(home / "disk", 512 * MiB)
    pools = [file_pool(disk / "a", size=f"{16 + 16 * room}Mi"), file_pool(disk / "b", "other")]
    with CopyingDriver(home, pools).running() as node:
        volume = with_note(node)
        order = MoveOrder(node, node, volume, pool="other")

        def stored(pool, name):
            record = json.loads((disk / pool / "records" / f"{name}.json").read_text())
            return record["format"], record["requires"]

        path = volume.stage().publish()
        for note in (b"first", b"second", b"last"):
            order.one_round()
            disks.write_durably(path / "note", note)
        assert stored("a", volume.name) == (1, [])
        stop_pod(volume)
        (copy,) = order.commit()
        assert stored("a", volume.name) == stored("b", copy.name) == (2, ["move"])
        order.finish()
        assert stored("b", copy.name) == (1, [])
        assert note_of(copy) == b"last"
        until(lambda: node.free() == (16 + 16 * room) * MiB)


def test_an_order_that_etcd_brings_back_undoes_nothing(node):
    volume = with_note(node)
    first = MoveOrder(node, node, volume, pool="no-reflinks")
    first.one_round()
    (copy,) = first.commit()
    assert note_of(copy) == b"note"
    later = MoveOrder(node, node, copy, pool="default")
    later.at_source("SEND")
    later.at_source("CANCEL")
    assert first.at_target("ABANDON").state == "Used"

    replanned = {"id": first.id, "members": first.members, "peer": "another-target"}
    for action in ("SEND", "RELEASE"):
        assert node.call("Move", action=action, **replanned).state == "Released"
    with refused(Code.FAILED_PRECONDITION, "handed over"):
        volume.stage()
    unserved = [first.members[0] | {"target_id": "v1:gone:pvc-1", "pool": "gone"}]
    with refused(Code.UNAVAILABLE, "doesn't serve"):
        first.at_target("ABANDON", members=unserved)
