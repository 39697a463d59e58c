"""Runs the admin commands. In this process, because starting Python would be most of their time."""

import json
import re
from pathlib import Path

import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.util.errors import MoorageError

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/moorage"
OPERATIONS = ROOT / "docs/operations.md"


class Admin:
    def __init__(self, kubeconfig):
        self._kubeconfig = kubeconfig

    def __call__(self, *arguments, answer=None):
        result = self._run(arguments, answer)
        assert result.exit_code == 0, f"{result.output}{result.exception}"
        return result.stdout

    def fails(self, *arguments, answer=None):
        """All that it said."""
        result = self._run(arguments, answer)
        assert result.exit_code == 1, result.output
        return f"{result.output}{result.exception}"

    def remarks(self, *arguments):
        """What it said beside its answer."""
        result = self._run(arguments, None)
        assert result.exit_code == 0, f"{result.output}{result.exception}"
        return result.stderr

    def json(self, *arguments):
        return json.loads(self._run([*arguments, "-o", "json"], None).stdout)

    def items(self, *arguments):
        return self.json(*arguments)["items"]

    def _run(self, arguments, answer):
        words = ["--kubeconfig", str(self._kubeconfig), *map(str, arguments)]
        result = CliRunner().invoke(app, words, input=answer)
        if not isinstance(result.exception, MoorageError | SystemExit | None):
            raise result.exception
        return result


def expressions():
    """Every query of the chart's alert rules and dashboard."""
    alerts = yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())
    dashboard = yaml.safe_load((CHART / "monitoring/dashboard.yaml").read_text())
    queries = [rule for group in alerts["groups"] for rule in group["rules"]]
    queries += [target for panel in dashboard["panels"] for target in panel["targets"]]
    return [query["expr"] for query in queries]


def documented_completer(directory):
    """The script that the docs give for completing `kubectl moorage`, as a program."""
    (text,) = re.findall(r"```sh\n(#!/bin/sh\n.*?)```", OPERATIONS.read_text(), re.DOTALL)
    program = directory / "kubectl_complete-moorage"
    program.write_text(text)
    program.chmod(0o755)
    return program
