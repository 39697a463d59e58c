"""Requests to make, list and delete volumes, which are the same for every kind of pool."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.util.quantity import GiB, MiB, PiB
from tests.support import disks
from tests.support.driver import Code, capability, refused


def test_nothing_is_left_after_use_and_deletion(driver):
    files_before = sorted((driver.home / "disk").rglob("*"))
    for kind in ("ext4", "block"):
        volume = driver.create(kind=kind).stage()
        volume.publish(readonly=True)
        volume.unpublish()
        volume.unstage()
        assert list(volume.directory.rglob("*")) == [volume.staging]
        assert disks.mounts_under(driver.kubelet_dir) == []
        assert disks.loops_under(driver.home / "disk" / "pool") == []
        volume.delete()
    assert sorted((driver.home / "disk").rglob("*")) == files_before


def test_a_retry_is_not_refused_for_the_space_that_its_first_try_took(driver):
    everything = driver.free()
    first = driver.create(everything, name="pvc-all")
    assert driver.free() == 0
    driver.restart()
    assert driver.create(everything, name="pvc-all").id == first.id


def test_a_name_is_not_reused_for_a_different_volume(driver):
    driver.create(32 * MiB, name="taken")
    with refused(Code.ALREADY_EXISTS, "32Mi"):
        driver.create(64 * MiB, name="taken")
    with refused(Code.ALREADY_EXISTS, "ext4"):
        driver.create(32 * MiB, "block", name="taken")


def test_no_room_is_refused_with_the_numbers(driver):
    driver.create(3 * GiB)
    with refused(Code.RESOURCE_EXHAUSTED, "needs 2Gi", "pool default has 1Gi free of 4Gi"):
        driver.create(2 * GiB)


def test_concurrent_requests_for_one_name_make_one_volume(driver):
    with ThreadPoolExecutor(8) as threads:
        ids = set(threads.map(lambda _: driver.create(name="same").id, range(8)))
    assert driver.volume_ids() == list(ids)


@pytest.mark.parametrize(("kind", "smallest"), [("xfs", 300), ("btrfs", 128), ("ext4", 16)])
def test_a_small_claim_is_rounded_up_to_what_its_filesystem_needs(driver, kind, smallest):
    volume = driver.create(1, kind)
    assert volume.size == smallest * MiB
    with volume.mounted() as path:
        (path / "file").write_text("fits")


def test_capacity_is_zero_where_the_class_could_make_no_volume(driver):
    driver.create(driver.free() - 200 * MiB)

    def largest(**fields):
        return driver.call("GetCapacity", **fields).maximum_volume_size.value

    assert largest() == 200 * MiB
    assert largest(parameters={"csi.storage.k8s.io/fstype": "xfs"}) == 0
    assert largest(parameters={"pool": "elsewhere"}) == 0
    assert largest(accessible_topology={"segments": {"moorage.dev/node": "node-2"}}) == 0


def test_a_volume_in_use_is_not_deleted(driver):
    for kind in ("ext4", "block"):
        volume = driver.create(kind=kind).stage()
        with refused(Code.FAILED_PRECONDITION, "in use", str(volume.staging)):
            volume.delete()
        assert volume.publish().exists()


def test_only_an_undelivered_volume_is_discarded(driver):
    unused, marked, staged = (driver.create() for _ in range(3))
    driver.call("MarkDelivered", volume_id=marked.id)
    staged.stage().unstage()
    driver.restart()
    driver.call("Discard", volume_id=unused.id)
    for volume in (marked, staged):
        with refused(Code.FAILED_PRECONDITION, "delivered"):
            driver.call("Discard", volume_id=volume.id)
    assert driver.volume_ids() == sorted([marked.id, staged.id])


def test_pages_survive_deletion_between_them(driver):
    volumes = [driver.create(name=f"v{index}") for index in range(5)]
    first = driver.call("ListVolumes", max_entries=2)
    volumes[1].delete()
    rest = driver.call("ListVolumes", starting_token=first.next_token)
    assert [entry.volume.volume_id for entry in rest.entries] == [v.id for v in volumes[2:]]
    assert rest.next_token == ""


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"parameters": {"pol": "a"}}, Code.INVALID_ARGUMENT, ["'pol'", "Did you mean pool?"]),
        ({"parameters": {"pool": "defualt"}}, Code.INVALID_ARGUMENT, ["pool", "mean default?"]),
        ({"parameters": {"restore": "any"}}, Code.INVALID_ARGUMENT, ["restore", "anywhere"]),
        (
            {"volume_capabilities": [capability("zfs")]},
            Code.INVALID_ARGUMENT,
            ["fstype", "'zfs'", "btrfs, ext4, xfs"],
        ),
        (
            {"volume_capabilities": [capability(mode="MULTI_NODE_MULTI_WRITER")]},
            Code.INVALID_ARGUMENT,
            ["accessModes", "Use ReadWriteOnce"],
        ),
        (
            {"volume_capabilities": [capability("xfs"), capability("block")]},
            Code.INVALID_ARGUMENT,
            ["volume_capabilities"],
        ),
        ({"name": "n" * 129}, Code.INVALID_ARGUMENT, ["128 bytes"]),
        ({"capacity_range": {"required_bytes": -1}}, Code.INVALID_ARGUMENT, ["capacity_range"]),
        ({"capacity_range": {"required_bytes": 2 * PiB}}, Code.OUT_OF_RANGE, ["limit of 1Pi"]),
        ({"capacity_range": {"limit_bytes": MiB}}, Code.OUT_OF_RANGE, ["past its limit"]),
        (
            {
                "accessibility_requirements": {
                    "requisite": [{"segments": {"moorage.dev/node": "b"}}]
                }
            },
            Code.RESOURCE_EXHAUSTED,
            ["node-1", "requisite"],
        ),
    ],
)
def test_a_wrong_request_is_told_the_field_and_the_fix(driver, fields, code, words):
    with refused(code, *words):
        driver.call(
            "CreateVolume", **{"name": "v", "volume_capabilities": [capability()], **fields}
        )
    assert driver.volume_ids() == []
