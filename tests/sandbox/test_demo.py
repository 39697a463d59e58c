import os
import re

import pytest

from tests.sandbox.support import succeed

pytestmark = pytest.mark.root


def test_the_demo_tells_its_story_and_cleans_up(tmp_path):
    story = succeed("demo", env=os.environ | {"TMPDIR": str(tmp_path)})

    moved = re.search(r"ledger-0 +(node-\d) +(node-\d) +\d+, with no gap +\d+\.\d s", story)
    assert moved[1] != moved[2]
    lost = re.search(r"ledger-0 +(node-\d) +(node-\d) +\d+ +the last \d+\.\d s", story)
    assert lost[1] != lost[2]
    for pod in ("db-0", "db-1"):
        old, new = re.findall(rf"^ +{pod} +(node-\d) +(\w{{8}}) +(\w{{16}})", story, re.MULTILINE)
        (node, old_uid, checksum), (new_node, new_uid, new_checksum) = old, new
        assert (new_node, new_checksum) == (node, checksum)
        assert new_uid != old_uid
        assert re.search(rf"data-{pod} +1Gi +{node} +default +/dev/loop\d+ +/var/\S+\.img", story)
        assert re.search(rf"{node} +4Gi +1Gi +4Gi", story)
        if pod == "db-0":
            assert re.search(rf"restored +{node} +{checksum} +as it was", story)
        else:
            assert re.search(rf"elsewhere +{node} +\w{{16}} +as it was", story)
    assert re.search(r"db-1 +9\d\d(\.\d+)?Mi +1\.9\d*Gi +0", story)
    assert "\x1b" not in story
    assert os.listdir(tmp_path) == []
