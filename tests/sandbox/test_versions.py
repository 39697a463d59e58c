from pathlib import Path

import pytest
import yaml

from moorage.sandbox import versions
from moorage.util.errors import Invalid

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("text", ["1.30", "v1.30", "1.30.3", "v1.30.3"])
def test_a_version_as_users_type_it(text):
    assert versions.resolve(text) == "1.30.3"


@pytest.mark.parametrize("text", ["", "1", "1.3", "1.30.", "1.30.4", "1.29", "latest", "1.30.*"])
def test_another_is_refused_with_the_choices(text):
    with pytest.raises(Invalid, match=", ".join(versions.VERSIONS)):
        versions.resolve(text)


def test_the_oldest_that_the_chart_accepts_is_the_one_that_is_tested():
    oldest = versions.VERSIONS[0].rpartition(".")[0]
    chart = yaml.safe_load((ROOT / "charts/moorage/Chart.yaml").read_text())
    assert chart["kubeVersion"] == f">={oldest}.0-0"
    assert f"MOORAGE_KUBERNETES={oldest} " in (ROOT / "Makefile").read_text()
