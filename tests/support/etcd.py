"""Backs a sandbox's etcd up, and restores it."""

import shutil
import uuid


def save(sandbox):
    path = f"/root/backup-{uuid.uuid4()}"
    sandbox.exec("control-plane", "etcdctl", "snapshot", "save", path)
    return path


def restore(cluster, backup):
    """Kubernetes' own components must be restarted, or their caches stay in the future."""
    plane = cluster.sandbox.control_plane
    parts = [plane.etcd, plane.apiserver, plane.controller_manager, plane.scheduler]
    parts += [plane.extended_scheduler] * bool(plane.extended_scheduler.pid)
    parts += [node.kubelet for node in cluster.sandbox.nodes.values() if node.machine.is_running]
    with cluster.stopped(*parts):
        shutil.rmtree(plane.machine.path("/var/lib/etcd"))
        plane.machine.run("etcdctl", "snapshot", "restore", backup, "--data-dir=/var/lib/etcd")
