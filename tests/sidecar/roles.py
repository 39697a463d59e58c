"""What upstream's rbac.yaml files allow each sidecar, as verbs by resource."""

import json
import uuid

from tests.support.programs import KUBECONFIG
from tests.support.waiting import until

READ = "get list watch"
_EACH = {
    "events": "create list patch update watch",
    "leases.coordination.k8s.io": f"{READ} create delete update",
}
# external-provisioner v3.0 to v4.0.
PROVISIONER_V4 = _EACH | {
    "persistentvolumes": f"{READ} create delete",
    "persistentvolumeclaims": f"{READ} update",
    "nodes": READ,
    "pods": "get",
    "replicasets.apps": "get",
    "csinodes.storage.k8s.io": READ,
    "csistoragecapacities.storage.k8s.io": f"{READ} create delete patch update",
    "storageclasses.storage.k8s.io": READ,
    "volumeattachments.storage.k8s.io": READ,
    "volumesnapshots.snapshot.storage.k8s.io": "get list",
    "volumesnapshotcontents.snapshot.storage.k8s.io": "get list",
}
# v6.2 and v6.3. The first change came with v5.0.
PROVISIONER = PROVISIONER_V4 | {
    "persistentvolumes": f"{READ} create delete patch",
    "volumesnapshots.snapshot.storage.k8s.io": f"{READ} update",
}
# What external-snapshotter v5.0 to v8.6 have in common.
SNAPSHOTTER = _EACH | {
    "volumesnapshotclasses.snapshot.storage.k8s.io": READ,
    "volumesnapshotcontents.snapshot.storage.k8s.io": f"{READ} patch update",
    "volumesnapshotcontents/status.snapshot.storage.k8s.io": "patch update",
}
# What external-resizer v1.0 to v2.2 have in common.
RESIZER = _EACH | {
    "persistentvolumes": f"{READ} patch",
    "persistentvolumeclaims": READ,
    "persistentvolumeclaims/status": "patch",
    "pods": READ,
}
SECRETS = {"secrets": "get"}  # which upstream leaves to the drivers that need it
CURRENT = (PROVISIONER, SNAPSHOTTER, RESIZER)

_RBAC = "rbac.authorization.k8s.io"


def grant(cluster, node, roles):
    """The path on the node of a kubeconfig for a new account that has just these roles."""
    name, kubectl = f"sidecar-{uuid.uuid4().hex[:8]}", cluster.sandbox.kubectl
    cluster.create("serviceaccount", name)
    rules = {"ClusterRole": [], "Role": []}
    for role in roles:
        for resource, verbs in role.items():
            plural, _, group = resource.partition(".")
            local = plural in ("leases", "csistoragecapacities", "replicasets")
            local |= (plural, verbs) == ("pods", "get")
            rule = {"apiGroups": [group], "resources": [plural], "verbs": verbs.split()}
            rules["Role" if local else "ClusterRole"].append(rule)
    for kind, its_rules in rules.items():
        _bind(cluster, name, kind, its_rules)

    admin = cluster.sandbox.control_plane.machine.disk / KUBECONFIG.lstrip("/")
    config = json.loads(admin.read_text())
    token = kubectl("create", "token", name, "--namespace", cluster.namespace).strip()
    config["users"][0]["user"] = {"token": token}
    cluster.sandbox.machine(node).write(f"/etc/kubernetes/{name}.conf", config)
    return f"/etc/kubernetes/{name}.conf"


def _bind(cluster, account, kind, rules):
    """Make the role and its binding, and wait until the API server goes by them."""
    if not rules:
        return
    namespace = cluster.namespace
    scope = f"/namespaces/{namespace}" if kind == "Role" else ""
    path, metadata = f"/apis/{_RBAC}/v1{scope}/{kind.lower()}", {"metadata": {"name": account}}
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": account},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
    }
    cluster.http.post(f"{path}s", json=metadata | {"rules": rules}).raise_for_status()
    cluster.http.post(f"{path}bindings", json=metadata | binding).raise_for_status()

    group, resource, verb = (values[0] for values in rules[0].values())
    asked = {"namespace": namespace, "group": group, "resource": resource, "verb": verb}
    spec = {"user": f"system:serviceaccount:{namespace}:{account}", "resourceAttributes": asked}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: cluster.http.post(reviews, json={"spec": spec}).json()["status"]["allowed"])
