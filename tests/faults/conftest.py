from collections import Counter


def pytest_terminal_summary(terminalreporter):
    struck = Counter()
    for report in terminalreporter.stats.get("passed", ()):
        struck.update(dict(report.user_properties).get("struck", {}))
    if struck:
        terminalreporter.write_line(f"Faults survived: {struck.total()}, as {dict(struck)}")
