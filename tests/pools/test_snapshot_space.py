"""Which snapshots count against a snapshotSpace, and which are given up."""

from hypothesis import given
from hypothesis import strategies as st

from moorage.pools.record import Volume
from moorage.pools.snapshot_meter import Watch
from moorage.pools.snapshot_space import SnapshotSpace, counted_against, to_give_up


def pool(**histories):
    """By each volume's name, what its snapshots hold. None is one that was charged in full."""
    volumes, held = [], {}
    for name, sizes in histories.items():
        common = {"size": 100, "filesystem": None, "state": "ready"}
        if not name.startswith("gone"):
            volumes.append(Volume(id=f"v1:p:{name}", created=0, **common))
        for index, size in enumerate(sizes):
            fields = {"source": f"v1:p:{name}", "in_snapshot_space": size is not None}
            one = Volume(id=f"v1:p:{name}{index}", created=index, snapshot=True, **common, **fields)
            volumes.append(one)
            held[one.name] = size
    return volumes, {one.name: held[one.name] for one in counted_against(volumes)}


def given_up(spared=(), growth=(), available=1000, **histories):
    volumes, held = pool(**histories)
    space = SnapshotSpace(100, held, dict(growth), available)
    return [one.name for one in to_give_up(space, volumes, spared)]


def test_the_oldest_of_the_volume_that_uses_the_most_go_until_there_is_room():
    assert given_up(busy=[20, 30, 30], quiet=[5, 4]) == []
    assert given_up(busy=[0, 20, 30, 31], quiet=[5, 4]) == ["busy0", "busy1"]


def test_one_that_was_charged_in_full_or_is_being_read_stays():
    assert given_up(spared={"busy1"}, busy=[None, 50, 40, 5]) == ["busy2"]
    assert given_up(spared={"busy0"}, busy=[95], idle=[0, 0]) == []


def test_deleting_a_volume_costs_it_none_of_its_snapshots():
    assert pool(gone=[10, 100])[1] == {"gone0": 10}
    assert given_up(gone=[95, 100], idle=[0]) == []


def test_a_writer_that_would_soon_fill_the_storage_loses_its_own_snapshots_early():
    histories = {"busy": [5, 5], "quiet": [30]}
    assert given_up(growth={"busy1": 60}, available=70, **histories) == []
    assert given_up(growth={"busy1": 60}, available=40, **histories) == ["busy0", "busy1"]


def test_a_recount_is_due_once_the_writes_could_have_crossed_a_threshold():
    watch, space = Watch(), SnapshotSpace(1000, {"snapshot": 600}, available=10**9)
    assert watch.is_due(space, {"volume": 5000})  # its writes so far are unknown
    assert watch.growth(SnapshotSpace(1000, {}), space) == {"snapshot": 0}
    assert not watch.is_due(space, {"volume": 5099})
    assert watch.is_due(space, {"volume": 5100})
    watch.growth(space, space)
    assert not watch.is_due(space, {"volume": 5100})
    assert watch.is_due(space, {"volume": 1})  # it was attached again


@given(st.lists(st.lists(st.none() | st.integers(0, 60), max_size=5), max_size=4))
def test_no_more_goes_than_must_and_what_is_left_fits(lists):
    histories = {f"v{index}-": sizes for index, sizes in enumerate(lists)}
    held, gone = pool(**histories)[1], given_up(**histories)
    left = sum(held.values()) - sum(held[name] for name in gone)
    assert left < 90
    assert not gone or left + held[gone[-1]] >= 90
