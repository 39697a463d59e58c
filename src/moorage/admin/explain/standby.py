"""What a claim's explanation says of its standby."""

from msgspec.structs import replace

from moorage.admin.explain.explanation import DatedEvent, Explanation, Facts
from moorage.admin.standbys import state
from moorage.admin.standbys.state import StandbyRow
from moorage.api.policies import STANDBY
from moorage.controller.standbys import failover, grouping
from moorage.kube.standbys import order_of
from moorage.kube.storage import Claim, PersistentVolume
from moorage.util.text import first_few


def added_to(
    found: Explanation, facts: Facts, claim: Claim, events: list[DatedEvent]
) -> Explanation:
    cluster, volume = facts.cluster, facts.cluster.volume_of(claim)
    ours = volume and cluster.is_own(volume) and volume.bound_to(claim)
    if not (volume and ours and (row := state.of(cluster, volume, facts.stopped_agents))):
        return found
    trouble, node = _trouble(facts, claim, volume, row, events), cluster.node_of(volume)
    fix = found.fix or trouble.fix
    lost = node is None or node.not_ready or failover.has_lost(cluster, node, volume)
    if lost and state.has_whole(cluster, volume):
        command = f"moorage failover pvc/{claim.name} -n {claim.key.namespace}"
        fix = f"Run `{command}`, or bring the old copy back, which loses nothing."
        trouble = Explanation("")
    return replace(found, reason=f"{found.reason} {row.sentence} {trouble.reason}".strip(), fix=fix)


def _trouble(
    facts: Facts, claim: Claim, volume: PersistentVolume, row: StandbyRow, events: list[DatedEvent]
) -> Explanation:
    cluster, order = facts.cluster, order_of(volume)
    if why := facts.stopped_agents.get(row.node):
        return Explanation(
            f"{row.node} is not serving. {why}",
            f"Bring {row.node} back. If it stays NotReady, the standby is made again elsewhere.",
        )
    reason = "StandbyNotPlaced" if row.state == "Unplaced" else "StandbyFailing"
    host = row.node if reason == "StandbyFailing" else ""  # the controller's Events name none
    said = [one.message for one in events if (one.reason, one.source.host) == (reason, host)]
    if said and row.state != "Current":
        return Explanation(said[-1])
    together = list(filter(None, map(cluster.volumes.named, order.together if order else ())))
    pods = facts.scheduled_pods[claim.key]
    if others := grouping.left_behind(cluster, together or [volume], pods):
        return Explanation(
            f"Its pod also needs {first_few(others)}, so it could not run after a failover.",
            f"Give each of the pod's claims the annotation {STANDBY}.",
        )
    return Explanation("")
