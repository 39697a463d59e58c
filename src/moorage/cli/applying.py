"""How every command that changes something runs: it shows its plan, asks, and takes the steps."""

import sys
from collections.abc import Awaitable, Callable

import typer

from moorage.admin.cluster_state import ClusterState
from moorage.admin.steps import Plan
from moorage.cli import admin_flags as flags
from moorage.cli import printing
from moorage.cli.admin_flags import Format
from moorage.util.errors import WrongState


def apply(
    make_plan: Callable[[ClusterState], Awaitable[Plan]],
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    output: flags.Output = Format.TABLE,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
) -> None:
    """Show a plan, ask, and take its steps. If part of it was refused, then exit with 1."""
    stream = sys.stdout if output is Format.TABLE else sys.stderr
    plan = flags.on_cluster(make_plan, kubeconfig, context)
    idle = "Nothing can be done." if plan.refusals else plan.verdict or "There is nothing to do."
    lines = map(printing.plain, plan.descriptions or [idle])
    print(*lines, sep="\n", file=stream, flush=True)

    async def take_steps(cluster: ClusterState) -> None:
        # The prompt may have waited for hours, and the answer was about what it showed.
        if (fresh := await make_plan(cluster)).terms != plan.terms:
            raise WrongState("The cluster changed meanwhile, so nothing was done. Run this again.")
        for step in fresh.steps:
            await step.take()

    if plan.steps and dry_run:
        print("Nothing was changed, because of --dry-run.", file=stream)
    elif plan.steps:
        question = "Go on?" if plan.reversible else "This can't be undone. Go on?"
        if not yes and not typer.confirm(question, err=True):
            raise WrongState("Nothing was changed.")
        flags.on_cluster(take_steps, kubeconfig, context)
        if not plan.refusals:
            print(plan.outcome, file=stream)
    if output is not Format.TABLE:
        outcome = {"steps": plan.descriptions, "refusals": plan.refusals, "dryRun": dry_run}
        printing.document(outcome, output)
    if refusals := list(map(printing.plain, plan.refusals)):
        heading = f"Some of it {'would be' if dry_run else 'was'} left undone."
        raise WrongState("\n".join([heading, *refusals] if plan.steps else refusals))
