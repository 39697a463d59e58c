"""Several volumes at one instant: group snapshots, and clones that are made together."""

import pytest

from moorage.util.quantity import MiB
from tests.support import disks, workloads
from tests.support.driver import Code, Volume, capability, refused

_in_guest = pytest.mark.guest


def counters(volumes):
    """In each published volume, the file or the device that `workloads.in_turn` counts in."""
    paths = [volume.stage().publish() for volume in volumes]
    return [path / "counter" if path.is_dir() else path for path in paths]


def create(driver, members):
    """A volume for each `POOL` or `POOL:KIND`."""
    parts = (member.partition(":") for member in members)
    return [driver.create(16 * MiB, kind or "ext4", pool=pool) for pool, _, kind in parts]


@pytest.mark.parametrize(
    "members",
    [
        ["default", "default:xfs", "default:btrfs"],
        ["default", "no-reflinks", "no-reflinks"],
        ["default", "default:block", "no-reflinks"],
        ["default", "subvolumes"],
        pytest.param(["thin", "thin:block", "thin:btrfs"], marks=_in_guest),
        pytest.param(["thick", "thick:block", "thin"], marks=_in_guest),
    ],
    ids="+".join,
)
@pytest.mark.long_with("thick+thick:block+thin")
def test_a_group_snapshot_keeps_the_order_of_writes_across_its_members(driver, members):
    volumes = create(driver, members)
    with workloads.in_turn(counters(volumes)) as writer:
        written = writer.wait_for(3)
        group = driver.group_snapshot(volumes)
        writer.wait_for(2)
    taken = {one.source_volume_id: one for one in group.snapshots}
    restored = [
        driver.create(one.size, one.kind, pool=member.partition(":")[0], source=taken[one.id])
        for member, one in zip(members, volumes, strict=True)
    ]
    assert workloads.checked_turns(counters(restored)) >= written


def clone_together(driver, volumes, pool):
    requests = [
        {
            "name": f"clone-{index}",
            "capacity_range": {"required_bytes": one.size},
            "volume_capabilities": [capability(one.kind)],
            "parameters": {"pool": pool},
            "volume_content_source": {"volume": {"volume_id": one.id}},
        }
        for index, one in enumerate(volumes)
    ]
    driver.call("CloneTogether", volumes=requests)
    made = [driver.call("CreateVolume", **request).volume for request in requests]
    return [Volume(driver, one.volume_id, one.capacity_bytes, "ext4") for one in made]


@pytest.mark.parametrize("pool", ["default", "no-reflinks"])
def test_clones_that_are_made_together_are_of_one_instant_in_any_pool(driver, pool):
    volumes = create(driver, ["default", "no-reflinks", "disks"])
    with workloads.in_turn(counters(volumes)) as writer:
        written = writer.wait_for(3)
        clones = clone_together(driver, volumes, pool)
        writer.wait_for(2)
    assert workloads.checked_turns(counters(clones)) >= written


def test_a_group_is_found_again_and_is_deleted_only_whole(driver):
    free, volumes = driver.free(), create(driver, ["default", "no-reflinks"])
    group, lone = driver.group_snapshot(volumes, "monday"), volumes[0].snapshot()
    with refused(Code.ALREADY_EXISTS, "other volumes"):
        driver.group_snapshot(volumes[:1], "monday")
    for volume in volumes:
        volume.delete()
    driver.restart()
    assert driver.group_snapshot(volumes[::-1], "monday") == group
    assert {one.group_snapshot_id for one in group.snapshots} == {"g1:monday"}

    ids, named = [one.snapshot_id for one in group.snapshots], {"group_snapshot_id": "g1:monday"}
    assert driver.call("GetVolumeGroupSnapshot", **named, snapshot_ids=ids).group_snapshot == group
    with refused(Code.INVALID_ARGUMENT, "Delete that group snapshot"):
        driver.delete_snapshot(group.snapshots[0])
    for wrong in (ids[:1], [*ids, lone.snapshot_id]):
        with refused(Code.INVALID_ARGUMENT, "the group snapshot monday"):
            driver.call("DeleteVolumeGroupSnapshot", **named, snapshot_ids=wrong)
    for _ in range(2):
        driver.call("DeleteVolumeGroupSnapshot", **named, snapshot_ids=ids)
    with refused(Code.NOT_FOUND):
        driver.call("GetVolumeGroupSnapshot", **named)
    with refused(Code.FAILED_PRECONDITION, "newer Moorage"):
        driver.call("DeleteVolumeGroupSnapshot", group_snapshot_id="g2:monday")
    driver.wait_until_wiped()
    assert (driver.snapshot_ids(), driver.free()) == ([lone.snapshot_id], free - lone.size_bytes)


def test_a_group_that_has_lost_a_member_is_never_taken_again_over_the_rest(driver):
    volumes = create(driver, ["default", "default"])
    lost, kept = driver.group_snapshot(volumes, "monday").snapshots
    driver.call("DeleteMember", volume_id=lost.snapshot_id)
    with refused(Code.FAILED_PRECONDITION, "some are gone"):
        driver.group_snapshot(volumes, "monday")
    assert driver.snapshot_ids() == [kept.snapshot_id]


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (["default:block", "default:block"], "can't be held still together"),
        (["subvolumes", "default:block"], "can't be held still together"),
        (["default", "no-reflinks:block"], "Stop its pods"),
        (["default", "disks"], "takes no snapshots"),
    ],
)
def test_members_that_cannot_be_held_together_are_refused_and_none_is_kept(driver, members, words):
    volumes, free = create(driver, members), driver.free()
    paths = counters(volumes)
    with refused(Code.FAILED_PRECONDITION, words):
        driver.group_snapshot(volumes)
    with workloads.in_turn(paths) as writer:  # none is left frozen
        writer.wait_for(1)
    driver.wait_until_wiped()
    assert (driver.snapshot_ids(), driver.free()) == ([], free)


def test_a_group_is_charged_whole_or_not_at_all(driver):
    volumes = create(driver, ["default", "default"])
    filler = driver.create(driver.free() - 24 * MiB, "block")
    with refused(Code.RESOURCE_EXHAUSTED, "needs 16Mi"):
        driver.group_snapshot(volumes, "monday")
    driver.wait_until_wiped()
    assert driver.free() == 24 * MiB
    filler.delete()
    assert len(driver.group_snapshot(volumes, "monday").snapshots) == 2
    with refused(Code.INVALID_ARGUMENT, "named twice"):
        driver.group_snapshot([volumes[0]] * 2)


def test_a_member_that_a_backup_hook_has_frozen_stays_frozen(driver):
    volumes = create(driver, ["default", "default"])
    first, second = (path.parent for path in counters(volumes))
    disks.freeze(first)
    try:
        driver.group_snapshot(volumes)
        assert not disks.is_frozen(second)
    finally:
        disks.run("fsfreeze", "--unfreeze", first)  # fails unless it is still frozen
