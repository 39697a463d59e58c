"""The manual's steps for writing a record anew bring the volume back."""

import json
import re

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.admin import ROOT
from tests.support.driver import Code, file_pool, refused


@pytest.fixture
def driver(start_driver, home):
    driver = start_driver([file_pool(disks.make_filesystem(home / "disk", 2 * GiB) / "pool")])
    driver.wait_until_open()
    return driver


def record_in_manual():
    return json.loads(re.search(r"```json(.*?)```", (ROOT / "docs/repair.md").read_text(), re.S)[1])


def mend(driver, volume, **also):
    with volume.mounted() as path:
        disks.write_durably(path / "note", b"precious")
    record = driver.home / f"disk/pool/records/{volume.name}.json"
    record.write_text("{")
    driver.restart()
    driver.wait_until_open()
    with refused(Code.FAILED_PRECONDITION, "damaged"):
        volume.stage()
    assert volume.name in driver.pool().message

    own = {"id": volume.id, "size": volume.size, "filesystem": volume.kind}
    record.write_text(json.dumps(record_in_manual() | own | also))
    driver.restart()
    driver.wait_until_open()
    with volume.mounted() as path:
        assert (path / "note").read_bytes() == b"precious"
    assert not driver.pool().message


def test_a_plain_volume(driver):
    mend(driver, driver.create())


def test_a_clone_mounts_beside_its_source(driver):
    source = driver.create(kind="xfs").stage()
    mend(driver, driver.create(source.size, "xfs", source=source), source=source.id)


@pytest.mark.guest
@pytest.mark.long
def test_an_encrypted_volume(driver):
    volume = driver.create_encrypted()
    mend(driver, volume, encrypted=True, size=volume.size + 16 * MiB)
