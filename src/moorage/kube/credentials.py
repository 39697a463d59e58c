"""The certificates and tokens of a connection that Moorage makes without kubectl."""

import asyncio
import base64
import json
import logging
import math
import os
import ssl
import tempfile
import time
from datetime import datetime
from pathlib import Path

import msgspec
import truststore

from moorage.kube.kubeconfig import Cluster, ExecPlugin, User
from moorage.util.errors import Invalid

log = logging.getLogger(__name__)

# kubelet replaces a token at least two minutes before it expires.
_TOKEN_FILE_SECONDS = 60
_PLUGIN_SECONDS = 300  # enough to log in with a browser
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class _PluginStatus(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    expiration_timestamp: datetime | None = None


class _PluginAnswer(msgspec.Struct):
    status: _PluginStatus


def tls_context(cluster: Cluster, user: User) -> ssl.SSLContext:
    try:
        # Not `create_default_context`, which from Python 3.13 rejects authorities that Go accepts.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if authority := _authority(cluster):
            tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # it needn't be a root
            tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        elif cluster.insecure_skip_tls_verify:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        else:
            tls = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if user.client_certificate_data or user.client_certificate:
            _load_certificate(tls, user)
    except (OSError, ValueError) as error:
        raise Invalid(
            f"A certificate or key for {cluster.server} can't be used ({error}). "
            "Correct the kubeconfig."
        ) from None
    return tls


def _authority(cluster: Cluster) -> bytes:
    if cluster.certificate_auth:
        return Path(cluster.certificate_auth).read_bytes()
    return base64.b64decode(cluster.certificate_auth_data)


def _load_certificate(tls: ssl.SSLContext, user: User) -> None:
    if not (user.client_certificate_data or user.client_key_data):
        tls.load_cert_chain(user.client_certificate, user.client_key or None)
        return
    with tempfile.NamedTemporaryFile(buffering=0) as both:  # `ssl` loads them only from a file
        for data, file in (
            (user.client_certificate_data, user.client_certificate),
            (user.client_key_data, user.client_key),
        ):
            pem = Path(file).read_bytes() if file and not data else base64.b64decode(data)
            both.write(pem + b"\n")
        tls.load_cert_chain(both.name)


class Authorization:
    """The user's Authorization header, which is renewed before it expires and when refused."""

    def __init__(self, cluster: Cluster, user: User) -> None:
        self._cluster, self._user = cluster, user
        self._header: dict[str, str] = {}
        self._expires = -math.inf
        self._renewing = asyncio.Lock()

    async def header(self, refused: dict[str, str] | None = None) -> dict[str, str]:
        async with self._renewing:
            if self._header is refused or time.monotonic() >= self._expires:
                value, seconds = await self._renew()
                self._header = {"Authorization": value} if value else {}
                self._expires = time.monotonic() + seconds
            return self._header

    async def _renew(self) -> tuple[str, float]:
        """The header's value, and the seconds for which it is good."""
        user = self._user
        if user.token_file:
            return self._from_file(), _TOKEN_FILE_SECONDS
        if user.token:
            return f"Bearer {user.token.strip()}", math.inf
        if user.exec:
            status = await _run_plugin(user.exec, self._cluster)
            expires = status.expiration_timestamp
            seconds = expires.timestamp() - time.time() if expires else math.inf
            return f"Bearer {status.token}", seconds
        if user.username or user.password:
            pair = f"{user.username}:{user.password}".encode()
            return f"Basic {base64.b64encode(pair).decode()}", math.inf
        return "", math.inf

    def _from_file(self) -> str:
        try:
            if token := Path(self._user.token_file).read_text().strip():
                return f"Bearer {token}"
            reason = "it is empty"
        except (OSError, ValueError) as error:
            reason = str(error)
        problem = f"The token file {self._user.token_file} can't be used ({reason})."
        if not self._header:
            raise Invalid(f"{problem} Put a token there, or give another --kubeconfig.")
        log.warning("%s Its last token is still sent.", problem)
        return self._header["Authorization"]


async def _run_plugin(plugin: ExecPlugin, cluster: Cluster) -> _PluginStatus:
    """Get a token from an exec plugin. One that needs more than this needs kubectl."""
    spec: dict[str, object] = {"interactive": False}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    env = os.environ | {variable.name: variable.value for variable in plugin.env or ()}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(info, default=str)
    name = f"The kubeconfig's exec plugin {plugin.command}"
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command, *plugin.args or (), env=env, stdout=asyncio.subprocess.PIPE
        )
    except OSError as error:
        fix = plugin.install_hint or "Install it."
        raise Invalid(f"{name} can't be run: {error.strerror}. {fix}") from None
    try:
        async with asyncio.timeout(_PLUGIN_SECONDS):
            output, _ = await process.communicate()
    except TimeoutError:
        raise Invalid(f"{name} was killed after {_PLUGIN_SECONDS} s. Run it alone.") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise Invalid(f"{name} exited with {process.returncode}. See its message above.")
    try:
        status = msgspec.json.decode(output, type=_PluginAnswer).status
    except msgspec.DecodeError as error:
        raise Invalid(f"{name} gave no ExecCredential ({error}). Correct its arguments.") from None
    if status.client_certificate_data:
        raise Invalid(f"{name} gave a certificate, which only kubectl can use. Install kubectl.")
    if not status.token:
        raise Invalid(f"{name} gave no token. Correct its arguments.")
    return status


def _cluster_info(cluster: Cluster) -> dict[str, object]:
    extensions = {one.get("name"): one.get("extension") for one in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(_authority(cluster)).decode(),
        "disable-compression": cluster.disable_compression,
        "config": extensions.get(_PLUGIN_EXTENSION),
    }
    return {name: value for name, value in info.items() if value}
