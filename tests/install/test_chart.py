"""What the chart renders, with no cluster."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from moorage import __version__
from moorage.backends.kinds import KINDS
from moorage.pools import pools_file
from moorage.sandbox.tools import conda
from tests.support.admin import CHART, ROOT, expressions

pytestmark = pytest.mark.root

EVERYTHING = {
    "pools": [
        {
            "name": "default",
            "type": "file",
            "path": "/var/lib/moorage/default/",
            "size": 2 * 10**10,
        },
        {"name": "fast", "type": "lvm", "volumeGroup": "fast", "thin": True, "overcommit": 1.5},
        {"name": "scratch", "type": "directory", "path": "/mnt/scratch", "reserve": "5%"},
        {"name": "raw", "type": "disk", "devices": ["/dev/disk/by-id/ata-*"]},
    ],
    "storageClasses": {"fast": {"pool": "fast", "default": True, "allowVolumeExpansion": False}},
    "snapshots": {"bind": True},
    "kubeletDir": "/var/lib/k0s/kubelet/",
    "extender": {"enabled": True, "image": {"repository": "kube-scheduler"}},
    "monitoring": {name: {"enabled": True} for name in ("serviceMonitor", "alerts", "dashboard")},
}


def template(values):
    helm = conda.ensure(lambda step: None) / "bin/helm"
    command = [helm, "template", "moorage", CHART, "--values=-"]
    return subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, check=False
    )


def render(values):
    result = template(values)
    assert result.returncode == 0, result.stderr
    found = filter(None, yaml.safe_load_all(result.stdout))
    return {(one["kind"], one["metadata"]["name"]): one for one in found}


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


@pytest.fixture(scope="module")
def promtool():
    return subprocess.check_output([ROOT / "scripts/unpack-promtool"], text=True).strip()


def test_the_chart_is_of_this_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_the_agent_gets_its_pools_and_the_paths_that_they_need(everything):
    pools = pools_file.parse(
        everything["ConfigMap", "moorage-pools"]["data"]["pools.yaml"].encode(), KINDS
    )
    (agent,) = everything["DaemonSet", "moorage-node"]["spec"]["template"]["spec"]["containers"]
    mounts = {one["mountPath"]: one.get("mountPropagation") for one in agent["volumeMounts"]}

    assert [pool.cap for pool in pools] == [2 * 10**10, None, None, None]
    assert {"/var/lib/moorage/default", "/mnt/scratch", "/run/lock/lvm", "/dev"} <= mounts.keys()
    assert mounts["/var/lib/k0s/kubelet"] == "Bidirectional"
    assert "--kubelet-dir=/var/lib/k0s/kubelet" in agent["args"]


def test_no_role_reaches_secrets(everything):
    roles = [one for (kind, _), one in everything.items() if kind.endswith("Role")]
    reached = {name for role in roles for rule in role["rules"] for name in rule["resources"]}

    assert "persistentvolumes" in reached
    assert reached.isdisjoint({"secrets", "*"})


def test_a_class_takes_the_default_only_when_told_or_when_it_can_see_that_there_is_none(everything):
    def is_default(rendered, name):
        notes = rendered["StorageClass", name]["metadata"]["annotations"]
        return notes["storageclass.kubernetes.io/is-default-class"]

    assert is_default(everything, "fast") == "true"
    assert is_default(everything, "moorage") == is_default(render({}), "moorage") == "false"
    assert everything["StorageClass", "fast"]["allowVolumeExpansion"] is False
    assert ("StorageClass", "moorage") not in render({"storageClasses": {"moorage": None}})


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"kubeletdir": "/k"}, "kubeletdir"),
        ({"kubeletDir": "kubelet"}, "kubeletDir"),
        ({"pools": [{"name": "default", "type": "file"}]}, "path"),
        ({"pools": [{"name": "default", "type": "file", "path": "/p", "size": "big"}]}, "size"),
        ({"pools": [{"name": "fast", "type": "file", "path": "/p"}]}, "Use one of: fast"),
        ({"storageClasses": {"moorage": {"fsType": "zfs"}}}, "fsType"),
        ({"extender": {"enabled": True}}, "extender.image.repository"),
    ],
)
def test_wrong_values_are_refused_by_name(values, words):
    result = template(values)
    assert result.returncode != 0
    assert words in result.stderr


def test_monitoring_objects_hold_the_files_whole(everything):
    alerts, dashboard = (
        yaml.safe_load((CHART / f"monitoring/{name}.yaml").read_text())
        for name in ("alerts", "dashboard")
    )
    assert everything["PrometheusRule", "moorage"]["spec"] == alerts
    assert (
        json.loads(everything["ConfigMap", "moorage-dashboard"]["data"]["moorage.json"])
        == dashboard
    )


def test_each_alert_fires_when_it_should_and_not_before(promtool):
    cases = Path(__file__).with_name("alert_cases.yaml")
    subprocess.run([promtool, "test", "rules", cases], check=True)

    (group,) = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())["groups"]
    assert all(f"alertname: {rule['alert']}" in cases.read_text() for rule in group["rules"])


def test_the_dashboards_queries_parse(promtool, tmp_path):
    rules = [{"record": f"query:{n}", "expr": query} for n, query in enumerate(expressions())]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    subprocess.run([promtool, "check", "rules", tmp_path / "rules.json"], check=True)
