"""Whatever befalls a move, it ends with one right copy. `make faults` strikes at every step."""

import itertools
import os

import pytest

from moorage.sandbox import network
from moorage.sandbox.node import POOL_PATH
from tests.soak.chaos import cut_power
from tests.support import etcd, writers
from tests.support.api import Api, name_of
from tests.support.cluster import from_snapshot
from tests.support.waiting import until

EVERYTHING = os.environ.get("MOORAGE_FAULTS") == "all"
# Phases of the move, and states of its source.
STEPS = ("Copying", "Stopping", "Stopped", "HandingOver", "Starting", "Done")


def other_than(cluster, node):
    return next(one for one in reversed(cluster.nodes) if one != node)


def strike(cluster, victim, source, target):
    plane = cluster.sandbox.control_plane
    if victim.endswith("power"):
        cut_power(cluster.sandbox, source if victim == "source-power" else target)
    elif victim == "link":
        with cluster.cut_off(target):
            cluster.sandbox.exec(
                source, "sh", "-c", f"! busybox ping -c1 -W2 {network.node_address(target)}"
            )
    else:
        victims = {"source": cluster.agent(source), "target": cluster.agent(target)}
        (victims | {"leader": plane.controller, "api-server": plane.apiserver})[victim].restart()


VICTIMS = ("source", "target", "leader", "api-server", "link", "source-power", "target-power")
SOME = [("source", "Stopped"), ("target", "Stopping"), ("leader", "HandingOver")]


@pytest.mark.timeout(3600 if EVERYTHING else 300)
@pytest.mark.long
def test_a_move_outlasts_a_failure_at_any_step(cluster):
    (writer,) = writers.stateful_set(cluster)
    for victim, step in itertools.product(VICTIMS, STEPS) if EVERYTHING else SOME:
        source, target = writer.node, other_than(cluster, writer.node)
        made = writers.move(cluster, "data-db-0", node=target)
        writers.reaching(cluster, made, step)
        strike(cluster, victim, source, target)
        status = writers.ended(cluster, made, 240)
        print(f"{victim} at {step}: {status['message']}", flush=True)
        writer.verify()
        assert writer.node == (target if status["phase"] == "Done" else source)
        assert status["phase"] == "Done" or victim.endswith("power")


def test_deleting_a_move_puts_its_pod_back_even_while_the_target_is_down(cluster, admin):
    (writer,) = writers.stateful_set(cluster)
    source, target = writer.node, other_than(cluster, writer.node)
    kubelet = cluster.sandbox.nodes[source].kubelet
    with cluster.stopped(kubelet):  # so that the pod outlasts its eviction
        made = writers.move(cluster, "data-db-0", node=target)
        until(lambda: writers.status_of(cluster, made).get("evictedAt"))
        cluster.agent(target).stop()
        cluster.request("data-db-0", "64Mi")
        cluster.ready(cluster.snapshot("meanwhile", "data-db-0"))
    try:
        until(lambda: writers.status_of(cluster, made)["sourceReport"]["state"] == "Stopped")
        assert cluster.get("pod", "db-0")["metadata"]["finalizers"] == ["moorage.dev/move"]
        assert "is Stopping" in admin("explain", "pvc/data-db-0", "-n", cluster.namespace)
        cluster.remove("move", name_of(made))
        writer.writing()
    finally:
        cluster.agent(target).start()
    writer.verify()
    assert writer.node == source
    until(lambda: cluster.bound("data-db-0")["spec"]["capacity"]["storage"] == "64Mi")


def test_a_resize_and_a_snapshot_in_mid_move_both_take_effect(cluster):
    cluster.claim("data")
    source = cluster.running(cluster.pod("first", "data"))
    cluster.sh("first", "echo kept > /data/note")
    cluster.remove("pod", "first")
    with cluster.stopped(cluster.agent(target := other_than(cluster, source))):
        writers.reaching(cluster, made := writers.move(cluster, "data", node=target), "Sending")
        cluster.request("data", "64Mi")
        cluster.ready(cluster.snapshot("meanwhile", "data"))
    assert writers.ended(cluster, made)["phase"] == "Done"
    cluster.claim("restored", **from_snapshot("meanwhile"))
    assert cluster.running(cluster.pod("second", "data", "restored")) == target
    cluster.grown("data", "64Mi")
    assert cluster.sh("second", "cat /data/note /restored/note").split() == ["kept", "kept"]


@pytest.mark.parametrize("step", STEPS if EVERYTHING else ["Stopped"])
def test_a_claim_that_is_deleted_in_mid_move_leaves_no_copy(cluster, step):
    cluster.claim("data", node="node-1")
    cluster.bound("data")
    cluster.current_pool("node-1")
    writers.reaching(cluster, made := writers.move(cluster, "data"), step)
    cluster.delete("pvc", "data")
    writers.ended(cluster, made)
    until(lambda: not cluster.on_disk() and not cluster.list("pv"))


