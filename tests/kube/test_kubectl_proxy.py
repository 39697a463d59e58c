"""Kubeconfigs that are handed to the real kubectl."""

import asyncio
import json
import os
import pty
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from moorage.admin.connection import connect
from moorage.kube.client import ApiError
from moorage.sandbox.tools import conda
from moorage.util.errors import Invalid
from tests.kube.servers import call, plugin, plugin_runs, proxy_to
from tests.support.waiting import until

pytestmark = pytest.mark.root


@pytest.fixture(autouse=True)
def sockets(monkeypatch, tmp_path):
    """Puts kubectl on PATH. Yields the directory for its sockets, in which none may be left."""
    monkeypatch.setenv("PATH", f"{conda.ensure(print)}/bin")
    with tempfile.TemporaryDirectory() as directory:  # tmp_path is too long for a socket's name
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("TMPDIR", directory)
        monkeypatch.setattr(tempfile, "tempdir", directory)
        yield Path(directory)
        until(lambda: not os.listdir(directory))


def test_impersonation_is_sent_with_every_request(config, server):
    user = {"token": "plain", "as": "viewer", "as-uid": "7", "as-groups": ["a", "b"]}
    user |= {"as-user-extra": {"scope": ["read"]}}
    seen = call(config(user, {"server": f"{server.url}/clusters/one"}))
    wanted = {"user": "viewer", "uid": "7", "group": "a,b", "extra-scope": "read"}
    for request in server.requests:
        assert {name: request[f"impersonate-{name}"] for name in wanted} == wanted
    assert (seen["path"], seen["authorization"]) == ("/clusters/one/api", "Bearer plain")


@pytest.mark.parametrize("version", ["v1alpha1", "v1beta1", "v1"])
def test_an_exec_plugin_gives_a_token(config, server, tmp_path, version):
    user = plugin(tmp_path, version, {"token": "made"}, provideClusterInfo=True)
    assert call(config(user), 2)["authorization"] == "Bearer made"
    assert [told["spec"]["cluster"]["server"] for told in plugin_runs(tmp_path)] == [server.url]


def test_an_exec_plugin_gives_a_certificate(config, authority, tmp_path):
    issued = authority.issue_cert("client.invalid", common_name="admin")
    status = {
        "clientCertificateData": issued.cert_chain_pems[0].bytes().decode(),
        "clientKeyData": issued.private_key_pem.bytes().decode(),
    }
    assert call(config(plugin(tmp_path, "v1", status)))["certificate"] == "admin"


def test_an_exec_plugin_prompts_on_the_terminal(config, server, tmp_path):
    kubeconfig = config(plugin(tmp_path, "v1", {}, interactiveMode="Always"))
    command = [Path(sys.executable).with_name("moorage"), "volumes", f"--kubeconfig={kubeconfig}"]
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE) as moorage:
        assert moorage.stderr.readline() == b"Password:\n"
        os.write(keyboard, b"typed\n")
        assert moorage.wait() == 0
    os.close(keyboard)
    os.close(terminal)
    assert {request["authorization"] for request in server.requests} == {"Bearer typed"}


def test_an_auth_provider_gives_its_token(config):
    token = "e30.eyJleHAiOjk5OTk5OTk5OTl9.e30"  # its only claim is an expiry in 2286
    settings = {"client-id": "a", "idp-issuer-url": "https://127.0.0.1:1", "id-token": token}
    seen = call(config({"auth-provider": {"name": "oidc", "config": settings}}))
    assert seen["authorization"] == f"Bearer {token}"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("source", ["proxy-url", "HTTPS_PROXY"])
def test_a_proxy_is_used(config, server, monkeypatch, scheme, source):
    with proxy_to(server) as proxy:
        url = f"{scheme}://127.0.0.1:{proxy.server_address[1]}"
        cluster = {"server": "https://far.invalid", "tls-server-name": "api.invalid"}
        if source == "proxy-url":
            cluster[source] = url
        else:
            monkeypatch.setenv(source, url)
        assert call(config(cluster=cluster))["authorization"] == "Bearer plain"
    assert b"far.invalid" in proxy.asked[0]


def test_a_list_of_files_wins_over_a_wrappers_own_kubeconfig(config, tmp_path, monkeypatch):
    admin = config().rename(tmp_path / "admin")
    wrapper = tmp_path / "kubectl"
    wrapper.write_text(f'#!/bin/sh\nexec {os.environ["PATH"]}/kubectl --kubeconfig={admin} "$@"\n')
    wrapper.chmod(0o755)
    users = {"users": [{"name": "it", "user": {"token": "other", "as": "viewer"}}]}
    (tmp_path / "users").write_text(yaml.safe_dump(users))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/users:{admin}")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert call(None)["impersonate-user"] == "viewer"


def test_what_kubectl_cant_do_is_an_error_and_nothing_is_sent(config, server, tmp_path, capfd):
    with pytest.raises(Invalid, match="kubectl can't use the context it"):
        call(config({"token": "plain", "as-groups": ["with-no-user"]}))
    assert "without impersonating a user" in capfd.readouterr().err
    absent = plugin(tmp_path, "v1", {})["exec"] | {"command": "absent"}
    with pytest.raises(ApiError, match="executable absent not found"):
        call(config({"exec": absent}))
    assert server.requests == []


def test_kubectl_is_started_again_if_it_dies(config):
    async def main():
        kube = connect(config({"token": "plain", "as": "viewer"}), None)
        await kube.read("/api")
        kubectl = kube._session._proxy._kubectl
        kubectl.kill()
        kubectl.wait()
        assert json.loads(await kube.read("/api"))["impersonate-user"] == "viewer"
        await kube.close()

    asyncio.run(main())


def test_kubectl_and_its_socket_go_when_moorage_is_killed(config, server, sockets):
    kubeconfig = config({"token": "plain", "as": "viewer"})
    command = [Path(sys.executable).with_name("moorage"), "controller", "--kubeconfig", kubeconfig]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as moorage:
        try:
            until(lambda: len(server.requests) > 1)
            assert [one.stat().st_mode & 0o777 for one in sockets.iterdir()] == [0o700]
        finally:
            moorage.kill()
        moorage.stderr.read()  # kubectl shares it, so it ends only when that has gone
    until(lambda: not os.listdir(sockets))
