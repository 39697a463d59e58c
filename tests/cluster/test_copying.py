"""Restores and clones on another node than their source's."""

import ctypes
import dataclasses
import json
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.pools.record import Resume
from moorage.sandbox import network
from moorage.sandbox.node import POOL_PATH
from moorage.transfer.tls import TlsIdentity
from moorage.transfer.wire import FORMAT, Hello, Link, Request
from moorage.util.errors import WrongState
from moorage.util.quantity import MiB
from tests.support.api import annotations, name_of
from tests.support.cluster import NODE_LABEL, from_claim, from_snapshot, node_of, prefer
from tests.support.programs import Programs
from tests.support.waiting import until

DATABASE_WRITER = """
import itertools, sqlite3, sys, time
database = sqlite3.connect(sys.argv[1])
database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE entries (n INTEGER, filler UNIQUE)")
for n in itertools.count(1):
    with database:
        database.execute("INSERT INTO entries VALUES (?, randomblob(500))", [n])
    print(n, flush=True)
    time.sleep(0.005)
"""
DATABASE_CHECK = """
import sqlite3, sys
ask = sqlite3.connect(sys.argv[1]).execute
print(*ask("PRAGMA integrity_check").fetchone())
print(*ask("SELECT count(*), max(n) FROM entries").fetchone())
"""


def filled(cluster, mebibytes, size="32Mi"):
    """A claim named source, in use on node-1. Returns the checksum of its file."""
    cluster.claim("source", size)
    cluster.running(cluster.pod("source", "source", node="node-1"))
    cluster.sh("source", f"dd if=/dev/urandom of=/source/data bs=1M count={mebibytes}")
    return checksum(cluster, "source")


def checksum(cluster, name):
    return cluster.sh(name, f"md5sum < /{name}/data")


def slow_down(cluster, node, rate):
    agent = cluster.agent(node)
    agent.stop()
    slow = dataclasses.replace(agent, argv=[*agent.argv, f"--copy-rate={rate}"])
    slow.start()
    cluster.undo.callback(agent.restart)
    return slow


def test_a_restore_runs_elsewhere_when_it_cannot_run_beside_its_source(cluster):
    wanted = filled(cluster, 8)
    cluster.ready(cluster.snapshot("backup", "source"))
    cluster.patch("pod", "source", metadata={"labels": {"role": "primary"}})

    def restore(name, size="32Mi", storage_class="ext4", **spec):
        cluster.claim(name, size, storage_class, **from_snapshot("backup"))
        return cluster.pod(name, name, **spec)

    def runs_elsewhere(*pods):
        for pod in pods:
            assert cluster.running(pod) != "node-1"
            assert checksum(cluster, pod) == wanted

    apart = {"labelSelector": {"matchLabels": {"role": "primary"}}, "topologyKey": NODE_LABEL}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    anywhere = cluster.storage_class({"restore": "anywhere"})
    runs_elsewhere(
        restore("replica", "128Mi", affinity=affinity),
        restore("unsteered", storage_class=anywhere, affinity=prefer("node-3")),
    )
    assert int(cluster.sh("replica", "df -k /replica | awk 'NR==2 {print $2}'")) * 1024 > 100 * MiB
    assert not [event for event in cluster.events("unsteered") if event["reason"] == "Steering"]

    cluster.cordon("node-1")
    runs_elsewhere(restore("cordoned"))
    cluster.patch("node", "node-1", spec={"unschedulable": None})
    cluster.leave_free("node-1", 0)
    runs_elsewhere(restore("full", affinity=prefer("node-1"), schedulerName="moorage-scheduler"))


def test_a_database_snapshotted_or_cloned_elsewhere_under_constant_writes_is_whole(cluster):
    def path_of(claim):
        node, volume = cluster.running(claim), name_of(cluster.bound(claim))
        pod = cluster.get("pod", claim)["metadata"]["uid"]
        return node, f"/var/lib/kubelet/pods/{pod}/volumes/kubernetes.io~csi/{volume}/mount/db"

    def committed():
        lines = writer.log.read_text().split("\n")[:-1]
        return int(lines[-1]) if lines else 0

    python = cluster.sandbox.plan.python.executable
    cluster.claim("source", storage_class="moorage")
    cluster.pod("source", "source", node="node-1")
    node, path = path_of("source")
    writer = Programs(cluster).start(node, [python, "-c", DATABASE_WRITER, path])
    try:
        before = until(lambda: committed() > 100 and committed())
        cluster.ready(cluster.snapshot("backup", "source"))
        cluster.claim("restore", "300Mi", "moorage", **from_snapshot("backup"))
        cluster.claim("clone", storage_class="moorage", **from_claim("source"))
        for copy in (
            cluster.pod("restore", "restore", node="node-1"),
            cluster.pod("clone", "clone", node="node-2"),
        ):
            node, path = path_of(copy)
            verdict, count, last = cluster.sandbox.exec(
                node, python, "-c", DATABASE_CHECK, path
            ).split()
            assert (verdict, count) == ("ok", last)
            assert int(count) >= before
        until(lambda: committed() > int(count) + 100)
    finally:
        writer.stop()
    until(lambda: not any(name.startswith("copy-") for name in cluster.on_disk()))


