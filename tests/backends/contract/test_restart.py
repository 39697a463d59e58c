"""The disk is the record. The kinds in the guest show the same across its power cut."""

from moorage.util.quantity import MiB
from tests.support.driver import LONGEST_CLAIM, Code, refused
from tests.support.kinds import KINDS


def test_a_killed_driver_forgets_nothing_and_carries_on(driver):
    mounted = {}
    for kind in (kind for kind in KINDS if not kind.in_guest):
        volume = driver.create(16 * MiB, parameters={"pool": kind.name, **LONGEST_CLAIM})
        (volume.stage().publish() / "note").write_text("kept")
        if kind.snapshots:
            volume.snapshot()
        if kind.grows:
            volume.grow(32 * MiB)
        mounted[kind] = volume

    def records():
        for kind in mounted:
            driver.free(kind.name)  # which has the report made afresh
        return [
            sorted((*pool.volumes, *pool.snapshots), key=lambda one: one.id)
            for pool in driver.report().pools
        ]

    before = records()
    driver.restart()
    driver.wait_until_open()
    assert records() == before
    for kind, volume in mounted.items():
        with refused(Code.FAILED_PRECONDITION, "delivered"):
            driver.call("Discard", volume_id=volume.id)
        volume.unpublish()
        volume.unstage()
        with volume.mounted() as path:
            assert (path / "note").read_text() == "kept"
            assert volume.stats()[0].total > (16 if kind.grows else 8) * MiB
