"""What the chart renders, with no cluster."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

from moorage import __version__
from moorage.backends.kinds import KINDS
from moorage.pools import pools_file
from tests.install.release import FIRST_CHART
from tests.install.rendering import pod_of, render, template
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
    (agent,) = pod_of(everything, "node")["spec"]["containers"]
    mounts = {one["mountPath"]: one.get("mountPropagation") for one in agent["volumeMounts"]}

    assert [pool.cap for pool in pools] == [2 * 10**10, None, None, None]
    assert mounts == dict.fromkeys(("/etc/moorage", "/dev", "/run/lock/lvm", "/run/lvm")) | {
        "/host": "HostToContainer",
        "/var/lib/k0s/kubelet": "Bidirectional",
    }
    assert {"--kubelet-dir=/var/lib/k0s/kubelet", "--host-root=/host"} <= set(agent["args"])


def test_without_the_nodes_root_and_udev_each_pools_path_is_mounted():
    values = EVERYTHING | {"node": {"mountHostRoot": False, "udevRules": False}}
    pod = pod_of(render(values), "node")["spec"]
    (agent,) = pod["containers"]
    sources = {one["name"]: one.get("hostPath", {}).get("path") for one in pod["volumes"]}
    mounted = {one["mountPath"]: sources[one["name"]] for one in agent["volumeMounts"]}

    assert all(mounted[path] == path for path in ("/var/lib/moorage/default", "/mnt/scratch"))
    assert {"/", "/run/udev/rules.d"}.isdisjoint(sources.values())
    assert "udev" not in str(pod["initContainers"])
    assert "--host-root=/host" not in agent["args"]


def test_the_first_charts_values_change_nothing_that_kubernetes_lets_nobody_change(tmp_path):
    given = {"pool": "fast", "fsType": "ext4", "parameters": {"restore": "anywhere"}}
    shadowed = {"parameters": {"csi.storage.k8s.io/fstype": "ext4", "pool": "fast"}}
    values = EVERYTHING | {"storageClasses": {"given": given, "shadowed": shadowed}}
    # With --reuse-values, the old chart's defaults take the place of the new one's.
    chart = shutil.copytree(CHART, tmp_path / "chart")
    with tarfile.open(FIRST_CHART) as first:
        (chart / "values.yaml").write_bytes(first.extractfile("moorage/values.yaml").read())

    old, new = render(values, chart=FIRST_CHART), render(values, chart=chart)

    assert new == render(values)
    for key, was in old.items():
        for field in ("parameters", "reclaimPolicy", "volumeBindingMode", "roleRef"):
            assert new[key].get(field) == was.get(field)
        assert new[key].get("spec", {}).get("selector") == was.get("spec", {}).get("selector")


def test_common_labels_are_on_every_object_and_pod_and_in_no_selector():
    values = EVERYTHING | {"openshift": True, "commonLabels": {"team": "a", "tier": "b"}}
    rendered = render(values | {"node": {"podLabels": {"tier": "c"}}})
    plain = render(EVERYTHING | {"openshift": True})

    for key, one in rendered.items():
        assert one["metadata"].get("labels", {}).items() >= {("team", "a"), ("tier", "b")}, key
        assert one.get("spec", {}).get("selector") == plain[key].get("spec", {}).get("selector")
    for component, tier in (("node", "c"), ("controller", "b"), ("scheduler", "b")):
        labels = pod_of(plain, component)["metadata"]["labels"] | {"team": "a", "tier": tier}
        assert pod_of(rendered, component)["metadata"]["labels"] == labels


def test_each_daemon_has_its_own_affinity():
    def avoiding(label):
        term = {"matchExpressions": [{"key": label, "operator": "DoesNotExist"}]}
        required = {"nodeSelectorTerms": [term]}
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}

    rendered = render({name: {"affinity": avoiding(name)} for name in ("node", "controller")})

    for name in ("node", "controller"):
        assert pod_of(rendered, name)["spec"]["affinity"] == avoiding(name)


@pytest.mark.parametrize(
    ("version", "tag"),
    [("1.31", "v1.31.0"), ("v1.32.3-eks-1", "v1.32.3"), ("1.33.4+k3s1", "v1.33.4")],
)
def test_the_schedulers_tag_is_a_release_of_kubernetes(version, tag):
    pod = pod_of(render(EVERYTHING, f"--kube-version={version}"), "scheduler")
    assert pod["spec"]["containers"][0]["image"] == f"kube-scheduler:{tag}"


def test_on_openshift_agents_get_an_scc_and_other_pods_no_user(everything):
    rendered = render(EVERYTHING, "--api-versions=security.openshift.io/v1")
    scc, agent = rendered["SecurityContextConstraints", "moorage-node"], pod_of(rendered, "node")

    kinds = {kind for volume in agent["spec"]["volumes"] for kind in volume.keys() - {"name"}}
    assert kinds | {"projected"} == set(scc["volumes"])  # the token's is added later
    assert rendered["Role", "moorage-node-scc"]["rules"][0]["resourceNames"] == ["moorage-node"]
    (subject,) = rendered["RoleBinding", "moorage-node-scc"]["subjects"]
    assert subject["name"] == agent["spec"]["serviceAccountName"]
    for component in ("controller", "scheduler"):
        (here,), (elsewhere,) = (
            pod_of(one, component)["spec"]["containers"] for one in (rendered, everything)
        )
        user = {"runAsUser": 65532, "runAsGroup": 65532}
        assert here["securityContext"].keys().isdisjoint(user)
        assert here["securityContext"] | user == elsewhere["securityContext"]
    assert ("SecurityContextConstraints", "moorage-node") not in everything


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, False),
        ({"seLinuxMount": True}, True),
        ({"openshift": True}, True),
        ({"openshift": True, "seLinuxMount": False}, False),
        ({"openshift": True, "pools": EVERYTHING["pools"]}, False),
    ],
)
def test_selinux_mount_is_promised_only_if_every_volume_can_take_a_context(values, expected):
    assert render(values)["CSIDriver", "csi.moorage.dev"]["spec"]["seLinuxMount"] is expected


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
        ({"commonLabels": {"app.kubernetes.io/name": "a"}}, "selected by the label"),
        ({"node": {"podLabels": {"app.kubernetes.io/component": "a"}}}, "selected by the label"),
        ({"commonLabels": {"release": 1.10}}, "commonLabels/release"),
        ({"node": {"affinity": {"nodeaffinity": {}}}}, "nodeaffinity"),
        ({"seLinuxMount": True, "pools": EVERYTHING["pools"]}, "directory pool scratch"),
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
