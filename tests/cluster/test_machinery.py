"""The informer, leader election and the daemons' own endpoints, against the real API server."""

import asyncio
import contextlib

import yaml

from moorage.kube.client import EVERYTHING, ApiError, Kube, Selector
from moorage.kube.core import Node
from moorage.kube.election import Election, LeaseTiming
from moorage.kube.informer import Informer
from moorage.kube.objects import Key
from moorage.kube.snapshots import SnapshotClass
from tests.support import gauges
from tests.support.admin import Admin
from tests.support.api import labels
from tests.support.cluster import NODE_LABEL, node_of
from tests.support.programs import KUBECONFIG, Programs
from tests.support.waiting import until


async def eventually(condition):
    return await asyncio.to_thread(until, condition)


@contextlib.asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


class Interruptible(Kube):
    """Counts its lists, and lets a test cut its watch or hold back the next one."""

    def __init__(self, kubeconfig):
        super().__init__(kubeconfig)
        self.lists, self.too_old, self.ended = 0, False, False
        self.connected = asyncio.Event()
        self.connected.set()

    async def _list(self, *arguments):
        self.lists += 1
        return await super()._list(*arguments)

    async def watch(self, kind, selector, version, seconds):
        self.ended = True
        await self.connected.wait()
        version, self.too_old = "1" if self.too_old else version, False
        self.ended = False
        async for change in super().watch(kind, selector, version, seconds=1):
            yield change


def test_an_informer_resumes_where_it_was_and_relists_when_that_is_too_old(cluster):
    # A custom kind, because the server's history of a built-in one may reach back to version 1.
    def add(name):
        metadata = {"labels": {cluster.namespace: ""}, "annotations": {"odd": "a\x85b\u2028c"}}
        cluster.create(
            "snapshotclass", name, metadata=metadata, driver="x", deletionPolicy="Delete"
        )
        cluster.undo.callback(cluster.delete, "snapshotclass", name)

    async def story():
        kube = Interruptible(cluster.sandbox.kubeconfig)
        informer = Informer(kube, SnapshotClass, Selector(labels=cluster.namespace))
        seen = []
        informer.on_change(lambda old, new: seen.append(((new or old).name, bool(new))))

        async def while_disconnected(make, remove):
            kube.connected.clear()
            await eventually(lambda: kube.ended)
            add(make)
            cluster.delete("snapshotclass", remove)
            kube.connected.set()
            await eventually(lambda: [one.name for one in informer] == [make])

        add("first")
        async with running(informer.run()):
            await informer.synced.wait()
            await while_disconnected("second", "first")
            assert kube.lists == 1
            kube.too_old = True
            await while_disconnected("third", "second")
            assert kube.lists == 2
        await kube.close()
        assert sorted(seen) == [
            ("first", False),
            ("first", True),
            ("second", False),
            ("second", True),
            ("third", True),
        ]

    asyncio.run(story())


def test_a_later_list_succeeds_even_from_a_version_that_etcd_has_not_reached(cluster):
    async def story():
        kube = Kube(cluster.sandbox.kubeconfig)
        nodes, version = await kube.list(Node)
        newest = int(await kube.newest_version(Node))
        assert newest >= int(version)
        names = [one.name for one in nodes]
        for asked in (version, str(newest + 10**9)):
            found, listed = await kube.relist(Node, EVERYTHING, asked, len(nodes))
            assert [one.name for one in found] == names
            assert int(version) <= int(listed) < newest + 10**9
        await kube.close()

    asyncio.run(story())


def test_a_command_has_only_the_rights_of_the_user_that_it_impersonates(
    cluster, tmp_path, monkeypatch
):
    config = yaml.safe_load(cluster.sandbox.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "viewer"
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("PATH", str(cluster.sandbox.directory.bin))
    assert 'User "viewer" cannot list' in Admin(tmp_path / "config").fails("status")
    config["users"][0]["user"]["as-groups"] = ["system:masters"]
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    assert "node-1" in Admin(tmp_path / "config")("status")


class Partitionable(Kube):
    cut_off = False

    async def patch(self, target, change):
        if self.cut_off:
            raise ApiError(0, "cut off")
        return await super().patch(target, change)


def test_one_leads_at_a_time_and_stops_before_a_rival_starts(cluster):
    async def story():
        clients = {name: Partitionable(cluster.sandbox.kubeconfig) for name in "abc"}
        history = []

        def term(name):
            async def lead():
                history.append(f"+{name}")
                try:
                    await asyncio.Event().wait()
                finally:
                    history.append(f"-{name}")

            terms = LeaseTiming(duration=5, renew_deadline=3, retry_period=0.2)
            return Election(clients[name], Key(cluster.namespace, "test"), name, terms).run(lead)

        async with running(term("a")):
            await eventually(lambda: history)
            async with running(term("b")) as second:
                clients["a"].cut_off = True
                await eventually(lambda: "+b" in history)
                async with running(term("c")):
                    second.cancel()
                    await eventually(lambda: "+c" in history)
        for client in clients.values():
            await client.close()
        assert history == ["+a", "-a", "+b", "-b", "+c", "-c"]

    asyncio.run(story())


def test_a_node_with_the_longest_name_gets_volumes(cluster):
    name = ".".join(["n" * 63] * 3 + ["n" * 61])
    cluster.create("node", name)
    cluster.undo.callback(until, lambda: not cluster.get("nodestorage", name))
    cluster.undo.callback(cluster.delete, "node", name)
    pool = {
        "name": "default",
        "type": "file",
        "path": "/var/lib/moorage/long",
        "size": "64Mi",
        "reserve": 0,
    }
    cluster.sandbox.machine("node-1").write("/etc/moorage/long.yaml", {"pools": [pool]})
    flags = (
        "--pools=/etc/moorage/long.yaml",
        "--kubelet-dir=/var/lib/long",
        f"--kubeconfig={KUBECONFIG}",
    )
    Programs(cluster).moorage("node-1", "node", *flags, NODE_NAME=name, NAMESPACE="moorage")
    until(lambda: cluster.get("nodestorage", name) and len(cluster.capacities()) == 4)

    cluster.claim("data", node=name)
    label = node_of(cluster.bound("data"))
    assert (len(name), len(label)) == (253, 63)
    assert labels(cluster.ready(cluster.snapshot("backup", "data"))) == {NODE_LABEL: label}


def test_a_volume_takes_three_writes_and_an_idle_cluster_none_but_the_lease(cluster):
    with gauges.counting_writes(cluster) as counter:
        counter.settle()
        before = counter.read()
        cluster.claim("data", node="node-1")
        cluster.bound("data")
        cluster.event("data", "Made volume")
        for name in ("ext4", "moorage"):
            until(lambda name=name: cluster.capacities(name)["node-1"]["capacity"] == "2016Mi")
        until(lambda: cluster.pool("node-1").get("storageIds"))  # listed once the volume is ready
        made = counter.read()

        assert made.others - before.others == 3
        assert counter.wait_for_renewals(2).but_leases == made.but_leases
