"""The life cycle's races, on a `file` pool whose steps can be held up or made to fail. No root."""

import asyncio
import contextlib
import errno
import itertools
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from moorage.backends.file import FileBackend
from moorage.backends.pool_directory import DirectorySpec
from moorage.csi.peers import Grant
from moorage.pools import executor, pools_file
from moorage.pools.backend import PoolKind
from moorage.pools.manager import PoolManager
from moorage.pools.progress import Progress
from moorage.pools.record import ClaimName, Handle, Mark, Resume
from moorage.pools.sizing import ContentSource, CreateRequest
from moorage.pools.status import Health
from moorage.transfer.copy import StartOver
from moorage.util.errors import Busy, Conflict, Invalid, NoRoom, Unavailable, WrongState
from moorage.util.quantity import MiB
from moorage.volumes import operations
from moorage.volumes.clone import create_clone, create_snapshot
from moorage.volumes.create import create_empty
from moorage.volumes.delete import delete
from moorage.volumes.expand import expand
from moorage.volumes.export import Exporter
from moorage.volumes.lifecycle import NewVolume
from moorage.volumes.manager import VolumeManager
from moorage.volumes.standbys.asking import Asker
from moorage.volumes.standbys.keeper import StandbyKeeper
from moorage.volumes.standbys.refresh import Member, StandbyOrder

SOURCE = Handle("a", "source")
CLONE = CreateRequest("clone", source=ContentSource(SOURCE, snapshot=False))


class Node:
    """One pool with one volume. `hooks` run before the backend's methods of their names."""

    def __init__(self, home):
        self.home, self.hooks = home, defaultdict(lambda: lambda *_: None)
        self.kinds = (PoolKind("file", DirectorySpec, self._backend),)
        self.volumes = VolumeManager(PoolManager(self.kinds, home / "kubelet"))

    async def start(self):
        text = f"pools: [{{name: a, type: file, path: {self.home}/a, reserve: 1Mi}}]"
        await self.volumes.pools.configure(pools_file.parse(text.encode(), self.kinds), {})
        (self.pool,) = self.volumes.pools.pools
        await create_empty(self.volumes, "a", CreateRequest(SOURCE.name, size=MiB))
        self.image(SOURCE.name).write_bytes(b"x" * MiB)

    def image(self, name):
        return self.home / "a" / "volumes" / f"{name}.img"

    def states(self):
        return {volume.name: volume.state for volume in self.pool.volumes()}

    @contextlib.contextmanager
    def held_up(self, method, when=lambda *_: True):
        """Yields a test of whether a thread has reached the method."""
        reached, go = threading.Event(), threading.Event()
        self.hooks[method] = lambda *given: when(*given) and (reached.set(), go.wait())
        try:
            yield reached.is_set
        finally:
            go.set()

    def _backend(self, spec, kubelet_dir):
        backend = FileBackend(spec, kubelet_dir)
        backend.poll_seconds = 0.01
        backend.prepare_clone = lambda source, volume: None  # whatever /tmp is on
        backend.attached = lambda volume: None
        for name in ("maintain", "contents", "allocate", "expand", "save"):
            setattr(backend, name, self._hooked(name, getattr(backend, name)))
        return backend

    def _hooked(self, name, method):
        return lambda *arguments: (self.hooks[name](*arguments), method(*arguments))[1]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "_COALESCE_SECONDS", 0)

    async def with_node(story):
        node = Node(tmp_path)
        await node.start()
        try:
            await story(node)
        finally:
            node.pool.close()

    return lambda story: asyncio.run(with_node(story))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


def fail_with(error):
    def hook(*_):
        raise error

    return hook


def test_a_copy_that_ends_while_its_pool_has_stalled_is_ready(run, monkeypatch):
    async def story(node):
        with contextlib.ExitStack() as copy_held:
            reading = node.held_up("contents", when=lambda volume: volume.name == "source")
            reached = copy_held.enter_context(reading)
            copying = asyncio.create_task(create_clone(node.volumes, "a", CLONE))
            await until(reached)
            monkeypatch.setattr(executor, "_STALL_SECONDS", 0.05)
            calls = itertools.count()  # the first may have begun under the old limit
            with node.held_up("maintain", when=lambda _: next(calls)):
                await until(lambda: node.pool.status.health is Health.STALLED)
                with pytest.raises(NoRoom, match="hasn't answered"):
                    await create_empty(node.volumes, "a", CreateRequest("another", size=MiB))
                copy_held.close()
                assert (await copying).state == "ready"
        await until(lambda: node.pool.status.healthy)
        assert node.states() == {"source": "ready", "clone": "ready"}
        assert node.image("clone").read_bytes() == b"x" * MiB

    run(story)


