"""The demo's first step: `kubectl drain` under a pod that writes without pause."""

import itertools
from typing import NamedTuple

from moorage.sandbox import images
from moorage.sandbox.kubectl import Kubectl
from moorage.sandbox.waiting import wait_until
from moorage.util.errors import MoorageError

# Each line is a number and the machine's uptime. It is printed only once it has been synced.
_WRITER = f"""
apiVersion: apps/v1
kind: StatefulSet
metadata: {{name: ledger}}
spec:
  selector: {{matchLabels: {{app: ledger}}}}
  template:
    metadata: {{labels: {{app: ledger}}}}
    spec:
      containers:
        - name: write
          image: {images.BUSYBOX}
          command:
            - sh
            - -c
            - |
              trap exit TERM
              test -e /data/log || dd if=/dev/urandom of=/data/bulk bs=1M count=256
              n=$(cat /data/log | wc -l)
              while n=$((n + 1)); read now _ </proc/uptime; do
                echo $n $now >>/data/log && sync /data/log && echo synced $n $now
                usleep 20000
              done
          volumeMounts: [{{name: data, mountPath: /data}}]
  volumeClaimTemplates:
    - metadata: {{name: data, annotations: {{moorage.dev/on-drain: move}}}}
      spec:
        storageClassName: moorage
        accessModes: [ReadWriteOnce]
        resources: {{requests: {{storage: 1Gi}}}}
"""


class Drained(NamedTuple):
    source: str
    target: str
    writes: int  # that were synced before the pod stopped
    downtime: float


def drain_under_a_writer(kubectl: Kubectl) -> Drained:
    """It leaves nothing behind but the cordon."""

    def synced() -> list[str]:
        lines = kubectl("logs", "ledger-0").splitlines()
        return [line.removeprefix("synced ") for line in lines if line.startswith("synced ")]

    def node() -> str:
        return str(kubectl.get("pod", "ledger-0")["spec"]["nodeName"])

    kubectl("apply", "--filename=-", stdin=_WRITER)
    before, source = wait_until("the pod writes", synced), node()
    kubectl("drain", source, "--pod-selector=app=ledger", "--timeout=100s")
    after, target = wait_until("the pod writes again", synced), node()
    stored = kubectl("exec", "ledger-0", "--", "cat", "/data/log").splitlines()
    writes = int(after[0].split()[0]) - 1
    numbers = [int(line.split()[0]) for line in stored]
    if stored[: len(before)] != before or numbers != list(range(1, len(stored) + 1)):
        raise MoorageError(f"The pod lost writes on its way from {source} to {target}.")
    times = [float(line.split()[1]) for line in stored]
    kubectl("delete", "statefulset/ledger", "pvc/data-ledger-0")
    return Drained(source, target, writes, max(b - a for a, b in itertools.pairwise(times)))
