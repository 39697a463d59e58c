"""Checks the names that an admin typed, so that a mistake isn't taken for an empty answer."""

import difflib
from collections.abc import Iterable

from moorage.admin.cluster_state import ClusterState, node_label, owner_key
from moorage.api import names
from moorage.kube.client import ApiError
from moorage.kube.objects import Api, Key, Object
from moorage.util.errors import NotFound, choices

CLAIM = ("pvc", "claim", "persistentvolumeclaim")
SNAPSHOT = ("snapshot", "vs", "volumesnapshot")


class Namespace(Object, frozen=True):
    api = Api("v1", "Namespace", "namespaces")


def kind_and_name(text: str) -> tuple[str, str]:
    """A KIND/NAME as kubectl prints and takes it. The kind may be plural, or have its group."""
    kind, _, name = text.strip().rpartition("/")
    kind = kind.partition(".")[0].lower()
    return (kind if kind in ("vs", "vgs") else kind.removesuffix("s")), name


def suggestion(given: str, known: Iterable[str]) -> str:
    """The likely spelling, as a sentence to append, or nothing. A cluster has too many to list."""
    close = difflib.get_close_matches(given.lower(), set(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def departed_nodes(cluster: ClusterState) -> set[str]:
    """The nodes that have left the cluster, and that PVs or snapshot contents still name."""
    labels = set(map(node_label, cluster.storage_objects())) - {""}
    return {label for label in labels if not cluster.nodes_by_label[label]}


def require_node(cluster: ClusterState, node: str) -> None:
    """Refuse a node that nothing in the cluster names. An empty name means every node."""
    known = departed_nodes(cluster) | {one.name for one in (*cluster.nodes, *cluster.reports)}
    if node and known.isdisjoint({node, names.node_label(node)}):
        raise NotFound(
            f"There is no node {node}.{suggestion(node, known)} `kubectl get nodes` lists them."
        )


def require_class(cluster: ClusterState, name: str) -> None:
    """Refuse a class that is not Moorage's. An empty name means that none was given."""
    ours = [one.name for one in cluster.own_classes()]
    if name and name not in ours:
        fix = choices(name, ours) if ours else "Make it first."
        raise NotFound(f"Moorage has no class {name!r}. {fix}")


async def check_namespace(cluster: ClusterState, namespace: str) -> str:
    """Refuse a namespace that doesn't exist, unless a volume was made for it.

    Returns a warning if the admin may not ask whether it exists. An empty name means all.
    """
    known = _namespaces_in_use(cluster)
    if not namespace or namespace in known:
        return ""
    try:
        if await cluster.kube.get(Namespace, Key("", namespace)):
            return ""
    except ApiError as error:
        if error.code != 403:
            raise
        return (
            f"You may not read namespaces, so {namespace} may not exist."
            f"{suggestion(namespace, known)}"
        )
    try:
        known |= {one.name for one in (await cluster.kube.list(Namespace))[0]}
    except ApiError as error:
        if error.code != 403:
            raise
    raise NotFound(
        f"There is no namespace {namespace}.{suggestion(namespace, known)} "
        "`kubectl get namespaces` lists them."
    )


def not_found(kind: str, key: Key, known: Iterable[Key]) -> NotFound:
    """The error for a claim, a pod or a snapshot, given the keys of those that exist."""
    known = sorted(known)
    elsewhere = [one.namespace for one in known if one.name == key.name]
    hint = suggestion(key.name, (one.name for one in known if one.namespace == key.namespace))
    hint += f" Try -n {elsewhere[0]}." if elsewhere else ""
    resource = {"claim": "pvc", "snapshot": "volumesnapshot"}.get(kind, kind)
    return NotFound(
        f"There is no {kind} {key.name} in the namespace {key.namespace}."
        f"{hint or f' See `kubectl get {resource} -A`.'}"
    )


def _namespaces_in_use(cluster: ClusterState) -> set[str]:
    """Those that objects or disks name. A volume outlives its namespace, and even etcd."""
    pools = (pool for report in cluster.reports for pool in report.status.pools)
    return {
        *(one.key.namespace for one in (*cluster.claims, *cluster.snapshots, *cluster.pods)),
        *(owner_key(stored).namespace for stored in cluster.storage_objects()),
        *(orphan.claim_namespace for pool in pools for orphan in pool.orphans),
    } - {""}
