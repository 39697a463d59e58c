"""The image takes minutes to build, so that starts at once and goes on behind the other tests."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from moorage.sandbox.cluster import down
from moorage.sandbox.plan import Options
from moorage.sandbox.up import up
from moorage.util.quantity import GiB
from tests.install.release import IMAGE, Release
from tests.support.admin import ROOT
from tests.support.sandboxes import KUBERNETES

BUILD = pytest.StashKey()


class Build:
    def __init__(self):
        self._directory = tempfile.TemporaryDirectory(prefix="moorage-image-")
        self._archive, self._log = (Path(self._directory.name, n) for n in ("image.tar", "log"))
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                ["nice", "-n", "19", ROOT / "scripts/build-test-image", IMAGE, self._archive],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def archive(self):
        assert self._process.wait() == 0, self._log.read_text()[-4000:]
        return self._archive

    def close(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._directory.cleanup()


def pytest_collection_finish(session):
    config = session.config
    if not config.option.collectonly and any("release" in t.fixturenames for t in session.items):
        config.stash[BUILD] = Build()
        config.add_cleanup(config.stash[BUILD].close)


@pytest.fixture(scope="module")
def release(pytestconfig, tmp_path_factory):
    """The chart, installed on two nodes that had nothing of Moorage's.

    node-2 has a tmpfs /dev and a read-only /sys, as in kind, and a read-only root, as in Talos.
    """
    directory = tmp_path_factory.mktemp("install") / "sandbox"
    options = Options(
        nodes=2, pool_size=4 * GiB, bare=True, kubernetes=KUBERNETES, restricted_nodes=("node-2",)
    )
    sandbox = up(directory, options)
    try:
        sandbox.load_image(pytestconfig.stash[BUILD].archive())
        release = Release(sandbox)
        release.install()
        yield release
    finally:
        down(directory)
