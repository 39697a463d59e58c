"""How old a volume's standby is, by what its two nodes report."""

from collections.abc import Collection

from moorage.admin.cluster_state import ClusterState, Row, StorageObject, handle_of, owner_key
from moorage.api.names import name_in
from moorage.api.policies import STANDBY
from moorage.api.standbys import LATE_INTERVALS
from moorage.controller.standbys import grouping
from moorage.kube.standbys import order_of
from moorage.kube.storage import PersistentVolume
from moorage.kube.timestamps import age
from moorage.util.errors import WrongState
from moorage.util.text import duration, first_few


class StandbyRow(Row, frozen=True, kw_only=True):
    node: str = ""
    interval_seconds: int
    state: str  # Unplaced, Copying, Current, Behind or Unknown
    age_seconds: int | None = None  # for one that is Current, the most that it can be

    @property
    def short(self) -> str:
        if self.age_seconds is None:
            return f"{self.node} {self.state}".strip()
        return f"{self.node} {'<' * (self.state == 'Current')}{duration(self.age_seconds)}"

    @property
    def sentence(self) -> str:
        if self.age_seconds is not None:
            bound = "less than " * (self.state == "Current")
            return f"Its standby on {self.node} is {bound}{duration(self.age_seconds)} old."
        return {
            "Unplaced": "It has no standby yet.",
            "Copying": f"Its standby on {self.node} is incomplete.",
        }.get(self.state, f"The age of its standby on {self.node} is not known.")


def of(
    cluster: ClusterState, volume: PersistentVolume, stopped: Collection[str]
) -> StandbyRow | None:
    """`stopped` has the nodes whose reports are out of date."""
    if (order := order_of(volume)) is None:
        seconds = grouping.wanted(cluster, volume).seconds
        return StandbyRow(interval_seconds=seconds, state="Unplaced") if seconds else None
    copies = (one for key in (order.id, order.former) for one in cluster.standbys_of(key))
    if (copy := next((one for one in copies if one.end.whole), None)) is None:
        lost = not cluster.nodes.named(order.node)
        state = "Unplaced" if lost else "Copying"
        return StandbyRow(node=order.node * (not lost), interval_seconds=order.seconds, state=state)
    node, _, pool = cluster.locate(volume)
    ends = [(copy.node, copy.end), (node, pool and pool.standby_of(name_in(handle_of(volume))))]
    state, known = "Unknown", None
    for end in (end for at, end in ends if end and at not in stopped):
        if end.current and end.order == copy.end.order:
            state, known = "Current", LATE_INTERVALS * order.seconds
            break
        if end.equal_at:
            state, known = "Behind", max(0, round(age(end.equal_at)))
            break
    return StandbyRow(
        node=copy.node, interval_seconds=order.seconds, state=state, age_seconds=known
    )


def has_whole(cluster: ClusterState, volume: PersistentVolume) -> bool:
    order = order_of(volume)
    keys = (order.id, order.former) if order else ()
    return any(one.end.whole for key in keys for one in cluster.standbys_of(key))


def require_none(cluster: ClusterState, chosen: Collection[StorageObject]) -> None:
    """Refuse to give up claims that a failover could save."""
    volumes = (one for one in chosen if isinstance(one, PersistentVolume) and cluster.claim_of(one))
    if saved := [one for one in volumes if has_whole(cluster, one)]:
        claims, node = sorted(str(owner_key(one)) for one in saved), cluster.locate(saved[0]).node
        raise WrongState(
            f"Nothing was changed, because these have standbys: {first_few(claims, 5)}. Run "
            f"`moorage failover` for them first, or with --node {node} for all. To give one up all "
            f"the same, annotate it with {STANDBY}=off. Its standby is then an orphan."
        )
