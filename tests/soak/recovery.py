"""Loses every claim, PV and pod with etcd, and brings them back as the manual says."""

import shutil

from tests.soak import audit
from tests.soak.patience import eventually
from tests.support.admin import Admin
from tests.support.api import name_of

_BACKUP = "/root/before-the-soak"


class Recovery:
    def __init__(self, cluster):
        """etcd is backed up now, before there are any claims."""
        self._cluster, self._sandbox = cluster, cluster.sandbox
        self._sandbox.exec("control-plane", "etcdctl", "snapshot", "save", _BACKUP)

    def lose_etcd(self, tenants):
        """No user may be changing anything meanwhile. Their pods go on writing."""
        cluster = self._cluster
        eventually(lambda: audit.accounts_match(cluster), "the accounts")
        claims = {name_of(claim): claim["spec"] for claim in cluster.list("pvc")}
        self._restore_backup()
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

    def _restore_backup(self):
        """Kubernetes' own components must be restarted, or their caches stay in the future."""
        plane = self._sandbox.control_plane
        parts = [plane.etcd, plane.apiserver, plane.controller_manager, plane.scheduler]
        parts += [plane.extended_scheduler] * bool(plane.extended_scheduler.pid)
        parts += [node.kubelet for node in self._sandbox.nodes.values()]
        with self._cluster.stopped(*parts):
            shutil.rmtree(plane.machine.path("/var/lib/etcd"))
            plane.machine.run("etcdctl", "snapshot", "restore", _BACKUP, "--data-dir=/var/lib/etcd")
