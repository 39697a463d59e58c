"""`moorage demo`: Moorage at work on a throwaway cluster. Each step checks what it shows."""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from moorage.cli.demo_writer import drain_under_a_writer, kill_the_writers_node
from moorage.cli.sandbox import progress
from moorage.sandbox import cluster, images, interrupts
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.node import POOL_PATH
from moorage.sandbox.plan import Options
from moorage.sandbox.waiting import wait_until
from moorage.util.errors import MoorageError
from moorage.util.quantity import human_size

NODES = 2
_FILE = "/data/random"
_RUNNING = "--field-selector=status.phase=Running"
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
    """The manifests of a restored claim and its pod, neither of which names a node."""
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
class Demo:
    """The state that the steps share."""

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
        """The StatefulSet's pods by name, once all are running and none is terminating."""

        def all_running() -> dict[str, Any] | None:
            found = self.sandbox.kubectl.get("pods", "--selector=app=db", _RUNNING)["items"]
            pods = [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]
            return {pod["metadata"]["name"]: pod for pod in pods} if len(pods) == NODES else None

        return wait_until("the StatefulSet's pods are running", all_running)

    def wait_for(self, target: str, condition: str) -> None:
        self.sandbox.kubectl("wait", target, f"--for={condition}", "--timeout=90s")

    def node_of(self, pod: str) -> str:
        return str(self.sandbox.kubectl.get("pod", pod)["spec"]["nodeName"])

    def checksum(self, pod: str) -> str:
        return self.sandbox.kubectl("exec", pod, "--", "sha256sum", _FILE).split()[0]

    def free_bytes(self) -> dict[str, int]:
        """The free bytes in each node's pool, as the node reports them."""
        return {
            report["metadata"]["name"]: pool["freeBytes"]
            for report in self.sandbox.kubectl.get("nodestorage")["items"]
            for pool in report["status"]["pools"]
        }

    def wait_for_reports(self, what: str, holds: Callable[[str, int], bool]) -> dict[str, int]:
        """The free bytes, once the condition holds for each node's."""

        def matching_reports() -> dict[str, int] | None:
            free = self.free_bytes()
            hold = all(node in free and holds(node, free[node]) for node in self.sandbox.nodes)
            return free if hold else None

        return wait_until(what, matching_reports)


def _uid(pod: Any) -> str:
    return str(pod["metadata"]["uid"][:8])


def drain_node(demo: Demo) -> None:
    at_first = demo.free_at_first = demo.free_bytes()
    source, target, writes, downtime = drain_under_a_writer(demo.sandbox.kubectl)
    row = ["ledger-0", source, target, f"[green]{writes}, with no gap", f"{downtime:.1f} s"]
    demo.show(["Pod", "Was on", "Is on", "Writes carried over", "Downtime"], [row])
    demo.sandbox.kubectl("uncordon", source)
    demo.wait_for_reports("the space is back", lambda node, free: free == at_first[node])


def write_data(demo: Demo) -> None:
    demo.sandbox.kubectl("apply", "--filename=-", stdin=_STATEFUL_SET)
    rows = []
    for name, pod in demo.ready_pods().items():
        demo.checksums[name] = demo.checksum(name)
        rows.append([name, pod["spec"]["nodeName"], _uid(pod), demo.checksums[name][:16]])
    demo.show(["Pod", "Node", "Pod's UID", "SHA-256 of its data"], rows)


def replace_pods(demo: Demo) -> None:
    # kubectl would wait for the names to be free, which the replacements take at once.
    demo.sandbox.kubectl("delete", "pods", "--wait=false", *demo.checksums)
    rows = []
    for name, pod in demo.ready_pods().items():
        before, now = demo.checksums[name], demo.checksum(name)
        if now != before:
            raise MoorageError(f"{name} lost its data: the SHA-256 was {before}, and is {now}.")
        rows.append([name, pod["spec"]["nodeName"], _uid(pod), now[:16], "[green]the same"])
    demo.show(["New pod", "Node", "Pod's UID", "SHA-256 of its data", "Data"], rows)


def locate_volumes(demo: Demo) -> None:
    kubectl, rows = demo.sandbox.kubectl, []
    for name, pod in demo.ready_pods().items():
        node, claim = pod["spec"]["nodeName"], f"data-{name}"
        volume = kubectl.get("pv", kubectl.get("pvc", claim)["spec"]["volumeName"])["spec"]
        _, pool, volume_name = volume["csi"]["volumeHandle"].split(":")
        file = f"{POOL_PATH}/volumes/{volume_name}.img"
        found = json.loads(demo.sandbox.exec(node, "losetup", "--json", "--list", "-j", file))
        device = found["loopdevices"][0]["name"]
        rows.append([claim, volume["capacity"]["storage"], node, pool, device, file])
    demo.show(["Claim", "Size", "Node", "Pool", "Device", "File"], rows)