@pytest.mark.long
def test_a_copy_resumes_after_either_agent_dies_or_the_link_is_cut(cluster):
    wanted = filled(cluster, 64, "96Mi")
    sender = slow_down(cluster, "node-1", "4Mi")
    claim = cluster.claim("clone", "96Mi", node="node-2", **from_claim("source"))
    record = f"{POOL_PATH}/records/pvc-{claim['metadata']['uid']}.json"
    record, checkpoints = cluster.sandbox.machine("node-2").path(record), []

    def gets_further():
        def further():
            resume = json.loads(record.read_text())["resume"] if record.exists() else None
            if not resume or not resume["token"] or resume in checkpoints:
                return False
            checkpoints.append(resume)
            return resume["mark"][2] > 0

        until(further)

    gets_further()
    cluster.event("clone", "Copying from node-1", "% done")
    assert "being copied from node-1 to node-2" in cluster.moorage("explain", "pvc/clone")
    assert "moorage_copy_progress_ratio{" in cluster.metrics("node-2")
    cluster.sh("source", "echo later > /source/data")

    cluster.sandbox.restart("node-2")
    gets_further()
    cut = ("blackhole", network.node_address("node-1"))
    cluster.sandbox.exec("node-2", "ip", "route", "add", *cut)
    try:
        cluster.event("clone", "The link to node-1", "failed")
    finally:
        cluster.sandbox.exec("node-2", "ip", "route", "del", *cut)
    gets_further()
    sender.stop()
    cluster.agent("node-1").start()

    cluster.running(cluster.pod("clone", "clone"))
    assert checksum(cluster, "clone") == wanted
    offsets = [resume["mark"][2] for resume in checkpoints]
    assert offsets == sorted(offsets)
    (sent,) = (line for line in cluster.metrics("node-1").splitlines() if '"sent"' in line)
    assert float(sent.split()[1]) <= 96 * MiB - offsets[-1]


@pytest.mark.long
def test_a_damaged_copy_is_made_again_and_a_deleted_one_leaves_nothing(cluster):
    wanted = filled(cluster, 24)
    sender = slow_down(cluster, "node-1", "4Mi")
    names = {}
    for claim, node in [("damaged", "node-2"), ("cancelled", "node-3")]:
        uid = cluster.claim(claim, node=node, **from_claim("source"))["metadata"]["uid"]
        names[claim] = f"pvc-{uid}"
    cluster.event("cancelled", "Copying from node-1")
    cluster.remove("pvc", "cancelled")
    until(lambda: not cluster.on_disk("node-3") and len(cluster.on_disk("node-1")) == 4)

    pool = cluster.sandbox.machine("node-2").path(POOL_PATH)
    with cluster.stopped(cluster.agent("node-2")):
        resume = json.loads((pool / "records" / f"{names['damaged']}.json").read_text())["resume"]
        assert resume["mark"][2] >= 2 * MiB, "the first chunk will not be sent again"
        with (pool / "volumes" / f"{names['damaged']}.img").open("r+b") as image:
            os.pwrite(image.fileno(), b"rot", MiB + 17)
        sender.stop()
        cluster.agent("node-1").start()
    cluster.running(cluster.pod("damaged", "damaged"))
    cluster.event("damaged", "checksum is not its source's")
    assert checksum(cluster, "damaged") == wanted


def connect_from(machine, address):
    def connect():
        with open(f"/proc/{machine.pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return socket.create_connection(address, timeout=30)

    with ThreadPoolExecutor(1) as thread:  # only this thread enters the namespace
        return thread.submit(connect).result()


def test_a_caller_with_no_right_to_the_source_gets_nothing(cluster):
    cluster.claim("source", node="node-1")
    cluster.bound("source")
    # An agent that an earlier test restarted has a new certificate, which comes with this report.
    cluster.current_pool("node-1")
    identity, source = TlsIdentity(), cluster.get("nodestorage", "node-1")["status"]["copies"]
    cluster.create("node", "stranger")
    cluster.undo.callback(cluster.delete, "node", "stranger")
    published = {"host": "127.0.0.1", "port": 1, "certificate": identity.certificate}
    cluster.create("nodestorage", "stranger", status={"pools": [], "copies": published})
    cluster.undo.callback(cluster.delete, "nodestorage", "stranger")

    def ask(node, claim):
        address = source["host"], source["port"]
        with connect_from(cluster.sandbox.machine("node-3"), address) as plain:
            link = Link(plain)
            link.send(Hello(FORMAT, node))
            with identity.secure(plain, source["certificate"], as_server=False) as link.connection:
                link.send(Request(cluster.namespace, claim, Resume()))
                return link.receive()

    with cluster.stopped(cluster.agent("node-2")):
        cluster.claim("clone", node="node-2", **from_claim("source"))
        until(lambda: "moorage.dev/admission" in annotations(cluster.get("pvc", "clone")))
        for pretended in ("node-2", "nobody"):
            with pytest.raises((ssl.SSLError, ConnectionError)):
                ask(pretended, "clone")
        for claim in ("clone", "source", "absent"):
            with pytest.raises(WrongState, match="Nothing here is due to stranger"):
                ask("stranger", claim)
        assert len(cluster.on_disk()) == 2
    assert node_of(cluster.bound("clone")) == "node-2"
