"""`moorage import`."""

from typing import Annotated

import typer

from moorage.admin import lookup
from moorage.admin.cluster_state import ClusterState
from moorage.admin.imports import objects, selection
from moorage.admin.imports.plan import ImportPlanner, Options, unfinished
from moorage.admin.steps import Plan
from moorage.api import parameters
from moorage.cli import admin_flags as flags
from moorage.cli import printing
from moorage.cli.applying import apply
from moorage.cli.moving import node_name
from moorage.kube.imports import VolumeImport
from moorage.kube.storage import StorageClass
from moorage.pools.spec import AbsolutePath
from moorage.util.errors import Invalid

_BEGUN = "The copy has begun, and no pod has been stopped. To finish, run this without --no-wait."


@flags.command(apply)
async def import_claims(
    cluster: ClusterState,
    claims: Annotated[
        list[str] | None, typer.Argument(metavar="[pvc/NAME...]", help="Another driver's claims.")
    ] = None,
    storage_class: Annotated[
        str, typer.Option("--class", metavar="CLASS", help="Moorage's class that they are to have.")
    ] = "",
    from_class: Annotated[
        str, typer.Option(metavar="OLD", help="All of its claims, or with -n a namespace's.")
    ] = "",
    node: Annotated[
        str, typer.Option("--node", metavar="NODE", help="For claims that no pod is using.")
    ] = "",
    copy: Annotated[
        bool, typer.Option("--copy", help="Even those that could be taken in place.")
    ] = False,
    rawfile_dir: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Where OpenEBS rawfile keeps images, if not by default."),
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Cancel an import, or put claims back on their old PVs.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Undo a copy, though the old PV lacks later writes.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Or only begin to copy, and stop no pod.")] = True,
    namespace: flags.Namespace = None,
) -> Plan:
    """Take claims over from another driver, under the same names."""
    from_class, target = from_class.strip(), storage_class.strip()
    if bool(claims) == bool(from_class):
        raise Invalid("Name either claims, as pvc/NAME, or a class, with --from-class OLD.")
    if undo and (from_class or not wait):
        raise Invalid("--undo takes claims, as pvc/NAME, and always waits.")
    if not undo and not target:
        ours = [one.name for one in cluster.own_classes() if _is_plain(one)]
        if len(ours) != 1:
            raise Invalid(f"Give --class. Moorage has {', '.join(ours) or 'no class yet'}.")
        (target,) = ours
    scope = namespace or ("" if from_class else cluster.kube.namespace)
    printing.note(await lookup.check_namespace(cluster, scope))
    lookup.require_class(cluster, target)
    lookup.require_node(cluster, node := node_name(node))
    directories = tuple(map(AbsolutePath.parse, rawfile_dir or ()))
    planner = ImportPlanner(
        cluster, Options(printing.note, wait, node, copy, tuple(map(str, directories)), force)
    )
    keys = selection.keys_of(scope, claims or ())

    def is_meant(found: VolumeImport) -> bool:
        classes = (objects.old_claim(one)["spec"]["storageClassName"] for one in found.spec.members)
        by_class = from_class and from_class in classes and scope in ("", found.spec.namespace)
        return bool(by_class) or not set(keys).isdisjoint(found.claim_keys())

    under_way = await unfinished(cluster.kube)
    busy = {key for one in under_way for key in one.claim_keys()}
    steps = [planner.resuming(one, "" if undo else target) for one in under_way if is_meant(one)]
    chosen = selection.named(cluster, [key for key in keys if key not in busy])
    if from_class:
        chosen = [
            one for one in selection.of_class(cluster, from_class, scope) if one.key not in busy
        ]
    new_class = cluster.classes.named(target)
    plan = await (
        planner.importing(chosen, new_class) if new_class and not undo else planner.undoing(chosen)
    )
    plan.steps[:0] = steps
    plan.outcome = plan.outcome if wait else _BEGUN
    return plan


def _is_plain(storage_class: StorageClass) -> bool:
    try:
        return not parameters.is_encrypted(storage_class.parameters)
    except Invalid:
        return False
