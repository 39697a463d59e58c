"""The control plane: Kubernetes' own components, and Moorage's controller."""

import json
import socket

from moorage.api import names
from moorage.sandbox import network
from moorage.sandbox.component import Component, http_probe
from moorage.sandbox.kubectl import Kubectl
from moorage.sandbox.machine import Machine

NAMESPACE = "moorage"
CONTROLLER_ACCOUNT = "moorage-controller"
EXTENDED_SCHEDULER = "moorage-scheduler"
TOKEN_ISSUER = "https://kubernetes.default.svc"

_CONTROLLER_ENDPOINT = "127.0.0.1:8099"
_WEBHOOK_ENDPOINT = "127.0.0.1:8443"
_WEBHOOK = ("validatingwebhookconfiguration", "moorage-drain")
_ETCD_URL = "http://127.0.0.1:2379"

_ETCD = (
    "etcd",
    "--data-dir=/var/lib/etcd",
    f"--listen-client-urls={_ETCD_URL}",
    f"--advertise-client-urls={_ETCD_URL}",
    "--listen-peer-urls=http://127.0.0.1:2380",
    "--logger=zap",
    "--heartbeat-interval=50",
    "--election-timeout=250",
    # Only the host's own crash could lose a write, and the sandbox doesn't outlive that.
    "--unsafe-no-fsync",
    # This etcd can't be asked for its progress. Unless it tells, a watch from "now" times out.
    "--experimental-watch-progress-notify-interval=1s",
)
_API_SERVER = (
    "kube-apiserver",
    f"--etcd-servers={_ETCD_URL}",
    f"--advertise-address={network.CONTROL_PLANE_ADDRESS}",
    f"--secure-port={network.API_PORT}",
    f"--service-cluster-ip-range={network.SERVICE_RANGE}",
    "--authorization-mode=Node,RBAC",
    "--enable-admission-plugins=NodeRestriction",
    "--allow-privileged",
    "--enable-aggregator-routing",  # to a webhook's pods, as nothing serves a Service's address
    "--feature-gates=WatchList=false",  # this etcd can't serve it, and clients fall back on a list
    "--client-ca-file=/etc/kubernetes/ca.crt",
    "--tls-cert-file=/etc/kubernetes/apiserver.crt",
    "--tls-private-key-file=/etc/kubernetes/apiserver.key",
    f"--service-account-issuer={TOKEN_ISSUER}",
    "--service-account-key-file=/etc/kubernetes/tokens.crt",
    "--service-account-signing-key-file=/etc/kubernetes/tokens.key",
    "--kubelet-certificate-authority=/etc/kubernetes/ca.crt",
    "--kubelet-client-certificate=/etc/kubernetes/admin.crt",
    "--kubelet-client-key=/etc/kubernetes/admin.key",
    "--kubelet-preferred-address-types=InternalIP",
)
_CONTROLLER_MANAGER = (
    "kube-controller-manager",
    "--kubeconfig=/etc/kubernetes/admin.conf",
    "--leader-elect=false",
    "--secure-port=0",
    "--root-ca-file=/etc/kubernetes/ca.crt",
    "--service-account-private-key-file=/etc/kubernetes/tokens.key",
    "--flex-volume-plugin-dir=/var/lib/flexvolume",
    "--kube-api-qps=500",
    "--kube-api-burst=1000",
    "--node-monitor-period=1s",
    "--pvclaimbinder-sync-period=2s",
)


class ControlPlane:
    def __init__(self, machine: Machine, kubectl: Kubectl) -> None:
        self.machine = machine
        self._kubectl = kubectl
        python = machine.plan.python
        self.gateway = Component(
            machine,
            "gateway",
            python.command("moorage.sandbox.inside.gateway", str(network.API_PORT)),
            environment=python.environment,
            takes_listener=True,
        )
        self.etcd = Component(machine, "etcd", _ETCD, http_probe(machine, f"{_ETCD_URL}/health"))
        self.apiserver = Component(
            machine, "apiserver", _API_SERVER, lambda: kubectl("get", "--raw=/readyz", timeout=10)
        )
        self.controller_manager = Component(machine, "controller-manager", _CONTROLLER_MANAGER)
        self.scheduler = _scheduler(machine, "scheduler")
        self.extended_scheduler = _scheduler(machine, EXTENDED_SCHEDULER)
        self.controller = Component(
            machine,
            "controller",
            python.command(
                *("moorage", "controller", "--bind-snapshots"),
                *("--kubeconfig", f"/etc/kubernetes/{CONTROLLER_ACCOUNT}.conf"),
                *("--namespace", NAMESPACE),
                *("--http-endpoint", _CONTROLLER_ENDPOINT),
                *("--webhook-endpoint", _WEBHOOK_ENDPOINT),
            ),
            http_probe(machine, f"http://{_CONTROLLER_ENDPOINT}/readyz"),
            # The same name after a restart, so that it takes its lease back at once.
            python.environment | {"POD_NAME": "moorage-controller-0"},
        )

    def configure(self) -> None:
        extender = {
            "urlPrefix": f"http://{_CONTROLLER_ENDPOINT}",
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "preemptVerb": "preempt",
            "weight": 5,
            "nodeCacheCapable": True,
            "ignorable": True,
        }
        stock: dict[str, object] = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": "/etc/kubernetes/scheduler.conf",
                "qps": 500,
                "burst": 1000,
            },
            "leaderElection": {"leaderElect": False},
        }
        self.machine.write("/etc/kubernetes/scheduler.yaml", stock)
        self.machine.write(
            f"/etc/kubernetes/{EXTENDED_SCHEDULER}.yaml",
            stock | {"profiles": [{"schedulerName": EXTENDED_SCHEDULER}], "extenders": [extender]},
        )

    def boot(self, listener: socket.socket) -> None:
        """Boot the machine, without waiting for the API server: the nodes can boot meanwhile."""
        self.machine.boot(listener)
        network.make_bridge(self.machine)
        self.gateway.start()
        self.etcd.start()
        self.apiserver.start(wait=False)

    def start_kubernetes(self) -> None:
        self.apiserver.start()
        self.controller_manager.start()
        self.scheduler.start()

    def wait_until_pods_are_accepted(self) -> None:
        needed = ("serviceaccount/default", "configmap/kube-root-ca.crt")
        self.controller_manager.wait_until(
            "has prepared the default namespace", lambda: self._kubectl.get(*needed)
        )

    def direct_webhook_here(self) -> None:
        """The controller is in no pod, so no Service leads to it."""
        path, url = "/webhooks/0/clientConfig", f"https://{_WEBHOOK_ENDPOINT}/evictions"
        change = json.dumps([{"op": "replace", "path": path, "value": {"url": url}}])
        self._kubectl("patch", *_WEBHOOK, "--type=json", f"--patch={change}")

    def wait_until_controller_leads(self) -> None:
        lease = ("lease", names.CONTROLLER_LEASE, "--namespace", NAMESPACE)
        holder = "--output=jsonpath={.spec.holderIdentity}"
        self.controller.wait_until("holds its lease", lambda: self._kubectl("get", *lease, holder))
        bundle = "--output=jsonpath={.webhooks[0].clientConfig.caBundle}"
        self.controller.wait_until(
            "has published its certificate", lambda: self._kubectl("get", *_WEBHOOK, bundle)
        )


def _scheduler(machine: Machine, name: str) -> Component:
    argv = ("kube-scheduler", f"--config=/etc/kubernetes/{name}.yaml", "--secure-port=0")
    return Component(machine, name, argv)
