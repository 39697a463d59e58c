"""The values that the docs show, through the chart and then the daemons' own parsers."""

import re

import pytest
import yaml

from moorage.api import parameters
from moorage.backends.kinds import KINDS
from moorage.pools import pools_file
from tests.install.rendering import render
from tests.support.admin import CHART, ROOT

pytestmark = pytest.mark.root

RUNBOOKS = ("kind-and-k3s", "talos", "openshift", "argo-cd")


def values_in(page):
    known = yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
        for document in yaml.safe_load_all(block):
            if document.get("kind") == "Application":
                yield document["spec"]["source"]["helm"]["valuesObject"]
            elif not known.isdisjoint(document):
                yield block


@pytest.mark.parametrize("name", ["install", *(f"runbooks/{name}" for name in RUNBOOKS)])
def test_the_values_of_a_page_give_classes_with_pools(name):
    shown = list(values_in(ROOT / f"docs/{name}.md"))

    assert shown
    for rendered in map(render, shown):
        text = rendered["ConfigMap", "moorage-pools"]["data"]["pools.yaml"]
        pools = {pool.name for pool in pools_file.parse(text.encode(), KINDS)}
        classes = [one for (kind, _), one in rendered.items() if kind == "StorageClass"]
        assert {parameters.parse(one["parameters"]).pool for one in classes} == pools
