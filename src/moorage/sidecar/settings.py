"""The sidecar's flags, which are upstream's: each field is the flag of the same name."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import Field, dataclass, fields, replace
from typing import Any, NewType

from moorage.util.errors import Invalid

Seconds = NewType("Seconds", float)

_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_DURATION_PART = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)(ms|us|µs|ns|h|m|s)")
_BOOLEANS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
# The one setting of each of upstream's gates that describes what the sidecar does.
_GATES = {
    "Topology": True,
    "HonorPVReclaimPolicy": True,
    "RecoverVolumeExpansionFailure": True,
    "AnnotateFsResize": True,
    "ReleaseLeaderElectionOnExit": True,
    "CrossNamespaceVolumeDataSource": False,
    "CSIVolumeGroupSnapshot": False,
    "VolumeAttributesClass": False,
}
_POSITIVE = {
    *("workers", "worker-threads", "capacity-threads", "cloning-protection-threads"),
    *("capacity-poll-interval", "retry-interval-start", "retry-interval-max"),
    *("kube-api-burst", "kube-api-capacity-burst", "leader-election-retry-period"),
}
_UNSUPPORTED = {
    "groupsnapshot-name-prefix": "takes no group snapshots",
    "groupsnapshot-name-uuid-length": "takes no group snapshots",
    "extra-modify-metadata": "doesn't modify volumes",
    "master": "reads the server's address from --kubeconfig",
    "enable-pprof": "has no Go profiler",
}


@dataclass(frozen=True)
class Settings:
    csi_address: str = "/run/csi/socket"
    kubeconfig: str = ""
    kube_api_qps: float = 0
    kube_api_burst: int = 10
    http_endpoint: str = ""
    metrics_address: str = ""
    metrics_path: str = "/metrics"
    v: int = 0
    logging_format: str = "text"
    logtostderr: bool = True
    alsologtostderr: bool = True
    automaxprocs: bool = False
    feature_gates: str = ""
    timeout: Seconds = Seconds(0)
    retry_interval_start: Seconds = Seconds(1)
    retry_interval_max: Seconds = Seconds(300)
    resync_period: Seconds = Seconds(600)
    worker_threads: int = 0
    extra_create_metadata: bool = False

    leader_election: bool = False
    leader_election_namespace: str = ""
    leader_election_lease_duration: Seconds = Seconds(15)
    leader_election_renew_deadline: Seconds = Seconds(10)
    leader_election_retry_period: Seconds = Seconds(5)

    node_deployment: bool = False
    node_deployment_immediate_binding: bool = True
    node_deployment_base_delay: Seconds = Seconds(20)
    node_deployment_max_delay: Seconds = Seconds(60)

    volume_name_prefix: str = "pvc"
    volume_name_uuid_length: int = -1
    default_fstype: str = ""
    strict_topology: bool = False
    immediate_topology: bool = True
    prevent_volume_mode_conversion: bool = True
    controller_publish_readonly: bool = False
    cloning_protection_threads: int = 1
    snapshot_orphan_sweep_interval: Seconds = Seconds(300)

    enable_capacity: bool = False
    capacity_ownerref_level: int = 1
    capacity_poll_interval: Seconds = Seconds(60)
    capacity_threads: int = 1
    capacity_for_immediate_binding: bool = False
    kube_api_capacity_qps: float = 0
    kube_api_capacity_burst: int = 5

    snapshot_name_prefix: str = "snapshot"
    snapshot_name_uuid_length: int = -1

    workers: int = 10
    handle_volume_inuse_error: bool = True

    kubelet_registration_path: str = ""
    plugin_registration_path: str = "/registration"
    health_port: int = 0
    mode: str = ""


FLAGS: dict[str, Field[Any]] = {field.name.replace("_", "-"): field for field in fields(Settings)}


def parse(argv: list[str]) -> Settings:
    """The settings, read as Go reads flags: one dash or two, and a boolean's value after `=`."""
    settings, words = Settings(), iter(argv)
    for word in words:
        name, has_value, text = word.removeprefix("-").removeprefix("-").partition("=")
        if name in _UNSUPPORTED and text.lower() not in ("false", "0"):
            raise Invalid(f"Remove --{name}: this sidecar {_UNSUPPORTED[name]}.")
        if name in _UNSUPPORTED:
            continue
        if not word.startswith("-"):
            raise Invalid(f"{word!r} is not a flag. A boolean takes its value like --flag=false.")
        if name not in FLAGS:
            close = difflib.get_close_matches(name.lower(), FLAGS)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise Invalid(f"--{name} is unknown.{hint}")
        field = FLAGS[name]
        given = text if has_value else "true" if field.type is bool else next(words, None)
        if given is None:
            raise Invalid(f"--{name} needs a value.")
        settings = replace(settings, **{field.name: _value(name, field.type, given)})
    if complaint := next(_complaints(settings), None):
        raise Invalid(complaint)
    return settings


def _value(name: str, kind: Any, text: str) -> Any:
    try:
        if kind is Seconds:
            if text != "0" and (not text or _DURATION_PART.sub("", text)):
                raise ValueError(text)
            return sum(float(n) * _UNITS[unit] for n, unit in _DURATION_PART.findall(text))
        return _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (ValueError, KeyError):
        example = {Seconds: "a duration like 1m30s", bool: "true or false"}.get(kind, "a number")
        raise Invalid(f"--{name} can't be {text!r}. Give {example}.") from None


def _complaints(settings: Settings) -> Iterator[str]:
    for given in filter(None, settings.feature_gates.split(",")):
        gate, _, value = given.strip().partition("=")
        if gate not in _GATES or _GATES[gate] != _BOOLEANS.get(value.lower()):
            known = ", ".join(f"{name}={str(on).lower()}" for name, on in _GATES.items())
            yield f"--feature-gates can't have {gate}={value}. This sidecar has {known}."
    if settings.node_deployment and settings.leader_election:
        yield "--node-deployment and --leader-election exclude each other."
    if settings.http_endpoint and settings.metrics_address:
        yield "Give --http-endpoint or --metrics-address, not both."
    retry, deadline = settings.leader_election_retry_period, settings.leader_election_renew_deadline
    if not retry < deadline < settings.leader_election_lease_duration:
        yield "The lease's duration must exceed its renew deadline, and that its retry period."
    if settings.logging_format not in ("text", "json"):
        yield "--logging-format must be text or json."
    if not settings.logtostderr:
        yield "Logs go to stderr only, so --logtostderr must be true."
    if settings.mode not in ("", "registration", "kubelet-registration-probe"):
        yield "--mode must be registration or kubelet-registration-probe."
    if settings.mode == "registration" and not settings.kubelet_registration_path:
        yield "--mode=registration needs --kubelet-registration-path."
    for name, field in FLAGS.items():
        value = getattr(settings, field.name)
        if name.endswith(("-prefix", "-uuid-length")) and not value:
            yield f"--{name} can't be empty or zero."
        elif name in _POSITIVE and value <= 0 and value != field.default:
            yield f"--{name} must be more than zero."