def test_a_target_that_fills_up_sends_the_move_back(cluster):
    (writer,) = writers.stateful_set(cluster)
    source, target = writer.node, other_than(cluster, writer.node)
    filler = cluster.sandbox.machine(target).path(POOL_PATH) / "filler"
    try:
        with cluster.stopped(cluster.agent(target)):
            writers.reaching(
                cluster, made := writers.move(cluster, "data-db-0", node=target), "Sending"
            )
            space = os.statvfs(filler.parent)
            with filler.open("w") as file:
                os.posix_fallocate(file.fileno(), 0, space.f_bavail * space.f_frsize - 2**24)
        status = writers.ended(cluster, made)
    finally:
        filler.unlink()
    assert status["phase"] == "Failed"
    assert f"Nothing was moved. {target}: The volume needs 32Mi" in status["message"]
    writer.verify()
    assert writer.node == source


@pytest.mark.timeout(400)
@pytest.mark.parametrize("step", ["before", *STEPS[:4]] if EVERYTHING else ["before"])
@pytest.mark.long
def test_etcd_from_before_the_hand_over_starts_no_pod_on_stale_data(cluster, admin, step):
    (writer,) = writers.stateful_set(cluster)
    source, target = writer.node, other_than(cluster, writer.node)
    backup = etcd.save(cluster.sandbox)
    made = writers.move(cluster, "data-db-0", node=target)
    if step != "before":
        writers.reaching(cluster, made, step)
        with cluster.stopped(cluster.sandbox.control_plane.controller):
            backup = etcd.save(cluster.sandbox)
    assert writers.ended(cluster, made)["phase"] == "Done"
    writer.verify()

    etcd.restore(cluster, backup)
    if step == "before":
        assert writer.node == source
        explain = "explain", "pvc/data-db-0", "-n", cluster.namespace
        until(lambda: "moorage recover" in admin(*explain))
        until(lambda: admin("recover", "--dry-run").count("where it was moved") == 2)
        admin("recover")
        cluster.delete("pod", "db-0")
    until(lambda: writer.node == target, 120)
    writer.verify()


def committed_but_unused(cluster):
    """While a pod waits that can't start, the target is not told to keep its copy."""
    cluster.claim("data")
    source = cluster.running(cluster.pod("first", "data"))
    cluster.sh("first", "echo kept > /data/note")
    cluster.remove("pod", "first")
    cluster.pod("second", "data", schedulingGates=[{"name": "test.invalid/gate"}])
    made = writers.move(cluster, "data", node=other_than(cluster, source))
    until(lambda: writers.status_of(cluster, made).get("phase") == "Starting")
    return source, made


def start_second(cluster):
    cluster.patch("pod", "second", spec={"schedulingGates": None})
    node = cluster.running("second")
    assert cluster.sh("second", "cat /data/note") == "kept"
    return node


@pytest.mark.parametrize("source_lives", [True, False])
def test_a_committed_copy_is_given_up_only_for_a_source_that_answers(cluster, source_lives):
    source, made = committed_but_unused(cluster)
    controller = Api(cluster.sandbox.account_kubeconfig("moorage-controller"), cluster.namespace)
    cluster.undo.callback(controller.http.close)
    with cluster.stopped(*[cluster.agent(source)] * (not source_lives)):
        # As if the pod had been waiting for long.
        controller.patch(
            "move", f"{name_of(made)}/status", status={"since": "2020-01-01T00:00:00Z"}
        )
        until(lambda: writers.status_of(cluster, made).get("failure"))
        if source_lives:
            assert "second did not start" in writers.ended(cluster, made)["message"]
        assert (start_second(cluster) == source) == source_lives
        assert writers.ended(cluster, made)["phase"] == ("Failed" if source_lives else "Done")
    until(lambda: len(cluster.on_disk()) == 2)  # one image and its record


def test_a_move_whose_target_is_gone_for_good_gives_its_volume_back(cluster, admin):
    source, _ = committed_but_unused(cluster)
    target = cluster.sandbox.nodes[other_than(cluster, source)]
    with cluster.stopped(target.kubelet, target.agent):
        cluster.remove("node", target.name)
        until(lambda: name_of(cluster.bound("data")) in str(cluster.pool(source)["orphans"]))
        assert "as it was when it was handed over" in admin("forget-node", target.name, "--yes")
        assert start_second(cluster) == source
    target.wait_until_volumes_can_be_made()
    target.wait_until_ready()
    (orphan,) = until(lambda: admin.items("orphans"))
    admin("orphans", "delete", orphan["name"], "--yes")


@pytest.mark.long
def test_a_source_that_is_left_sealed_is_released_only_on_its_targets_word(cluster, admin):
    source, made = committed_but_unused(cluster)
    with cluster.stopped(cluster.sandbox.control_plane.controller):
        cluster.patch("move", name_of(made), metadata={"finalizers": None})
        cluster.remove("move", name_of(made))
    assert "nothing to do" in admin("recover")  # since the target has the volume
    volume = name_of(cluster.bound("data"))
    cluster.remove("pod", "second")
    cluster.remove("pvc", "data")
    until(lambda: not cluster.get("pv", volume) and len(cluster.on_disk()) == 2)

    def recovered():
        return "report afresh" in admin("recover")

    until(recovered)
    cluster.claim("data")
    cluster.bound("data")  # before its pod, as docs/recovery.md says
    cluster.pod("second", "data", schedulingGates=[{"name": "test.invalid/gate"}])
    assert start_second(cluster) == source
