import pytest

from moorage.api import names
from moorage.controller import abilities
from moorage.kube.node_storage import PoolReport
from moorage.kube.storage import AttributesClass
from tests.controller.builders import claim, plan, volume
from tests.support.objects import make


@pytest.mark.parametrize(
    ("parameters", "where_enforced", "elsewhere"),
    [
        (None, False, False),
        ({"iops": "500"}, True, True),
        ({"iops": "max"}, True, False),  # an earlier class may have limited its throughput
        ({"iops": "max", "readThroughput": "max"}, True, False),
        ({"iops": "max", "throughput": "max"}, False, False),
        ({"iosp": "max"}, True, True),
    ],
)
def test_a_volume_counts_as_limited_until_nothing_can_be_left(
    parameters, where_enforced, elsewhere
):
    attributes = make(AttributesClass, "it", driverName=names.DRIVER, parameters=parameters or {})
    planner, _ = plan(claim("data"), attributes)
    held = volume("small", volumeAttributesClassName="it" if parameters else "")
    for limits_io, wanted in ((True, where_enforced), (False, elsewhere)):
        pool = PoolReport("default", "file", True, 0, 0, 0, limits_io=limits_io)
        assert abilities.of_volume(planner.caches, held, pool).io_limits == wanted
