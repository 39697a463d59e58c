"""A pass makes any earlier copy equal to its source, and sends only what differs."""

import itertools
import os
import random
import shutil

import pytest

from moorage.transfer import changes, mirror
from moorage.transfer.changes import BLOCK_BYTES, ChangeReader, Hashes, OtherCopy, Zeros
from moorage.transfer.changes import hash_contents as hashes_of
from moorage.transfer.copy import Contents, StartOver
from moorage.transfer.stream import CHUNK_BYTES, Data
from moorage.util.errors import Invalid
from moorage.util.quantity import KiB, MiB
from tests.support import trees

SIZE = 8 * MiB


def apply(pieces, target, size=SIZE):
    """Returns the bytes of data that were sent."""
    sent = []

    def counted():
        for change in pieces:
            sent.append(len(change.content) if isinstance(change, Data) else 0)
            yield change

    contents = Contents(target, size, target.is_dir())
    mirror.apply(counted(), contents, lambda done: None, lambda offset: None)
    return sum(sent)


def by_hashes(source, target, start=0):
    batches = hashes_of(target, SIZE, start, tree=target.is_dir())
    other, reader = OtherCopy(lambda: next(batches)), ChangeReader()
    if source.is_dir():
        return apply(reader.tree(source, other, live=False), target)
    return apply(reader.image(source, SIZE, start, other), target)


def scribble(path, chance, size=SIZE):
    with path.open("r+b") as file:
        for _ in range(chance.randrange(8)):
            offset = chance.randrange(size + 1)
            length = min(size - offset, chance.choice([1, 5000, BLOCK_BYTES, CHUNK_BYTES + 1]))
            file.seek(offset)
            file.write(chance.choice([bytes(length), chance.randbytes(length)]))


@pytest.fixture
def images(tmp_path):
    for name in ("source", "target"):
        (tmp_path / name).touch()
        os.truncate(tmp_path / name, SIZE)
    return tmp_path / "source", tmp_path / "target"


@pytest.mark.parametrize("seed", range(12))
def test_hashes_mend_any_image(images, seed):
    chance = random.Random(seed)
    for image in images:
        scribble(image, chance)
    by_hashes(*images)
    assert images[1].read_bytes() == images[0].read_bytes()
    assert by_hashes(*images) == 0


def test_only_the_blocks_that_differ_are_sent_from_the_offset_on(images):
    source, target = images
    source.write_bytes(os.urandom(SIZE))
    shutil.copy(source, target)
    with source.open("r+b") as file:
        for offset in (5, 5 * MiB):
            os.pwrite(file.fileno(), b"changed", offset)
    assert by_hashes(source, target, start=4 * MiB) == BLOCK_BYTES
    assert by_hashes(source, target) == BLOCK_BYTES
    assert target.read_bytes() == source.read_bytes()


def test_a_range_that_became_zeros_is_cleared_and_the_rest_is_left(images):
    source, target = images
    target.write_bytes(b"x" * SIZE)
    pieces = ChangeReader().ranges(source, SIZE, 0, [(MiB + 1, 4 * MiB), (SIZE - 1, 2 * SIZE)])
    assert apply(pieces, target) == 0
    wanted = b"x" * MiB + bytes(3 * MiB) + b"x" * (4 * MiB - 4 * KiB) + bytes(4 * KiB)
    assert target.read_bytes() == wanted


def test_data_that_was_garbled_on_the_way_or_on_the_disk_is_found(images, monkeypatch):
    source, target = images
    source.write_bytes(os.urandom(SIZE))

    def whole():
        return ChangeReader().image(source, SIZE, 0, OtherCopy(lambda: Hashes([])))

    with pytest.raises(StartOver):
        apply(itertools.islice(whole(), 1, None), target)
    target.write_bytes(bytes(SIZE))
    monkeypatch.setattr(mirror, "write_within", lambda *_: None)
    with pytest.raises(StartOver):
        apply(whole(), target)


@pytest.mark.parametrize("zeros", [Zeros(-1, 5), Zeros(SIZE, 1), Zeros(0, SIZE), Zeros(0, -1)])
def test_zeros_outside_the_target_are_refused(images, zeros):
    with pytest.raises(Invalid):
        apply([zeros], images[1])


def rearrange(root, chance):
    """Among so few names, each becomes every kind of thing in turn."""
    for _ in range(chance.randrange(1, 25)):
        directories = [root, *(one for one in root.rglob("*") if is_directory(one))]
        files = sorted(one for one in root.rglob("*") if one.is_file() and not one.is_symlink())
        path = chance.choice(sorted(directories)) / chance.choice("abcd")
        action = chance.choice(["file", "directory", "soft", "hard", "remove", "edit", "mark"])
        if action in ("edit", "mark") and files:
            size = chance.choice([0, 9, BLOCK_BYTES + 1, CHUNK_BYTES + 7])
            os.truncate(file := chance.choice(files), size)
            scribble(file, chance, size)
            if action == "mark":
                os.setxattr(file, f"user.{chance.choice('xy')}", b"1")
            elif names := os.listxattr(file):
                os.removexattr(file, names[0])
            continue
        shutil.rmtree(path) if is_directory(path) else path.unlink(missing_ok=True)
        if action == "file":
            path.write_bytes(chance.randbytes(chance.choice([0, 100, 3 * BLOCK_BYTES])))
        elif action == "directory":
            path.mkdir()
        elif action == "soft":
            path.symlink_to("nowhere")
        elif action == "hard" and (left := [one for one in files if one.is_file()]):
            os.link(chance.choice(left), path)


def is_directory(path):
    return path.is_dir() and not path.is_symlink()


@pytest.mark.parametrize("seed", range(30))
def test_hashes_mend_any_tree(tmp_path, seed):
    chance, source, target = random.Random(seed), tmp_path / "source", tmp_path / "target"
    source.mkdir()
    target.mkdir()
    for _ in range(4):
        rearrange(source, chance)
        by_hashes(source, target)
        assert trees.describe(target) == trees.describe(source)
    assert by_hashes(source, target) == 0


def test_a_live_tree_may_lose_and_swap_names_as_it_is_read(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    target.mkdir()
    (source / "c").mkdir(parents=True)
    for name in ("a", "b", "c/d", "e"):
        (source / name).write_bytes(b"x" * 3 * MiB)

    def disturbed():
        for change in ChangeReader().tree(source, OtherCopy(lambda: Hashes([])), live=True):
            if isinstance(change, Data) and (source / "b").is_file():
                os.truncate(source / "a", 1)
                (source / "b").unlink()
                shutil.rmtree(source / "c")
                (source / "e").unlink()
                os.mkfifo(source / "e")  # which would block whoever opened it
            yield change

    apply(disturbed(), target)
    by_hashes(source, target)
    assert trees.describe(target) == trees.describe(source)


def test_a_file_that_is_cut_before_its_hashes_are_read_keeps_no_old_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "_BATCH_BYTES", 1)  # so that the hashes are never ahead
    for name, content in (("source", bytes(5 * MiB)), ("target", b"x" * 8 * MiB)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(content)
    by_hashes(tmp_path / "source", tmp_path / "target")
    assert (tmp_path / "target/file").read_bytes().count(0) == 5 * MiB
