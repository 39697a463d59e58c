import re

import pytest

from moorage.sandbox.cluster import down
from moorage.sandbox.plan import Options
from moorage.sandbox.up import up
from moorage.util.quantity import GiB
from tests.support.admin import Admin
from tests.support.cluster import Cluster, add_small_class
from tests.support.sandboxes import KUBERNETES


@pytest.fixture(scope="package")
def sandbox(tmp_path_factory):
    """One cluster for all of these tests: three nodes, each with a pool of 2Gi."""
    directory = tmp_path_factory.mktemp("cluster") / "sandbox"
    running = up(
        directory, Options(nodes=3, pool_size=2 * GiB, extender=True, kubernetes=KUBERNETES)
    )
    try:
        add_small_class(running)
        yield running
    finally:
        down(directory)


@pytest.fixture
def admin(cluster):
    return Admin(cluster.sandbox.kubeconfig)


@pytest.fixture
def keep(cluster):
    return cluster.storage_class(reclaimPolicy="Retain")


@pytest.fixture
def cluster(sandbox):
    """A namespace of the test's own. Afterwards every pool must come back empty."""
    daemons = [sandbox.control_plane.controller, *(node.agent for node in sandbox.nodes.values())]
    starts = [daemon.log.stat().st_size for daemon in daemons]
    api_server = sandbox.control_plane.apiserver.pid
    cluster = Cluster(sandbox)
    try:
        yield cluster
        for event in cluster.list("event"):
            print(
                event["metadata"]["creationTimestamp"],
                event["involvedObject"]["name"],
                event["message"],
            )
        cluster.clean_up()
    finally:
        logs = [
            daemon.log.read_bytes()[at:].decode()
            for daemon, at in zip(daemons, starts, strict=True)
        ]
        for daemon, log in zip(daemons, logs, strict=True):
            print(f"{daemon}:\n{log}")
    assert "Traceback" not in "".join(logs)
    # A starting API server forbids everything for a moment. Otherwise it means a gap in the RBAC.
    if sandbox.control_plane.apiserver.pid == api_server:
        assert not re.search(
            r"^(?!.*(Watching|Lease:)).*forbidden: User", "".join(logs), re.MULTILINE
        )
