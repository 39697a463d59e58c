"""The demo's story. Each act checks what it shows. To show more, add to ACTS."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from moorage.sandbox import images
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.node import POOL_PATH
from moorage.sandbox.waiting import wait_until
from moorage.util.errors import MoorageError
from moorage.util.quantity import human_size

NODES = 2
_FILE = "/data/random"
_RESTORE_COLUMNS = ["Pod", "Node", "SHA-256 of its data", "Data"]
# Random, so that a pod which lost the file could never write the same one again.
_STATEFUL_SET = f"""
apiVersion: apps/v1
kind: StatefulSet
metadata: {{name: db}}
spec:
  replicas: {NODES}
  podManagementPolicy: Parallel
  selector: {{matchLabels: {{app: db}}}}
  template:
    metadata: {{labels: {{app: db}}}}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{topologyKey: kubernetes.io/hostname, labelSelector: {{matchLabels: {{app: db}}}}}}
      initContainers:
        - name: write
          image: {images.BUSYBOX}
          command: [sh, -c, "test -e {_FILE} || dd if=/dev/urandom of={_FILE} bs=1M count=16"]
          volumeMounts: [{{name: data, mountPath: /data}}]
      containers:
        - name: db
          image: {images.PAUSE}
          volumeMounts: [{{name: data, mountPath: /data}}]
  volumeClaimTemplates:
    - metadata: {{name: data}}
      spec:
        storageClassName: moorage
        accessModes: [ReadWriteOnce]
        resources: {{requests: {{storage: 1Gi}}}}
"""
_SNAPSHOT = """
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: backup}
spec:
  volumeSnapshotClassName: moorage
  source: {persistentVolumeClaimName: data-db-0}
"""


def _restore(name: str) -> str:
    """Nothing here names a node."""
    return f"""
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: {name}}}
spec:
  storageClassName: moorage
  accessModes: [ReadWriteOnce]
  resources: {{requests: {{storage: 1Gi}}}}
  dataSource: {{apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: backup}}
---
apiVersion: v1
kind: Pod
metadata: {{name: {name}}}
spec:
  containers:
    - {{name: db, image: {images.PAUSE}, volumeMounts: [{{name: data, mountPath: /data}}]}}
  volumes:
    - {{name: data, persistentVolumeClaim: {{claimName: {name}}}}}
"""


@dataclass
class Stage:
    """What the acts work with, and what earlier ones leave for later ones."""

    sandbox: Sandbox
    console: Console
    free_at_first: dict[str, int] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)

    def show(self, columns: list[str], rows: list[list[str]]) -> None:
        table = Table(*columns, box=box.SIMPLE)
        for column in table.columns:
            column.overflow = "fold"
        for row in rows:
            table.add_row(*row)
        self.console.print(table)

    def ready_pods(self) -> dict[str, Any]:
        """The StatefulSet's pods by name, once all are running and none is on its way out."""
        pods: dict[str, Any] = {}

        def all_running() -> bool:
            for pod in self.sandbox.kubectl.get("pods", "--selector=app=db")["items"]:
                leaving = "deletionTimestamp" in pod["metadata"]
                if pod["status"]["phase"] == "Running" and not leaving:
                    pods[pod["metadata"]["name"]] = pod
            return len(pods) == NODES

        wait_until("the StatefulSet's pods are running", all_running)
        return dict(sorted(pods.items()))

    def node_of(self, pod: str) -> str:
        return str(self.sandbox.kubectl.get("pod", pod)["spec"]["nodeName"])

    def checksum(self, pod: str) -> str:
        return self.sandbox.kubectl("exec", pod, "--", "sha256sum", _FILE).split()[0]

    def free_bytes(self) -> dict[str, int]:
        """In each node's pool, as the node reports it."""
        return {
            report["metadata"]["name"]: pool["freeBytes"]
            for report in self.sandbox.kubectl.get("nodestorage")["items"]
            for pool in report["status"]["pools"]
        }

    def wait_for_reports(self, what: str, holds: Callable[[str, int], bool]) -> dict[str, int]:
        """The free bytes, once this holds for each node and its own."""

        def holds_everywhere() -> bool:
            free = self.free_bytes()
            return all(node in free and holds(node, free[node]) for node in self.sandbox.nodes)

        wait_until(what, holds_everywhere)
        return self.free_bytes()


def write_data(stage: Stage) -> None:
    stage.free_at_first = stage.free_bytes()
    stage.sandbox.kubectl("apply", "--filename=-", stdin=_STATEFUL_SET)
    rows = []
    for name, pod in stage.ready_pods().items():
        stage.checksums[name] = stage.checksum(name)
        rows.append([name, pod["spec"]["nodeName"], _uid(pod), stage.checksums[name][:16]])
    stage.show(["Pod", "Node", "Pod's UID", "SHA-256 of its data"], rows)


