"""What a user does on a cluster, in one namespace of a sandbox."""

import contextlib
import os
import sys
import uuid

import pytest

from moorage.host.files import UNFINISHED_SUFFIX
from moorage.sandbox import network
from moorage.sandbox.node import POOL_PATH, POOLS_FILE
from tests.support.api import Api, annotations, name_of
from tests.support.disks import run
from tests.support.waiting import until

DRIVER = "csi.moorage.dev"
IMAGE = "sandbox.invalid/busybox:1"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
NODE_LABEL = "moorage.dev/node"
IDLE = "trap exit TERM; sleep 3600 & wait"


def prefer(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    preferred = [{"weight": 100, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


def claim_spec(size="32Mi", storage_class="ext4", **spec):
    request = {"requests": {"storage": str(size)}}
    return {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "resources": request,
        **spec,
    }


def from_snapshot(name):
    return {
        "dataSource": {
            "apiGroup": "snapshot.storage.k8s.io",
            "kind": "VolumeSnapshot",
            "name": name,
        }
    }


def from_claim(name):
    return {"dataSource": {"kind": "PersistentVolumeClaim", "name": name}}


def add_small_class(sandbox):
    """Unlike the sandbox's own XFS class, `ext4` allows volumes small enough to make many."""
    fields = {"volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": True}
    Api(sandbox.kubeconfig).create("class", "ext4", provisioner=DRIVER, **fields)


class PoolReport(dict):
    """A pool as its node reports it. Indexing also gives the fields that are omitted when empty."""

    def __missing__(self, field):
        return {"volumes": [], "snapshots": [], "orphans": [], "message": ""}[field]


def pools_in(report):
    return list(map(PoolReport, report.get("status", {}).get("pools", ())))


class Cluster(Api):
    def __init__(self, sandbox):
        super().__init__(sandbox.kubeconfig, f"test-{uuid.uuid4().hex[:8]}")
        self.sandbox = sandbox
        self.nodes = list(sandbox.nodes)
        # Before 1.32, a claim's status has no state of its resize, and a request can't be lowered.
        self.recovers_resizes = int(sandbox.plan.options.kubernetes.split(".")[1]) >= 32
        self.undo = contextlib.ExitStack()  # runs once the test's volumes are gone
        self.create("namespace", self.namespace)
        until(lambda: self.get("serviceaccount", "default"))

    # Making things

    def storage_class(self, parameters=(), **fields):
        name = f"{self.namespace}-{uuid.uuid4().hex[:4]}"
        fields = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer", **fields}
        self.create("class", name, parameters=dict(parameters), **fields)
        self.undo.callback(self.delete, "class", name)
        return name

    def claim(self, name, size="32Mi", storage_class="ext4", node=None, metadata=(), **spec):
        """With a node, as if the scheduler had selected it."""
        metadata = {"annotations": {SELECTED_NODE: node} if node else {}, **dict(metadata)}
        return self.create(
            "pvc", name, metadata=metadata, spec=claim_spec(size, storage_class, **spec)
        )

    def pod(self, name, *claims, node=None, script=IDLE, read_only=False, volumes=(), **spec):
        """Each claim appears at /NAME, as a directory or as a device."""
        container = {"name": "main", "image": IMAGE, "command": ["sh", "-c", script]}
        container |= {"volumeMounts": [], "volumeDevices": []}
        container["resources"] = {"requests": spec.pop("requests", {})}
        for volume in volumes:
            container["volumeMounts"].append(
                {"name": volume["name"], "mountPath": f"/{volume['name']}"}
            )
        volumes = list(volumes)
        for claim in claims:
            source = {"claimName": claim, "readOnly": read_only}
            volumes.append({"name": claim, "persistentVolumeClaim": source})
            if self.get("pvc", claim)["spec"]["volumeMode"] == "Block":
                container["volumeDevices"].append({"name": claim, "devicePath": f"/{claim}"})
            else:
                container["volumeMounts"].append({"name": claim, "mountPath": f"/{claim}"})
        spec = {
            "containers": [container],
            "volumes": volumes,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "nodeSelector": {"kubernetes.io/hostname": node} if node else {},
            **spec,
        }
        self.create("pod", name, spec=spec)
        return name

    def snapshot(self, name, claim, snapshot_class="moorage"):
        spec = {
            "source": {"persistentVolumeClaimName": claim},
            "volumeSnapshotClassName": snapshot_class,
        }
        self.create("snapshot", name, spec={key: value for key, value in spec.items() if value})
        return name

    def group_snapshot(self, name, group_class="moorage", **labels):
        spec = {"source": {"selector": {"matchLabels": labels}}}
        self.create("group", name, spec=spec | {"volumeGroupSnapshotClassName": group_class})
        return name

    def ready_made_snapshot(self, name, handle, policy="Delete", driver=DRIVER):
        """A pre-provisioned content, and a snapshot of the same name that asks for it."""
        owner = {"namespace": self.namespace, "name": name}
        spec = {"driver": driver, "deletionPolicy": policy, "volumeSnapshotRef": owner}
        self.create("content", name, spec=spec | {"source": {"snapshotHandle": handle}})
        self.create("snapshot", name, spec={"source": {"volumeSnapshotContentName": name}})
        return name

    def request(self, claim, size):
        self.patch("pvc", claim, spec={"resources": {"requests": {"storage": size}}})

    def lower(self, claim, size):
        """Whether the request was lowered. An older Kubernetes must refuse that."""
        if self.recovers_resizes:
            self.request(claim, size)
        else:
            with pytest.raises(AssertionError, match="can not be less than previous value"):
                self.request(claim, size)
        return self.recovers_resizes

    def leave_free(self, node, size):
        """Fill the node's pool with a volume named after it, up to this many bytes."""
        free = self.current_pool(node)["freeBytes"]
        self.claim(f"filler-{node}", free - size, node=node, volumeMode="Block")
        until(lambda: self.pool(node)["freeBytes"] == size)

    def add_pools(self, node, *pools, **for_default):
        """Until the end of the test. The keywords are more fields for the default pool."""
        machine = self.sandbox.machine(node)
        default = {"name": "default", "type": "file", "path": POOL_PATH}
        default["size"] = self.sandbox.plan.options.pool_size
        machine.write(POOLS_FILE, {"pools": [default | for_default, *pools]})
        self.undo.callback(until, lambda: len(self.pools(node)) == 1)
        self.undo.callback(machine.write, POOLS_FILE, {"pools": [default]})

    def cordon(self, node):
        self.patch("node", node, spec={"unschedulable": True})
        self.undo.callback(self.patch, "node", node, spec={"unschedulable": None})

    @contextlib.contextmanager
    def stopped(self, *components):
        for component in components:
            component.stop()
        try:
            yield
        finally:
            for component in components:
                component.start()

    @contextlib.contextmanager
    def cut_off(self, node):
        """Its cable is pulled at the far end, so its packets vanish without an error."""
        link = "ip", "link", "set", network.port(self.sandbox.machine(node))
        self.sandbox.control_plane.machine.run(*link, "nomaster")
        try:
            yield
        finally:
            self.sandbox.control_plane.machine.run(*link, "master", network.BRIDGE)

    # Waiting

    def running(self, pod):
        """The pod's node, once it runs."""

        def runs():
            found = self.get("pod", pod)
            assert found["status"]["phase"] == "Running", found["status"]
            return found["spec"]["nodeName"]

        return until(runs)

    def bound(self, claim):
        """The claim's PV, once it is bound."""
        until(lambda: self.get("pvc", claim)["status"]["phase"] == "Bound", what=f"{claim} Bound")
        return self.get("pv", self.get("pvc", claim)["spec"]["volumeName"])

    def ready(self, snapshot):
        """The snapshot's content, once it is ready."""
        until(lambda: self.get("snapshot", snapshot).get("status", {}).get("readyToUse"))
        status = self.get("snapshot", snapshot)["status"]
        return self.get("content", status["boundVolumeSnapshotContentName"])

    def members(self, group):
        """The names of a group's snapshots by their claims, once all are ready."""
        until(lambda: self.get("group", group).get("status", {}).get("readyToUse"))
        found = {
            one["spec"]["source"]["persistentVolumeClaimName"]: name_of(one)
            for one in self.list("snapshot")
            if group in (owner["name"] for owner in one["metadata"].get("ownerReferences", ()))
        }
        for name in found.values():
            self.ready(name)
        return found

    def grown(self, claim, size):
        until(
            lambda: self.get("pvc", claim)["status"]["capacity"]["storage"] == size,
            what=f"{claim} at {size}",
        )

    def current_pool(self, node):
        """The report of the node's default pool, once it lists just what is on the disk."""

        def lasting(names):
            return {name for name in names if name.startswith(("pvc-", "snapshot-"))}

        def current():
            recorded = (name[:-5] for name in self.on_disk(node) if name.endswith(".json"))
            pool = self.pool(node)
            assert pool
            standbys = [one["name"] for one in pool.get("standbys", ())]
            assert lasting(pool["volumes"] + pool["snapshots"] + standbys) == lasting(recorded)
            return pool

        return until(current)

    def remove(self, kind, *names):
        for name in names:
            self.delete(kind, name)
        until(lambda: not any(self.get(kind, name) for name in names), what=f"{names} to go")

    def event(self, name, *words, namespace=None):
        """The message of an Event about the object that has all these words."""

        def find():
            said = [one["message"] for one in self.events(name, namespace)]
            matching = [message for message in said if all(word in message for word in words)]
            assert matching, said
            return matching[0]

        return until(find)

    # Looking

    def events(self, name, namespace=None):
        return self.list("event", namespace, fieldSelector=f"involvedObject.name={name}")

    def sh(self, pod, script):
        return self.sandbox.kubectl(
            "exec", "-n", self.namespace, pod, "--", "sh", "-c", script
        ).strip()

    def selected_node(self, claim):
        return annotations(self.get("pvc", claim)).get(SELECTED_NODE)

    def pools(self, node):
        report = self.get("nodestorage", node)
        assert report, f"{node} has no report"
        return pools_in(report)

    def pool(self, node, name="default"):
        return next((pool for pool in self.pools(node) if pool["name"] == name), None)

    def capacities(self, storage_class="ext4"):
        """By node."""
        found = [
            one
            for one in self.list("capacity", "moorage")
            if one["storageClassName"] == storage_class
        ]
        return {one["nodeTopology"]["matchLabels"].get(NODE_LABEL): one for one in found}

    def on_disk(self, *nodes):
        """The names of the files in the default pools' folders.

        A record that is being rewritten counts once. That happens with no sign in the API, as
        when a volume is marked delivered just after its claim is Bound.
        """
        pools = (self.sandbox.machine(node).path(POOL_PATH) for node in nodes or self.nodes)
        paths = {path for pool in pools for path in pool.glob("*/*")}
        paths -= {path.with_name(path.name + UNFINISHED_SUFFIX) for path in paths}
        return sorted(path.name for path in paths)

    def moorage(self, *arguments, namespaced=True):
        flags = ["--kubeconfig", self.sandbox.kubeconfig]
        flags += ["--namespace", self.namespace] * namespaced
        return run(
            sys.executable,
            "-m",
            "moorage",
            *arguments,
            *flags,
            env={**os.environ, "COLUMNS": "200"},
        )

    def metrics(self, node):
        return self.sandbox.exec(node, "busybox", "wget", "-qO-", "http://127.0.0.1:8098/metrics")

    def agent(self, node):
        return self.sandbox.nodes[node].agent

    def clean_up(self):
        """Delete all that the test made, and wait for every pool to be empty again."""
        with self.undo:
            for kind in (
                "move",
                "statefulset",
                "deployment",
                "budget",
                "pod",
                "pvc",
                "group",
                "snapshot",
            ):
                self.delete(kind)
            until(self._is_empty, timeout=90)
        self.http.close()

    def _is_empty(self):
        for volume in self.list("pv"):
            if volume["spec"].get("csi", {}).get("driver") != DRIVER:
                self.delete("pv", name_of(volume))
            elif volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain":
                self.http.patch(
                    f"/api/v1/persistentvolumes/{name_of(volume)}",
                    json={"spec": {"persistentVolumeReclaimPolicy": "Delete"}},
                    headers={"Content-Type": "application/merge-patch+json"},
                )
        for kind in ("move", "pod", "pvc", "group", "groupcontent", "snapshot", "content", "pv"):
            assert not (left := list(map(name_of, self.list(kind)))), f"{kind} {left}"
        for report in self.list("nodestorage"):
            for pool in pools_in(report):
                assert pool["freeBytes"] == pool["totalBytes"], report
        assert not self.on_disk()
        return True


def node_of(volume):
    (term,) = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    return term["matchExpressions"][0]["values"][0]
