import json
import shlex
from pathlib import Path

from moorage.kube.timestamps import timestamp
from tests.support import disks
from tests.support.api import name_of
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_examples_run(cluster):
    def apply(*names):
        files = (f"--filename={EXAMPLES / name}.yaml" for name in names)
        cluster.sandbox.kubectl("apply", "--namespace", cluster.namespace, *files)

    def output(pod):
        until(
            lambda: (
                cluster.get("pod", pod) and cluster.get("pod", pod)["status"]["phase"] != "Pending"
            )
        )
        return until(lambda: cluster.sandbox.kubectl("logs", "--namespace", cluster.namespace, pod))

    apply("statefulset", "raw-block")
    try:
        first, second = output("diary-0"), output("diary-1")
        apply("snapshot", "clone")
        assert list(map(output, ("restored", "cloned", "raw"))) == [first, second, "67108864\n"]
    finally:
        cluster.sandbox.kubectl("delete", "--namespace", cluster.namespace, "statefulset", "diary")


def test_the_schedule_keeps_the_newest_of_its_own_snapshots(cluster):
    """The sandbox has no image with kubectl, so the job's script runs here, as the job's user."""
    kubectl = cluster.sandbox.directory.bin / "kubectl", "--namespace", cluster.namespace
    cluster.claim("data-diary-0", node="node-1", metadata={"labels": {"backup": "diary-0"}})
    cluster.bound("data-diary-0")
    for name in ("group-snapshot", "scheduled-snapshots"):
        disks.run(*kubectl, "apply", f"--filename={EXAMPLES / name}.yaml")
    job = json.loads(disks.run(*kubectl, "get", "cronjob/nightly-snapshots", "--output=json"))
    disks.run(*kubectl, "delete", "cronjob/nightly-snapshots")
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    user = f"--as=system:serviceaccount:{cluster.namespace}:nightly-snapshots"
    script = f'kubectl() {{ {shlex.join(map(str, kubectl))} {user} "$@"; }}\n{container["args"][0]}'
    env = {one["name"]: one["value"] for one in container["env"]} | {"KEEP": "1"}

    def run_job():
        disks.run(*container["command"], script, env=env)
        found = cluster.list("snapshot")
        return {name_of(one) for one in found if "deletionTimestamp" not in one["metadata"]}

    others = set(cluster.members("diary-0").values())
    (first,) = run_job() - others
    made = cluster.get("snapshot", first)["metadata"]["creationTimestamp"]
    until(lambda: timestamp() > made)  # they are told apart by whole seconds
    left = run_job()
    assert others < left
    assert len(left - others - {first}) == len(left - others) == 1
