"""Which unfinished volumes are wiped before their space is given to another."""

import pytest

from moorage.pools.record import Owner, Resume, Volume
from moorage.util.quantity import MiB


def left_to_wipe(**fields):
    volume = Volume(id="v1:default:new", size=MiB, filesystem="ext4", created=0, **fields).aborted()
    assert (volume.state, volume.resume) == ("deleting", None)
    return volume.size - volume.wiped


@pytest.mark.parametrize(
    "fields",
    [{"source": "v1:default:old"}, {"resume": Resume()}, {"owner": Owner("import", "order")}],
    ids=["a clone", "a copy from another node", "an import before its first checkpoint"],
)
def test_what_may_have_been_written_to_is_wiped(fields):
    assert left_to_wipe(**fields) == MiB


def test_an_empty_volume_is_not():
    assert left_to_wipe() == 0
