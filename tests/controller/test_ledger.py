import itertools
from collections import deque

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from moorage.controller.placement.ledger import Charge, Ledger
from moorage.kube.admission import Need, volume_name
from moorage.kube.node_storage import PoolReport
from moorage.util.quantity import GiB, MiB, round_up

NODES, POOLS, TOTAL = ("a", "b"), ("fast", "slow"), 10 * MiB


def pool(name="fast", free=TOTAL, **fields):
    return PoolReport(name, "file", True, TOTAL, free, free, **fields)


def cost(charge):
    return round_up(charge.need.size, MiB)


class Cluster(RuleBasedStateMachine):
    """The API, the disks and the leader's caches, with any delay between them."""

    def __init__(self):
        super().__init__()
        self.uids = map(str, itertools.count())
        self.admissions, self.disks, self.reports = {}, {}, {}
        for node in NODES:
            self.reports[node] = self.measure(node)
        self.new_leader()

    def measure(self, node):
        reports = []
        for name in POOLS:
            held = {
                uid: c for uid, c in self.disks.items() if (c.node, c.need.pool) == (node, name)
            }
            free = TOTAL - sum(map(cost, held.values()))
            reports.append(pool(name, free, volumes=tuple(map(volume_name, held))))
        return reports

    def change(self, uid, charge):
        self.admissions[uid] = charge
        if charge is None:
            del self.admissions[uid]
        self.claim_events.append((uid, charge))

    @rule()
    def new_leader(self):
        self.ledger, self.writes = Ledger(), []
        self.claim_events, self.report_events = deque(), deque()
        for node, report in self.reports.items():
            self.ledger.report(node, report)
        for uid, charge in self.admissions.items():
            self.ledger.admit(uid, charge)

    @rule(
        node=st.sampled_from(NODES),
        wanted=st.lists(
            st.tuples(st.sampled_from(POOLS), st.integers(1, 6 * MiB)), min_size=1, max_size=3
        ),
    )
    def place_a_pod(self, node, wanted):
        needs = {next(self.uids): Need(name, size, None) for name, size in wanted}
        if self.ledger.shortfall(node, needs) is None:
            for uid, need in needs.items():
                self.ledger.assume(uid, Charge(node, need))
                self.writes.append((uid, Charge(node, need)))

    @precondition(lambda self: self.writes)
    @rule(data=st.data(), fails=st.booleans())
    def finish_a_write(self, data, fails):
        uid, charge = self.writes.pop(data.draw(st.integers(0, len(self.writes) - 1)))
        self.ledger.assume(uid, None) if fails else self.change(uid, charge)

    @precondition(lambda self: self.admissions)
    @rule(data=st.data(), action=st.sampled_from(["make", "make", "resend", "revoke or delete"]))
    def act_on_a_claim(self, data, action):
        uid = data.draw(st.sampled_from(sorted(self.admissions)))
        charge = self.admissions[uid]
        if action == "make":
            self.disks[uid] = charge
        elif action == "resend":
            self.change(uid, charge)
        else:
            self.disks.pop(uid, None)
            self.change(uid, None)

    @rule(node=st.sampled_from(NODES))
    def publish_a_report(self, node):
        self.reports[node] = self.measure(node)
        self.report_events.append((node, self.reports[node]))

    @precondition(lambda self: self.report_events)
    @rule()
    def see_a_report(self):
        self.ledger.report(*self.report_events.popleft())

    @precondition(lambda self: self.claim_events)
    @rule()
    def see_a_claim(self):
        uid, charge = self.claim_events.popleft()
        self.ledger.admit(uid, charge)
        self.ledger.assume(uid, None)

    def promised(self, node, name):
        charges = [*self.admissions.values(), *(charge for _, charge in self.writes)]
        return sum(cost(one) for one in charges if (one.node, one.need.pool) == (node, name))

    @invariant()
    def nothing_is_overcommitted(self):
        assert all(self.promised(node, name) <= TOTAL for node in NODES for name in POOLS)

    def teardown(self):
        """Once all is heard, no byte is stranded: each claim is charged exactly once."""
        for node in NODES:
            self.publish_a_report(node)
        while self.report_events:
            self.see_a_report()
        while self.claim_events:
            self.see_a_claim()
        for node, name in itertools.product(NODES, POOLS):
            room = self.ledger.capacity(node, self.ledger.pool(node, name))
            assert room.free == TOTAL - self.promised(node, name)


TestLedgerUnderAnyOrderOfEvents = Cluster.TestCase
TestLedgerUnderAnyOrderOfEvents.settings = settings(max_examples=100, stateful_step_count=50)


def test_a_claim_does_not_compete_with_its_own_charge_or_volume():
    ledger, needs = Ledger(), {"uid": Need("fast", TOTAL, None)}
    ledger.report("a", [pool()])
    ledger.assume("uid", Charge("a", needs["uid"]))
    assert ledger.shortfall("a", needs) is None
    ledger.report("a", [pool(free=0, volumes=("pvc-uid",))])
    assert ledger.shortfall("a", needs) is None


def test_claims_are_charged_at_their_rounded_size_and_each_needs_a_device_of_its_own():
    ledger = Ledger()
    ledger.report("a", [pool(free=500 * MiB), pool("disks", 5 * GiB, free_devices=(GiB, 4 * GiB))])
    small = dict.fromkeys("xy", Need("fast", MiB, "xfs"))
    assert (
        ledger.shortfall("a", small)
        == "pool fast has 500Mi free, and 600Mi is needed (300Mi + 300Mi)"
    )
    assert ledger.shortfall("a", dict.fromkeys("xy", Need("disks", GiB, None))) is None
    assert "2 free devices" in ledger.shortfall(
        "a", dict.fromkeys("xy", Need("disks", 2 * GiB, None))
    )
