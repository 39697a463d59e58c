"""From creating a pod and its claim until the pod is Ready, against a ready-made local PV."""

import functools
import itertools
import json
import random
import time
from collections.abc import Iterator

from benchmarks.figures import Figure, in_turns, medians
from moorage.sandbox.node import POOL_PATH
from moorage.sandbox.plan import Options
from moorage.util.quantity import GiB
from tests.support.cluster import Cluster, claim_spec
from tests.support.sandboxes import throwaway_sandbox
from tests.support.waiting import until

NODE, SIZE, ROUNDS = "node-1", GiB, 45
# The scheduler and kubelet each poll once a second. A fixed rhythm could favour one contender.
_MAX_PAUSE_SECONDS = 1
_TIMEOUT_SECONDS = 60

_numbers = itertools.count()


def make_local_volumes(cluster: Cluster, count: int) -> str:
    """The class of this many Available PVs, each a directory on the pool's filesystem."""
    storage_class = cluster.storage_class(provisioner="kubernetes.io/no-provisioner")
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
    for number in range(count):
        path = f"{POOL_PATH}/local-{number}"
        cluster.sandbox.exec(NODE, "mkdir", path)
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": str(SIZE)},
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            "storageClassName": storage_class,
        }
        cluster.create("pv", f"local-{number}", spec=spec)
    until(lambda: all(one["status"]["phase"] == "Available" for one in cluster.list("pv")))
    return storage_class


def time_to_ready(cluster: Cluster, storage_class: str) -> float:
    time.sleep(random.uniform(0, _MAX_PAUSE_SECONDS))
    name, start = f"pod-{next(_numbers)}", time.perf_counter()
    claim = cluster.create("pvc", name, spec=claim_spec(SIZE, storage_class))
    cluster.pod(name, name)
    for pod in _watch_pod(cluster, name, claim["metadata"]["resourceVersion"]):
        conditions = pod["status"].get("conditions", ())
        if any((one["type"], one["status"]) == ("Ready", "True") for one in conditions):
            return time.perf_counter() - start
    raise TimeoutError(f"{name} was not Ready within {_TIMEOUT_SECONDS} s: {cluster.events(name)}")


def _watch_pod(cluster: Cluster, name: str, since: str) -> Iterator[dict]:
    path = f"/api/v1/namespaces/{cluster.namespace}/pods"
    query = {"watch": 1, "fieldSelector": f"metadata.name={name}", "resourceVersion": since}
    query["timeoutSeconds"] = _TIMEOUT_SECONDS
    with cluster.http.stream("GET", path, params=query) as changes:
        for line in changes.raise_for_status().iter_lines():
            yield json.loads(line)["object"]


def run() -> list[Figure]:
    with throwaway_sandbox(Options(nodes=1, pool_size=(ROUNDS + 2) * SIZE)) as sandbox:
        cluster = Cluster(sandbox)
        classes = {"Moorage": "moorage", "local PV": make_local_volumes(cluster, ROUNDS + 1)}
        turns = {
            who: functools.partial(time_to_ready, cluster, one) for who, one in classes.items()
        }
        in_turns(turns, 1)  # to warm up
        found = medians(in_turns(turns, ROUNDS), "ms", 1000)
    ratio = found["Moorage"] / found["local PV"]
    return [Figure("Time until a pod is Ready, against a ready-made local PV", ratio, "lower")]
