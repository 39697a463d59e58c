"""When a volume is full, and when a copy has stalled."""

import time

import pytest

from moorage.admin.explain.admitted import judge
from moorage.admin.explain.explanation import DatedEvent, Explanation
from moorage.admin.usage import Usage
from moorage.kube.admission import Admission, Need, RemoteSource
from moorage.kube.timestamps import timestamp
from moorage.util.quantity import GiB, TiB
from tests.support.objects import make

WAITING = "Provisioning", "Waiting to copy from node-1."
AT_5, AT_6 = (("Provisioning", f"Copying from node-1: {share}% done.") for share in (5, 6))
FAILED = "ProvisioningFailed", "The link to node-1 failed."
GAVE_BACK = "ProvisioningFailed", "node-2 gave the claim back to be placed again."


@pytest.mark.parametrize(
    ("used", "available", "percent"),
    [(84, 0, 100), (1, 999, 1), (991, 9, 100), (50, 50, 50), (0, 7, 0), (0, 0, None)],
)
def test_use_is_counted_as_df_counts_it(used, available, percent):
    assert Usage(used_bytes=used, available_bytes=available).percent == percent
    assert Usage(inodes_used=used, inodes_free=available).inodes_percent == percent


def reason(history, size=GiB, fault=None, host="node-2"):
    """What is said of a copy to node-2, given its Events by how many seconds ago they were."""
    source = RemoteSource("node-1", "v1:default:source", snapshot=False)
    admitted = Admission(1, "uid", "node-2", Need("default", size, None), source=source)
    events = [
        make(
            DatedEvent,
            reason=kind,
            message=message,
            source={"host": host},
            lastTimestamp=timestamp(time.time() - ago),
        )
        for ago, (kind, message) in history.items()
    ]
    return judge(admitted, fault, events).reason


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ({}, "being copied"),
        ({900: AT_5, 30: AT_6}, "being copied from node-1 to node-2. Copying from node-1: 6%"),
        ({60: AT_5, 30: FAILED}, "has stalled. Its last try failed"),
        ({60: FAILED, 30: WAITING}, "has stalled. Its last try failed"),
        ({60: FAILED, 30: AT_6}, "being copied"),
        ({900: AT_5, 300: AT_6}, "has stalled. It has got no further for 5 minutes"),
        ({660: AT_5, 60: AT_5}, "has stalled. It has got no further for 11 minutes"),
        ({600: WAITING}, "has stalled. It has got no further for 10 minutes: Waiting"),
        ({900: AT_5, 800: GAVE_BACK}, "being copied"),
    ],
)
def test_a_copy_has_stalled_if_it_last_failed_or_gets_no_further(history, words):
    assert words in reason(history)


def test_a_large_copy_is_given_longer_for_one_percent():
    assert "being copied" in reason({1200: AT_5}, TiB)
    assert "has stalled" in reason({2000: AT_5}, TiB)


def test_a_nodes_fault_stalls_a_copy_and_another_nodes_failure_does_not():
    assert "has stalled. It is off." in reason({1: AT_5}, fault=Explanation("It is off."))
    assert "being copied" in reason({1: FAILED}, host="node-3")
