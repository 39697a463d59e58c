"""`make faults` tries every fault at every step. `make test` has time for a part of them."""

import contextlib
import itertools
import os

import pytest

from tests.faults import operations
from tests.faults.injection import Fault
from tests.faults.rig import Rig
from tests.support.disks import scratch_directory
from tests.support.kinds import KINDS

EVERYTHING = os.environ.get("MOORAGE_FAULTS") == "all"
STRIDE = 5


def steps(kind, operation, fault):
    if EVERYTHING:
        return itertools.count(1)
    # These have many times the steps of the others.
    long = {
        operations.GroupSnapshot: 1,
        operations.Rollback: 1,
        operations.Move: 4,
        operations.MoveBack: 1,
        operations.Refresh: 3,
        operations.FirstCopy: 4,
        operations.Failover: 1,
        operations.Import: 3,
    }.get(operation, 0)
    if kind.name == "default" and fault in (Fault.KILL, Fault.HANG):
        return itertools.count(1, long * STRIDE or 1)
    # The rest take turns with the faults. In the emulated guest each try takes seconds.
    faults = (Fault.POWER_CUT, Fault.EIO, Fault.KILL, Fault.ENOSPC)
    turn = KINDS.index(kind) + operations.ALL.index(operation)
    if not kind.in_guest and fault == faults[turn % len(faults)]:
        return itertools.count(2, 3 * long * STRIDE or STRIDE)
    return None


CASES = [
    pytest.param(
        kind,
        operation,
        fault,
        id=f"{kind.name}-{operation.__name__}-{fault.name}",
        marks=[pytest.mark.guest] * kind.in_guest,
    )
    for kind, operation, fault in itertools.product(KINDS, operations.ALL, Fault)
    if operation.applies(kind) and steps(kind, operation, fault)
]


class Rigs(contextlib.ExitStack):
    """Keeps a rig for the next test, unless that needs another kind or this one has failed."""

    _idle = None

    @contextlib.contextmanager
    def of(self, kind):
        rig, self._idle = self._idle, None
        if rig is None or rig.kind != kind:
            self.close()
            rig = Rig(self.enter_context(scratch_directory()), kind)
            self.callback(rig.close)
            rig.start()
        try:
            yield rig
        finally:
            print(rig.driver.log.read_text()[-1500:])
        self._idle = rig


@pytest.fixture(scope="module")
def rigs():
    with Rigs() as rigs:
        yield rigs


@pytest.mark.timeout(7200 if EVERYTHING else 300)
@pytest.mark.parametrize(("kind", "operation", "fault"), CASES)
@pytest.mark.long_with(
    "default-ResizeXfs-KILL",
    "default-Rollback-KILL",
    "default-GroupSnapshot-KILL",
    "default-Move-KILL",
)
def test_the_invariants_hold_and_the_operation_can_be_repeated(
    rigs, kind, operation, fault, record_property
):
    with rigs.of(kind) as rig, contextlib.closing(operation(rig)) as work:
        tries = (rig.strike(work, fault, step) for step in steps(kind, operation, fault))
        struck = list(itertools.takewhile(bool, tries))
    record_property("struck", {f"{kind.name} {fault.name}": len(struck)})
    assert struck or fault != Fault.KILL, "No side effect was seen."
