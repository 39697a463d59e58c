"""Runs `helm template`."""

import json
import subprocess

import yaml

from moorage.sandbox.tools import conda
from tests.support.admin import CHART


def template(values, *flags, chart=CHART):
    """`values` is a mapping, or YAML as a user typed it."""
    helm = conda.ensure(lambda step: None) / "bin/helm"
    command = [helm, "template", "moorage", chart, "--values=-", *flags]
    text = values if isinstance(values, str) else json.dumps(values)
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def render(values, *flags, chart=CHART):
    """The objects, by kind and name."""
    result = template(values, *flags, chart=chart)
    assert result.returncode == 0, result.stderr
    found = filter(None, yaml.safe_load_all(result.stdout))
    return {(one["kind"], one["metadata"]["name"]): one for one in found}


def pod_of(rendered, component):
    kind = "DaemonSet" if component == "node" else "Deployment"
    return rendered[kind, f"moorage-{component}"]["spec"]["template"]
