"""A move's decisions: its phases, its pace, and where its pods could run."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from moorage.api import moves, policies
from moorage.controller.moves import pods, state_machine
from moorage.controller.moves.pods import Budget, FullPod
from moorage.kube.core import Node
from moorage.kube.moves import MoveStatus, SourceReport, TargetReport
from moorage.pools.record import STORED_NAME
from moorage.util.errors import Invalid
from moorage.volumes.moves.pace import Pace

STATUSES = st.builds(
    MoveStatus,
    phase=st.from_type(MoveStatus.__annotations__["phase"]),
    source_report=st.builds(
        SourceReport, state=st.from_type(moves.SourceState), fatal=st.booleans()
    ),
    target_report=st.builds(
        TargetReport, state=st.from_type(moves.TargetState), fatal=st.booleans()
    ),
)


@given(STATUSES, st.sampled_from(["", "It was cancelled."]))
def test_no_report_or_request_lets_both_copies_be_the_volume(status, cancel):
    source, target = status.source_report.state, status.target_report.state
    phase = (step := state_machine.follow_reports(status, cancel)) and step.phase
    if phase == "Restoring":  # which releases a sealed source
        assert source == "Released" or target == "Abandoned"
    if phase == "Done":  # which removes it
        assert target == "Used"
    if phase == "HandingOver":
        assert target in ("Committed", "Used")
    if target == "Committed" and source == "Released":  # so the target's may be the last copy
        assert phase in (None, "HandingOver")
    if target == "Used":
        assert phase in (None, "HandingOver", "Done")
    assert state_machine.describe(status)


@given(STATUSES)
def test_the_same_reports_lead_to_a_phase_that_lasts(status):
    for _ in range(4):
        if step := state_machine.follow_reports(status):
            status = replace(status, phase=step.phase)
    assert state_machine.follow_reports(status) is None


@pytest.mark.parametrize(
    ("seconds", "passes"),
    [
        ([0.2], 1),
        ([600, 60, 6, 0.6], 4),
        ([600, 500, 450], 3),
        ([0.7**n * 900 for n in range(20)], 8),
    ],
    ids=["small", "catching-up", "outrun", "slowly"],
)
def test_copying_ahead_ends_however_fast_the_writer(seconds, passes):
    pace = Pace()
    while not pace.ready:
        pace.add(seconds[pace.count])
    assert pace.count == passes


@given(st.sampled_from(["pvc-", "h_", ""]), st.uuids(), st.uuids())
def test_every_copy_has_a_name_of_its_own_that_shows_its_first(prefix, first, claim):
    name = moves.target_name(f"{prefix}{first}", str(claim), "a" * 16)
    later = moves.target_name(name, "another", "b" * 16)
    assert STORED_NAME.fullmatch(later)
    assert later != name
    assert moves.stem(later) == f"pvc-{first if prefix == 'pvc-' else claim}"


def test_a_policy_is_read_as_people_type_it_and_a_claims_wins():
    def read(*values):
        return policies.moves_on_drain(*({policies.ON_DRAIN: one} if one else {} for one in values))

    assert [read("Move\n"), read('"move"'), read(None, "move")] == [True] * 3
    assert [read(None), read("stay", "move")] == [False] * 2
    with pytest.raises(Invalid, match=r"'true'.*move, stay"):
        read("true")


def node(name, zone, **spec):
    body = {"metadata": {"name": name, "labels": {"host": name, "zone": zone}}, "spec": spec}
    return msgspec.convert(body | {"status": {"allocatable": {"cpu": "2"}}}, Node)


def pod(name, on, app="db", cpu="0", **spec):
    spec |= {"nodeName": on, "containers": [{"resources": {"requests": {"cpu": cpu}}}]}
    body = {"metadata": {"name": name, "labels": {"app": app}}, "spec": spec}
    return msgspec.convert(body | {"status": {"phase": "Running"}}, FullPod)


def term(key, app="db", **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}


def required(kind, *terms):
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


NODES = [node("a1", "a", unschedulable=True), node("a2", "a"), node("b1", "b"), node("b2", "b")]
SPREAD = {"topologySpreadConstraints": [term("zone", whenUnsatisfiable="DoNotSchedule")]}


@pytest.mark.parametrize(
    ("own", "other", "fitting"),
    [
        ({}, {}, "a2 b1 b2"),
        (required("podAntiAffinity", term("host")), {}, "a2 b2"),
        (required("podAntiAffinity", term("zone")), {}, "a2"),
        (required("podAntiAffinity", term("zone", "web")), {}, "a2 b1 b2"),
        ({}, required("podAntiAffinity", term("host")), "a2 b2"),
        (required("podAffinity", term("zone")), {}, "b1 b2"),
        (SPREAD, {}, "a2"),
        ({"cpu": "1500m"}, {"cpu": "1"}, "a2 b2"),
        ({"nodeSelector": {"zone": "b"}}, {}, "b1 b2"),
    ],
)
def test_a_pod_goes_only_where_the_scheduler_would_put_it(own, other, fitting):
    mover, others = pod("db-0", "a1", **own), [pod("db-1", "b1", **other)]
    found = [one.name for one in NODES if not pods.unfit_reason(mover, one, others, NODES)]
    assert found == fitting.split()


def test_a_budget_is_refused_only_if_it_could_never_let_the_pods_stop():
    def budget(desired):
        body = {"metadata": {"name": "b"}, "spec": {"selector": {"matchLabels": {"app": "db"}}}}
        return msgspec.convert(
            body | {"status": {"desiredHealthy": desired, "expectedPods": 3}}, Budget
        )

    one, two = [pod("db-0", "a1")], [pod("db-0", "a1"), pod("db-1", "a1")]
    assert pods.never_evicted(one, [budget(2)]) is None
    assert pods.never_evicted([pod("web", "a1", "web")], [budget(3)]) is None
    assert "never lets db-0 stop" in pods.never_evicted(one, [budget(3)])
    assert "never lets db-0, db-1 stop" in pods.never_evicted(two, [budget(2)])
    assert "has two" in pods.never_evicted(one, [budget(0), budget(0)])
