"""Growing volumes."""

from moorage.util.quantity import MiB
from tests.support import gauges
from tests.support.api import annotations
from tests.support.waiting import until

WRITER = """
    while echo x >> /data/log && sync /data/log && echo x | dd of=/raw conv=fsync
    do usleep 20000; done
"""


def status(cluster, claim):
    return cluster.get("pvc", claim)["status"]


def conditions(cluster, claim):
    return {
        one["type"]: one.get("message", "") for one in status(cluster, claim).get("conditions", [])
    }


def assert_infeasible(cluster, claim):
    state = {"storage": "ControllerResizeInfeasible"} if cluster.recovers_resizes else None
    assert status(cluster, claim).get("allocatedResourceStatuses") == state


def filesystem_bytes(cluster, pod):
    return int(cluster.sh(pod, "df -k /data | awk 'NR==2 {print $2}'")) * 1024


def test_a_pod_that_keeps_writing_sees_its_xfs_and_its_raw_device_grow(cluster):
    cluster.claim("data", "300Mi", "moorage")
    cluster.claim("raw", volumeMode="Block")
    node = cluster.running(cluster.pod("app", "data", "raw", script=WRITER))
    cluster.sandbox.restart(node)  # so that it can know only what the kernel tells it
    cluster.request("data", "600Mi")
    cluster.request("raw", "100M")
    cluster.grown("data", "600Mi")
    cluster.grown("raw", "96Mi")

    assert filesystem_bytes(cluster, "app") > 500 * MiB
    assert cluster.sh("app", "blockdev --getsize64 /raw") == str(96 * MiB)
    assert cluster.get("pod", "app")["status"]["containerStatuses"][0]["restartCount"] == 0
    assert conditions(cluster, "data") == {}
    assert "allocatedResourceStatuses" not in status(cluster, "data")
    until(lambda: not any("pre-resize" in key for key in annotations(cluster.bound("data"))))


def test_ext4_is_grown_by_its_next_mount_at_the_latest(cluster):
    cluster.claim("data")
    node = cluster.running(cluster.pod("first", "data"))
    with cluster.stopped(cluster.agent(node)):
        cluster.request("data", "64Mi")
    until(lambda: cluster.bound("data")["spec"]["capacity"]["storage"] == "64Mi")
    cluster.event("data", "Kubelet finishes the resize")
    cluster.remove("pod", "first")
    until(lambda: "globalmount" not in cluster.sandbox.exec(node, "cat", "/proc/mounts"))
    cluster.running(cluster.pod("second", "data"))
    cluster.grown("data", "64Mi")
    assert filesystem_bytes(cluster, "second") > 48 * MiB


def test_without_room_the_claim_says_so_until_it_asks_for_less_or_space_is_freed(cluster):
    for claim in ("lowered", "patient"):
        cluster.claim(claim, node="node-1")
        cluster.bound(claim)
    until(lambda: len(cluster.pool("node-1").get("volumes", ())) == 2)
    cluster.leave_free("node-1", 64 * MiB)
    for claim in ("lowered", "patient"):
        cluster.request(claim, "1Gi")
        assert "64Mi free" in until(
            lambda claim=claim: conditions(cluster, claim).get("ControllerResizeError")
        )
        assert_infeasible(cluster, claim)
    cluster.running(cluster.pod("still-usable", "patient"))

    if cluster.lower("lowered", "64Mi"):
        until(lambda: cluster.bound("lowered")["spec"]["capacity"]["storage"] == "64Mi")
        waiting = {"Resizing", "FileSystemResizePending"}
        until(lambda: set(conditions(cluster, "lowered")) == waiting)
        assert status(cluster, "lowered")["allocatedResources"] == {"storage": "64Mi"}
    cluster.delete("pvc", "filler-node-1")
    until(lambda: cluster.bound("patient")["spec"]["capacity"]["storage"] == "1Gi")
    until(lambda: "ControllerResizeError" not in conditions(cluster, "patient"))


def test_a_request_past_the_limit_is_refused_once_and_a_lower_one_is_met(cluster):
    sizes = {"past-int64": "1e19", "huge": "1e999", "capped": "8Ei", "just-past": f"{2**50}.5"}
    for claim in sizes:
        cluster.claim(claim, node="node-1")
    for claim, size in sizes.items():
        cluster.bound(claim)
        cluster.request(claim, size)
    for claim in sizes:
        cluster.event(claim, "limit of 1Pi", "Lower resources.requests.storage")
        assert "limit of 1Pi" in conditions(cluster, claim)["ControllerResizeError"]
        assert_infeasible(cluster, claim)
    refused = cluster.list("pvc")
    cluster.agent("node-1").restart()
    with gauges.counting_writes(cluster) as writes:
        writes.settle()
    assert cluster.list("pvc") == refused

    lowered = [claim for claim in sizes if cluster.lower(claim, "64Mi")]
    for claim in lowered:
        until(lambda claim=claim: "FileSystemResizePending" in conditions(cluster, claim))
        assert "ControllerResizeError" not in conditions(cluster, claim)
        assert cluster.bound(claim)["spec"]["capacity"]["storage"] == "64Mi"
