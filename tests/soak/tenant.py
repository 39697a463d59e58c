"""A claim, the pod that writes to it, and what it must hold."""

import contextlib

from moorage.util.quantity import MiB, parse_size
from tests.soak import records
from tests.soak.patience import STUCK_SECONDS, eventually
from tests.soak.records import RECORD_BYTES, REGION_RECORDS, Run
from tests.support.cluster import IMAGE
from tests.support.repairs import PRIVILEGED

SIZES = {"block": 64 * MiB, "ext4": 64 * MiB, "xfs": 300 * MiB, "btrfs": 256 * MiB}
MAX_ANCESTORS = 8  # each has a region of the volume to itself
_ACKS = "/var/lib/soak"


class Tenant:
    def __init__(self, cluster, name, kind, size, inherited=(), *, syncs=True):
        self.cluster, self.name, self.kind, self.size = cluster, name, kind, size
        self.inherited, self.claims, self.growths = list(inherited), [name], 0
        self.target = "/data" if kind == "block" else "/data/records"
        self._syncs = syncs

    @property
    def claim(self):
        """The one that it writes to."""
        return self.claims[0]

    def start(self, node=None):
        self.create_pod(node)
        self.require_progress()

    def create_pod(self, node=None):
        variables = {"NAME": self.name, "TARGET": self.target, "FIRST": self._first}
        variables["CONV"] = "notrunc,fsync" if self._syncs else "notrunc"
        container = {"name": "main", "image": IMAGE, "command": ["sh", "-c", records.WRITER]}
        container["env"] = [{"name": key, "value": str(one)} for key, one in variables.items()]
        container["securityContext"] = PRIVILEGED
        container["volumeMounts"] = [{"name": "acks", "mountPath": "/acks"}]
        container["volumeMounts"] += [{"name": c, "mountPath": f"/{c}"} for c in self.claims[1:]]
        if self.kind == "block":
            container["volumeDevices"] = [{"name": self.claim, "devicePath": "/data"}]
        else:
            container["volumeMounts"].append({"name": self.claim, "mountPath": "/data"})
        acks = {"path": f"{_ACKS}/{self.cluster.namespace}", "type": "DirectoryOrCreate"}
        volumes = [
            {"name": one, "persistentVolumeClaim": {"claimName": one}} for one in self.claims
        ]
        volumes.append({"name": "acks", "hostPath": acks})
        self.cluster.pod(self.name, node=node, volumes=volumes, containers=[container])

    @property
    def _first(self):
        return len(self.inherited) * REGION_RECORDS

    @property
    def acknowledged(self):
        """Read from the nodes' disks, so even while they are down."""
        for node in self.cluster.sandbox.nodes.values():
            acks = node.machine.disk / _ACKS.lstrip("/") / self.cluster.namespace / self.name
            with contextlib.suppress(FileNotFoundError):
                return acks.stat().st_size
        return 0

    @property
    def runs(self):
        return [*self.inherited, Run(self.name, self._first, self.acknowledged)]

    def require_progress(self, timeout=STUCK_SECONDS):
        wanted = min(self.acknowledged + 2, REGION_RECORDS)
        eventually(lambda: self.acknowledged >= wanted, f"a write by {self.name}", timeout)

    def verify(self):
        """Returns the number of records that it checked."""
        runs = self.runs
        for run in runs:
            missing = self.missing(run)
            assert not missing, f"{self.name} lost {len(missing)} records of {run}: {missing[:9]}"
        return sum(run.count for run in runs)

    def missing(self, run):
        place = f"bs={RECORD_BYTES} skip={run.first} count={run.count}"
        content = self.cluster.sh(self.name, f"dd if={self.target} {place} 2>/dev/null")
        return records.lost(run, content)

    def continue_as(self, name, runs):
        """Write under a new name, after a rollback to these runs. Returns the old name's run."""
        ended = self.runs[-1]
        self.name, self.inherited = name, list(runs)
        return ended

    def has_grown(self):
        return parse_size(self._claim()["status"]["capacity"]["storage"]) == self.size

    def volume_has_grown(self):
        volume = self.cluster.get("pv", self._claim()["spec"]["volumeName"])
        return parse_size(volume["spec"]["capacity"]["storage"]) == self.size

    def _claim(self):
        return self.cluster.get("pvc", self.claim)
