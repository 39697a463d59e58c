"""Runs the tests marked `guest` in the guest, and reports them as if they had run here.

The guest boots in the background as soon as the tests are collected, and its results come last,
each as soon as it is known.
"""

import compileall
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from tests.guest.machine import CHECKOUT, EXCHANGE, Machine

# The boot that this process runs in: 1 has no udev, 2 has. It is 0 on the host.
BOOT = int(os.environ.get("MOORAGE_GUEST_BOOT", "0"))


def register(config):
    config.addinivalue_line(
        "markers", "guest(*boots): runs in the QEMU guest, in each of these boots (default: 1)"
    )
    config.pluginmanager.register(InGuest(config) if BOOT else OnHost(), "guest")


def _boots(item):
    mark = item.get_closest_marker("guest")
    return (mark.args or (1,)) if mark else ()


class InGuest:
    def __init__(self, config):
        self._config = config

    def pytest_collection_modifyitems(self, items):
        chosen = set(json.loads((EXCHANGE / "chosen.json").read_text()))
        items[:] = [item for item in items if item.nodeid in chosen]

    def pytest_runtest_logreport(self, report):
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        with (EXCHANGE / f"reports-{BOOT}").open("a") as file:
            print(json.dumps(data), file=file)


class OnHost:
    def __init__(self):
        self._machine = self._run = None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items.sort(key=lambda item: bool(_boots(item)))
        for item in filter(_boots, items):
            item.add_marker(pytest.mark.timeout(0), append=False)  # it is timed in the guest

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        items = list(filter(_boots, session.items))
        if items and not session.config.option.collectonly:
            self._machine = Machine(Path(tempfile.mkdtemp(prefix="moorage-guest-")))
            self._run = ThreadPoolExecutor(1).submit(self._run_in_guest, items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item):
        if not _boots(item):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        runs = [self._reports(item, boot) for boot in _boots(item)]
        for report in next((run for run in runs if any(r.failed for r in run)), runs[-1]):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_sessionfinish(self):
        if self._machine:
            self._machine.stop()
            wait([self._run])
            shutil.rmtree(self._machine.home)

    def _run_in_guest(self, items):
        machine = self._machine
        machine.assemble()
        compileall.compile_dir(CHECKOUT / "src", quiet=2)  # far quicker here than there
        for boot in (1, 2):
            if not (chosen := [item for item in items if boot in _boots(item)]):
                continue
            (machine.exchange / "chosen.json").write_text(json.dumps([i.nodeid for i in chosen]))
            command = [sys.executable, "-m", "pytest", "-p", "pytest_timeout", "-v", "--color=no"]
            command += ["-p", "no:cacheprovider", "--tb=short"]
            command += ["--capture=tee-sys"]  # so that a long test isn't taken for a dead guest
            command += dict.fromkeys(item.path for item in chosen)
            machine.boot(boot, command)

    def _await_results(self, item, boot):
        """Until the test or the guest has ended."""
        path = self._machine.exchange / f"reports-{boot}"
        while True:
            ended = self._run.done()
            whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
            found = [one for one in map(json.loads, whole_lines) if one["nodeid"] == item.nodeid]
            if ended or (found and found[-1]["when"] == "teardown"):
                return found
            wait([self._run], timeout=2)

    def _reports(self, item, boot):
        config, found = item.config, self._await_results(item, boot)
        restore = config.hook.pytest_report_from_serializable
        reports = [restore(config=config, data=data) for data in found]
        for report in reports:
            if report.skipped:
                report.longrepr = tuple(report.longrepr)  # JSON made it a list
            report.sections.append(("guest", f"This ran in boot {boot}."))
        if reports and reports[-1].when == "teardown":
            return reports
        console, error = self._machine.console, self._run.exception()
        ending = console.read_text(errors="replace")[-3000:] if console.exists() else ""
        reason = f"Boot {boot} of the guest didn't finish this test. {error or ''}\n{ending}"
        return [pytest.TestReport(item.nodeid, item.location, {}, "failed", reason, "call")]
