"""`moorage controller`."""

import argparse

from moorage.api import names
from moorage.cli.daemons import daemon, probes
from moorage.controller.manager import Controller
from moorage.controller.placement.extender import POLICIES, Extender
from moorage.kube.client import Kube
from moorage.kube.election import Election, LeaseTiming, own_identity
from moorage.kube.objects import Key
from moorage.sidecar.snapshot_controller import SnapshotController
from moorage.transfer.tls import TlsIdentity
from moorage.util import http_server
from moorage.util.aio import run_together


def main(argv: list[str]) -> None:
    flags = daemon.parser("controller")
    daemon.add_cluster_flags(flags)
    flags.add_argument(
        "--bind-snapshots",
        action="store_true",
        help="bind VolumeSnapshots to contents, for a cluster with no snapshot-controller",
    )
    flags.add_argument(
        "--extender-policy",
        choices=POLICIES,
        default="spread",
        help="whether the scheduler extender at --http-endpoint favours empty nodes or full ones",
    )
    flags.add_argument(
        "--webhook-endpoint",
        type=daemon.address,
        metavar="HOST:PORT",
        help="where to serve the webhook that holds a drain for a move (default: nowhere)",
    )
    flags.add_argument(
        "--driver",
        default=names.DRIVER,
        metavar="NAME",
        help="serve another CSI driver instead, by labelling its snapshot contents with their node",
    )
    options = flags.parse_args(argv)
    daemon.run(_run(options), options.log_level, options.log_format)


async def _run(options: argparse.Namespace) -> None:
    kube, extender = Kube(options.kubeconfig, options.namespace), Extender(options.extender_policy)
    lease = names.CONTROLLER_LEASE
    controller: Controller | SnapshotController
    if options.driver == names.DRIVER:
        controller = Controller(kube, extender, bind_snapshots=options.bind_snapshots)
    else:
        controller = SnapshotController(kube, options.driver, bind_snapshots=options.bind_snapshots)
        lease += f"-{options.driver.lower()}"
    election = Election(kube, Key(kube.namespace, lease), own_identity(), LeaseTiming())
    routes = probes.routes(lambda: None if controller.ready else "The caches are filling.")
    routes |= extender.routes()

    async def run_elections() -> None:
        while True:
            await election.run(controller.lead, controller.stand_by)

    serving = [http_server.serve(options.http_endpoint, routes)]
    if options.webhook_endpoint and isinstance(controller, Controller):
        serving.append(controller.webhook.run(options.webhook_endpoint, TlsIdentity))
    await run_together(*serving, run_elections())
