import pytest

from tests.support.kinds import KINDS


@pytest.fixture
def driver(driver, kind):
    """The shared driver, making its volumes in the pool of this kind."""
    driver.default_pool = kind.name
    yield driver
    driver.default_pool = "default"


@pytest.fixture
def kind():
    """For the tests that name their pools themselves."""
    return KINDS[0]
