"""Loses every claim, PV and pod with etcd, and brings them back as the manual says."""

from tests.soak import audit
from tests.soak.patience import eventually
from tests.support import etcd
from tests.support.admin import Admin
from tests.support.api import name_of


class Recovery:
    def __init__(self, cluster):
        """etcd is backed up now, before there are any claims."""
        self._cluster, self._sandbox = cluster, cluster.sandbox
        self._backup = etcd.save(cluster.sandbox)

    def lose_etcd(self, tenants):
        """No user may be changing anything meanwhile. Their pods go on writing."""
        cluster = self._cluster
        eventually(lambda: audit.accounts_match(cluster), "the accounts")
        claims = {name_of(claim): claim["spec"] for claim in cluster.list("pvc")}
        etcd.restore(cluster, self._backup)
        assert cluster.list("pv") == []
        eventually(lambda: not any(audit.in_use(cluster, node) for node in cluster.nodes), "pods")

        admin = Admin(self._sandbox.kubeconfig)
        eventually(lambda: admin("recover") and len(cluster.list("pv")) == len(claims), "recover")
        for name, spec in claims.items():
            volume = spec.pop("volumeName")
            wanted = {key: spec[key] for key in spec if not key.startswith("dataSource")}
            cluster.create("pvc", name, spec=wanted)
            assert name_of(cluster.bound(name)) == volume, f"{name} got another volume."
            cluster.patch("pv", volume, spec={"persistentVolumeReclaimPolicy": "Delete"})
        for tenant in tenants:
            tenant.create_pod()
        for tenant in tenants:
            tenant.require_progress()
