"""What a terminal and a shell get: tables that fit, help, and completion."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from moorage.cli import printing
from moorage.cli.app import app
from moorage.cli.daemons import DAEMONS
from tests.support.admin import Admin, documented_completer

VOLUME = "pvc-0b5c1f0e-7d0c-4a52-9d3e-5f1f6c1d2a77"
PODS = [f"reader-{number}" for number in range(12)]
COLUMNS = printing.Columns("CLAIM NODE VOLUME PODS", wrapped="PODS", optional="VOLUME")
ROWS = [["data-db-0", "ip-10-0-1-23.internal", VOLUME, PODS], ["日誌", "node-2", VOLUME, []]]


def printed(capsys, monkeypatch, width, *, terminal):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    printing.table(COLUMNS, ROWS)
    out, err = capsys.readouterr()
    return re.sub(r"\x1b\[[\d;]*m", "", out), err


@pytest.mark.parametrize("width", [30, 57, 58, 80, 99, 100, 120, 300])
def test_a_table_fits_the_terminal_and_keeps_its_names_whole(capsys, monkeypatch, width):
    out, err = printed(capsys, monkeypatch, width, terminal=True)

    assert max(map(len, out.splitlines())) <= width
    assert {"data-db-0", "ip-10-0-1-23.internal", *PODS} <= set(out.replace(",", "").split())
    assert ("VOLUME" in out) == ("Too narrow for VOLUME." not in err)
    assert (VOLUME in out) == (width in (57, 100, 120, 300))
    assert (out.count("CLAIM") == len(ROWS)) == (width < 58)  # then each row is a list


def test_a_pipe_gets_every_column_and_one_line_to_a_row(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")

    out, err = printed(capsys, monkeypatch, 40, terminal=False)

    assert [line.split()[2:] for line in out.splitlines()] == [
        ["VOLUME", "PODS"],
        [VOLUME, ",".join(PODS)],
        [VOLUME, "-"],
    ]
    assert not err


def commands(command, *words):
    yield words
    for name, subcommand in getattr(command, "commands", {}).items():
        if name not in DAEMONS:
            yield from commands(subcommand, *words, name)


def test_no_help_shows_a_python_type():
    for words in commands(get_command(app)):
        assert not re.search(r"<\w|\b(str|int|bool)\b", Admin(os.devnull)(*words, "--help")), words


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("for", ["forget-node", "forget-pool"]),
        ("-n prod orphans a", ["adopt"]),
        ("volumes -o j", ["json"]),
        ("explain --na", ["--namespace"]),
        ("explain half/typed --na", ["--namespace"]),
        ("forget-pool --dr", ["--dry-run"]),
    ],
)
def test_an_unfinished_line_is_completed(line, offered):
    asked = {"COMP_WORDS": f"moorage {line}", "COMP_CWORD": str(len(line.split()))}

    result = CliRunner().invoke(app, env=asked | {"_MOORAGE_COMPLETE": "complete_bash"})

    assert (result.exit_code, result.output.split()) == (0, offered)


def test_bash_and_the_script_for_kubectl_complete_a_command(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = f"""
        moorage --install-completion > /dev/null && source ~/.bashrc
        COMP_WORDS=(moorage sna) COMP_CWORD=1; _moorage_completion moorage; echo $COMPREPLY
        {documented_completer(tmp_path)} orphans ''; true
    """

    said = subprocess.check_output(["bash", "-c", script], env={"HOME": tmp_path, "PATH": path})

    assert said.split() == [b"snapshots", b"adopt", b"delete", b":4"]
