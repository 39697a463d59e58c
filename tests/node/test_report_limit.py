"""A node's report stays within etcd's limit, and loses nothing that an admin can't get back."""

import re
import shlex

import pytest
from msgspec.structs import replace

from moorage.api import names
from moorage.kube.node_storage import Omitted
from moorage.node.report_limit import MAX_STATUS_BYTES, stored_size, within_limit
from tests.support.reports import longest_status


def orphans_in(status):
    return [orphan for pool in status.pools for orphan in pool.orphans]


def next_start(status):
    (command,) = re.findall("`(kubectl .*)`", " ".join(pool.message for pool in status.pools))
    *_, node, annotation = shlex.split(command)
    assert node == "node-1"
    return annotation.removeprefix(f"{names.ORPHANS_FROM}=")


def test_a_report_that_fits_is_left_as_it_is():
    status = longest_status(pools=1)
    assert within_limit(status, "node-1", "anywhere") is status


@pytest.mark.parametrize("owned", [0, 512, 1024])
def test_the_longest_report_keeps_every_name_and_counts_what_it_leaves_out(owned):
    whole = longest_status(owned=owned, without_data=True)
    cut = within_limit(whole, "node-1", "")
    assert 0.9 * MAX_STATUS_BYTES < stored_size(cut) <= MAX_STATUS_BYTES
    assert sum("was cut" in pool.message for pool in cut.pools) == 1
    for before, after in zip(whole.pools, cut.pools, strict=True):
        lists = {name: getattr(before, name) for name in Omitted.__struct_fields__}
        assert replace(after, **lists, message=before.message, omitted=None) == before
        omitted = after.omitted or Omitted()
        for name, entries in lists.items():
            assert len(getattr(after, name)) + getattr(omitted, name) == len(entries)
        assert {names.name_in(one.id) for one in after.orphans} <= set(after.without_data)
    assert bool(orphans_in(cut)) == (owned < 1024)
    assert ("repeat any `moorage forget-pool`" in str(cut.pools)) == (owned > 0)


def test_the_notices_lead_to_every_orphan_and_no_claims_volumes_are_split():
    whole = longest_status(pools=4)  # each claim has a volume in each pool
    seen, start = set(), ""
    for _ in range(4):
        cut = within_limit(whole, "node-1", start)
        assert len(orphans_in(cut)) == 4 * len({one.claim_name for one in orphans_in(cut)})
        seen, start = seen | set(orphans_in(cut)), next_start(cut)
    assert seen == set(orphans_in(whole))
    assert orphans_in(within_limit(whole, "node-1", "~")) == orphans_in(
        within_limit(whole, "node-1", "")
    )


def test_dates_that_are_left_out_need_no_warning():
    cut = within_limit(longest_status(owned=1024), "node-1", "")
    assert cut.pools[-1].omitted == Omitted(retained=1024)
    assert not any("was cut" in pool.message for pool in cut.pools)
