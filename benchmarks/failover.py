"""An automatic failover's time against a pod's start, and an agent's memory with 50 standbys."""

import time
from collections import defaultdict

from benchmarks.figures import Figure, medians, timed
from benchmarks.moves import peak_bytes
from moorage.sandbox.plan import Options
from moorage.util.quantity import GiB, MiB
from tests.support import standbys, writers
from tests.support.cluster import Cluster, add_small_class, node_of
from tests.support.sandboxes import throwaway_sandbox
from tests.support.waiting import until
from tests.support.writers import Writer

ROUNDS, PODS, CLAIMS, REFRESHES = 3, 25, 2, 6
_SCRIBBLE = "while sleep 2; do for one in /app*; do head -c 256k /dev/urandom >$one/x; done; done"


def agent_bytes(cluster: Cluster) -> int:
    """One node is the source of all, and the other holds all."""
    pods = {f"app{n}": [f"app{n}-{one}" for one in range(CLAIMS)] for n in range(PODS)}
    source, target = cluster.nodes
    for pod, claims in pods.items():
        for claim in claims:
            cluster.claim(claim, "16Mi", node=source)
            cluster.patch("pvc", claim, metadata=standbys.annotated())
        cluster.pod(pod, *claims, script=_SCRIBBLE)
    for pod, claims in pods.items():
        cluster.running(pod)
        standbys.protected(cluster, *claims)
    for _ in range(REFRESHES):
        standbys.refreshed(cluster, target, claims[0])
    return peak_bytes(cluster.sandbox)


def pod_start(cluster: Cluster, name: str) -> float:
    seconds = timed(lambda: cluster.claim(name) and cluster.running(cluster.pod(name, name)))
    cluster.remove("pod", name)
    return seconds


def fail_over(writer: Writer) -> dict[str, float]:
    cluster, old = writer.cluster, writer.node
    new = standbys.protected(cluster, *writer.claims)

    def is_ready() -> bool:
        return any(
            (one["type"], one["status"]) == ("Ready", "True")
            for one in cluster.get("node", old)["status"]["conditions"]
        )

    def is_bound(claim: str) -> bool:
        volume = cluster.get("pv", (found := cluster.get("pvc", claim))["spec"]["volumeName"])
        phases = {one["status"].get("phase") for one in (found, volume or found)}
        return bool(volume) and node_of(volume) == new and phases == {"Bound"}

    cluster.sandbox.stop(old)
    noticing = timed(lambda: until(lambda: not is_ready(), 120))
    standbys.set_out_of_service(cluster, old)
    tainted = time.perf_counter()
    for claim in writer.claims:
        while not is_bound(claim):
            time.sleep(0.02)
    ours, rest = time.perf_counter() - tainted, timed(writer.writing)
    cluster.sandbox.start(old)
    standbys.set_out_of_service(cluster, old, off=False)
    return {"power cut to NotReady": noticing, "taint to PV": ours, "PV to first write": rest}


def run() -> list[Figure]:
    with throwaway_sandbox(Options(nodes=2, pool_size=4 * GiB)) as sandbox:
        add_small_class(sandbox)
        cluster, found = Cluster(sandbox), defaultdict(list)
        (writer,) = writers.stateful_set(cluster, metadata=standbys.annotated("auto"))
        for number in range(ROUNDS):
            found["a pod's start"].append(pod_start(cluster, f"plain-{number}"))
            for name, seconds in fail_over(writer).items():
                found[name].append(seconds)
        middle, peak = medians(found, "s"), agent_bytes(cluster)
    ratio = middle["taint to PV"] / middle["a pod's start"]
    return [
        Figure("From the taint to the new PV, against a pod's start", ratio, "lower"),
        Figure("An agent's peak MiB with 50 standbys", peak / MiB),
    ]
