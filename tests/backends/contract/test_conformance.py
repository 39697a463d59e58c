import pytest

from moorage.util.quantity import MiB
from tests.support.kinds import on
from tests.support.sanity import check_conformance, needs_csi_sanity

pytestmark = [needs_csi_sanity, pytest.mark.timeout(900)]  # lvm is slow in the guest


@on(lambda kind: kind.snapshots)
def test_csi_sanity_passes_with_filesystems(driver):
    check_conformance(driver, "mount", 16 * MiB)


@on(lambda kind: kind.name == "default")
def test_csi_sanity_passes_with_raw_devices(driver):
    check_conformance(driver, "block", 16 * MiB)
