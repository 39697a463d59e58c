"""The two ends of a standby, on real pools. One driver plays both nodes, unless one must die."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from moorage.host.block import Device
from moorage.util.quantity import KiB, MiB
from tests.support import disks, workloads
from tests.support.copying_driver import CopyingDriver
from tests.support.driver import Code, file_pool, refused
from tests.support.moves import MoveOrder
from tests.support.rollbacks import RollbackOrder
from tests.support.standbys import StandbyOrder
from tests.support.waiting import until

pytestmark = pytest.mark.root

POOLS = ["default", pytest.param("thin", marks=[pytest.mark.guest, pytest.mark.long])]


@pytest.fixture
def node(both):
    both.delete_everything()
    free = {pool.name: both.free(pool.name) for pool in both.report().pools}
    yield both
    print(both.log.read_text()[-2000:])
    for name in free:
        both.free(name)  # so that the report is fresh
    both.delete_everything()
    until(lambda: all(both.free(name) >= size - MiB for name, size in free.items()))


@pytest.fixture
def pair():
    """Two nodes, each with 128Mi."""
    with disks.scratch_directory() as home, contextlib.ExitStack() as stack:
        disk, nodes = disks.make_filesystem(home / "disk", 1024 * MiB), []
        for name in ("source", "target"):
            (home / name).mkdir()
            pool = file_pool(disk / name, size="128Mi")
            nodes.append(stack.enter_context(CopyingDriver(home / name, [pool]).running()))
        yield nodes
        for one in nodes:
            print(one.log.read_text()[-2000:])


def standby(node, *volumes, target=None, pool=None):
    order = StandbyOrder(node, target or node, *volumes, pool=pool).at_source("MARK")
    order.refresh()
    return order


def stored(node, name, suffix=".img"):
    (found,) = node.home.parent.glob(f"**/{name}{suffix}")
    return found


def sent(node):
    return node.metric('moorage_copy_bytes_total{direction="sent"}')


def raw(node, size=32 * MiB, pool=None):
    volume = node.create(size, "block", pool=pool)
    disks.write_durably(device := volume.stage().publish(), os.urandom(size // 2), "r+b")
    return volume, device


def contents(volume):
    with volume.mounted() as device:
        return device.read_bytes()


@pytest.mark.parametrize("pool", POOLS)
def test_volumes_in_use_are_of_one_instant_and_the_old_ones_are_fenced(node, pool):
    volumes = [node.create(16 * MiB, pool=pool) for _ in range(2)]
    with workloads.in_turn([one.stage().publish() / "turns" for one in volumes]) as writer:
        order = standby(node, *volumes, pool=pool)
        for _ in range(2):
            writer.wait_for(3)
            before = writer.done
            order.refresh()
    assert node.volume_ids() == sorted(one.id for one in volumes)
    assert node.snapshot_ids() == []
    with refused(Code.ALREADY_EXISTS, "still answers"):
        order.promote(force=False)

    copies = order.promote()
    assert [one.id for one in order.promote()] == [one.id for one in copies]
    assert workloads.checked_turns([one.stage().publish() / "turns" for one in copies]) >= before
    assert "no longer a standby" in order.attempt().message
    order.at_source("CHECK")
    with refused(Code.FAILED_PRECONDITION, "has failed over"):
        volumes[0].publish("second")
    order.at_source("REINSTATE")
    volumes[0].publish("second")


@pytest.mark.parametrize("pool", POOLS)
def test_only_changes_are_sent_through_a_resize_and_a_rollback(node, pool):
    volume, device = raw(node, pool=pool)
    order, snapshot = standby(node, volume, pool=pool), volume.snapshot()
    before, old = sent(node), device.read_bytes()
    disks.write_durably(device, os.urandom(64 * KiB), "r+b", MiB)
    disks.write_durably(device, bytes(64 * KiB), "r+b", 2 * MiB)
    order.refresh()
    assert sent(node) - before == 64 * KiB

    volume.grow(48 * MiB)
    order.refresh()
    volume.unpublish()
    RollbackOrder(node, (volume, snapshot)).send()
    order.refresh()
    assert sent(node) - before == 3 * 64 * KiB
    assert contents(*order.promote()) == old + bytes(16 * MiB)


@pytest.mark.parametrize(
    ("pool", "kind"),
    [
        ("default", "ext4"),
        ("default", "xfs"),
        pytest.param("thin", "ext4", marks=pytest.mark.guest),
    ],
)
def test_an_idle_volume_is_left_alone_and_its_standby_stays_young(node, pool, kind):
    volume = node.create(16 * MiB, kind, pool=pool)
    path = volume.stage().publish()
    order = standby(node, volume, pool=pool)
    (path / "cached").write_bytes(os.urandom(5 * MiB))  # which calls for a freeze
    device = Device.at(disks.findmnt("SOURCE", path))

    def is_left_alone():
        before = device.sectors_changed, sent(node), node.pool(pool).volumes
        first, second = order.refresh(), order.refresh()
        assert second.equal_at > first.equal_at
        assert before == (device.sectors_changed, sent(node), node.pool(pool).volumes)
        return True

    until(is_left_alone)
    (copy,) = order.promote()
    assert (copy.stage().publish() / "cached").read_bytes() == (path / "cached").read_bytes()


@pytest.mark.guest
@pytest.mark.long
def test_nearly_idle_volumes_are_not_read_while_one_of_them_is_suspended(node):
    """An agent that was killed during such a read could never end, and so never resume it."""
    volumes = [node.create(16 * MiB, "block", pool="thin") for _ in range(2)]
    paths = [one.stage().publish() for one in volumes]
    order = standby(node, *volumes, pool="thin")
    for path in paths:
        disks.write_durably(path, b"n" * 4 * KiB, "r+b")

    def reads():
        return sum(int(Device.at(path).attribute("stat").split()[0]) for path in paths)

    before = reads()
    order.refresh()
    assert reads() - before <= len(paths)  # one of each beforehand, to see that it is counted
    assert [contents(one)[:2] for one in order.promote()] == [b"nn"] * 2


def test_writes_that_no_counter_shows_are_not_taken_for_idleness(node):
    volume = node.create(16 * MiB, "block")
    order = standby(node, volume)
    with volume.mounted() as device:
        disks.write_durably(device, b"new", "r+b")
    order.refresh()
    assert stored(node, order.names[0]).read_bytes()[:3] == b"new"

    device = volume.stage().publish()
    setting = Path("/sys/block", Device.at(device).name, "queue/iostats")
    setting.write_text("0")
    try:
        order.refresh()
        disks.write_durably(device, b"newer", "r+b")
        order.refresh()
    finally:
        setting.write_text("1")
    assert contents(*order.promote())[:5] == b"newer"


def test_a_refresh_that_breaks_off_is_undone_in_all_of_its_copies(pair):
    source, target = pair
    small = source.create(16 * MiB)
    note = small.stage().publish() / "note"
    disks.write_durably(note, b"old")
    large, device = raw(source, 40 * MiB)
    order, old = standby(source, small, large, target=target), device.read_bytes()
    assert (source.free(), target.free()) == (16 * MiB, 72 * MiB)
    filler = target.create(64 * MiB)
    disks.write_durably(note, b"new")
    disks.write_durably(device, os.urandom(20 * MiB), "r+b")
    before = order.attempt()
    assert "The refresh needs" in before.message
    assert order.attempt().equal_at == before.equal_at
    until(lambda: target.free() == 8 * MiB)
    assert stored(target, order.names[1]).read_bytes() == old

    filler.delete()
    already = sent(source)
    disks.write_durably(device, b"later", "r+b", 30 * MiB)
    order.refresh()
    assert 20 * MiB < sent(source) - already < 21 * MiB, "The missed ranges were forgotten."
    assert stored(target, order.names[1]).read_bytes() == device.read_bytes()


def test_after_a_restart_hashes_find_what_the_standby_missed(pair):
    source, target = pair
    volume, device = raw(source)
    order = standby(source, volume, target=target)
    filler = target.create(target.free())
    disks.write_durably(device, os.urandom(64 * KiB), "r+b")
    assert order.attempt().message
    source.restart()
    filler.delete()
    order.refresh()
    assert sent(source) == 64 * KiB
    assert contents(*order.promote()) == device.read_bytes()


def test_a_node_that_returns_asks_before_it_mounts_and_a_silent_standby_does_not_stop_it(pair):
    source, target = pair
    volumes = [raw(source, 8 * MiB)[0] for _ in range(3)]
    told_by_standby, told_by_api, untold = (standby(source, one, target=target) for one in volumes)
    source.kill()
    for order in (told_by_standby, told_by_api, untold):
        order.promote(force=False)
    source.start().wait_until_open()
    with refused(Code.FAILED_PRECONDITION, "has failed over to target"):
        volumes[0].publish("new")
    assert json.loads(stored(source, volumes[0].name, ".json").read_text())["format"] == 2

    target.process.send_signal(signal.SIGSTOP)
    (source.home / f"{told_by_api.members[0]['order']}.promoted").touch()
    with refused(Code.FAILED_PRECONDITION, "has failed over"):
        volumes[1].publish("new")
    volumes[2].publish("new")
    target.process.send_signal(signal.SIGCONT)
    untold.at_source("CHECK")
    ends = {one.id: one.standby for one in source.pool().volumes}
    assert (ends[volumes[2].id].role, ends[volumes[2].id].unchecked) == ("superseded", True)


def test_a_standby_goes_only_on_the_word_of_a_healthy_source(pair):
    source, target = pair
    kept, deleted, lost = (source.create(8 * MiB, "block") for _ in range(3))
    orders = [standby(source, one, target=target) for one in (kept, deleted, lost)]
    assert not orders[0].retire(if_gone=True)
    successor = StandbyOrder(source, target, kept).at_source("MARK")
    assert "no order" in orders[0].attempt().message
    assert not orders[0].retire(), "It went before its successor was whole."
    successor.refresh()
    assert orders[0].retire()
    successor.turn_off()

    deleted.delete()
    with refused(Code.UNAVAILABLE, "can't say that it was deleted"):
        orders[1].retire()
    assert orders[1].retire(if_gone=True)
    until(lambda: source.free() == (128 - 3 * 8) * MiB)

    source.kill()
    pool = stored(source, lost.name).parents[1]
    pool.rename(pool.with_name("dead"))
    source.start()
    token = until(lambda: source.report().pools[0].forget_token)
    for _ in ("missing", "made anew"):
        with refused(Code.UNAVAILABLE):
            orders[2].retire(if_gone=True)
        source.call("Forget", pool="default", token=token)
        source.wait_until_open()
    assert [one.name for one in target.pool().standbys] == orders[2].names


def test_no_other_node_gets_the_data_and_a_standby_can_not_be_mounted(pair):
    source, target = pair
    volume = source.create(8 * MiB, "block")
    order = StandbyOrder(source, target, volume)
    assert "no order" in order.attempt().message
    source.call("Standby", action="MARK", peer="another", members=order.members)
    assert "no order" in order.attempt().message
    with refused(Code.NOT_FOUND, "no standby"):
        order.promote()
    order.at_source("MARK").refresh()
    with refused(Code.FAILED_PRECONDITION, "is a standby"):
        type(volume)(target, order.members[0]["copy_id"], volume.size, "block").stage()


def test_a_scrub_mends_what_has_rotted_and_a_lost_image_is_copied_again(node):
    volume, device = raw(node, 64 * MiB)
    order = standby(node, volume)
    image, before = stored(node, order.names[0]), node.metric("moorage_standby_mended_bytes_total")
    for offset in (MiB, 60 * MiB):
        disks.write_durably(image, b"rot", "r+b", offset)
    order.refresh()
    assert image.read_bytes() != device.read_bytes()
    until(lambda: order.refresh(scrub_seconds=1) and image.read_bytes() == device.read_bytes())
    assert node.metric("moorage_standby_mended_bytes_total") - before == 128 * KiB

    image.unlink()
    until(lambda: node.pool().standbys[0].without_data)
    order.refresh()
    assert contents(*order.promote()) == device.read_bytes()


@pytest.mark.parametrize("pool", POOLS)
def test_a_move_starts_from_the_standby_which_then_follows_the_new_copy(node, pool):
    volume, device = raw(node, pool=pool)
    order = standby(node, volume, pool=pool)
    disks.write_durably(device, os.urandom(64 * KiB), "r+b")
    before, wanted = sent(node), device.read_bytes()
    volume.unpublish()
    (moved,) = MoveOrder(node, node, volume, pool=pool).run()
    assert sent(node) - before == 64 * KiB
    assert contents(moved) == wanted

    order.members[0]["source_id"] = moved.id
    order.refresh()
    assert sent(node) - before == 2 * 64 * KiB
    assert contents(*order.promote()) == wanted


def test_in_a_snapshot_space_its_snapshot_costs_what_it_holds_and_goes_first(pair):
    source, target = pair
    volume, device = raw(source, 64 * MiB)
    pool = file_pool(stored(source, volume.name).parents[1], size="128Mi", snapshotSpace="16Mi")
    source.write_pools([pool])
    source.restart()
    until(lambda: source.free() == 48 * MiB)
    order = standby(source, volume, target=target)
    assert source.free() == 48 * MiB
    disks.write_durably(device, os.urandom(24 * MiB), "r+b")
    until(lambda: not list(stored(source, volume.name).parents[1].glob("*/copy-*")))
    order.refresh()
    assert contents(*order.promote()) == device.read_bytes()
