"""The demo's steps under a pod that writes without pause: a drain, and the loss of its node."""

import itertools
from typing import NamedTuple

from moorage.sandbox import images
from moorage.sandbox.cluster import Sandbox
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


_FAILOVER = """
apiVersion: moorage.dev/v1alpha1
kind: VolumeMove
metadata: {name: failover}
spec: {claims: [data-ledger-0], failover: forced}
"""


class Outcome(NamedTuple):
    source: str
    target: str
    writes: int  # that the pod found on its new node
    seconds: float  # for which it was down; or, after a failover, of the writes that were lost


def drain_under_a_writer(kubectl: Kubectl) -> Outcome:
    """It leaves nothing behind but the cordon."""
    kubectl("apply", "--filename=-", stdin=_WRITER)
    before, source = wait_until("the pod writes", lambda: _synced(kubectl)), _node(kubectl)
    kubectl("drain", source, "--pod-selector=app=ledger", "--timeout=100s")
    writes, stored = _carried_over(kubectl)
    if stored[: len(before)] != before:
        raise MoorageError(f"The pod lost writes on its way from {source}.")
    gaps = (later - earlier for (_, earlier), (_, later) in itertools.pairwise(stored))
    target = _node(kubectl)
    kubectl("delete", "statefulset/ledger", "pvc/data-ledger-0")
    return Outcome(source, target, writes, max(gaps))


def kill_the_writers_node(sandbox: Sandbox) -> Outcome:
    """The failover is forced, since Kubernetes takes most of a minute to notice a dead node."""
    kubectl = sandbox.kubectl
    kubectl("apply", "--filename=-", stdin=_WRITER)
    wait_until("the pod writes", lambda: _synced(kubectl))
    source = _node(kubectl)
    kubectl("annotate", "pvc/data-ledger-0", "moorage.dev/standby=10s")
    wait_until("the standby is whole", lambda: _has_standby(kubectl))
    last = _synced(kubectl)[-1]
    sandbox.stop(source)
    kubectl("apply", "--filename=-", stdin=_FAILOVER)
    kubectl("wait", "volumemove/failover", "--for=jsonpath={.status.phase}=Done", "--timeout=60s")
    kubectl("delete", "pod/ledger-0", "--force", "--wait=false")
    wait_until("the pod has another node", lambda: _node(kubectl) not in ("", source))
    writes, stored = _carried_over(kubectl)
    return Outcome(source, _node(kubectl), writes, max(0, last[1] - stored[writes - 1][1]))


def _carried_over(kubectl: Kubectl) -> tuple[int, list[tuple[int, float]]]:
    """The number of writes that the new pod found, and all that are now in its volume."""
    (first, _), *_ = wait_until("the pod writes again", lambda: _synced(kubectl))
    stored = list(map(_write, kubectl("exec", "ledger-0", "--", "cat", "/data/log").splitlines()))
    if first == 1 or [number for number, _ in stored] != list(range(1, len(stored) + 1)):
        raise MoorageError("The pod's writes have a gap.")
    return first - 1, stored


def _synced(kubectl: Kubectl) -> list[tuple[int, float]]:
    lines = kubectl("logs", "ledger-0").splitlines()
    return [_write(line.removeprefix("synced ")) for line in lines if line.startswith("synced ")]


def _write(line: str) -> tuple[int, float]:
    number, uptime = line.split()
    return int(number), float(uptime)


def _node(kubectl: Kubectl) -> str:
    return str(kubectl.get("pod", "ledger-0")["spec"].get("nodeName", ""))


def _has_standby(kubectl: Kubectl) -> bool:
    pools = (pool for one in kubectl.get("nodestorage")["items"] for pool in one["status"]["pools"])
    return any(end.get("whole") for pool in pools for end in pool.get("standbys", ()))
