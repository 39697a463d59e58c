"""Kubeconfigs on a machine with no kubectl: each setting is honoured or refused."""

import asyncio
import json
import os
import ssl
import subprocess

import pytest
import trustme

from moorage.kube import credentials, kubeconfig
from moorage.kube.client import ApiError, Kube
from moorage.kube.core import Node
from moorage.util.errors import Invalid
from tests.kube.servers import (
    PLUGIN_VERSION,
    call,
    echo_server,
    encoded,
    plugin,
    plugin_runs,
    write_config,
)


@pytest.fixture(autouse=True)
def no_kubectl(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"token": "plain", "as": "", "as-user-extra": {}, "exec": None}, "Bearer plain"),
        ({"token": "stale", "tokenFile": "token"}, "Bearer filed"),
        ({"username": "a", "password": "b"}, "Basic YTpi"),
        ({"extensions": [{"name": "other", "extension": {"a": 1}}]}, None),
    ],
)
def test_a_token_or_a_password_is_sent(config, tmp_path, user, header):
    (tmp_path / "token").write_text("filed\n")
    assert call(config(user)).get("authorization") == header


@pytest.mark.parametrize("certificate", ["client-certificate", "client-certificate-data"])
@pytest.mark.parametrize("key", ["client-key", "client-key-data"])
def test_a_client_certificate_is_shown(config, authority, tmp_path, certificate, key):
    issued, user = authority.issue_cert("client.invalid", common_name="admin"), {}
    for setting, pem in ((certificate, issued.cert_chain_pems[0]), (key, issued.private_key_pem)):
        pem.write_to_path(tmp_path / setting)
        user[setting] = encoded(pem) if setting.endswith("-data") else setting
    assert call(config(user))["certificate"] == "admin"


def test_the_servers_certificate_is_checked_as_the_kubeconfig_says(config, server):
    assert call(config(cluster={"tls-server-name": "api.invalid"}))
    untrusted = {"certificate-authority-data": ""}
    assert call(config(cluster=untrusted | {"insecure-skip-tls-verify": True}))
    another = {"certificate-authority-data": encoded(trustme.CA().cert_pem)}
    for cluster in ({"tls-server-name": "other.invalid"}, untrusted, another):
        with pytest.raises(ApiError, match="certificate verify failed"):
            call(config(cluster=cluster))
    assert len(server.requests) == 2


def test_with_no_authority_the_systems_are_trusted(config, authority, monkeypatch):
    with authority.cert_pem.tempfile() as system:
        monkeypatch.setenv("SSL_CERT_FILE", system)
        assert call(config(cluster={"certificate-authority-data": ""}))


def test_an_authority_need_not_be_a_root(authority, tmp_path):
    intermediate = authority.create_child_ca()
    with echo_server(intermediate.issue_cert("127.0.0.1")) as server:
        trust = {"server": server.url, "certificate-authority-data": encoded(intermediate.cert_pem)}
        assert call(write_config(tmp_path / "config", trust, {}))


def test_an_authority_that_strict_checks_reject_is_accepted(tmp_path, monkeypatch):
    def issue(name, *flags):
        request = ["req", "-x509", "-config", os.devnull, "-subj", f"/CN={name}", "-nodes"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
        command = ["openssl", *request, *key, "-out", f"{name}.crt", *flags]
        subprocess.run(command, cwd=tmp_path, env={"PATH": os.defpath}, check=True)
        return [(tmp_path / f"{name}.{part}").read_bytes() for part in ("key", "crt")]

    def as_in_python_3_13(*arguments, default=ssl.create_default_context, **settings):
        context = default(*arguments, **settings)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    issue("ca", "-addext", "basicConstraints=CA:TRUE")  # not critical, and with no key usage
    signed = ("-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    with echo_server(trustme.LeafCert(*issue("server", *signed), [])) as server:
        strict = ssl.create_default_context(cafile=tmp_path / "ca.crt")
        with pytest.raises(ssl.SSLCertVerificationError):
            asyncio.run(asyncio.open_connection(*server.server_address, ssl=strict))
        trust = {"server": server.url, "certificate-authority": "ca.crt"}
        assert call(write_config(tmp_path / "config", trust, {}))


@pytest.mark.parametrize("disabled", [False, True])
def test_compression_can_be_turned_off(config, server, disabled):
    async def main():
        kube = Kube(config(cluster={"disable-compression": disabled}))
        await kube.list(Node)
        await kube.close()

    asyncio.run(main())
    assert ("accept-encoding" not in server.requests[0]) == disabled


@pytest.mark.parametrize("version", ["v1alpha1", "v1beta1", "v1"])
def test_an_exec_plugin_gives_a_token_once(config, server, tmp_path, version):
    user = plugin(tmp_path, version, {"token": "made"}, provideClusterInfo=True)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    assert call(config(user, {"extensions": [extension]}), 2)["authorization"] == "Bearer made"
    (told,) = plugin_runs(tmp_path)
    assert told["apiVersion"] == PLUGIN_VERSION.format(version)
    cluster = told["spec"]["cluster"]
    assert (cluster["server"], cluster["config"]) == (server.url, {"audience": "a"})


def test_an_exec_plugin_is_run_again_when_its_token_has_expired(config, tmp_path):
    status = {"token": "made", "expirationTimestamp": "2001-01-01T00:00:00Z"}
    call(config(plugin(tmp_path, "v1", status)), 2)
    assert len(plugin_runs(tmp_path)) == 2


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"command": "absent", "installHint": "Ask for it."}, "can't be run.*Ask for it."),
        ({"args": ["-Sc", "raise SystemExit(3)"]}, "exited with 3"),
        ({"args": ["-Sc", "print('hello')"]}, "gave no ExecCredential"),
        ({"args": ["-Sc", "print('{\"status\": {}}')"]}, "gave no token"),
        ({"interactiveMode": "Always"}, "prompts.*Put kubectl on PATH"),
        ({}, "gave a certificate.*Install kubectl"),
    ],
)
def test_a_plugin_that_gives_no_token_sends_nothing(config, server, tmp_path, change, problem):
    user = plugin(tmp_path, "v1", {"clientCertificateData": "a", "clientKeyData": "b"})
    with pytest.raises(Invalid, match=problem):
        call(config({"exec": user["exec"] | change}))
    assert server.requests == []


