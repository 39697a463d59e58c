"""Encrypted volumes, in the guest, which has dm-crypt."""

import contextlib
import os
from concurrent import futures
from pathlib import Path

import pytest

from moorage.util.quantity import MiB
from tests.support import disks, workloads
from tests.support.disks import write_durably
from tests.support.driver import PASSPHRASE, Code, refused
from tests.support.moves import MoveOrder
from tests.support.rollbacks import RollbackOrder
from tests.support.standbys import StandbyOrder

pytestmark = [pytest.mark.guest, pytest.mark.timeout(900)]

MARKER = b"written by the tenant. "
LUKS_MAGIC = b"LUKS\xba\xbe"
SIZE = 16 * MiB


def on(*pools):
    return pytest.mark.parametrize("pool", pools)


def mappings():
    names = (path.read_text().strip() for path in Path("/sys/block").glob("dm-*/dm/name"))
    return [name for name in names if name.startswith("moorage_crypt-")]


def write(volume, note):
    with volume.mounted() as path:
        write_durably(path / "note", note)


def read(volume):
    with volume.mounted() as path:
        return (path / "note").read_bytes()


def holders_of(node, text):
    """The images of the pools' disks, and the log, if they have the text."""
    os.sync()
    found = []
    for path in (*node.home.glob("*.disk"), node.log):
        with path.open("rb") as file:
            at = 0
            while (at := _next_data(file, at)) is not None:
                end = file.seek(at, os.SEEK_HOLE)
                if text in os.pread(file.fileno(), end - at, at):
                    found.append(path.name)
                    break
                at = end
    return found


def _next_data(file, at):
    try:
        return file.seek(at, os.SEEK_DATA)
    except OSError:
        return None


