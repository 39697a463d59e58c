from tests.support.api import finalizers, name_of
from tests.support.cluster import from_snapshot
from tests.support.waiting import until


def provision_snapshot_resize(cluster, storage_class, node):
    """With real pods. Deletion is checked when the test's cluster is cleaned up."""
    cluster.claim("data", "300Mi", storage_class)
    assert cluster.running(cluster.pod("app", "data", node=node)) == node
    cluster.sh("app", "echo saved > /data/note; sync")
    content = cluster.ready(cluster.snapshot("backup", "data", cluster.namespace))
    cluster.claim("restore", "300Mi", storage_class, **from_snapshot("backup"))
    cluster.request("data", "320Mi")
    cluster.running(cluster.pod("reader", "restore", node=node))
    assert cluster.sh("reader", "cat /restore/note") == "saved"
    cluster.grown("data", "320Mi")
    until(
        lambda: (
            not any("provisioner" in name for name in finalizers(cluster.get("snapshot", "backup")))
        )
    )
    return name_of(cluster.bound("data")), content
