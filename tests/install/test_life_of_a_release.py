"""The real image and chart, from installing to losing etcd. The tests share one cluster."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.host.commands import run
from moorage.util.quantity import MiB
from tests.install.release import FIRST_CHART, REPLICAS
from tests.support import trees
from tests.support.admin import CHART, ROOT
from tests.support.api import name_of
from tests.support.cluster import SELECTED_NODE, claim_spec
from tests.support.waiting import until

# Whichever test is first waits for the image.
pytestmark = pytest.mark.timeout(900)


def test_one_command_gives_volumes_snapshots_and_resize(release):
    release.start_database()
    release.sh("db-0", "head -c 20000000 /dev/urandom > /data/table")
    checksum = release.sh("db-0", "md5sum /data/table")

    release.create(
        "snapshot", "backup", spec={"source": {"persistentVolumeClaimName": "data-db-0"}}
    )
    source = {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "backup"}
    # One on each node, so one of them is copied from pod to pod.
    readers = {f"restored-{node}": node for node in release.sandbox.nodes}
    for name, node in readers.items():
        release.start_pod(name, node, dataSource=source)
    release.patch("pvc", "data-db-1", spec={"resources": {"requests": {"storage": "600Mi"}}})

    for name in readers:
        release.running(name)
        assert release.sh(name, "md5sum /data/table") == checksum
        release.delete("pod", name)
    until(lambda: release.get("pvc", "data-db-1")["status"]["capacity"]["storage"] == "600Mi")
    assert int(release.sh("db-1", "df -m /data | awk 'END { print $(NF-4) }'")) > 500

    def used():
        (row,) = (row for row in release.admin.items("volumes") if row["claim"] == "data-db-0")
        assert row["pods"] == ["db-0"]
        return row["usedBytes"] or 0

    until(lambda: used() > 19 * MiB)
    assert release.admin.items("snapshots")[0]["restores"] == list(readers)


def test_a_node_with_a_tmpfs_dev_and_a_read_only_root_serves_volumes(release):
    def on_node(*command):
        return release.sandbox.exec("node-2", *command)

    def mount(point):
        kind, options = on_node("findmnt", "--noheadings", "-o", "FSTYPE,OPTIONS", point).split()
        return kind, options.split(",")[0]

    assert (mount("/dev"), mount("/sys")) == (("tmpfs", "rw"), ("sysfs", "ro"))
    assert mount("/")[1] == "ro"
    before = release.volumes()
    modes = {"files": "Filesystem", "raw": "Block"}
    for name, mode in modes.items():
        release.start_pod(name, "node-2", volumeMode=mode)

    for name, path in (("files", "/data/file"), ("raw", "/data")):
        release.running(name)
        assert release.sh(name, f"echo kept | dd of={path} conv=fsync; head -c 4 {path}") == "kept"
    device = Path(release.sh("files", "awk '$2 == \"/data\" { print $1 }' /proc/mounts"))
    assert Path("/sys/block", device.name, "queue/discard_max_bytes").read_text() == "0\n"
    assert mount("/sys") == ("sysfs", "ro")

    for kind in ("pod", "pvc"):
        for name in modes:
            release.delete(kind, name)
    until(lambda: release.volumes() == before)


def test_the_commands_work_as_a_plugin_of_kubectl(release):
    kubectl = Path(release.sandbox.plan.kubernetes, "bin/kubectl")
    environment = os.environ | {"KUBECONFIG": str(release.sandbox.kubeconfig)}
    environment["PATH"] += f":{Path(sys.executable).parent}"
    command = [kubectl, "moorage", "status", "--context", "sandbox"]

    said = subprocess.check_output(command, env=environment, text=True)

    assert len(re.findall(r"node-\d +default +file .* Healthy", said)) == 2


def test_the_wheel_holds_the_chart_that_the_sandbox_needs(release):
    script = "cd /opt/moorage/lib/*/site-packages/moorage/chart && find . -type f"
    listed = release.kubectl(
        "exec", "-n", "moorage", "daemonset/moorage-node", "--", "sh", "-c", script
    )

    assert {CHART / name for name in listed.split()} == set(filter(Path.is_file, CHART.rglob("*")))


def test_every_node_gets_the_udev_rules(release):
    rules = CHART / "files/12-moorage.rules"
    for node in release.sandbox.nodes:
        installed = release.sandbox.exec(node, "cat", f"/run/udev/rules.d/{rules.name}")
        assert installed == rules.read_text()


def test_the_images_lvm_asks_the_kernel_for_modules(release):
    script = (
        "grep -a -o /sbin/modprobe /usr/sbin/lvm && test -x /sbin/modprobe && cat /sbin/modprobe"
    )
    said = release.kubectl(
        "exec", "-n", "moorage", "daemonset/moorage-node", "--", "sh", "-c", script
    )

    assert said.endswith((ROOT / "image/modprobe").read_text())


def test_the_api_server_accepts_the_extender_in_a_restricted_namespace(release):
    values = "--set=extender.enabled=true,extender.image.repository=kube-scheduler"
    shown = ("--show-only=templates/scheduler.yaml", "--show-only=templates/controller.yaml")
    manifest = release.helm("template", "moorage", CHART, values, *shown, "--namespace=strict")
    restricted = {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}
    release.create("namespace", "strict", metadata=restricted)

    release.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f", "-", stdin=manifest)


def test_an_upgrade_adds_pools_and_classes_and_does_not_disturb_a_writing_pod(release):
    before = release.start_database()
    daemons = set(map(name_of, release.list("pod", "moorage")))
    first = {"kubernetes.io/hostname": "node-1"}
    pools = [
        {"name": "default", "type": "file", "path": "/var/lib/moorage/default"},
        {"name": "images", "type": "file", "path": "/var/lib/containerd/pool"},
        # The other node could not even make this directory.
        {"name": "one", "type": "file", "path": "/mnt/one", "size": "64Mi", "nodeSelector": first},
        # For no node, but every agent then shares lvm's directories with its node.
        {"name": "none", "type": "lvm", "volumeGroup": "none", "nodeSelector": {"no": "node"}},
    ]
    topology = {"matchLabelExpressions": [{"key": "moorage.dev/node", "values": ["node-1"]}]}
    values = {
        "pools": pools,
        "storageClasses": {"one": {"pool": "one", "allowedTopologies": [topology]}},
        "commonLabels": {"team": "storage"},
        "seLinuxMount": True,
        "drain": {"enabled": True},
    }

    changes = [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]
    changes.append("--set=log.format=text,node.maxUnavailable=2")
    release.helm("upgrade", "moorage", CHART, "--reset-then-reuse-values", *changes)
    release.wait_until_well()

    until(lambda: daemons.isdisjoint(map(name_of, release.list("pod", "moorage"))))
    until(lambda: [row["healthy"] for row in release.admin.items("status")] == [True] * 5)
    assert_still_writing(release, before)
    assert release.pools("node-2").keys() == {"default", "images"}
    assert release.sandbox.machine("node-1").path("/mnt/one/moorage-pool.json").exists()
    assert release.get("class", "one")["allowedTopologies"] == [topology]
    assert release.get("csidriver", "csi.moorage.dev")["spec"]["seLinuxMount"]
    assert len(release.list("pod", "moorage", labelSelector="team=storage")) == 4
    # The images' filesystem is neither the node's root nor kubelet's.
    images = os.statvfs(release.sandbox.machine("node-1").path("/var/lib/containerd"))
    left = images.f_bavail - release.pools("node-1")["images"]["freeBytes"] / images.f_frsize
    assert 0.15 < left / images.f_blocks < 0.17


def test_the_charts_webhook_holds_a_drain_until_the_volumes_have_moved(release):
    release.helm(
        "upgrade", "moorage", CHART, "--reset-then-reuse-values", "--set=drain.enabled=true"
    )
    release.wait_until_well()
    bundle = "--output=jsonpath={.webhooks[0].clientConfig.caBundle}"
    trusted = "get", "validatingwebhookconfiguration", "moorage-drain", bundle
    until(lambda: base64.b64decode(release.kubectl(*trusted)).count(b"BEGIN") >= 2)
    release.start_database()
    pod = release.get("pod", "db-1")
    node, counted = pod["spec"]["nodeName"], release.count("db-1")
    release.kubectl("annotate", "pvc/data-db-1", "moorage.dev/on-drain=move")

    only = "--pod-selector=statefulset.kubernetes.io/pod-name=db-1"
    said = run(release.sandbox.directory.bin / "kubectl", "drain", node, only, with_stderr=True)
    release.kubectl("uncordon", node)

    assert "Moorage moves its volumes first" in said
    assert release.running("db-1")["spec"]["nodeName"] != node
    assert release.count("db-1") >= counted


def test_a_statefulset_on_a_host_path_is_imported(release):
    machine = release.sandbox.machine("node-1")
    machine.run("mkdir", "-p", path := "/var/lib/old/data")
    trees.plant(old := machine.disk / path.lstrip("/"))
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "300Mi"}}
    spec |= {"storageClassName": "manual", "hostPath": {"path": path}}
    release.create("pv", "old", spec=spec | {"persistentVolumeReclaimPolicy": "Delete"})
    release.start_single_replica("old", "manual", "node-1")
    listing = "cd /data; find . -mindepth 1 ! -name count | sort | md5sum; md5sum hard sparse"
    before, counted = release.sh("old-0", listing), release.count("old-0")

    release.admin("import", "pvc/data-old-0", "--class", "moorage", "--yes")

    release.running("old-0")
    assert " xfs " in release.sh("old-0", "grep ' /data ' /proc/mounts")
    assert release.sh("old-0", listing) == before
    assert release.count("old-0") >= len((old / "count").read_text().split()) >= counted
    for kind, name in (("statefulset", "old"), ("pvc", "data-old-0"), ("pv", "old")):
        release.delete(kind, name)
    until(lambda: not [one for one in release.volumes() if one.endswith(("old", "-import"))])


def test_uninstalling_and_then_upgrading_from_the_first_chart_loses_nothing(release):
    before, volumes = release.start_database(), release.volumes()

    release.helm("uninstall", "moorage")
    until(lambda: not release.list("pod", "moorage"))
    assert_still_writing(release, before)
    counted = release.count("db-0")
    release.start_installing(FIRST_CHART)
    # Its agents reach the pool by another path, and the next ones must know what they attached.
    release.start_pod("earlier", "node-1")
    release.running("earlier")
    release.helm("upgrade", "moorage", CHART, "--reuse-values", "--set=node.maxUnavailable=2")
    release.wait_until_well()

    assert_still_writing(release, before)
    for kind in ("pod", "pvc"):
        release.delete(kind, "earlier")
    until(lambda: release.volumes() == volumes)
    release.kubectl("delete", "pod", "db-0")
    release.running("db-0")
    assert release.count("db-0") >= counted


def test_restoring_an_older_backup_of_etcd_deletes_nothing(release):
    before = release.start_database()
    release.back_up_etcd()
    on_node = {"annotations": {SELECTED_NODE: "node-1"}}
    release.create("pvc", "newer", metadata=on_node, spec=claim_spec("300Mi", None))
    volume = until(lambda: release.get("pvc", "newer")["spec"].get("volumeName"))
    release.create("snapshot", "newer", spec={"source": {"persistentVolumeClaimName": "newer"}})
    until(lambda: release.get("snapshot", "newer").get("status", {}).get("readyToUse"))
    record = release.sandbox.machine("node-1").path(
        f"/var/lib/moorage/default/records/{volume}.json"
    )
    until(lambda: '"delivered":true' in record.read_text())

    release.restore_etcd()

    assert release.get("pvc", "newer") is None
    until(
        lambda: (
            sorted(one["kind"] for one in release.admin.items("orphans")) == ["snapshot", "volume"]
        )
    )
    release.admin("recover")
    release.create("pvc", "newer", spec=claim_spec("300Mi", None))
    assert until(lambda: release.get("pvc", "newer")["spec"].get("volumeName")) == volume
    assert_still_writing(release, before)


def test_after_etcd_is_wiped_recover_brings_a_statefulsets_data_back(release):
    release.start_database()
    volumes = release.volumes()
    for pod in REPLICAS:
        release.sh(pod, f"echo {pod} > /data/owner")
    counted = list(map(release.count, REPLICAS))

    release.wipe_etcd()
    planned = release.helm("install", "moorage", CHART, "--dry-run=server")
    assert "kind: StorageClass" in planned
    assert "kind: VolumeSnapshotClass" not in planned  # its CRD has gone too
    release.add_snapshot_crds()
    release.install()
    assert release.get("snapshotclass", "moorage")
    assert release.volumes() == []
    until(lambda: release.admin("recover") and release.volumes() == volumes)
    release.start_recovered_database()

    assert release.volumes() == volumes
    for pod, least in zip(REPLICAS, counted, strict=True):
        assert release.sh(pod, "cat /data/owner") == pod
        assert release.count(pod) >= least


def assert_still_writing(release, pods):
    for old in pods:
        name = name_of(old)
        counted = release.count(name)
        until(lambda: release.count(name) > counted)  # noqa: B023
        new = release.get("pod", name)
        assert new["metadata"]["uid"] == old["metadata"]["uid"]
        (was,), (now,) = (pod["status"]["containerStatuses"] for pod in (old, new))
        assert now["containerID"] == was["containerID"]
