"""A node: containerd, kubelet, a disk for its pool, and Moorage's agent."""

import os
import stat
from pathlib import Path

from moorage.api import names
from moorage.host.commands import run
from moorage.host.files import make_image
from moorage.sandbox import images, network
from moorage.sandbox.component import Component, http_probe
from moorage.sandbox.control_plane import NAMESPACE
from moorage.sandbox.inside.protocol import IMAGES
from moorage.sandbox.kubectl import Kubectl
from moorage.sandbox.machine import Machine
from moorage.util.quantity import MiB, round_up

NODE_ACCOUNT = "moorage-node"
POOL_PATH = "/var/lib/moorage/default"
POOLS_FILE = "/etc/moorage/pools.yaml"
COPY_PORT = 9443

_AGENT_ENDPOINT = "127.0.0.1:8098"
_POOL_DISK = "/var/lib/disks/default.img"

_CONTAINERD_CONFIG = f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
# The sandbox may itself be in a container, and lack what these need.
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
"""
_KUBELET_CONFIG: dict[str, object] = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
    "tlsCertFile": "/etc/kubernetes/kubelet.crt",
    "tlsPrivateKeyFile": "/etc/kubernetes/kubelet.key",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "volumePluginDir": "/var/lib/flexvolume",
    # Nothing serves DNS, so look-ups are refused at once. Unset, every pod would get a warning.
    "clusterDNS": [network.API_SERVICE_ADDRESS],
    # Take the host as it is.
    "cgroupDriver": "cgroupfs",
    "failCgroupV1": False,
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    "evictionHard": {"memory.available": "100Mi"},
    "imageGCHighThresholdPercent": 100,  # a collected image could never be pulled again
    # Be quick.
    "kubeAPIQPS": 500,
    "kubeAPIBurst": 1000,
    "syncFrequency": "10s",
    "volumeStatsAggPeriod": "10s",
    "maxPods": 250,
}


def pool_disk_size(pool_size: int) -> int:
    """The size that holds the pool, XFS's log and metadata, and the driver's reserve."""
    return round_up(pool_size + pool_size // 10 + 512 * MiB, MiB)


class SandboxNode:
    def __init__(self, machine: Machine, kubectl: Kubectl) -> None:
        self.name = machine.name
        self.machine = machine
        self._kubectl = kubectl
        python = machine.plan.python
        self.containerd = Component(
            machine, "containerd", ["containerd"], lambda: machine.run("ctr", "version")
        )
        self.kubelet = Component(
            machine,
            "kubelet",
            [
                "kubelet",
                "--config=/etc/kubernetes/kubelet.yaml",
                "--kubeconfig=/etc/kubernetes/kubelet.conf",
                f"--node-ip={network.node_address(self.name)}",
            ],
            http_probe(machine, "http://127.0.0.1:10248/healthz"),
        )
        self.agent = Component(
            machine,
            "agent",
            python.command(
                *("moorage", "node"),
                *("--node-name", self.name),
                *("--pools", POOLS_FILE),
                *("--kubeconfig", f"/etc/kubernetes/{NODE_ACCOUNT}.conf"),
                *("--namespace", NAMESPACE),
                *("--http-endpoint", _AGENT_ENDPOINT),
                *("--copy-endpoint", f"{network.node_address(self.name)}:{COPY_PORT}"),
            ),
            http_probe(machine, f"http://{_AGENT_ENDPOINT}/readyz"),
            python.environment,
        )

    def configure(self) -> None:
        addresses = {
            "type": "host-local",
            "subnet": network.pod_range(self.name),
            "routes": [{"dst": "0.0.0.0/0"}],
            "dataDir": "/run/cni",  # a reboot frees them
        }
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
        size = self.machine.plan.options.pool_size
        pool = {"name": "default", "type": "file", "path": POOL_PATH, "size": size}

        write = self.machine.write
        write("/etc/containerd/config.toml", _CONTAINERD_CONFIG)
        write(
            "/etc/cni/net.d/pods.conflist",
            {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]},
        )
        write("/etc/kubernetes/kubelet.yaml", _KUBELET_CONFIG)
        write(POOLS_FILE, {"pools": [pool]})

    def boot(self, control_plane: Machine) -> None:
        """Start all of the node that needs no API server."""
        self.machine.boot()
        network.connect(self.machine, control_plane)
        self.containerd.start(wait=False)
        self._mount_pool()
        self.containerd.start()
        for archive in sorted(self.machine.directory.images.iterdir()):
            self.import_image(archive)

    def import_image(self, archive: Path) -> None:
        """Import an archive that is in the sandbox's image directory."""
        path = f"{IMAGES}/{archive.name}"
        self.machine.run("ctr", "--namespace=k8s.io", "images", "import", path, timeout=600)

    def wait_until_ready(self) -> None:
        boot_id = self.machine.path("/proc/sys/kernel/random/boot_id").read_text().strip()

        def is_ready() -> bool:
            node = self._kubectl.get("node", self.name)
            conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
            taints = {taint["key"] for taint in node["spec"].get("taints", [])}
            return (
                node["status"]["nodeInfo"]["bootID"] == boot_id  # or the status is the last boot's
                and conditions["Ready"] == "True"
                and not taints & {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}
            )

        self.kubelet.wait_until("reports the node Ready", is_ready)

    def wait_until_volumes_can_be_made(self) -> None:
        def is_registered() -> bool:
            drivers = self._kubectl.get("csinode", self.name)["spec"]["drivers"] or []
            return any(driver["name"] == names.DRIVER for driver in drivers)

        def has_capacity() -> bool:
            return any(
                each["storageClassName"] == "moorage"
                and self.name in each["nodeTopology"]["matchLabels"].values()
                for each in self._kubectl.get("csistoragecapacity", "-n", NAMESPACE)["items"]
            )

        def has_report() -> object:
            return self._kubectl.get("nodestorage", self.name).get("status", {}).get("pools")

        self.agent.start()
        self.agent.wait_until("is registered with kubelet", is_registered)
        self.agent.wait_until("has published its capacity", has_capacity)
        # The scheduler goes by the capacity, but the controller by this.
        self.agent.wait_until("has reported its pools", has_report)

    def _mount_pool(self) -> None:
        disk = self.machine.disk / _POOL_DISK.lstrip("/")
        if not disk.exists():
            disk.parent.mkdir(parents=True)
            make_image(disk, pool_disk_size(self.machine.plan.options.pool_size), sparse=True)
            self.machine.run("mkfs.xfs", "-q", "-m", "reflink=1", "-l", "size=64m", _POOL_DISK)
        source, options = _POOL_DISK, "loop,X-mount.mkdir"
        if self.machine.restricted:  # its /dev has no loop device for mount to find
            source, options = run("losetup", "--find", "--show", disk).strip(), "X-mount.mkdir"
            os.mknod(self.machine.path(source), stat.S_IFBLK | 0o600, os.stat(source).st_rdev)
        self.machine.run("mount", "-t", "xfs", "-o", options, source, POOL_PATH)
