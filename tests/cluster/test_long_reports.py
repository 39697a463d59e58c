"""A node's report when it has more to say than etcd takes."""

import json
import re
import shlex

import msgspec
import pytest

from moorage.node.report_limit import within_limit
from tests.support.api import name_of
from tests.support.repairs import record, wait_until_delivered
from tests.support.reports import longest_status
from tests.support.waiting import until

POOLS = {f"many-{index}": f"/var/lib/moorage/many-{index}" for index in range(3)}


def test_the_longest_report_is_refused_whole_and_stored_once_it_is_cut(cluster):
    whole = longest_status(owned=512, without_data=True)
    with pytest.raises(AssertionError, match="too large"):
        cluster.create("nodestorage", "longest", status=msgspec.to_builtins(whole))
    cut = msgspec.json.decode(msgspec.json.encode(within_limit(whole, "longest", "")))
    assert cluster.create("nodestorage", "longest", status=cut)["status"] == cut


@pytest.fixture
def crowded(cluster):
    """Three pools of node-1, full of orphans. Yields their claims' long names, by volume."""
    machine, agent = cluster.sandbox.machine("node-1"), cluster.agent("node-1")
    common = {"type": "file", "size": "8Gi", "reserve": 0, "overcommit": 100}
    cluster.add_pools("node-1", *({"name": n, "path": at, **common} for n, at in POOLS.items()))
    until(lambda: [pool["healthy"] for pool in cluster.pools("node-1")] == [True] * 4)
    cluster.claim("model", "1Mi", node="node-1", volumeMode="Block")
    wait_until_delivered(cluster, "node-1", volume := name_of(cluster.bound("model")))
    model, claims, files = record(cluster, "node-1", volume), {}, []
    with cluster.stopped(agent):
        for pool, path in POOLS.items():
            for number in range(1024):
                name = f"{pool}-{number}-".ljust(48, "v")
                claims[name] = f"{number:04}-{pool}-".ljust(253, "c")
                claim = {"namespace": cluster.namespace, "name": claims[name]}
                files += [machine.path(f"{path}/records/{name}.json")]
                files[-1].write_text(
                    json.dumps(model | {"id": f"v1:{pool}:{name}", "claim": claim})
                )
                files += [machine.path(f"{path}/volumes/{name}.img")]
                with files[-1].open("wb") as image:
                    image.truncate(model["size"])
    yield claims
    with cluster.stopped(agent):
        for file in files:
            file.unlink(missing_ok=True)


@pytest.mark.long
def test_a_node_with_too_many_orphans_still_reports_and_each_can_be_reached(
    cluster, admin, crowded
):
    until(lambda: sum(len(pool["volumes"]) for pool in cluster.pools("node-1")) == 3 * 1024 + 1)
    first = {one["name"] for one in admin.items("orphans")}
    omitted = [pool.get("omitted", {}).get("orphans", 0) for pool in cluster.pools("node-1")]
    assert 0 < len(first) == len(crowded) - sum(omitted) < len(crowded)
    cluster.event("node-1", f"lists {len(first)} of 3072 orphans", namespace="default")
    assert sum(one["orphans"] for one in admin.items("status")) == len(crowded)
    assert "too many orphans on node-1" in admin.fails("recover")

    (advice,) = (one["fix"] for one in admin.items("doctor") if "was cut" in one["fix"])
    cluster.undo.callback(cluster.patch, "nodestorage", "node-1", metadata={"annotations": None})
    cluster.sandbox.kubectl(*shlex.split(re.search("`kubectl (.*)`", advice)[1]))
    until(lambda: first | {one["name"] for one in admin.items("orphans")} == crowded.keys())
    unlisted = min(crowded.keys() - first)
    admin("orphans", "delete", unlisted, "--yes")
    until(lambda: sum(len(pool["volumes"]) for pool in cluster.pools("node-1")) == 3 * 1024)
