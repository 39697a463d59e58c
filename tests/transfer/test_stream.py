import itertools
import os
import resource
import stat
import subprocess

import pytest

from moorage.pools.record import Mark
from moorage.transfer.copy import Contents, copy_locally, verify
from moorage.transfer.stream import Data, Reader
from moorage.transfer.tree import MAX_DEPTH, Entry, Leave
from moorage.transfer.writers import writing
from moorage.util.errors import Invalid, OutOfRange
from moorage.util.quantity import MiB
from tests.support import trees

ROOT = Entry(b".", stat.S_IFDIR | 0o755, 0, 0)


def stream(source, target, since, most_marks=None):
    """Returns the last mark that was reached."""
    marks = 0
    with writing(target, 0, since, tree=True) as writer:
        for piece in Reader(since).tree(source):
            if not isinstance(piece, Mark):
                writer.write(piece)
            elif (marks := marks + 1) == most_marks:
                return piece
            else:
                since = piece
    return since


def last_mark(pieces):
    return [piece for piece in pieces if isinstance(piece, Mark)][-1]


@pytest.mark.root  # the tree has other owners
def test_a_tree_that_is_cut_off_at_any_mark_resumes_to_the_same_copy(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    trees.plant(source)
    whole = last_mark(Reader(Mark()).tree(source))
    for cut in itertools.count(1):
        target = tmp_path / str(cut)
        target.mkdir()
        reached = stream(source, target, Mark(), cut)
        assert stream(source, target, reached) == whole == last_mark(Reader(Mark()).tree(target))
        assert trees.describe(target) == trees.describe(source)
        if reached == whole:
            break
    assert cut > 10


def test_an_images_checksum_follows_its_bytes_and_not_its_holes(tmp_path):
    def checksum(name, *writes):
        with (tmp_path / name).open("wb") as file:
            file.truncate(8 * MiB)
            for offset, content in writes:
                os.pwrite(file.fileno(), content, offset)
        return last_mark(Reader(Mark()).image(tmp_path / name, 8 * MiB))

    sparse = checksum("sparse", (5 * MiB, b"x"))
    assert sparse == checksum("filled", (0, bytes(8 * MiB)), (5 * MiB, b"x"))
    assert sparse != checksum("changed", (5 * MiB, b"y"))
    assert sparse != checksum("moved", (6 * MiB, b"x"))


def entry(name, kind, **fields):
    return Entry(name, kind | 0o777, 7, 7, **fields)


OUT = entry(b"out", stat.S_IFLNK, points_to=b"../outside")
TO_VICTIM = entry(b"out", stat.S_IFLNK, points_to=b"../outside/victim")


@pytest.mark.parametrize(
    "pieces",
    [
        [entry(b"../outside/victim", stat.S_IFREG)],
        [entry(b"..", stat.S_IFDIR)],
        [OUT, entry(b"out", stat.S_IFDIR), entry(b"victim", stat.S_IFREG)],
        [TO_VICTIM, entry(b"out", stat.S_IFREG)],
        [TO_VICTIM, entry(b"again", stat.S_IFREG, same_as=(b"out",))],
        [OUT, entry(b"again", stat.S_IFREG, same_as=(b"out", b"victim"))],
        [entry(b"again", stat.S_IFREG, same_as=(b"..", b"outside", b"victim"))],
        [entry(b"pipe", stat.S_IFIFO), entry(b"pipe", stat.S_IFREG, size=1)],
        [entry(b"short", stat.S_IFREG, size=1), Data(1, memoryview(b"x"))],
        [Leave(), Leave()],
    ],
)
def test_a_wrong_stream_reaches_nothing_outside_the_volume(tmp_path, pieces):
    for name in ("volume", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside" / "victim").write_text("mine")
    before = trees.describe(tmp_path / "outside")
    with (
        writing(tmp_path / "volume", 0, Mark(), tree=True) as writer,
        pytest.raises((Invalid, OSError)),
    ):
        list(map(writer.write, [ROOT, *pieces]))
    assert trees.describe(tmp_path / "outside") == before


def test_an_image_is_not_written_past_its_end(tmp_path):
    (tmp_path / "image").touch()
    with (
        writing(tmp_path / "image", MiB, Mark(), tree=False) as writer,
        pytest.raises(Invalid, match="past"),
    ):
        writer.write(Data(MiB, memoryview(bytes(4096))))


def nest(root, depth):
    """Deeper than a path can name, so each level is made through the one above."""
    fd = os.open(root, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("level", dir_fd=fd)
        above, fd = fd, os.open("level", os.O_RDONLY, dir_fd=fd)
        os.close(above)
    os.close(fd)


@pytest.mark.parametrize("depth", [MAX_DEPTH, MAX_DEPTH + 1])
def test_a_tree_is_copied_to_its_limit_of_depth_and_no_further(tmp_path, depth):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    source, target = (Contents(tmp_path / name, 0, tree=True) for name in ("source", "target"))
    for end in (source, target):
        end.path.mkdir()
    nest(source.path, depth)
    descriptors = os.listdir("/proc/self/fd")
    try:
        if depth > MAX_DEPTH:
            with pytest.raises(OutOfRange, match="limit of 2048"):
                copy_locally(source, target, lambda done: None, dense=False)
        else:
            copy_locally(source, target, lambda done: None, dense=False)
            verify(target, last_mark(Reader(Mark()).tree(source.path)), lambda done: None)
        assert set(os.listdir("/proc/self/fd")) <= set(descriptors)
    finally:
        subprocess.run(["rm", "-rf", source.path, target.path], check=True)


@pytest.mark.parametrize("dense", [False, True])
def test_a_local_copy_writes_zeros_only_where_the_target_may_hold_old_bytes(tmp_path, dense):
    source, target = (Contents(tmp_path / name, 6 * MiB, False) for name in ("source", "target"))
    source.path.write_bytes(bytes(3 * MiB) + b"new." * (MiB // 4))
    os.truncate(source.path, source.size)
    target.path.write_bytes(b"?" * target.size)
    copy_locally(source, target, lambda done: None, dense=dense)
    assert target.path.read_bytes() == source.path.read_bytes().replace(
        b"\0", b"\0" if dense else b"?"
    )
