"""One round of `make soak`, and proof that its checks can fail."""

import pytest

from moorage.sandbox.node import POOL_PATH
from tests.soak.records import RECORD_BYTES
from tests.soak.soak import Soak
from tests.support.api import name_of
from tests.support.cluster import node_of


@pytest.mark.timeout(600)
@pytest.mark.long
def test_no_write_is_lost_and_nothing_leaks_and_planted_faults_are_found(cluster):
    soak = Soak(cluster.sandbox, seed=1, kinds=("block", "ext4", "xfs"), longest_fault=2)
    try:
        soak.run(seconds=0)
        soak.check()
        assert soak.done["records checked"]
        plant_faults(soak, soak.users[-1].tenants[0])
    finally:
        soak.finish()


def plant_faults(soak, tenant):
    volume = soak.cluster.bound(tenant.claim)
    machine = soak.cluster.sandbox.machine(node_of(volume))

    stray = machine.path(POOL_PATH) / "volumes/leaked.img"
    stray.touch()
    with pytest.raises(AssertionError, match=r"The files on .*leaked"):
        soak.check_accounts(timeout=0)
    stray.unlink()

    mounts = machine.run("findmnt", "--list", "--output=TARGET").split()
    (point,) = (one for one in mounts if one.endswith(f"/{name_of(volume)}/mount"))
    machine.run("fsfreeze", "--freeze", point)
    try:
        with pytest.raises(AssertionError, match=f"a write by {tenant.name}"):
            tenant.require_progress(timeout=1)
    finally:
        machine.run("fsfreeze", "--unfreeze", point)

    inside_second = (tenant.runs[-1].first + 1) * RECORD_BYTES + 100
    soak.cluster.sh(
        tenant.name, f"echo | dd of={tenant.target} bs=1 seek={inside_second} conv=notrunc"
    )
    with pytest.raises(AssertionError, match=rf"{tenant.name} lost 1 records .*: \[1\]"):
        soak.check_records()