def snapshot_and_restore(demo: Demo) -> None:
    kubectl = demo.sandbox.kubectl
    kubectl("apply", "--filename=-", stdin=_SNAPSHOT)
    demo.wait_for("volumesnapshot/backup", "jsonpath={.status.readyToUse}=true")
    kubectl("exec", "db-0", "--", "sh", "-c", f"echo overwritten > {_FILE}")
    overwritten = ["db-0", demo.node_of("db-0"), demo.checksum("db-0")[:16], "[red]overwritten"]
    demo.show(_RESTORE_COLUMNS, [overwritten, _restored(demo, "restored")])


def restore_elsewhere(demo: Demo) -> None:
    demo.sandbox.kubectl("cordon", demo.node_of("db-0"))
    demo.show(_RESTORE_COLUMNS, [_restored(demo, "elsewhere")])


def _restored(demo: Demo, pod: str) -> list[str]:
    demo.sandbox.kubectl("apply", "--filename=-", stdin=_restore(pod))
    demo.wait_for(f"pod/{pod}", "condition=Ready")
    if (restored := demo.checksum(pod)) != demo.checksums["db-0"]:
        raise MoorageError(f"The restore's SHA-256 is {restored}, not {demo.checksums['db-0']}.")
    return [pod, demo.node_of(pod), restored[:16], "[green]as it was"]


def expand_volume(demo: Demo) -> None:
    kubectl = demo.sandbox.kubectl

    def filesystem_size() -> str:
        blocks, block_size = kubectl("exec", "db-1", "--", "stat", "-fc%b %S", "/data").split()
        return human_size(int(blocks) * int(block_size))

    before = filesystem_size()
    kubectl("patch", "pvc/data-db-1", "-p", '{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}')
    demo.wait_for("pvc/data-db-1", "jsonpath={.status.capacity.storage}=2Gi")
    restarts = kubectl.get("pod", "db-1")["status"]["containerStatuses"][0]["restartCount"]
    row = ["db-1", before, filesystem_size(), str(restarts)]
    demo.show(["Pod", "Its filesystem was", "And is now", "Restarts"], [row])


def delete_everything(demo: Demo) -> None:
    at_first = demo.free_at_first
    in_use = demo.wait_for_reports("the volumes are counted", lambda n, free: free < at_first[n])
    demo.sandbox.kubectl("delete", "statefulset,pod,pvc,volumesnapshot", "--all")
    now = demo.wait_for_reports("the space is back", lambda n, free: free == at_first[n])
    rows = [[node, *(human_size(free[node]) for free in (at_first, in_use, now))] for node in now]
    demo.show(["Node", "Free at first", "With the volumes", "Free now"], rows)


def lose_node(demo: Demo) -> None:
    demo.sandbox.kubectl("uncordon", *demo.sandbox.nodes)
    source, target, writes, lost = kill_the_writers_node(demo.sandbox)
    row = ["ledger-0", f"[red]{source}", target, f"[green]{writes}", f"the last {lost:.1f} s"]
    demo.show(["Pod", "Dead node", "Is on", "Writes in the standby", "Writes lost"], [row])


STEPS: list[tuple[str, Callable[[Demo], None]]] = [
    ("Draining the node of a pod that holds 256Mi, and syncs a write every 20 ms", drain_node),
    ("Running a StatefulSet whose pods each ask for 1Gi and write random data", write_data),
    ("Deleting the pods, and reading the data from their replacements", replace_pods),
    ("Finding where each volume lives", locate_volumes),
    ("Taking a snapshot of db-0, overwriting its data, and restoring it", snapshot_and_restore),
    ("Growing db-1's volume to 2Gi while it runs", expand_volume),
    ("Cordoning the snapshot's node, and restoring it on the other", restore_elsewhere),
    ("Deleting the StatefulSet, the claims and the snapshot", delete_everything),
    ("Giving a writing pod a standby, killing its node, and failing over", lose_node),
]


def run() -> None:
    """Show Moorage at work on a throwaway two-node cluster. Needs root."""
    cluster.require_root()
    from moorage.sandbox.up import up  # the other commands work without the `sandbox` extra

    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160  # a path stays on one line
    # Not /tmp, which is often in memory and too small for the pools.
    scratch = os.environ.get("TMPDIR") or "/var/tmp"
    with interrupts.raised(), progress(console) as report:
        directory = Path(tempfile.mkdtemp(prefix="moorage-demo-", dir=scratch))
        try:
            state = Demo(up(directory, Options(nodes=NODES), report), console)
            for title, step in STEPS:
                report(title)
                step(state)
            report("Cleaning up")
        finally:
            with interrupts.ignored():
                cluster.down(directory)
                directory.rmdir()
        report("Done. For a cluster that stays, run `moorage sandbox up --dir DIR`.")
