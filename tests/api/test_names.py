import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.api import names
from moorage.pools.record import Handle, stored_name
from moorage.util.quantity import exact_size, parse_size


@pytest.mark.parametrize("length", [1, 63, 64, 253])
def test_a_node_name_of_any_length_gives_a_valid_and_distinct_label(length):
    one, other = (names.node_label("n" * (length - 1) + last) for last in "ab")
    assert re.fullmatch(r"[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?", one)
    assert one != other


def test_stored_forms_never_change():
    assert names.node_label("node-1") == "node-1"
    assert names.node_label("a" * 64) == "a" * 46 + "_ffe054fe7ae0cb6d"
    assert str(Handle("default", stored_name("pvc-1"))) == "v1:default:pvc-1"
    assert stored_name("A") == "h_559aead08264d5795d3909718cdd05abd49572e8"


@given(st.text(min_size=1, max_size=128))
def test_any_volume_name_gives_a_short_handle_that_parses_back(name):
    handle = Handle("p" * 63, stored_name(name))
    assert len(str(handle)) <= 128
    assert Handle.parse(str(handle)) == handle


@given(st.integers(0, 2**63), st.integers(0, 50))
def test_a_size_survives_being_written(size, zero_bits):
    size = size >> zero_bits << zero_bits
    assert parse_size(exact_size(size)) == size


def test_a_fraction_of_a_byte_rounds_up_as_in_kubernetes():
    assert parse_size("1288490188800m") == 1288490189
