"""IO limits. The guest has cgroup v2. How closely the kernel keeps to one is a benchmark."""

import pytest

from moorage.util.quantity import MiB
from tests.support import cgroups, disks, kinds
from tests.support.cgroups import PODS, limits_of
from tests.support.driver import Code, refused
from tests.support.moves import MoveOrder
from tests.support.standbys import StandbyOrder
from tests.support.waiting import until

SIZE = 16 * MiB
SLOW = {"iops": "500", "writeThroughput": "10Mi"}
IN_THE_KERNEL = {"riops": 500, "wiops": 500, "wbps": 10 * MiB}


def in_guest(*pools):
    return pytest.mark.parametrize(
        "pool", [pytest.param(one, marks=pytest.mark.guest) for one in pools]
    )


@in_guest("reflinks", "disks", "thick", "thin")
@pytest.mark.long_with("disks", "thick", "thin")
def test_a_limit_is_set_changed_in_use_and_never_passed_on(node):
    volume = node.create(SIZE, mutable_parameters=SLOW)
    with volume.mounted() as path:
        assert limits_of(path) == IN_THE_KERNEL
        before = cgroups.charged(path).get("wbytes", 0)
        write = "dd if=/dev/zero bs=1M count=1 status=none"
        cgroups.in_a_pod(f"{write} of=$1/a oflag=direct; {write} of=$1/b; sync $1/b", path)
        assert cgroups.charged(path)["wbytes"] - before >= 2 * MiB

        volume.modify(readIops="max", readThroughput="1Mi")
        assert limits_of(path) == (changed := {"wiops": 500, "wbps": 10 * MiB, "rbps": MiB})
        with refused(Code.INVALID_ARGUMENT, "iops can't be '0'"):
            volume.modify(throughput="max", iops="0")
        assert limits_of(path) == changed
    volume.modify(readThroughput="1Mi")
    assert cgroups.limits() == {}
    with volume.mounted() as path:
        assert limits_of(path) == changed
    other = node.create(SIZE).stage()
    # As if its device's last user had left this, and the agent had died before it was cleared.
    (PODS / "io.max").write_text(f"{cgroups.number_of(other.staging)} wiops=10")
    assert limits_of(other.publish()) == {}


@in_guest("reflinks")
@pytest.mark.long
def test_raw_and_encrypted_volumes_are_limited_under_either_cgroup_driver(node):
    raw = node.create(SIZE, "block", mutable_parameters=SLOW).stage()
    assert limits_of(raw.publish()) == IN_THE_KERNEL
    assert limits_of(raw.publish("reader", readonly=True)) == IN_THE_KERNEL
    with node.create_encrypted(SIZE, mutable_parameters=SLOW).mounted() as path:
        assert limits_of(path) == IN_THE_KERNEL

    (pods := PODS.with_suffix(".slice")).mkdir()
    try:
        node.restart()  # and as after a reboot, the new cgroup has no limit
        until(lambda: limits_of(raw.directory / "pod", pods) == IN_THE_KERNEL)
    finally:
        pods.rmdir()
    for number in cgroups.limits():
        (PODS / "io.max").write_text(f"{number} riops=max wiops=max wbps=max")


@in_guest("reflinks")
@pytest.mark.long
def test_a_limit_follows_a_move_and_a_failover_but_not_a_clone(node):
    volume = node.create(SIZE, mutable_parameters=SLOW)
    (moved,) = MoveOrder(node, node, volume).run()
    assert limits_of(moved.stage().staging) == IN_THE_KERNEL
    with node.create(SIZE, source=moved).mounted() as path:
        assert limits_of(path) == {}
    standby = StandbyOrder(node, node, moved).at_source("MARK")
    standby.refresh()
    moved.modify(iops="900")
    disks.write_durably(moved.staging / "note", b"changed")
    standby.refresh()
    (promoted,) = standby.promote()
    assert limits_of(promoted.stage().staging) == IN_THE_KERNEL | {"riops": 900, "wiops": 900}


@in_guest("reflinks")
@pytest.mark.long
def test_a_volume_says_so_while_its_node_cannot_enforce_its_limits(node):
    volume = node.create(SIZE, mutable_parameters=SLOW).stage()
    volume.publish()
    assert not volume.condition().abnormal
    with cgroups.without_io_controller():
        assert volume.condition().abnormal
        assert "need cgroup v2" in volume.condition().message
    node.restart()
    until(lambda: limits_of(volume.staging) == IN_THE_KERNEL)
    assert not volume.condition().abnormal


@kinds.on(lambda kind: kind.name == "subvolumes")
def test_a_directory_refuses_limits_and_encryption(driver):
    with refused(Code.INVALID_ARGUMENT, "holds directories"):
        driver.create(mutable_parameters=SLOW)
    with refused(Code.INVALID_ARGUMENT, "can't be encrypted"):
        driver.create_encrypted()
    volume = driver.create(mutable_parameters={"iops": "max"})
    with refused(Code.INVALID_ARGUMENT, "no device to limit"):
        volume.modify(iops="100")
    volume.modify(throughput="max")