@pytest.mark.parametrize("step", ["allocate", "contents"])
@pytest.mark.parametrize(
    ("cause", "seen"),
    [
        (OSError(errno.ENOSPC, "full"), NoRoom),
        (Unavailable("away"), Unavailable),
        (KeyError(), KeyError),
    ],
)
def test_a_creation_that_fails_leaves_nothing_and_can_be_repeated(run, step, cause, seen):
    async def story(node):
        node.hooks[step] = fail_with(cause)
        with pytest.raises(seen):
            await create_clone(node.volumes, "a", CLONE)
        await until(lambda: node.states() == {"source": "ready"})
        assert not list(node.home.glob("a/*/clone*"))
        del node.hooks[step]
        assert (await create_clone(node.volumes, "a", CLONE)).state == "ready"

    run(story)


def test_what_is_in_a_new_volumes_place_is_not_removed(run):
    async def story(node):
        node.image("clone").write_text("an admin's")
        with pytest.raises(Conflict):
            await create_clone(node.volumes, "a", CLONE)
        assert node.states() == {"source": "ready"}
        assert node.image("clone").read_text() == "an admin's"

    run(story)


@pytest.mark.parametrize(
    ("cause", "kept"),
    [
        (Unavailable(), True),
        (Busy(), True),
        (StartOver(), False),
        (Invalid(), False),
        (OSError(), False),
    ],
)
def test_a_checkpoint_outlasts_only_a_failure_that_may_pass(run, cause, kept):
    async def story(node):
        new, stored = NewVolume(node.pool, CreateRequest("copy", size=MiB)), []
        new.begin()
        node.hooks["save"] = lambda volume: stored.append(volume.state)
        new.checkpoint(Resume("token"))
        with pytest.raises(type(cause)), new.aborted_on_failure():
            raise cause
        assert stored == (["creating"] if kept else ["creating", "deleting"])
        await until(lambda: ("copy" in node.pool) == kept)

    run(story)


def test_a_source_is_not_deleted_while_another_node_reads_it(run):
    async def story(node):
        snapshot = await create_snapshot(node.volumes, replace(CLONE, name="monday", snapshot=True))
        grant, claim = Grant(snapshot.id, True, "uid"), ClaimName("test", "data")

        def send(offer, contents):
            node.hooks["send"]()
            return Mark(done=len(contents.path.read_bytes()))

        with ThreadPoolExecutor(1) as threads, node.held_up("send") as reached:
            export = Exporter(node.volumes).export(grant, claim, send, Progress(), threads)
            sending = asyncio.create_task(export)
            await until(reached)
            with pytest.raises(WrongState, match="once it has been copied to pvc-uid"):
                await delete(node.volumes, snapshot.id, snapshot=True)
        assert (await sending).done == MiB
        await delete(node.volumes, snapshot.id, snapshot=True)
        await until(lambda: node.states() == {"source": "ready"})

    run(story)


def test_a_slow_expansion_is_reported_as_running_and_a_repeat_joins_it(run, monkeypatch):
    async def story(node):
        with node.held_up("expand") as reached, monkeypatch.context() as patch:
            patch.setattr(operations, "_TIMEOUT_SECONDS", 0.01)
            while not reached():
                with pytest.raises(Busy, match="is still running"):
                    await expand(node.volumes, SOURCE, 2 * MiB, None)
        assert (await expand(node.volumes, SOURCE, 2 * MiB, None)).size == 2 * MiB
        assert node.image("source").read_bytes() == b"x" * MiB + bytes(MiB)

    run(story)


def test_nothing_is_remembered_of_a_standby_that_was_never_made(run):
    async def story(node):
        keeper = StandbyKeeper(node.volumes, Asker(None))
        member = Member("order", SOURCE, Handle("a", "never-made"), "holder")
        outcome = await keeper.refresh(StandbyOrder("peer", (member,), 30, 0))
        assert "--copy-endpoint" in outcome.message
        assert "never-made" not in repr(vars(keeper))

    run(story)
