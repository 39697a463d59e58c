"""Compares the cluster's objects, the nodes' reports and their disks."""

import re

from moorage.api.moves import stem
from moorage.sandbox.node import POOL_PATH
from moorage.util.quantity import parse_size
from tests.support.api import name_of
from tests.support.cluster import node_of
from tests.support.repairs import record


def accounts_match(cluster):
    """No snapshot outlasts the change that took it, so each image is a bound PV's."""
    volumes, claims = cluster.list("pv"), cluster.list("pvc")
    bound = sorted(claim["spec"].get("volumeName", "") for claim in claims)
    _expect("The PVs", sorted(map(name_of, volumes)), bound)
    _expect("The snapshot contents", cluster.list("content"), [])
    for claim in claims:
        (volume,) = (one for one in volumes if name_of(one) == claim["spec"]["volumeName"])
        stored = record(cluster, node_of(volume), _stored_name(volume))
        owner = stored["claim"]["name"], stored["released"], stored["delivered"]
        _expect(f"The owner's marks of {name_of(volume)}", owner, (name_of(claim), False, True))
    total = cluster.sandbox.plan.options.pool_size
    for node in cluster.nodes:
        promised = {
            _stored_name(volume): parse_size(volume["spec"]["capacity"]["storage"])
            for volume in volumes
            if node_of(volume) == node
        }
        names, free = sorted(promised), total - sum(promised.values())
        stems = set(map(stem, names))
        files = [f"{name}.{suffix}" for name in names for suffix in ("img", "json")]
        _expect(f"The files on {node}", cluster.on_disk(node), files)
        images = cluster.sandbox.machine(node).path(POOL_PATH).glob("volumes/*")
        _expect(f"The sizes on {node}", {one.stem: one.stat().st_size for one in images}, promised)
        wanted = {"healthy": True, "message": None, "orphans": None, "volumes": names or None}
        wanted |= {"totalBytes": total, "freeBytes": free}
        pool = cluster.pool(node)
        _expect(f"The figures of {node}", {field: pool.get(field) for field in wanted}, wanted)
        _expect(
            f"The free bytes of {node}", parse_size(cluster.capacities()[node]["capacity"]), free
        )
        _expect(f"The stray mounts and devices on {node}", in_use(cluster, node) - stems, set())
    return True


def _stored_name(volume):
    return volume["spec"]["csi"]["volumeHandle"].rpartition(":")[2]


def _expect(what, found, wanted):
    assert found == wanted, f"{what} are {found}, not {wanted}."


def in_use(cluster, node):
    # Of this machine's loop devices, only those on the node's own pool filesystem.
    script = f"""
        pool=$(findmnt --noheadings --output MAJ:MIN {POOL_PATH} | tr -d ' ')
        losetup --noheadings --raw --output BACK-MAJ:MIN,BACK-FILE |
            sed 's/\\\\x20//g' | grep "^$pool "
        cat /proc/self/mountinfo
    """
    return set(re.findall(r"pvc-[0-9a-f-]{36}", cluster.sandbox.exec(node, "sh", "-c", script)))
