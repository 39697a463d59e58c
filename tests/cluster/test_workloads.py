"""Pods and claims as applications and backup tools really write them."""

from tests.support.cluster import from_snapshot

AS_A_USER = {"securityContext": {"runAsUser": 1000}}


def test_a_user_with_no_fsgroup_gets_an_empty_volume_made_as_its_class_says(cluster):
    given = {"fsType": "ext4", "sectorSize": "512", "mkfsOptions": "-N 4096"}
    cluster.claim("data", storage_class=cluster.storage_class(given))
    cluster.running(cluster.pod("app", "data", **AS_A_USER))
    assert cluster.sh("app", "ls -A /data; stat -c %a /data; stat -f -c %c /data") == "2777\n4096"
    cluster.sh("app", "dd if=/dev/zero of=/data/file bs=512 count=3 oflag=direct")
    assert cluster.sh("app", "stat -c '%u %s' /data/file") == "1000 1536"


def test_a_backup_tool_restores_at_the_claims_own_size_and_reads_it_from_many_pods(cluster):
    claims = {"decimal": ("50M", "ext4"), "small": ("100Mi", "moorage")}  # the second is XFS
    for name, (size, storage_class) in claims.items():
        # Kubelet goes by a PV's first mode, and this one must still be writable.
        cluster.claim(name, size, storage_class, accessModes=["ReadOnlyMany", "ReadWriteOnce"])
    node = cluster.running(cluster.pod("app", *claims))
    cluster.sh("app", "echo kept | tee /decimal/note /small/note")
    for name, (size, storage_class) in claims.items():
        cluster.ready(cluster.snapshot(name, name))
        source = from_snapshot(name)
        cluster.claim(f"{name}-copy", size, storage_class, accessModes=["ReadOnlyMany"], **source)
    cluster.claim("short", "40M", node=node, **from_snapshot("decimal"))

    # As Velero mounts it, and as a pod does that doesn't know that it is read-only.
    readers = {"one": {"read_only": True}, "two": {"securityContext": {"fsGroup": 2000}}}
    for pod, spec in readers.items():
        assert cluster.running(cluster.pod(pod, "decimal-copy", "small-copy", **spec)) == node
    for pod in readers:
        assert cluster.sh(pod, "cat /*-copy/note") == "kept\nkept"
        refusals = cluster.sh(pod, "touch /decimal-copy/new /small-copy/new 2>&1; true")
        assert refusals.count("Read-only file system") == 2
    cluster.event("short", "needs 48Mi", "Delete the claim, and make it again")
