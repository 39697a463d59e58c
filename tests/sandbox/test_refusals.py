"""Bad input is refused in a sentence, before anything is made."""

import os
import subprocess
import sys

import pytest

from moorage import __version__
from moorage.cli.main import DAEMONS
from tests.sandbox.support import COMMAND, moorage, succeed


def assert_refused(result, reason):
    assert result.returncode == 1
    assert reason in result.stderr
    assert "Traceback" not in result.stderr


def attempt(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_help_lists_every_command():
    assert {"sandbox", "demo", *DAEMONS} <= set(succeed("--help").split())
    assert succeed("--version") == f"moorage {__version__}\n"


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--nodes", "0"], "--nodes is 0. Choose from 1 to 16."),
        (["--nodes", "17"], "--nodes is 17. Choose from 1 to 16."),
        (["--pool-size", "4GB"], "--pool-size: '4GB' is not a size"),
        (["--pool-size", "4"], "--pool-size is 4 bytes. Choose from 16Mi to 8Ti."),
        (["--bare", "--extender"], "--extender needs Moorage"),
        (["--kubernetes", "1.29"], "no Kubernetes '1.29'. Choose from 1.30.3, 1.31.4, "),
    ],
)
def test_bad_options(tmp_path, flags, reason):
    assert_refused(moorage("sandbox", "up", "--dir", tmp_path / "new", *flags), reason)
    assert os.listdir(tmp_path) == []


def test_without_root(tmp_path):
    drop_root = ["unshare", "--user"] if os.geteuid() == 0 else []
    result = attempt(*drop_root, *COMMAND, "sandbox", "up", "--dir", tmp_path)
    assert_refused(result, "needs root")


def test_without_the_extra(tmp_path):
    script = "import sys; sys.modules['rattler'] = None; from moorage.cli.main import main; main()"
    result = attempt(sys.executable, "-c", script, "sandbox", "up", "--dir", tmp_path)
    assert_refused(result, "pip install 'moorage[sandbox]'")


@pytest.mark.root
@pytest.mark.parametrize("name", ["kubeconfig", "bin", "state"])
def test_files_that_were_there_are_neither_replaced_nor_removed(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert_refused(moorage("sandbox", "up", "--dir", tmp_path), f"{name} exists")
    assert_refused(moorage("sandbox", "up", "--dir", tmp_path / name), "is not a directory")
    assert "There is no sandbox" in succeed("sandbox", "down", "--dir", tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]


@pytest.mark.root
@pytest.mark.parametrize("command", [["exec", "node-1", "--", "true"], ["restart", "node-1"]])
def test_without_a_sandbox(tmp_path, command):
    result = moorage("sandbox", command[0], "--dir", tmp_path, *command[1:])
    assert_refused(result, "There is no sandbox in")
