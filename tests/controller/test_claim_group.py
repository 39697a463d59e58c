"""How a pod's claims that others bind or fill count in its placement."""

import asyncio
import json

import pytest

from moorage.api import names
from moorage.controller.placement.claim_group import build_group, target_of
from moorage.controller.placement.extender import Extender
from moorage.kube.admission import Admission, Need
from moorage.kube.core import Node
from moorage.kube.node_storage import NodeStorage
from moorage.kube.snapshots import Content, Snapshot
from moorage.kube.storage import Claim
from moorage.util.quantity import MiB
from tests.controller.builders import FREE, POPULATED, claim, plan, pod_spec, volume
from tests.support.cluster import claim_spec, from_snapshot
from tests.support.objects import make


def nodes_for(*objects):
    planner, group = plan(*objects)
    return set(planner.candidates(group, {}))


def ask(verb, objects, **arguments):
    extender = Extender("spread")
    extender.planner, _ = plan(*objects)
    body = {"Pod": {"metadata": {"name": "it"}, "spec": pod_spec(objects)}, **arguments}
    return json.loads(asyncio.run(getattr(extender, verb)(json.dumps(body).encode())).body)


@pytest.mark.parametrize(
    "unsuitable",
    [
        {"capacity": {"storage": "399Mi"}},
        {"volumeMode": "Block"},
        {"accessModes": ["ReadOnlyMany"]},
        {"class_name": "other"},
        {"phase": "Released"},
        {"claimRef": {"name": "another"}},
        {"metadata": {"labels": {"worn": "yes"}}},
    ],
)
def test_a_static_claim_needs_a_pv_that_matches(unsuitable):
    selector = {"matchExpressions": [{"key": "worn", "operator": "DoesNotExist"}]}
    claims = claim("a"), claim("static", "local", selector=selector)
    assert nodes_for(*claims, volume("small"), volume("large", **unsuitable)) == {"small"}


def test_two_static_claims_need_two_pvs():
    assert not nodes_for(claim("a"), claim("x", "local"), claim("y", "local"), volume("large"))


@pytest.mark.parametrize("uid", ["", "uid-static"])
def test_a_pv_that_names_the_claim_decides_the_node(uid):
    named = volume("exact", claimRef={"name": "static", "uid": uid})
    assert nodes_for(claim("a"), claim("static", "local"), named, volume("large")) == {"exact"}


def test_a_static_pv_of_our_class_takes_no_room_unless_the_claim_selects_the_node():
    assert "small" in nodes_for(claim("a"), claim("b"), volume("small", "own"))
    selected = {"annotations": {names.SELECTED_NODE: "small"}}
    claims = (claim(name, metadata=selected) for name in "ab")
    assert "small" not in nodes_for(*claims, volume("small", "own"))


def test_a_claim_of_our_class_with_a_selector_takes_only_an_existing_pv():
    claims = claim("a", volumeMode="Block"), claim("b", selector={})
    assert nodes_for(*claims, volume("small", "own")) == {"small"}


def test_another_drivers_claim_keeps_to_its_topology_or_is_waited_for():
    assert nodes_for(claim("a"), claim("other", "zonal")) == {"exact"}
    assert plan(claim("a", "prompt"), claim("other", ""))[1].awaited == ["other"]


def test_a_populated_claim_counts_once_at_every_stage():
    need = Need("default", 400 * MiB, "ext4")
    admitted = {names.ADMISSION: Admission(1, "uid-prime-uid-filled", "exact", need).encode()}
    waiting, charged = (
        claim("prime-uid-filled", metadata={"annotations": notes}) for notes in ({}, admitted)
    )
    claims = claim("a"), claim("filled", **POPULATED)
    assert nodes_for(*claims) == nodes_for(*claims, waiting) == {"exact", "large"}
    assert "exact" in nodes_for(*claims, charged)


def test_a_populated_claim_can_be_steered_until_its_prime_claim_selects_a_node():
    selected = {"annotations": {names.SELECTED_NODE: "small"}}
    claims = claim("a"), claim("filled", metadata=selected, **POPULATED)
    assert nodes_for(*claims) == {"exact", "large"}
    planner, group = plan(*claims, claim("prime-uid-filled", metadata=selected))
    assert not group.movable
    assert "tied to small by filled" in planner.explain_pinning(group)[0]


def test_an_immediate_prime_claim_goes_where_the_rest_of_the_pod_fits():
    prime = claim("prime-uid-filled", "prompt")
    planner, _ = plan(claim("a"), claim("filled", "prompt", **POPULATED), prime)
    group = build_group(planner.caches, None, [prime.key])
    group.target = target_of(planner.caches, group)
    assert set(planner.candidates(group, {})) == {"exact", "large"}


@pytest.mark.parametrize(
    ("asked", "taken", "unit", "allowed"),
    [("500M", 477, 1, True), ("500M", 480, 4, True), ("500M", 480, 1, False), ("1Mi", 16, 1, True)],
)
def test_a_request_that_rounds_to_its_snapshots_size_is_enough(asked, taken, unit, allowed):
    reference = {"volumeSnapshotRef": {"name": "backup", "uid": "uid-backup"}}
    content = make(
        Content,
        "content",
        {"labels": {names.NODE_LABEL: "source"}},
        spec={"driver": names.DRIVER, "deletionPolicy": "Delete", "source": {}} | reference,
        status={"snapshotHandle": "v1:default:it", "restoreSize": taken * MiB},
    )
    bound = {"readyToUse": True, "boundVolumeSnapshotContentName": "content"}
    pool = dict.fromkeys(("totalBytes", "freeBytes", "maxVolumeBytes"), 0)
    pool |= {"name": "default", "type": "lvm", "healthy": True, "unitBytes": unit * MiB}
    known = content, make(Snapshot, "backup", spec={"source": {}}, status=bound)
    known += make(Node, "source"), make(NodeStorage, "source", status={"pools": [pool]})
    _, group = plan(
        make(Claim, "a", spec=claim_spec(asked, "own", **from_snapshot("backup"))), *known
    )
    assert [need.size for need in group.needs.values()] == [taken * MiB] * allowed
    assert all("needs 480Mi" in str(error) for _, error in group.refusals)


def test_a_read_only_many_claim_needs_something_to_read():
    _, group = plan(claim("a", accessModes=["ReadOnlyMany"]))
    assert "would stay empty" in str(group.refusals[0][1])


def test_the_extender_sums_a_pod_that_has_only_populated_claims():
    claims = [claim(name, **POPULATED) for name in "ab"]
    assert ask("filter", claims, NodeNames=list(FREE))["NodeNames"] == ["exact", "large"]


def test_the_extender_lets_no_static_claim_bind_while_another_claim_cannot_be_made():
    clone = claim("a", dataSource={"kind": "PersistentVolumeClaim", "name": "absent"})
    answer = ask("filter", [clone, claim("x", "local"), volume("small")], NodeNames=["small"])
    assert "absent doesn't exist" in answer["FailedAndUnresolvableNodes"]["small"]


def test_the_extender_allows_evictions_only_where_the_sum_fits():
    brief = {"Pods": [{"UID": "victim"}], "NumPDBViolations": 1}
    whole = {"Pods": [{"metadata": {"uid": "victim"}}], "NumPDBViolations": 1}
    for field, victims in [("NodeNameToMetaVictims", brief), ("NodeNameToVictims", whole)]:
        asked = {field: dict.fromkeys(("small", "large"), victims)}
        answer = ask("preempt", [claim("a"), claim("b")], **asked)
        assert answer == {"NodeNameToMetaVictims": {"large": brief}}
