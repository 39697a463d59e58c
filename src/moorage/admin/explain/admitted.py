"""Explains a claim whose node is making its volume, or copying it from another node."""

from itertools import takewhile

from moorage.admin.explain import storage
from moorage.admin.explain.explanation import DatedEvent, Explanation, Facts
from moorage.api import names
from moorage.kube.admission import Admission
from moorage.util.quantity import MiB
from moorage.util.text import duration

# Progress shows in whole percents, at most once a minute, and the lowest --copy-rate is 1Mi.
_MIN_STALL_SECONDS, _SLOWEST_RATE = 120, MiB
# The API server forgets an Event after an hour.
_MAX_STALL_SECONDS = 1800


def explain(facts: Facts, admitted: Admission, events: list[DatedEvent]) -> Explanation:
    cluster, node, source = facts.cluster, admitted.node, admitted.source
    if not cluster.nodes.named(node):
        return Explanation(
            f"It was admitted to {node}, which is not in the cluster.",
            f"Bring the node back, or run `moorage forget-node {node}`.",
        )
    fault = storage.node_fault(facts, node, admitted.need.pool)
    if source and not fault:
        fault = storage.node_fault(facts, source.node, names.pool_in(source.handle), "Its source's")
    return judge(admitted, fault, events)


def judge(admitted: Admission, fault: Explanation | None, events: list[DatedEvent]) -> Explanation:
    """Whether the work goes on, by the fault of either node and by what the agent last said."""
    node, source = admitted.node, admitted.source
    if source:
        going = f"It is being copied from {source.node} to {node}."
        stalled = f"Its copy from {source.node} to {node} has stalled."
        if_failed = "The agent keeps trying, and resumes the copy once the cause is gone."
        cancel = " Deleting the claim cancels the copy."
    else:
        going = f"It was admitted to {node}, whose agent is to make its volume."
        stalled = f"It was admitted to {node}, where making its volume has stalled."
        if_failed, cancel = "The agent keeps trying, and makes it once the cause is gone.", ""
    if fault:
        return Explanation(f"{stalled} {fault.reason}", fault.fix)
    said = _reports(node, events)
    if not said:
        return Explanation(
            going, f"If that lasts and no Event says why, run `moorage doctor`.{cancel}"
        )
    last = said[-1]
    if last.reason == "ProvisioningFailed":
        failed = f"Its last try failed {duration(last.age)} ago: {last.message}"
        return Explanation(f"{stalled} {failed}", if_failed + cancel)
    # An Event that still holds is posted again, so the first of those says since when.
    *_, first = takewhile(lambda event: event.message == last.message, reversed(said))
    one_percent = admitted.need.size / 100 / _SLOWEST_RATE
    if first.age > min(_MIN_STALL_SECONDS + one_percent, _MAX_STALL_SECONDS):
        return Explanation(
            f"{stalled} It has got no further for {duration(first.age)}: {last.message}",
            "It may be waiting for other copies to end. If there are none, run `moorage doctor`, "
            f"and read the log of the agent on {node}.{cancel}",
        )
    return Explanation(f"{going} {last.message}", cancel.strip())


def _reports(node: str, events: list[DatedEvent]) -> list[DatedEvent]:
    """What the node has said of progress and failures, since it last gave the claim back."""
    said: list[DatedEvent] = []
    for event in events:
        if event.source.host != node or event.reason not in ("Provisioning", "ProvisioningFailed"):
            continue
        if "gave the claim back" in event.message:
            said.clear()
        # Every try begins by waiting, which doesn't show that the last one's failure has passed.
        elif event.reason == "ProvisioningFailed" or "% done" in event.message or not said:
            said.append(event)
    return said
