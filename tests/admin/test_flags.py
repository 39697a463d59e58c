"""The flags that the admin commands share, against an API server that has no objects."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.main import get_command

from moorage.cli.app import app
from moorage.cli.daemons import DAEMONS
from tests.admin.test_rules import write_kubeconfig
from tests.support.admin import Admin


class EmptyLists(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"metadata": {"resourceVersion": "1"}, "items": []}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


class ApiServer(ThreadingHTTPServer):
    request_queue_size = 32  # a command lists every kind at once


@pytest.fixture
def admin(tmp_path):
    with ApiServer(("127.0.0.1", 0), EmptyLists) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield Admin(write_kubeconfig(tmp_path / "config", "production", address))
        server.shutdown()


@pytest.mark.parametrize(
    ("words", "namespace"),
    [
        ("explain pvc/data", "of-production"),
        ("explain pvc/data --context production -n given", "given"),
        ("-n before explain data", "before"),
        ("-n before explain data -n after", "after"),
    ],
)
def test_a_namespace_flag_on_either_side_wins_over_the_contexts(admin, words, namespace):
    assert f"no claim data in the namespace {namespace}." in admin.fails(*words.split())


def test_a_subcommand_of_orphans_takes_the_flags_before_it(admin):
    assert "Did you mean production" in admin.fails("orphans", "--context=prodution", "delete", "a")
    assert "a is not an orphan" in admin.fails("orphans", "--context=production", "delete", "a")


@pytest.mark.parametrize("command", [["recover"], ["forget-node", "gone", "--yes"]])
def test_an_empty_plan_is_printed_for_scripts(admin, command):
    assert admin.json(*command, "--dry-run") == {"steps": [], "refusals": [], "dryRun": True}


def test_a_wrong_argument_is_refused_before_the_kubeconfig_is_read(tmp_path):
    admin = Admin(tmp_path / "absent")
    assert "names no claim" in admin.fails("explain", "service/data")
    assert "names no pool" in admin.fails("forget-pool", "node-1")


def command_lines(command, *words):
    yield words
    for name, subcommand in getattr(command, "commands", {}).items():
        if name not in DAEMONS:
            yield from command_lines(subcommand, *words, name)


@pytest.mark.parametrize("words", list(command_lines(get_command(app))), ids=" ".join)
def test_help_shows_no_value_for_a_switch(words):
    shown = Admin(os.devnull)(*words, "--help")
    assert "--help" in shown
    assert "<bool>" not in shown


def test_help_shows_that_orphans_needs_no_command():
    assert "[COMMAND [ARGS]...]" in Admin(os.devnull)("orphans", "--help")
