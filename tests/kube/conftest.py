import pytest
import trustme

from tests.kube.servers import echo_server, encoded, write_config


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def server(authority, monkeypatch):
    for name in ("HTTPS_PROXY", "NO_PROXY", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with echo_server(authority.issue_cert("127.0.0.1", "api.invalid"), authority) as running:
        yield running


@pytest.fixture
def config(server, authority, tmp_path):
    """Writes a kubeconfig for the server, with this user and these settings of the cluster."""

    def write(user=None, cluster=()):
        trust = {"server": server.url, "certificate-authority-data": encoded(authority.cert_pem)}
        user = {"token": "plain"} if user is None else user
        return write_config(tmp_path / "config", trust | dict(cluster), user)

    return write