@on("reflinks", "disks", "thick", "thin")
@pytest.mark.long_with("disks", "thick", "thin")
def test_only_its_passphrase_opens_it_and_nothing_of_its_tenants_is_on_the_disk(node, pool):
    free, size = node.free(), 32 * MiB if pool == "disks" else SIZE
    volume, marker = node.create_encrypted(size), MARKER + pool.encode()
    assert (volume.size, (free - node.free()) // MiB) == (size, size // MiB + 16)
    with volume.mounted() as path:
        write_durably(path / "note", marker * 1000)
        assert disks.device_size(Path(disks.findmnt("SOURCE", path))) == size
    assert mappings() == []
    assert holders_of(node, marker) == holders_of(node, PASSPHRASE.encode()) == []

    for secrets, words in (
        ({}, "kubelet sent no passphrase"),
        ({"a": "b", "c": "d"}, "needs the key passphrase"),
        ({"passphrase": "wrong"}, "doesn't open"),
    ):
        node.secrets = secrets
        with refused(Code.FAILED_PRECONDITION, words):
            volume.stage()
    assert not disks.mounts_under(volume.directory)
    node.secrets = {"key": f"{PASSPHRASE}\r\n"}
    assert read(volume) == marker * 1000


@on("reflinks")
@pytest.mark.long
def test_the_search_for_a_marker_finds_a_plain_volumes(node):
    write(volume := node.create(SIZE), marker := MARKER + b"plain")
    assert holders_of(node, marker) == ["xfs.disk"]
    with node.recording() as sent:
        node.copy_from(node, volume, SIZE, volume.kind)
    assert marker in sent


def derivations():
    found = 0
    for path in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            found += path.read_text() == "cryptsetup\n"
    return found


@on("reflinks")
@pytest.mark.long
def test_fifty_open_at_once_with_the_memory_of_two(node):
    first = node.create_encrypted(4 * MiB, "block").stage()
    write_durably(first.publish(), MARKER, "r+b")
    first.unpublish()
    first.unstage()
    volumes = [node.create_encrypted(first.size, "block", source=first) for _ in range(50)]
    with futures.ThreadPoolExecutor(len(volumes)) as threads:
        staging, most = [threads.submit(one.stage, timeout=600) for one in volumes], 0
        while futures.wait(staging, timeout=0.5).not_done:
            most = max(most, derivations())
    assert [one.result() for one in staging] == volumes
    assert (len(mappings()), most) == (50, 2)
    assert volumes[-1].publish().read_bytes().startswith(MARKER)


@on("reflinks", "thick", "thin")
@pytest.mark.long
def test_a_snapshot_is_of_the_frozen_filesystem_and_is_restored_beside_its_source(node):
    volume = node.create_encrypted(SIZE, "xfs" if node.default_pool == "reflinks" else "ext4")
    with volume.mounted() as path:
        (path / "note").write_bytes(b"only in the page cache")  # nothing but a freeze writes it out
        snapshot = volume.snapshot()
        assert snapshot.size_bytes == volume.size
        assert not disks.is_frozen(path)
        with refused(Code.INVALID_ARGUMENT, "source is encrypted", "class is not encrypted"):
            node.create(volume.size, volume.kind, source=snapshot)
        restored = node.create_encrypted(volume.size + 32 * MiB, volume.kind, source=snapshot)
        with restored.mounted() as copy:
            assert (copy / "note").read_bytes() == b"only in the page cache"
            assert disks.filesystem_size(copy) > disks.filesystem_size(path) + 16 * MiB
    with refused(Code.INVALID_ARGUMENT, "source is not encrypted"):
        node.create_encrypted(SIZE, source=node.create(SIZE))


@on("reflinks", "thin")
@pytest.mark.long
def test_a_group_snapshot_is_of_one_instant(node):
    volumes = [node.create_encrypted(SIZE).stage() for _ in range(2)]
    with workloads.in_turn([one.publish() / "turn" for one in volumes]) as writer:
        written = writer.wait_for(3)
        taken = {one.source_volume_id: one for one in node.group_snapshot(volumes).snapshots}
    copies = [node.create_encrypted(SIZE, source=taken[one.id]).stage() for one in volumes]
    assert workloads.checked_turns([one.publish() / "turn" for one in copies]) >= written


@on("reflinks", "thin")
@pytest.mark.long
def test_it_grows_in_use_and_is_rolled_back(node):
    volume = node.create_encrypted(SIZE)
    path = volume.stage().publish()
    write_durably(path / "note", b"old")
    snapshot = volume.snapshot()
    write_durably(path / "note", b"new")
    assert volume.grow(3 * SIZE).capacity_bytes == 3 * SIZE
    volume.grow_on_node()
    assert disks.filesystem_size(path) > 2 * SIZE
    volume.unpublish()
    RollbackOrder(node, (volume, snapshot)).send()
    path = volume.publish()  # kubelet never unstaged it
    assert (path / "note").read_bytes() == b"old"
    assert disks.filesystem_size(path) > 2 * SIZE


@on("thick")
@pytest.mark.long
def test_a_raw_volume_and_its_read_only_view_grow(node):
    volume = node.create_encrypted(4 * MiB, "block").stage()
    device, view = volume.publish(), volume.publish("reader", readonly=True)
    write_durably(device, marker := MARKER + b"raw", "r+b")
    volume.grow(12 * MiB)
    volume.grow_on_node()
    assert disks.device_size(device) == disks.device_size(view) == 12 * MiB
    assert view.read_bytes().startswith(marker)
    assert holders_of(node, marker) == []
    volume.unpublish("reader")
    volume.unpublish()
    disks.run("umount", *disks.mounts_under(volume.staging))  # as an unstage that was killed did
    volume.unstage()
    assert mappings() == []
    assert volume.stage().publish().read_bytes().startswith(marker)


@on("reflinks", "thin")
@pytest.mark.long
def test_it_is_copied_moved_and_failed_over_with_no_passphrase(node, pool):
    volume, marker = node.create_encrypted(SIZE), MARKER + b"copied" + pool.encode()
    write(volume, first := marker + b" at first")
    other = "thin" if pool == "reflinks" else "reflinks"
    with node.recording() as cloning:
        clone = node.copy_from(node, volume, SIZE, volume.kind, other, encrypted="true")
    assert read(clone) == first
    with refused(Code.INVALID_ARGUMENT, "source is encrypted"):
        node.copy_from(node, volume, SIZE, volume.kind, other)

    order = MoveOrder(node, node, volume.stage(), pool=other)
    with node.recording() as moving:
        order.one_round()
        write_durably(volume.staging / "note", marker)
        (moved,) = order.commit()
    order.finish()
    assert (moved.size, mappings()) == (SIZE, [])

    standby = StandbyOrder(node, node, moved.stage()).at_source("MARK")
    with node.recording() as refreshing:
        standby.refresh()
        (moved.staging / "later").write_bytes(marker * 2)  # not synced
        standby.refresh()
    moved.unstage()
    (promoted,) = standby.promote()
    for sent in (cloning, moving, refreshing):
        assert LUKS_MAGIC in sent
        assert marker not in sent
        assert PASSPHRASE.encode() not in sent
    assert holders_of(node, marker) == []
    with promoted.mounted() as path:
        assert [(path / one).read_bytes() for one in ("note", "later")] == [marker, marker * 2]


@on("reflinks")
@pytest.mark.long
def test_a_new_pod_changes_the_passphrase_and_an_old_snapshot_keeps_the_old_one(node):
    volume = node.create_encrypted(SIZE)
    write_durably(volume.stage().publish() / "note", b"kept")
    snapshot = volume.snapshot()
    node.secrets = {"passphrase": "new", "previousPassphrase": "mistyped"}
    with refused(Code.FAILED_PRECONDITION, "doesn't open"):
        volume.publish("next")
    changing = node.secrets = {"passphrase": "new -- $(x) é", "previousPassphrase": PASSPHRASE}
    volume.publish("next")
    volume.unpublish("next")
    volume.unpublish()
    volume.unstage()

    node.secrets = {"passphrase": PASSPHRASE}
    with refused(Code.FAILED_PRECONDITION, "doesn't open"):
        volume.stage()
    node.secrets = {"passphrase": changing["passphrase"]}
    assert read(volume) == b"kept"
    restored = node.create_encrypted(SIZE, source=snapshot)
    with refused(Code.FAILED_PRECONDITION, "the one that its source had", "previousPassphrase"):
        restored.stage()
    node.secrets = changing
    assert read(restored) == b"kept"
