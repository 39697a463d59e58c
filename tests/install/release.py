"""Moorage as Helm installs it, with a small database on it."""

import contextlib
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

import yaml

from tests.support.admin import CHART, Admin
from tests.support.api import Api, name_of
from tests.support.cluster import IDLE, claim_spec
from tests.support.cluster import IMAGE as BUSYBOX
from tests.support.waiting import until

IMAGE = "sandbox.invalid/moorage:test"
FIRST_CHART = Path(__file__).with_name("released") / "moorage-0.1.0.tgz"

# It counts without a gap for as long as it runs, and stops at the first write that fails.
_DATABASE = f"""
apiVersion: apps/v1
kind: StatefulSet
metadata: {{name: db}}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {{matchLabels: {{app: db}}}}
  template:
    metadata: {{labels: {{app: db}}}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: db
          image: {BUSYBOX}
          command: [sh, -ec]
          args:
            - |
              trap exit TERM
              touch /data/count
              n=$(wc -l < /data/count)
              while true; do
                n=$((n + 1))
                echo $n >> /data/count
                sync /data/count
                sleep 0.2
              done
          volumeMounts: [{{name: data, mountPath: /data}}]
  volumeClaimTemplates:
    - metadata: {{name: data}}
      spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 300Mi}}}}}}
"""
REPLICAS = ("db-0", "db-1")


class Release(Api):
    def __init__(self, sandbox):
        super().__init__(sandbox.kubeconfig)
        self.sandbox, self.kubectl = sandbox, sandbox.kubectl
        self.admin = Admin(sandbox.kubeconfig)

    def helm(self, *arguments):
        command = [self.sandbox.directory.bin / "helm", "--namespace=moorage", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr + self.kubectl(
            "describe", "pods", "-n", "moorage"
        )
        return result.stdout

    def install(self):
        self.start_installing(CHART)
        self.wait_until_well()

    def start_installing(self, chart):
        repository, tag = IMAGE.split(":")
        values = f"--set=image.repository={repository},image.tag={tag},snapshots.bind=true"
        self.helm("install", "moorage", chart, "--create-namespace", values)

    def wait_until_well(self):
        for workload in ("daemonset/moorage-node", "deployment/moorage-controller"):
            self.kubectl("rollout", "status", "-n", "moorage", workload)
        until(lambda: len(self.list("nodestorage")) == len(self.sandbox.nodes))
        until(lambda: self.admin("doctor"))

    def start_database(self):
        """Each replica's pod, once it runs."""
        self.kubectl("apply", "--filename=-", stdin=_DATABASE)
        return [self.running(pod) for pod in REPLICAS]

    def start_recovered_database(self):
        """No pod is scheduled until its claim is Bound, as docs/recovery.md says."""
        self.kubectl("cordon", *self.sandbox.nodes)
        try:
            self.kubectl("apply", "--filename=-", stdin=_DATABASE)
            bound = ["Bound"] * len(REPLICAS)
            until(lambda: [one["status"]["phase"] for one in self.list("pvc")] == bound)
        finally:
            self.kubectl("uncordon", *self.sandbox.nodes)
        for pod in REPLICAS:
            self.running(pod)

    def start_single_replica(self, name, storage_class, node):
        """Another such database, whose pod is NAME-0."""
        made = yaml.safe_load(_DATABASE.replace(": db}", f": {name}}}"))["spec"] | {"replicas": 1}
        made["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node}
        made["volumeClaimTemplates"][0]["spec"]["storageClassName"] = storage_class
        self.create("statefulset", name, spec=made)
        self.running(f"{name}-0")

    def start_pod(self, name, node, **claim):
        """A pod with a new claim of the same name at /data, which may be a raw device."""
        self.create("pvc", name, spec=claim_spec("300Mi", None) | claim)
        container = {"name": "idle", "image": BUSYBOX, "command": ["sh", "-c", IDLE]}
        if claim.get("volumeMode") == "Block":
            container["volumeDevices"] = [{"name": "data", "devicePath": "/data"}]
        else:
            container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
        spec = {"containers": [container], "volumes": [volume]}
        self.create("pod", name, spec=spec | {"nodeSelector": {"kubernetes.io/hostname": node}})

    def pools(self, node):
        return {pool["name"]: pool for pool in self.get("nodestorage", node)["status"]["pools"]}

    def running(self, pod):
        def runs():
            found = self.get("pod", pod)
            assert found
            assert found["status"]["phase"] == "Running", found["status"]
            return found

        return until(runs, timeout=120)

    def sh(self, pod, script):
        return self.kubectl("exec", pod, "--", "sh", "-c", script).strip()

    def count(self, pod):
        """How far the replica has counted, with nothing missing."""
        numbers = list(map(int, self.sh(pod, "cat /data/count").split()))
        assert numbers == list(range(1, len(numbers) + 1))
        return len(numbers)

    def volumes(self):
        return sorted(map(name_of, self.list("pv")))

    def back_up_etcd(self):
        self.sandbox.exec("control-plane", "etcdctl", "snapshot", "save", "/root/backup")

    def restore_etcd(self):
        with self._without_etcd():
            restore = ("etcdctl", "snapshot", "restore", "/root/backup", "--data-dir=/var/lib/etcd")
            self.sandbox.exec("control-plane", *restore)
        for node in self.sandbox.nodes:
            self.wait_until_pods_are_known(node)

    def wipe_etcd(self):
        with self._without_etcd():
            pass
        for node in self.sandbox.nodes.values():
            node.wait_until_ready()

    def add_snapshot_crds(self):
        crds = files("moorage.sandbox") / "manifests/snapshot-crds.yaml"
        self.kubectl("create", "--validate=false", f"--filename={crds}")
        self.kubectl("wait", "--for=condition=Established", f"--filename={crds}")

    @contextlib.contextmanager
    def _without_etcd(self):
        """Kubernetes' own components must be restarted, or their caches stay in the future."""
        plane = self.sandbox.control_plane
        kubelets = [node.kubelet for node in self.sandbox.nodes.values()]
        for part in (
            *kubelets,
            plane.scheduler,
            plane.controller_manager,
            plane.apiserver,
            plane.etcd,
        ):
            part.stop()
        shutil.rmtree(plane.machine.path("/var/lib/etcd"))
        yield
        plane.etcd.start()
        plane.start_kubernetes()
        for kubelet in kubelets:
            kubelet.start(wait=False)
