"""Pods on their volumes."""

import pytest

from moorage.host import commands
from moorage.util.quantity import GiB, MiB
from tests.support.api import annotations, finalizers, labels, name_of
from tests.support.cluster import DRIVER, NODE_LABEL, claim_spec
from tests.support.waiting import until

# Appends and syncs without pause, and exits at the first error.
WRITER = "while echo line >> /data/log && sync /data/log; do usleep 20000; done"


def lines_written(cluster, node, volume):
    """Read on the node, so that it works while the control plane is down."""
    pods = cluster.sandbox.machine(node).path("/var/lib/kubelet/pods")
    (log,) = pods.glob(f"*/volumes/*/{name_of(volume)}/mount/log")
    return log.read_text().count("\n")


def test_a_pod_gets_the_size_it_asks_for_and_gives_it_back(cluster):
    claim = cluster.claim("data", "100Mi", "moorage")
    node = cluster.running(cluster.pod("app", "data"))
    volume = cluster.bound("data")

    assert name_of(volume) == f"pvc-{claim['metadata']['uid']}"
    assert volume["spec"]["capacity"] == {"storage": "300Mi"}, "XFS can't be smaller"
    assert volume["spec"]["csi"]["fsType"] == "xfs"
    rule = {"key": NODE_LABEL, "operator": "In", "values": [node]}
    assert volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] == [
        {"matchExpressions": [rule]}
    ]
    assert annotations(volume)["pv.kubernetes.io/provisioned-by"] == DRIVER
    assert "external-provisioner.volume.kubernetes.io/finalizer" in finalizers(volume)
    assert labels(volume)[NODE_LABEL] == labels(cluster.get("pvc", "data"))[NODE_LABEL] == node
    assert " /data xfs " in cluster.sh("app", "cat /proc/mounts")
    cluster.event("data", "Made volume", "300Mi", node)
    until(lambda: cluster.pool(node)["freeBytes"] == 2 * GiB - 300 * MiB)

    def reported_size():
        summary = cluster.http.get(f"/api/v1/nodes/{node}/proxy/stats/summary").json()
        return [v["capacityBytes"] for pod in summary["pods"] for v in pod.get("volume", [])]

    assert 200 * MiB < until(reported_size)[0] <= 300 * MiB

    def traces():
        script = "cat /proc/mounts; cat /sys/block/loop*/loop/backing_file"
        found = cluster.sandbox.exec(node, "sh", "-c", script).splitlines()
        return [line for line in found if name_of(volume) in line or f"/{DRIVER}/" in line]

    assert len(traces()) == 3, "the staging mount, the pod's, and the loop device"
    cluster.remove("pod", "app")
    cluster.remove("pvc", "data")
    until(lambda: not cluster.get("pv", name_of(volume)))
    assert traces() == cluster.on_disk() == []
    until(lambda: cluster.pool(node)["freeBytes"] == 2 * GiB)


def test_data_outlives_the_pod_the_agent_kubelet_and_the_node(cluster):
    cluster.claim("data", storage_class="moorage")
    cluster.claim("raw", volumeMode="Block")
    node = cluster.running(cluster.pod("first", "data", "raw"))
    cluster.sh(
        "first", "echo kept > /data/note; echo kept | dd of=/raw conv=fsync; sync /data/note"
    )
    read = "cat /data/note; head -c 4 /raw"

    cluster.sandbox.restart(node)
    cluster.remove("pod", "first")
    cluster.sandbox.nodes[node].kubelet.restart()
    assert cluster.running(cluster.pod("second", "data", "raw")) == node
    assert cluster.sh("second", read) == "kept\nkept"

    cluster.sandbox.nodes[node].kubelet.restart()
    cluster.wait_until_pods_are_known(node)
    assert cluster.sh("second", read) == "kept\nkept"

    cluster.sandbox.restart(node, reboot=True)
    until(lambda: cluster.get("pod", "second")["status"]["containerStatuses"][0]["restartCount"])
    until(lambda: cluster.get("pod", "second")["status"]["containerStatuses"][0]["ready"])
    assert cluster.sh("second", read) == "kept\nkept"


def test_io_goes_on_while_the_agent_the_controller_and_the_api_are_down(cluster):
    cluster.claim("data")
    node = cluster.running(cluster.pod("writer", "data", script=WRITER))
    volume = cluster.bound("data")
    control_plane = cluster.sandbox.control_plane

    def keeps_writing():
        before = lines_written(cluster, node, volume)
        until(lambda: lines_written(cluster, node, volume) > before + 20)

    with cluster.stopped(cluster.agent(node), control_plane.controller):
        keeps_writing()
    with cluster.stopped(control_plane.apiserver):
        keeps_writing()
    assert cluster.get("pod", "writer")["status"]["containerStatuses"][0]["restartCount"] == 0
    for each in cluster.nodes:
        cluster.claim(f"after-{each}", node=each)
    for each in cluster.nodes:
        cluster.bound(f"after-{each}")


def test_writing_past_the_size_harms_no_other_volume(cluster):
    cluster.claim("small", "16Mi")
    cluster.claim("other", "32Mi")
    cluster.running(cluster.pod("app", "small", "other"))
    with pytest.raises(commands.CommandFailed, match="No space left"):
        cluster.sh("app", "dd if=/dev/zero of=/small/fill bs=1M count=17 conv=fsync")
    cluster.sh("app", "dd if=/dev/zero of=/other/fill bs=1M count=20 conv=fsync")