def test_a_plugin_that_hangs_is_killed(config, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_PLUGIN_SECONDS", 0)
    hanging = plugin(tmp_path, "v1", {})["exec"] | {
        "args": ["-Sc", "import signal; signal.pause()"]
    }
    with pytest.raises(Invalid, match="was killed"):
        call(config({"exec": hanging}))


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        ("user", "as", "viewer"),
        ("user", "as-uid", "1"),
        ("user", "as-groups", ["viewers"]),
        ("user", "as-user-extra", {"scope": ["read"]}),
        ("user", "auth-provider", {"name": "oidc"}),
        ("user", "of-a-later-release", True),
        ("cluster", "proxy-url", "http://127.0.0.1:1"),
    ],
)
def test_a_setting_that_needs_kubectl_is_refused_by_name(config, server, part, name, value):
    with pytest.raises(Invalid, match=f"uses {name}, .* Put kubectl on PATH"):
        call(config(**{part: {name: value}}))
    assert server.requests == []


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.invalid", "", True),
        ("api.invalid", "other.invalid,pi.invalid,10.0.0.0/8", True),
        ("api.invalid", "api.invalid:1", True),
        ("192.0.2.1", "10.0.0.0/8", True),
        *(("api.invalid", one, False) for one in ("*", "invalid", ".invalid", "a, *.invalid")),
        ("api.invalid:6443", "API.invalid:6443", False),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("[2001:db8::1]", "2001:db8::/32", False),
        *((one, "", False) for one in ("localhost", "127.0.0.2", "[::1]")),
    ],
)
def test_a_proxy_in_the_environment_needs_kubectl(config, monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    context = kubeconfig.merge([config(cluster={"server": f"https://{host}"})]).context()
    assert context.for_kubectl == (("$HTTPS_PROXY",) if proxied else ())


@pytest.mark.parametrize(
    ("user", "cluster", "problem"),
    [
        ({"token": ["a"]}, {}, "is wrong: Expected `str`"),
        ({"tokenFile": "absent"}, {}, "token file .* can't be used"),
        ({"client-certificate": "absent"}, {}, "certificate or key"),
        ({"client-certificate-data": "AAAA"}, {}, "certificate or key"),
        ({}, {"certificate-authority-data": "not base64"}, "certificate or key"),
        ({}, {"server": "https://127.0.0.1:port"}, "not a plain URL"),
        ({}, {"server": "127.0.0.1:1"}, "not a plain URL"),
        ({}, {"server": "https://a:b@127.0.0.1:1"}, "not a plain URL"),
    ],
)
def test_a_wrong_setting_is_one_sentence(config, user, cluster, problem):
    with pytest.raises(Invalid, match=problem):
        call(config(user, cluster))


def test_a_daemon_prefers_its_service_account(config, server, authority, tmp_path, monkeypatch):
    async def token():
        kube = Kube(None)
        seen = json.loads(await kube.read("/api"))
        await kube.close()
        return seen["authorization"], kube.namespace

    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{config()}")
    assert asyncio.run(token()) == ("Bearer plain", "default")

    (tmp_path / "token").write_text("mounted")
    (tmp_path / "namespace").write_text("moorage")
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    assert asyncio.run(token()) == ("Bearer mounted", "moorage")


def test_a_kubeconfig_may_be_json_with_tabs(config):
    path = config()
    path.write_text(json.dumps(json.loads(path.read_text()), indent="\t"))
    assert call(path)["authorization"] == "Bearer plain"
