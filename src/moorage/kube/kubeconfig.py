"""Finds and reads kubeconfigs, and says which of their settings only kubectl can honour."""

import contextlib
import ipaddress
import json
import os
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import yaml

from moorage.util.errors import Invalid, choices

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_FILE_SETTINGS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Settings(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    extensions: tuple[dict[str, Any], ...] = ()  # these are for other programs
    others: tuple[str, ...] = ()  # the names of the settings that have no field here


class Cluster(_Settings, frozen=True):
    server: str = "http://localhost:8080"
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_auth: str = msgspec.field(name="certificate-authority", default="")
    certificate_auth_data: str = msgspec.field(name="certificate-authority-data", default="")
    disable_compression: bool = False

    @property
    def uses_tls(self) -> bool:
        return self.server.startswith("https://")


class _Variable(msgspec.Struct, frozen=True):
    name: str
    value: str = ""


class ExecPlugin(msgspec.Struct, frozen=True, rename="camel"):
    api_version: str = ""
    command: str = ""
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: str | None = None


class User(_Settings, frozen=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(name="tokenFile", default="")
    username: str = ""
    password: str = ""
    exec: ExecPlugin | None = None


class _ContextEntry(_Settings, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = "default"


_Entry = TypeVar("_Entry", bound=_Settings)


@dataclass(frozen=True)
class Context:
    """One cluster, and who to be there."""

    cluster: Cluster
    user: User
    namespace: str
    name: str = ""
    files: tuple[Path, ...] = ()  # the kubeconfigs that it came from
    for_kubectl: tuple[str, ...] = ()  # the settings that Moorage can't honour by itself


@dataclass
class KubeConfig:
    files: tuple[Path, ...]
    current_context: str = ""
    clusters: dict[str, Cluster] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)
    contexts: dict[str, _ContextEntry] = field(default_factory=dict)

    def context(self, name: str | None = None) -> Context:
        """The context of this name, or else the current one."""
        name = name or self.current_context
        if not name:
            fix = "Run `kubectl config use-context NAME`." if self.contexts else ""
            raise Invalid(f"No cluster is configured. {fix or 'Give --kubeconfig.'}")
        entry = _named("context", name, self.contexts)
        cluster = _named("cluster", entry.cluster, self.clusters)
        user = _named("user", entry.user, self.users) if entry.user else User()
        others = (*entry.others, *cluster.others, *user.others, *_proxy_variable(cluster.server))
        return Context(cluster, user, entry.namespace, name, self.files, others)


def default_files() -> list[Path]:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    names = map(os.path.expanduser, listed.split(os.pathsep))
    return [Path(name) for name in names if os.path.isfile(name)]


def service_account() -> Context | None:
    """The pod's own context. It never uses a proxy, whatever the environment names."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port and os.path.exists(SERVICE_ACCOUNT / "token")):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    try:
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError as error:
        raise Invalid(f"The service account can't be read ({error}). Give --kubeconfig.") from None
    cluster = Cluster(server, certificate_auth=str(SERVICE_ACCOUNT / "ca.crt"))
    return Context(cluster, User(token_file=str(SERVICE_ACCOUNT / "token")), namespace)


def merge(files: list[Path]) -> KubeConfig:
    """One kubeconfig made of these files. Where two define one name, the first wins."""
    merged = KubeConfig(tuple(Path(os.path.expanduser(file)) for file in files))
    for file in reversed(merged.files):
        try:
            document = _parse(file.read_bytes())
            merged.clusters |= _entries(document, "cluster", Cluster, file)
            merged.users |= _entries(document, "user", User, file)
            merged.contexts |= _entries(document, "context", _ContextEntry, file)
        except OSError as error:
            raise Invalid(f"The kubeconfig {file} can't be read: {error.strerror}.") from None
        except msgspec.ValidationError as error:
            raise Invalid(f"The kubeconfig {file} is wrong: {error}.") from None
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
            raise Invalid(f"{file} is not a kubeconfig. Give another with --kubeconfig.") from None
        merged.current_context = str(document.get("current-context") or merged.current_context)
    return merged


def _parse(content: bytes) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(content)  # it may be indented with tabs, which YAML forbids
    return yaml.safe_load(content) or {}


def _entries(document: Any, word: str, kind: type[_Entry], file: Path) -> dict[str, _Entry]:
    known, directory = set(kind.__struct_encode_fields__) - {"others"}, file.absolute().parent
    entries = {}
    for entry in document.get(f"{word}s") or ():
        given = {name: value for name, value in (entry.get(word) or {}).items() if value}
        given |= {name: str(directory / given[name]) for name in _FILE_SETTINGS if name in given}
        if "/" in (command := given.get("exec", {}).get("command", "")):
            given["exec"] = given["exec"] | {"command": str(directory / command)}
        given["others"] = [name for name in given if name not in known]
        entries[str(entry["name"])] = msgspec.convert(given, kind)
    return entries


def _named(word: str, name: str, entries: dict[str, _Entry]) -> _Entry:
    if name not in entries:
        fix = choices(name, entries) if entries else "Give --kubeconfig."
        raise Invalid(f"There is no {word} {name!r} in the kubeconfig. {fix}")
    return entries[name]


def _proxy_variable(server: str) -> list[str]:
    """The environment variable that names a proxy for this server, if one does."""
    try:
        url = urlsplit(server)
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    except ValueError:
        host = ""
    if not host or not server.startswith(("https://", "http://")) or url.username:
        raise Invalid("The kubeconfig's server is not a plain URL. Write it as https://HOST:PORT.")
    variable = f"{url.scheme.upper()}_PROXY"
    return [f"${variable}"] if _variable(variable) and not _skips_proxy(host, port) else []


def _skips_proxy(host: str, port: int) -> bool:
    """Whether the host is this machine or is in $NO_PROXY, where Go also takes networks."""
    listed = f"localhost,127.0.0.0/8,::1,{_variable('NO_PROXY')}".replace("*.", ".").split(",")
    for entry in map(str.strip, listed):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
        if urllib.request.proxy_bypass_environment(f"{host}:{port}", {"no": entry}):  # type: ignore[attr-defined]
            return True
    return False


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")