def test_pods_on_one_node_share_a_claim_and_a_reader_cannot_write(cluster):
    cluster.claim("data")
    cluster.claim("raw", volumeMode="Block")
    cluster.pod("writer", "data", "raw")
    cluster.pod("reader", "data", "raw", read_only=True)
    assert cluster.running("writer") == cluster.running("reader")
    assert cluster.sh("writer", "blockdev --getsize64 /raw") == str(32 * MiB)
    cluster.sh("writer", "echo shared > /data/note; echo shared | dd of=/raw conv=fsync")
    read = "cat /data/note; dd if=/raw bs=4096 count=1 iflag=direct | head -c 6"
    assert cluster.sh("reader", read) == "shared\nshared"
    for write in ("touch /data/new", "echo no | dd of=/raw conv=fsync"):
        with pytest.raises(commands.CommandFailed, match=r"Read-only|not permitted"):
            cluster.sh("reader", write)


def test_fs_group_mount_options_and_read_write_once_pod(cluster):
    btrfs = cluster.storage_class({"csi.storage.k8s.io/fstype": "btrfs"}, mountOptions=["noatime"])
    cluster.claim("data", storage_class=btrfs, accessModes=["ReadWriteOncePod"])
    cluster.running(cluster.pod("one", "data", securityContext={"runAsUser": 7, "fsGroup": 42}))
    assert cluster.sh("one", "touch /data/mine; stat -c %u:%g /data/mine") == "7:42"
    assert "btrfs rw,noatime" in cluster.sh("one", "grep /data /proc/mounts")
    cluster.event(cluster.pod("two", "data"), "ReadWriteOncePod")


def test_a_generic_ephemeral_volume_goes_with_its_pod_and_an_inline_one_is_refused(cluster):
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}
    cluster.pod("inline", volumes=[{"name": "data", "csi": {"driver": DRIVER}}])
    cluster.running(cluster.pod("app", volumes=[scratch]))
    assert " /scratch ext4 " in cluster.sh("app", "cat /proc/mounts")
    cluster.event("inline", "Ephemeral", "not supported")
    cluster.remove("pod", "app")
    until(lambda: not cluster.on_disk())


def test_one_pod_uses_a_file_a_directory_and_a_disk_pool(cluster):
    node, machine = "node-2", cluster.sandbox.machine("node-2")
    script = """
        mkdir -p /var/lib/disks/by-id /mnt/scratch; cd /var/lib/disks
        truncate -s 512M btrfs.img; mkfs.btrfs -q btrfs.img; mount -o loop btrfs.img /mnt/scratch
        for size in 64M 128M; do
            truncate -s $size $size.img; ln -s $(losetup --find --show $size.img) by-id/ata-$size
        done
    """
    machine.run("sh", "-ec", script)
    cluster.undo.callback(
        machine.run,
        "sh",
        "-ec",
        "cd /var/lib/disks; umount /mnt/scratch; losetup -d $(readlink by-id/*); rm -r by-id",
    )
    cluster.add_pools(
        node,
        {"name": "scratch", "type": "directory", "path": "/mnt/scratch/pool", "size": "256Mi"},
        {"name": "raw", "type": "disk", "devices": ["/var/lib/disks/by-id/ata-*"]},
    )
    cluster.claim("file")
    cluster.claim(
        "directory", "8Mi", cluster.storage_class({"pool": "scratch"}, allowVolumeExpansion=True)
    )
    cluster.claim("disk", "32Mi", cluster.storage_class({"pool": "raw"}, allowVolumeExpansion=True))
    assert cluster.running(cluster.pod("app", "file", "directory", "disk")) == node

    cluster.sh("app", "for at in file directory disk; do echo $at > /$at/note; done; sync")
    assert cluster.sh("app", "cat /file/note /directory/note /disk/note") == "file\ndirectory\ndisk"
    with pytest.raises(commands.CommandFailed, match="quota exceeded"):
        cluster.sh("app", "dd if=/dev/urandom of=/directory/fill bs=1M count=16 conv=fsync")
    until(lambda: len(cluster.pool(node, "raw")["freeDevices"]) == 1)
    assert cluster.pool(node, "raw")["maxVolumeBytes"] > 64 * MiB, "the smaller disk was taken"
    types = [pool["type"] for pool in cluster.pools(node)]
    assert sorted(types) == ["directory", "disk", "file"]

    policy = {"moorage.dev/autogrow-limit": "1Gi", "moorage.dev/autogrow-at": "1%"}
    cluster.sh("app", "dd if=/dev/zero of=/disk/fill bs=1M count=2 conv=fsync")
    cluster.patch("pvc", "disk", metadata={"annotations": policy})
    cluster.event("disk", "a whole disk can't grow")
    assert cluster.get("pvc", "disk")["spec"]["resources"]["requests"]["storage"] == "32Mi"

    cluster.request("directory", "32Mi")
    cluster.request("disk", "1Gi")
    cluster.snapshot("of-disk", "disk")
    cluster.grown("directory", "32Mi")
    cluster.sh("app", "dd if=/dev/urandom of=/directory/more bs=1M count=12 conv=fsync")
    cluster.event("disk", "it is a whole disk")
    status = until(lambda: cluster.get("snapshot", "of-disk").get("status", {}).get("error"))
    assert "takes no snapshots" in status["message"]
    assert [event["reason"] for event in cluster.events("disk")].count("VolumeResizeFailed") == 1
