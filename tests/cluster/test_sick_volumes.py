"""Pods whose volumes are frozen or damaged."""

import json
import re

import pytest

from moorage.api.names import NODE_LABEL
from moorage.sandbox.node import POOL_PATH, POOLS_FILE
from moorage.util.quantity import GiB
from tests.support.api import name_of
from tests.support.cluster import IDLE, IMAGE
from tests.support.repairs import PRIVILEGED
from tests.support.waiting import until

WRITER = "trap exit TERM; while echo >> /data/log; do sleep 0.1; done"


def start(cluster, name, script):
    container = {"name": "main", "image": IMAGE, "command": ["sh", "-c", script]}
    container |= {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    container |= {"securityContext": PRIVILEGED}
    return cluster.running(cluster.pod(name, "data", node="node-1", containers=[container]))


def unstaged(cluster, volume):
    return volume not in cluster.sandbox.exec("node-1", "losetup")


@pytest.mark.parametrize(
    ("script", "force"),
    [(IDLE, False), (WRITER, False), (WRITER, True)],
    ids=["idle", "writing", "forced"],
)
def test_a_pod_that_is_replaced_while_frozen_leaves_a_volume_that_works(cluster, script, force):
    cluster.claim("data", "300Mi", "moorage")
    start(cluster, "old", script)
    cluster.sh("old", "echo kept > /data/note && fsfreeze --freeze /data")
    cluster.ready(cluster.snapshot("backup", "data"))
    cluster.sh("old", "! fsfreeze --freeze /data")  # it still is

    if force:
        cluster.sandbox.kubectl("delete", "pod", "old", "-n", cluster.namespace, "--force")
    cluster.remove("pod", "old")
    start(cluster, "new", IDLE)
    assert cluster.sh("new", "echo more >> /data/note && cat /data/note") == "kept\nmore"


def test_a_frozen_pod_can_end_while_the_controller_has_yet_to_label_its_claim(cluster):
    cluster.claim("data", "300Mi", "moorage")
    start(cluster, "app", WRITER)
    with cluster.stopped(cluster.sandbox.control_plane.controller):
        cluster.patch("pvc", "data", metadata={"labels": {NODE_LABEL: None}})  # as after a rebind
        cluster.sh("app", "fsfreeze --freeze /data")
        cluster.remove("pod", "app")
    assert not cluster.list("pod")


@pytest.mark.long
def test_a_frozen_volume_that_is_resized_holds_up_nothing_else(cluster):
    cluster.claim("data", "300Mi", "moorage")
    start(cluster, "app", IDLE)
    cluster.sh("app", "fsfreeze --freeze /data")
    cluster.request("data", "400Mi")
    cluster.event("app", "is frozen")

    machine = cluster.sandbox.machine("node-1")
    (pool,) = json.loads(original := machine.path(POOLS_FILE).read_text())["pools"]
    cluster.undo.callback(until, lambda: cluster.pool("node-1")["totalBytes"] == pool["size"])
    machine.write(POOLS_FILE, {"pools": [pool | {"size": "1Gi"}]})
    until(lambda: cluster.pool("node-1")["totalBytes"] == GiB)
    cluster.undo.callback(machine.write, POOLS_FILE, original)
    cluster.claim("other", node="node-1")
    cluster.running(cluster.pod("other", "other"))
    cluster.sh("app", "fsfreeze --unfreeze /data")
    cluster.grown("data", "400Mi")


@pytest.mark.long
def test_ext4_is_mended_or_its_claim_is_told_the_steps(cluster):
    cluster.claim("data")
    start(cluster, "app", IDLE)
    cluster.sh("app", "echo precious > /data/note")
    volume = name_of(cluster.bound("data"))
    image = f"{POOL_PATH}/volumes/{volume}.img"

    def damage(*commands):
        cluster.remove("pod", "app")
        until(lambda: unstaged(cluster, volume))
        cluster.sandbox.exec("node-1", "debugfs", "-w", "-f-", image, stdin="\n".join(commands))

    damage("freeb 1 2000", "ssv state 3", "set_bg 0 checksum 0x1234")
    start(cluster, "app", IDLE)
    assert cluster.sh("app", "cat /data/note") == "precious"

    damage("clri <2>", "ssv state 3")
    cluster.pod("app", "data")
    steps = cluster.event("data", "won't mend unasked", "take a VolumeSnapshot")
    cluster.event("app", "won't mend unasked")
    cluster.remove("pod", "app")
    cluster.ready(cluster.snapshot("before-repair", "data"))
    command = re.search(r"run `(.*)`", steps)[1]
    cluster.sandbox.exec("node-1", "sh", "-c", f"{command} -y; [ $? = 1 ]")
    start(cluster, "app", IDLE)
    assert cluster.sh("app", "cat /data/lost+found/*") == "precious"


def test_a_pod_leaves_a_volume_whose_record_is_damaged(cluster):
    cluster.claim("data")
    start(cluster, "app", IDLE)
    volume = name_of(cluster.bound("data"))
    record = cluster.sandbox.machine("node-1").path(f"{POOL_PATH}/records/{volume}.json")
    sound = record.read_bytes()
    with cluster.stopped(cluster.agent("node-1")):
        record.write_text("{")

    cluster.remove("pod", "app")
    until(lambda: unstaged(cluster, volume))

    with cluster.stopped(cluster.agent("node-1")):
        record.write_bytes(sound)
