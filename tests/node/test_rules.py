"""The pure decisions of the node's reconcilers."""

import json

import pytest

from moorage.api import names
from moorage.csi.proto import inventory_pb2 as inventory
from moorage.kube import admission
from moorage.kube.storage import Claim, PersistentVolume
from moorage.node import resize_steps
from moorage.node.capacity import manager_label
from moorage.node.inventory import drifted, same_contents
from moorage.node.reclaimer import Action, next_action
from moorage.util.errors import WrongState
from moorage.util.quantity import GiB, MiB
from tests.support.objects import make


@pytest.mark.parametrize(
    ("policy", "phase", "protected", "deleting", "action"),
    [
        ("Delete", "Bound", False, False, Action.PROTECT),
        ("Delete", "Bound", True, True, Action.NOTHING),
        ("Delete", "Released", True, False, Action.DELETE),
        ("Delete", "Released", True, True, Action.DELETE),
        ("Delete", "Released", False, False, Action.DELETE),
        ("Delete", "Released", False, True, Action.NOTHING),
        ("Delete", "Available", True, False, Action.NOTHING),
        ("Delete", "Available", True, True, Action.REMOVE_UNBOUND),
        ("Retain", "Released", True, True, Action.UNPROTECT),
        ("Retain", "Released", False, False, Action.NOTHING),
    ],
)
def test_only_a_released_volume_under_delete_is_deleted(policy, phase, protected, deleting, action):
    metadata = {"finalizers": [names.PROVISIONER_FINALIZER] * protected}
    metadata["deletionTimestamp"] = "2026-01-01T00:00:00Z" if deleting else None
    spec = {"persistentVolumeReclaimPolicy": policy}
    assert (
        next_action(make(PersistentVolume, "pv", metadata, spec=spec, status={"phase": phase}))
        is action
    )


@pytest.mark.parametrize(
    ("state", "condition", "request_", "allocated", "volume", "target"),
    [
        (None, None, 1, 0, 1, None),
        (None, None, 5, 0, 1, 5),
        (None, None, 5, 0, 5, 5),
        (None, "FileSystemResizePending", 5, 0, 5, None),
        ("ControllerResizeInProgress", None, 3, 5, 1, 5),
        ("ControllerResizeInProgress", "ControllerResizeError", 3, 5, 1, 3),
        ("ControllerResizeInfeasible", "ControllerResizeError", 3, 5, 1, 3),
        ("NodeResizePending", None, 9, 5, 5, None),
        ("NodeResizeInProgress", None, 5, 5, 1, 5),
        ("NodeResizeInfeasible", None, 5, 5, 5, None),
        ("NodeResizeInfeasible", None, 9, 5, 5, 9),
    ],
)
def test_the_next_size_follows_from_spec_and_status(
    state, condition, request_, allocated, volume, target
):
    status = {
        "phase": "Bound",
        "capacity": {"storage": "1"},
        "allocatedResources": {"storage": str(allocated)},
        "allocatedResourceStatuses": {"storage": state} if state else {},
        "conditions": [{"type": condition, "status": "True"}] if condition else [],
    }
    claim = make(Claim, spec={"resources": {"requests": {"storage": str(request_)}}}, status=status)
    assert resize_steps.target(claim, volume) == target


def test_the_capacity_managers_label_is_upstreams_for_names_of_any_length():
    assert manager_label(None) == "external-provisioner"
    assert manager_label("n" * 42) == "external-provisioner-" + "n" * 42
    assert manager_label("n" * 43) == "external-p-53f40b57-" + "n" * 43
    assert all(len(manager_label("n" * length)) <= 63 for length in range(1, 254))
    assert manager_label("n" * 253) != manager_label("n" * 252)


def test_a_neighbours_small_writes_are_no_news_but_a_new_volume_is():
    def pool(free, *volumes):
        return inventory.Pool(
            total_bytes=10 * GiB, free_bytes=free, volumes=[{"name": v} for v in volumes]
        )

    assert not drifted(pool(5 * GiB), pool(5 * GiB - 50 * MiB))
    assert drifted(pool(5 * GiB), pool(5 * GiB - 200 * MiB))
    assert same_contents(inventory.Report(pools=[pool(1)]), inventory.Report(pools=[pool(2)]))
    assert not same_contents(
        inventory.Report(pools=[pool(1)]), inventory.Report(pools=[pool(1, "v")])
    )


def admitted(**changes):
    stored = {"format": 1, "uid": "uid-it", "node": "a", "others": [{"name": "b", "uid": "2"}]}
    stored["need"] = {"pool": "default", "size": 1, "filesystem": None}
    return make(
        Claim, metadata={"annotations": {names.ADMISSION: json.dumps(stored | changes)}}, spec={}
    )


def test_an_admission_counts_only_in_format_1_and_for_its_own_claim():
    claim = admitted()
    assert [key.name for key in admission.of(claim).group(claim).claims] == ["b", "it"]
    assert admission.of(admitted(uid="copied")) is None
    assert admission.of(admitted(format=2)) is None
    with pytest.raises(WrongState, match="format 2"):
        admission.refuse_newer(admitted(format=2))
