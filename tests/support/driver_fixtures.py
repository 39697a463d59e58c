"""The fixtures of the tests that run a driver on real disks."""

import pytest

from tests.guest import plugin
from tests.support.disks import scratch_directory
from tests.support.driver import Driver
from tests.support.kinds import KINDS


@pytest.fixture
def home():
    with scratch_directory() as path:
        yield path


@pytest.fixture
def start_driver(home):
    """Starts a driver of the test's own, for tests that choose its pools or damage them."""
    started = []

    def start(pools, *flags, **options):
        started.append(Driver(home, pools, *flags, **options))
        return started[-1].start()

    yield start
    for driver in started:
        driver.kill()
        print(driver.log.read_text())


@pytest.fixture(scope="session")
def shared_driver():
    with scratch_directory() as home:
        kinds = [kind for kind in KINDS if kind.in_guest == bool(plugin.BOOT)]
        with Driver(home, [kind.pool(home) for kind in kinds]).running() as driver:
            yield driver


@pytest.fixture
def driver(shared_driver):
    """A driver with an empty pool of each kind that works here; default is a 4Gi file pool."""
    yield shared_driver
    shared_driver.delete_everything()