def replace_pods(stage: Stage) -> None:
    # kubectl would wait for the names to be free, which the replacements take at once.
    stage.sandbox.kubectl("delete", "pods", "--wait=false", *stage.checksums)
    rows = []
    for name, pod in stage.ready_pods().items():
        before, now = stage.checksums[name], stage.checksum(name)
        if now != before:
            raise MoorageError(f"{name} lost its data: the SHA-256 was {before}, and is {now}.")
        rows.append([name, pod["spec"]["nodeName"], _uid(pod), now[:16], "[green]the same"])
    stage.show(["New pod", "Node", "Pod's UID", "SHA-256 of its data", "Data"], rows)


def locate_volumes(stage: Stage) -> None:
    kubectl, rows = stage.sandbox.kubectl, []
    for name, pod in stage.ready_pods().items():
        node, claim = pod["spec"]["nodeName"], f"data-{name}"
        volume = kubectl.get("pv", kubectl.get("pvc", claim)["spec"]["volumeName"])["spec"]
        _, pool, volume_name = volume["csi"]["volumeHandle"].split(":")
        file = f"{POOL_PATH}/volumes/{volume_name}.img"
        found = json.loads(stage.sandbox.exec(node, "losetup", "--json", "--list", "-j", file))
        device = found["loopdevices"][0]["name"]
        rows.append([claim, volume["capacity"]["storage"], node, pool, device, file])
    stage.show(["Claim", "Size", "Node", "Pool", "Device", "File"], rows)


def snapshot_and_restore(stage: Stage) -> None:
    kubectl = stage.sandbox.kubectl
    kubectl("apply", "--filename=-", stdin=_SNAPSHOT)
    kubectl(
        "wait", "volumesnapshot/backup", "--for=jsonpath={.status.readyToUse}=true", "--timeout=90s"
    )
    kubectl("exec", "db-0", "--", "sh", "-c", f"echo ruined > {_FILE}")
    ruined = ["db-0", stage.node_of("db-0"), stage.checksum("db-0")[:16], "[red]overwritten"]
    stage.show(_RESTORE_COLUMNS, [ruined, _restored(stage, "restored")])


def restore_elsewhere(stage: Stage) -> None:
    stage.sandbox.kubectl("cordon", stage.node_of("db-0"))
    stage.show(_RESTORE_COLUMNS, [_restored(stage, "elsewhere")])


def _restored(stage: Stage, pod: str) -> list[str]:
    stage.sandbox.kubectl("apply", "--filename=-", stdin=_restore(pod))
    stage.sandbox.kubectl("wait", f"pod/{pod}", "--for=condition=Ready", "--timeout=90s")
    if (restored := stage.checksum(pod)) != stage.checksums["db-0"]:
        raise MoorageError(f"The restore's SHA-256 is {restored}, not {stage.checksums['db-0']}.")
    return [pod, stage.node_of(pod), restored[:16], "[green]as it was"]


def grow_volume(stage: Stage) -> None:
    kubectl = stage.sandbox.kubectl

    def filesystem_size() -> str:
        blocks, block_size = kubectl("exec", "db-1", "--", "stat", "-fc%b %S", "/data").split()
        return human_size(int(blocks) * int(block_size))

    before = filesystem_size()
    kubectl(
        "patch", "pvc/data-db-1", '--patch={"spec":{"resources":{"requests":{"storage":"2Gi"}}}}'
    )
    kubectl(
        "wait", "pvc/data-db-1", "--for=jsonpath={.status.capacity.storage}=2Gi", "--timeout=90s"
    )
    restarts = kubectl.get("pod", "db-1")["status"]["containerStatuses"][0]["restartCount"]
    stage.show(
        ["Pod", "Its filesystem was", "And is now", "Restarts"],
        [["db-1", before, filesystem_size(), str(restarts)]],
    )


def give_space_back(stage: Stage) -> None:
    at_first = stage.free_at_first
    in_use = stage.wait_for_reports("the volumes are counted", lambda n, free: free < at_first[n])
    stage.sandbox.kubectl("delete", "statefulset,pod,pvc,volumesnapshot", "--all")
    now = stage.wait_for_reports("the space is back", lambda n, free: free == at_first[n])
    stage.show(
        ["Node", "Free at first", "With the volumes", "Free now"],
        [
            [node, *(human_size(free[node]) for free in (at_first, in_use, now))]
            for node in stage.sandbox.nodes
        ],
    )


ACTS: list[tuple[str, Callable[[Stage], None]]] = [
    ("Running a StatefulSet whose pods each ask for 1Gi and write random data", write_data),
    ("Deleting the pods, and reading the data from their replacements", replace_pods),
    ("Finding where each volume lives", locate_volumes),
    ("Taking a snapshot of db-0, overwriting its data, and restoring it", snapshot_and_restore),
    ("Growing db-1's volume to 2Gi while it runs", grow_volume),
    ("Cordoning the snapshot's node, and restoring it on the other", restore_elsewhere),
    ("Deleting the StatefulSet, the claims and the snapshot", give_space_back),
]


def _uid(pod: Any) -> str:
    return str(pod["metadata"]["uid"][:8])
