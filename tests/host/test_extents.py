"""The comparison of extents, against one of single blocks."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from moorage.host import extents


@st.composite
def files(draw):
    """Extents with gaps, whose few places on the disk make some blocks shared."""
    pieces = draw(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 5), st.integers(0, 2))))
    found, offset = [], 0
    for gap, length, shift in pieces:
        found.append((offset + gap, offset := offset + gap + length, shift))
    return found


def blocks(listed):
    return {(block, shift) for start, end, shift in listed for block in range(start, end)}


@given(files(), files())
def test_exactly_the_blocks_that_differ_are_found(first, second):
    ranges = list(extents.changed(extents.Stored(first), second))
    differing = sorted({block for block, _ in blocks(first) ^ blocks(second)})
    assert [block for start, end in ranges for block in range(start, end)] == differing
    assert all(one[1] < other[0] for one, other in itertools.pairwise(ranges))
    assert blocks(extents.only_in(first, second)) == blocks(first) - blocks(second)
