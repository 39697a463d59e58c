import pytest

from moorage.sandbox.cluster import down
from moorage.sandbox.component import Component
from moorage.sandbox.node import POOLS_FILE
from moorage.sandbox.plan import CONTROL_PLANE, Options
from moorage.sandbox.up import up
from moorage.util.quantity import GiB
from tests.sidecar import roles
from tests.sidecar.proxy import Proxy
from tests.support.api import name_of
from tests.support.cluster import DRIVER, Cluster
from tests.support.programs import KUBECONFIG, Programs
from tests.support.sandboxes import KUBERNETES


def socket_of(driver):
    return f"/var/lib/kubelet/plugins/{driver}/csi.sock"


@pytest.fixture(scope="package")
def sandbox(tmp_path_factory):
    """Two nodes with `moorage driver` on each, and no Moorage controller, agent or CRD."""
    directory = tmp_path_factory.mktemp("sidecar") / "sandbox"
    running = up(directory, Options(pool_size=GiB, bare=True, kubernetes=KUBERNETES))
    try:
        python = running.plan.python
        for node in running.nodes:
            flags = (
                "--endpoint",
                f"unix://{socket_of(DRIVER)}",
                "--node-name",
                node,
                "--pools",
                POOLS_FILE,
            )
            argv = python.command("moorage", "driver", *flags)
            Component(running.machine(node), "driver", argv, environment=python.environment).start()
        yield running
    finally:
        down(directory)


class ForeignCluster(Cluster):
    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.programs = Programs(self)
        self.sidecars = []

    def install(self, driver, **spec):
        """The objects that a driver's manifests bring."""
        self.create("csidriver", driver, spec={"attachRequired": False, **spec})
        self.create("snapshotclass", self.namespace, driver=driver, deletionPolicy="Delete")
        self.undo.callback(self.delete, "csidriver", driver)
        self.undo.callback(self.delete, "snapshotclass", self.namespace)

    def proxy(self, driver, node):
        sockets = (self.sandbox.machine(node).path(socket_of(name)) for name in (driver, DRIVER))
        proxy = Proxy(driver, *sockets)
        self.undo.callback(proxy.stop)
        return proxy

    def sidecar(self, driver, node, *flags, register=True, role=roles.CURRENT, **environment):
        """Under upstream's roles. The test fails if they refuse it anything."""
        kubeconfig = roles.grant(self, node, role)
        registration = (
            f"--kubelet-registration-path={socket_of(driver)}",
            "--plugin-registration-path=/var/lib/kubelet/plugins_registry",
        )
        sidecar = self.programs.moorage(
            node,
            *("sidecar", "-csi-address", socket_of(driver), f"--kubeconfig={kubeconfig}"),
            *("--retry-interval-start=200ms", *flags, *(registration if register else ())),
            **{"NODE_NAME": node, "NAMESPACE": self.namespace, **environment},
        )
        self.sidecars.append(sidecar)
        return sidecar

    def bind_snapshots(self, driver):
        flags = ("--driver", driver, "--bind-snapshots", "--kubeconfig", KUBECONFIG)
        return self.programs.moorage(CONTROL_PLANE, "controller", *flags, NAMESPACE=self.namespace)

    def _is_empty(self):
        for kind in ("pod", "pvc", "snapshot", "content", "pv"):
            assert not (left := list(map(name_of, self.list(kind)))), f"{kind} {left}"
        return not self.on_disk()


@pytest.fixture
def cluster(sandbox):
    cluster = ForeignCluster(sandbox)
    yield cluster
    cluster.clean_up()
    for sidecar in cluster.sidecars:
        assert "forbidden" not in sidecar.log.read_text()
