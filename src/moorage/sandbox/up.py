"""Starts a sandbox. Only this module and those that it alone imports need the `sandbox` extra."""

import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from moorage.sandbox import cgroups, images, interrupts, kubectl
from moorage.sandbox.cluster import Sandbox, dismantle, require_root
from moorage.sandbox.directory import Directory
from moorage.sandbox.plan import Options, Plan, Python
from moorage.sandbox.tools import debian
from moorage.util.errors import Unavailable

try:
    from moorage.sandbox import chart
    from moorage.sandbox.credentials import Credentials
    from moorage.sandbox.tools import conda
except ModuleNotFoundError as error:
    raise Unavailable(
        f"The sandbox needs {error.name}, which is not installed. "
        "Run `pip install 'moorage[sandbox]'`."
    ) from None

Report = Callable[[str], None]

_MANIFESTS = Path(__file__).with_name("manifests")


def up(path: Path, options: Options, report: Report = lambda step: None) -> Sandbox:
    """Return when volumes can be made, or leave nothing behind. Each step is reported first."""
    require_root()
    directory = Directory(path)
    directory.check_free()
    plan = Plan(
        id=secrets.token_hex(4),
        options=options,
        python=Python.running(),
        cgroup_parents=cgroups.choose_parents(),
        system=str(debian.ensure(report)),
        kubernetes=str(conda.ensure(report)),
    )
    with directory.claimed(plan):
        try:
            sandbox = Sandbox(path)
            _start(sandbox, report)
        except BaseException:
            with interrupts.ignored():
                dismantle(directory)
            raise
    return sandbox


def _start(sandbox: Sandbox, report: Report) -> None:
    control_plane, nodes = sandbox.control_plane, sandbox.nodes.values()

    report("Starting the control plane")
    _furnish(sandbox)
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        credentials = Credentials(sandbox, host_port=listener.getsockname()[1])
        credentials.issue_for_kubernetes()
        control_plane.boot(listener)

    report(f"Starting {', '.join(sandbox.nodes)}")
    for node in nodes:
        node.boot(control_plane.machine)
    control_plane.start_kubernetes()
    for node in nodes:
        node.kubelet.start(wait=False)
    _apply(sandbox, _manifest("snapshot-crds"))
    for node in nodes:
        node.wait_until_ready()
    control_plane.wait_until_pods_are_accepted()

    if not sandbox.plan.options.bare:
        report("Starting Moorage")
        _start_moorage(sandbox, credentials)


def _furnish(sandbox: Sandbox) -> None:
    directory, plan = sandbox.directory, sandbox.plan
    directory.furnish()
    kubectl.write_wrappers(directory, Path(plan.kubernetes))
    busybox = debian.program(Path(plan.system), "busybox")
    directory.next_image_archive().write_bytes(images.build(busybox))
    sandbox.control_plane.configure()
    for node in sandbox.nodes.values():
        node.configure()


def _start_moorage(sandbox: Sandbox, credentials: Credentials) -> None:
    control_plane, nodes = sandbox.control_plane, sandbox.nodes.values()
    _apply(sandbox, _manifest("namespace"), chart.render(sandbox.directory), _manifest("classes"))
    credentials.issue_for_controller()
    credentials.issue_for_agents(_manifest("token-holder"))

    for daemon in (control_plane.controller, *(node.agent for node in nodes)):
        daemon.start(wait=False)
    if sandbox.plan.options.extender:
        sandbox.start_extender()
    control_plane.controller.start()
    control_plane.wait_until_controller_leads()
    for node in nodes:
        node.wait_until_volumes_can_be_made()


def _manifest(name: str) -> str:
    return (_MANIFESTS / f"{name}.yaml").read_text()


def _apply(sandbox: Sandbox, *manifests: str) -> None:
    """Return when the kinds that they define can be used."""
    documents = "\n---\n".join(manifests)
    sandbox.kubectl("apply", "--server-side", "--validate=false", "--filename=-", stdin=documents)

    def are_established() -> bool:
        return all(
            any(
                (each["type"], each["status"]) == ("Established", "True")
                for each in definition["status"]["conditions"] or []
            )
            for definition in sandbox.kubectl.get("customresourcedefinitions")["items"]
        )

    sandbox.control_plane.apiserver.wait_until("serves the custom resources", are_established)
