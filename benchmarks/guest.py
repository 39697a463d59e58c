"""Runs part of a benchmark in the emulated test guest, whose kernel has device-mapper."""

import sys

import msgspec

from benchmarks.figures import Figure
from tests.guest.machine import EXCHANGE, Machine
from tests.support import disks


def run_module(module: str, *arguments: object) -> list[Figure]:
    """The figures that `python -m MODULE` passes to `report` in the guest."""
    with disks.scratch_directory() as home:
        machine = Machine(home)
        machine.assemble()
        machine.boot(1, [sys.executable, "-m", module, *arguments])
        print(machine.console.read_text(errors="replace"))
        found = (machine.exchange / "figures").read_bytes()
    figures = msgspec.json.decode(found, type=list[Figure])
    return [Figure(f"{one.name} (emulated)", one.value, one.better) for one in figures]


def report(figures: list[Figure]) -> None:
    (EXCHANGE / "figures").write_bytes(msgspec.json.encode(figures))
