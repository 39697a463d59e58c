"""The controller, while many claims wait for room.

The API server and the scheduler are real. The nodes are only objects, as in `scale`.
"""

import itertools
import statistics
import time

from benchmarks.figures import Figure
from moorage.api import names
from moorage.sandbox.component import Component
from moorage.sandbox.plan import Options
from moorage.util.quantity import GiB, MiB, TiB
from tests.support import gauges
from tests.support.api import Api, annotations
from tests.support.cluster import IMAGE, claim_spec
from tests.support.sandboxes import throwaway_sandbox
from tests.support.waiting import until

NODES, CLAIMS = 200, 200
ROUNDS, PAUSE_SECONDS = 10, 1

# As Kubernetes marks a claim for which it has found no PV.
_PROVISIONER = {"annotations": {"volume.kubernetes.io/storage-provisioner": names.DRIVER}}


def _status(free: int) -> dict[str, object]:
    pool = {"name": "default", "type": "file", "healthy": True, "totalBytes": TiB}
    return {"pools": [pool | {"freeBytes": free, "maxVolumeBytes": free}]}


def fill(api: Api) -> None:
    """Make nodes with too little room. Half of the claims have a pod, and half are Immediate."""
    api.create("class", "immediate", provisioner=names.DRIVER)
    for number in range(NODES):
        node = f"stand-in-{number}"
        metadata = {"labels": {names.NODE_LABEL: node}}
        api.create("node", node, metadata=metadata, status={"allocatable": {"pods": "110"}})
        api.patch("node", node, spec={"taints": None})
        api.create("nodestorage", node, status=_status(GiB + number * MiB))
    for number in range(CLAIMS):
        name, has_pod = f"blocked-{number}", number % 2
        size = (20 if has_pod else 10) * GiB + number * MiB  # no two are alike
        spec = claim_spec(size, "moorage" if has_pod else "immediate")
        api.create("pvc", name, metadata=_PROVISIONER, spec=spec)
        if has_pod:
            volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
            containers = [{"name": "main", "image": IMAGE}]
            api.create("pod", name, spec={"containers": containers, "volumes": volumes})

    def told() -> set[str]:
        events = api.list("event", fieldSelector="reason=ProvisioningFailed")
        return {one["involvedObject"]["name"] for one in events}

    until(lambda: len(told()) == CLAIMS, timeout=180)


class Changes:
    """One change of each kind, for the round of that number."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def heartbeat(self, number: int) -> None:
        beat = {"type": "Ready", "status": "True", "message": str(number)}
        self._api.patch("node", f"stand-in-{number}/status", status={"conditions": [beat]})

    def claim(self, number: int) -> None:
        self._api.create("pvc", f"bound-{number}", spec=claim_spec(volumeName=f"pv-{number}"))

    def volume(self, number: int) -> None:
        spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}
        self._api.create("pv", f"pv-{number}", spec=spec | {"hostPath": {"path": "/srv"}})

    def storage_class(self, number: int) -> None:
        self._api.patch("class", "immediate", metadata={"labels": {"round": str(number)}})

    def pod(self, number: int) -> None:
        self._api.patch("pod", "blocked-1", metadata={"labels": {"round": str(number)}})

    def label(self, number: int) -> None:
        self._api.patch("node", f"stand-in-{number}", metadata={"labels": {"rack": "a"}})

    def report(self, number: int) -> None:
        self._api.patch("nodestorage", f"stand-in-{number}", status=_status(2 * GiB + number * MiB))

    def room(self, number: int) -> float:
        """Make room for any one Immediate claim, and return the seconds until one has it."""
        node, start = f"stand-in-{number}", time.monotonic()
        self._api.patch("nodestorage", node, status=_status(11 * GiB))
        (claim,) = until(lambda: self._api.list("pvc", labelSelector=f"{names.NODE_LABEL}={node}"))
        assert names.ADMISSION in annotations(claim)
        return time.monotonic() - start


def measure(api: Api, controller: Component) -> list[Figure]:
    changes, waits, costs = Changes(api), [], {}
    kinds = {
        "Nothing": lambda number: None,
        "A Node's heartbeat": changes.heartbeat,
        "A claim": changes.claim,
        "A PV": changes.volume,
        "A class": changes.storage_class,
        "A blocked pod": changes.pod,
        "A Node's label": changes.label,
        "A report's free space": changes.report,
        "Room for one claim": lambda number: waits.append(changes.room(number)),
    }
    for (name, change), number in itertools.product(kinds.items(), range(ROUNDS)):
        before = gauges.processor_seconds(controller)
        change(number)
        time.sleep(PAUSE_SECONDS)  # or the changes would share their work
        costs[name] = costs.get(name, 0) + (gauges.processor_seconds(controller) - before) / ROUNDS
    for name, cost in costs.items():
        print(f"  {name}: {cost * 1000:.0f} ms", flush=True)
    return [
        Figure("Controller's CPU ms for the dearest change", max(costs.values()) * 1000),
        Figure("Seconds from room to admission", statistics.median(waits)),
    ]


def run() -> list[Figure]:
    with throwaway_sandbox(Options(nodes=1)) as sandbox:
        plane, node, api = sandbox.control_plane, sandbox.nodes["node-1"], Api(sandbox.kubeconfig)
        until(lambda: api.get("serviceaccount", "default"))
        for component in (plane.controller_manager, node.agent, node.kubelet):
            component.stop()
        api.delete("node", "node-1")
        fill(api)
        return measure(api, plane.controller)
