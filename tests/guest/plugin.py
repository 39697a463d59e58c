"""Runs the tests marked `guest` in the guest, and reports them as if they had run here.

The guest boots in the background as soon as the tests are collected, and its results come last.
"""

import compileall
import json
import os
import shutil
import sys
import tempfile
from collections import defaultdict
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
        machine, results = self._machine, defaultdict(list)
        machine.assemble()
        compileall.compile_dir(CHECKOUT / "src", quiet=2)  # far quicker here than there
        for boot in (1, 2):
            if not (chosen := [item for item in items if boot in _boots(item)]):
                continue
            (machine.exchange / "chosen.json").write_text(json.dumps([i.nodeid for i in chosen]))
            command = [sys.executable, "-m", "pytest", "-p", "pytest_timeout", "-v", "--color=no"]
            command += ["-p", "no:cacheprovider", "--tb=short"]
            command += dict.fromkeys(item.path for item in chosen)
            machine.boot(boot, command)
            reports = machine.exchange / f"reports-{boot}"
            for line in reports.read_text().splitlines() if reports.exists() else ():
                data = json.loads(line)
                results[boot, data["nodeid"]].append(data)
        return results

    def _reports(self, item, boot):
        config, error = item.config, self._run.exception()
        found = [] if error else self._run.result()[boot, item.nodeid]
        restore = config.hook.pytest_report_from_serializable
        reports = [restore(config=config, data=data) for data in found]
        for report in reports:
            if report.skipped:
                report.longrepr = tuple(report.longrepr)  # JSON made it a list
            report.sections.append(("guest", f"This ran in boot {boot}."))
        if reports and reports[-1].when == "teardown":
            return reports
        console = self._machine.console
        ending = console.read_text(errors="replace")[-3000:] if console.exists() else ""
        reason = f"Boot {boot} of the guest didn't finish this test. {error or ''}\n{ending}"
        return [pytest.TestReport(item.nodeid, item.location, {}, "failed", reason, "call")]
