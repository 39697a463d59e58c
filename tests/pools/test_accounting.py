from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from moorage.api.capacity import PoolCapacity
from moorage.pools.accounting import Account, free_bytes
from moorage.util.quantity import GiB, MiB

sizes = st.integers(0, 1000)


def test_free_is_the_lesser_of_the_cap_and_the_storage():
    assert free_bytes(Account(promised=30, allocated=30, cap=100), [], available=500) == 70
    assert free_bytes(Account(promised=30, allocated=30, cap=100), [], available=50) == 50


def test_what_a_neighbour_promised_but_has_not_allocated_is_not_free():
    assert free_bytes(Account(0, 0), [Account(promised=80, allocated=20)], available=100) == 40


def test_overcommit_multiplies_until_real_use_overtakes_it():
    ratio = Fraction(2)
    assert free_bytes(Account(100, 0, cap=100, ratio=ratio), [], available=500) == 100
    assert free_bytes(Account(100, 100, cap=100, ratio=ratio), [], available=500) == 0


@given(st.integers(0, 3000), st.lists(st.tuples(st.integers(0, 2), sizes, st.booleans())))
def test_every_promised_byte_exists(storage, requests):
    promised, allocated = [0, 0, 0], [0, 0, 0]
    for pool, size, preallocated in requests:
        accounts = [Account(*pair) for pair in zip(promised, allocated, strict=True)]
        free = free_bytes(accounts.pop(pool), accounts, storage - sum(allocated))
        assert free == storage - sum(promised)
        if size <= free:
            promised[pool] += size
            allocated[pool] += size * preallocated


@given(st.integers(0, 8 * GiB), st.integers(1, 8 * GiB), st.sampled_from([None, "ext4", "xfs"]))
def test_a_volume_gets_at_least_what_it_asks_and_never_more_than_is_free(free, size, filesystem):
    room = PoolCapacity(free=free, unit=4 * MiB)
    cost = room.cost(size, filesystem)
    assert cost >= size
    assert cost % room.unit == 0
    assert room.fits(size, filesystem) == (cost <= free)


def test_a_volume_takes_the_smallest_device_that_fits():
    room = PoolCapacity(free=14 * GiB, devices=(8 * GiB, 2 * GiB, 4 * GiB))
    assert room.after(3 * GiB, None) == PoolCapacity(
        10 * GiB, slots=1023, devices=(8 * GiB, 2 * GiB)
    )
    assert not room.fits(9 * GiB, None)


def test_a_pool_at_its_limit_of_volumes_has_no_room():
    room = PoolCapacity(free=GiB, slots=1).after(MiB, None)
    assert not room.fits(MiB, None)
    assert "limit of 1024 volumes" in room.describe()
