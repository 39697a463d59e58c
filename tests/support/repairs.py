"""What admins do to a sandbox's disks and objects, on purpose or by a slip."""

import contextlib
import json
import shutil

from moorage.sandbox.node import POOL_PATH
from tests.support.api import name_of
from tests.support.waiting import until

PRIVILEGED = {"capabilities": {"add": ["SYS_ADMIN"]}}
SPARE = "/mnt/spare"


def orphans(admin, *expected):
    """By name, once they are exactly these."""

    def listed():
        found = {one["name"]: one for one in admin.items("orphans")}
        assert sorted(found) == sorted(expected)
        return [found]

    return until(listed)[0]


def problems(admin):
    """What `doctor` finds, as one text."""
    found = (one for one in admin.items("doctor") if one["result"] == "problem")
    return "\n".join(f"{one['node']}: {one['message']} {one['fix']}" for one in found)


def record(cluster, node, volume, pool=POOL_PATH):
    path = cluster.sandbox.machine(node).path(f"{pool}/records/{volume}.json")
    return json.loads(path.read_text())


def wait_until_delivered(cluster, node, volume, pool=POOL_PATH):
    """Before that, a volume that loses its objects is swept away, since it holds nothing."""
    until(lambda: record(cluster, node, volume, pool)["delivered"])


def reference(cluster, claim, uid=None):
    return {"namespace": cluster.namespace, "name": claim, "uid": uid, "resourceVersion": None}


def lose_objects(cluster, *nodes):
    """Every claim and PV, with no agent to see them go, as when etcd is lost."""
    with cluster.stopped(*map(cluster.agent, nodes)):
        volumes = list(map(name_of, cluster.list("pv")))
        for volume in volumes:
            change = {"persistentVolumeReclaimPolicy": "Retain"}
            cluster.patch("pv", volume, spec=change)
        cluster.remove("pvc", *map(name_of, cluster.list("pvc")))
        for volume in volumes:
            cluster.patch("pv", volume, metadata={"finalizers": None})
        cluster.remove("pv", *volumes)


class SpareDisk:
    """A disk for the pool `spare`, which can be mounted on any node, until the end of the test."""

    def __init__(self, cluster, *nodes):
        self._cluster, self._nodes = cluster, nodes
        cluster.undo.callback(self._remove_all)
        self.format(nodes[0])
        self.mount(nodes[0])
        for node in nodes:
            cluster.sandbox.exec(node, "mkdir", "-p", SPARE)
            cluster.add_pools(
                node,
                {"name": "spare", "type": "file", "path": SPARE, "size": "256Mi", "reserve": 0},
            )
            until(lambda node=node: (cluster.pool(node, "spare") or {}).get("healthy"))
        self.storage_class = cluster.storage_class({"pool": "spare"})

    def image(self, node, name="spare"):
        return self._cluster.sandbox.machine(node).disk / f"var/lib/disks/{name}.img"

    def format(self, node, name="spare"):
        script = f"cd /var/lib/disks; truncate -s 400M {name}.img; mkfs.xfs -qf {name}.img"
        self._cluster.sandbox.exec(node, "sh", "-ec", script)

    def mount(self, node, name="spare"):
        options = "loop,nouuid,X-mount.mkdir"
        self._cluster.sandbox.exec(
            node, "mount", "-o", options, f"/var/lib/disks/{name}.img", SPARE
        )

    @contextlib.contextmanager
    def unmounted(self, node):
        """The agent is stopped meanwhile, as across a reboot."""
        with self._cluster.stopped(self._cluster.agent(node)):
            self._cluster.sandbox.exec(node, "umount", SPARE)
            yield

    def _remove_all(self):
        for node in self._nodes:
            machine = self._cluster.sandbox.machine(node)
            machine.run("sh", "-c", f"while umount --lazy {SPARE}; do :; done")
            shutil.rmtree(machine.disk / SPARE.lstrip("/"))
            for image in self.image(node).parent.glob("spare*.img"):
                image.unlink()
