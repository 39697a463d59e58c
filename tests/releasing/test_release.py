"""The workflows, and the script by which one of them packages a release."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from moorage import __version__
from moorage.sandbox.tools import conda

ROOT = Path(__file__).parents[2]
WORKFLOWS = sorted((ROOT / ".github/workflows").iterdir())
TAG, REPOSITORY = f"v{__version__}", "registry.example.com/owner/moorage"
PACKAGE = "scripts/package-release"


def run(*command, cwd=ROOT, tools=""):
    path = os.pathsep.join(filter(None, (tools and f"{tools}/bin", os.environ["PATH"])))
    environment = os.environ | {"PATH": path, "PYTHON": sys.executable}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.mark.root
def test_actionlint_and_shellcheck_find_nothing():
    tools = conda.ensure_packages("linters", ["actionlint==1.7.12", "shellcheck==0.11.0"])
    for command in (["actionlint", *WORKFLOWS], ["shellcheck", PACKAGE]):
        result = run(*command, tools=tools)
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_no_job_has_default_permissions_and_no_text_is_pasted_into_a_script(path):
    workflow = yaml.safe_load(path.read_text())
    assert set(workflow["permissions"].values()) <= {"read"}
    steps = [step for job in workflow["jobs"].values() for step in job.get("steps", ())]
    assert [step for step in steps if "${{" in step.get("run", "")] == []


@pytest.mark.root
def test_a_release_is_a_wheel_and_a_chart_that_names_the_published_image(tmp_path):
    tools = conda.ensure(lambda step: None)
    result = run(PACKAGE, TAG, REPOSITORY, tmp_path, tools=tools)
    assert result.returncode == 0, result.stderr

    wheel, chart = sorted(tmp_path.iterdir())
    assert wheel.name == f"moorage-{__version__}-py3-none-any.whl"
    assert chart.name == f"moorage-{__version__}.tgz"
    with zipfile.ZipFile(wheel) as archive:
        assert {"moorage/cli/main.py", "moorage/chart/Chart.yaml"} <= set(archive.namelist())
    rendered = run("helm", "template", chart, "--kube-version=1.30.0", tools=tools).stdout
    found = filter(None, yaml.safe_load_all(rendered))
    pods = [one["spec"]["template"] for one in found if one["kind"] in ("DaemonSet", "Deployment")]
    images = {container["image"] for pod in pods for container in pod["spec"]["containers"]}
    assert images == {f"{REPOSITORY}:{__version__}"}


@pytest.mark.parametrize(
    ("tag", "repository", "complaint"),
    [
        (__version__, REPOSITORY, "is not a version"),
        (f"{TAG}-rc.1", REPOSITORY, "is not a version"),
        (f"{TAG}\n", REPOSITORY, "is not a version"),
        (TAG, "registry.example.com/Owner/moorage", "is not an image repository"),
        ("v999.0.0", REPOSITORY, f"__version__ in src/moorage/__init__.py is {__version__}."),
    ],
)
def test_a_wrong_tag_or_repository_is_refused(tmp_path, tag, repository, complaint):
    result = run(PACKAGE, tag, repository, tmp_path)
    assert (result.returncode, os.listdir(tmp_path)) == (1, [])
    assert complaint in result.stderr


@pytest.mark.parametrize("field", ["version", "appVersion"])
def test_a_chart_of_another_version_is_refused(tmp_path, field):
    chart = "charts/moorage/Chart.yaml"
    for name in (PACKAGE, "src/moorage/__init__.py", chart):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / name, tmp_path / name)
    changed = yaml.safe_load((ROOT / chart).read_text()) | {field: "999.0.0"}
    (tmp_path / chart).write_text(yaml.safe_dump(changed))
    result = run(PACKAGE, TAG, REPOSITORY, "dist", cwd=tmp_path)
    assert result.returncode == 1
    assert f"{field} in {chart} is 999.0.0." in result.stderr
