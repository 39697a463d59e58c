"""Provisioning, against a floor and upstream's per-node sidecars."""

import asyncio
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import stacks
from benchmarks.claimant import Claimant, with_claimant
from benchmarks.figures import Figure, medians
from benchmarks.stacks import Stack
from moorage.sandbox.plan import Options
from moorage.util.quantity import GiB, MiB
from tests.support import gauges
from tests.support.sandboxes import throwaway_sandbox

ROUNDS, SINGLES, BURST = 3, 30, 300
NODES = ["node-1", "node-2"]
OWN_VOLUMES, FEW, MANY = 10, 30, 300
_PAUSE_SECONDS = 0.1


def _lists() -> dict[str, list[float]]:
    return defaultdict(list)


@dataclass
class Results:
    """Each by the stack's name."""

    single: dict[str, list[float]] = field(default_factory=_lists)
    burst: dict[str, list[float]] = field(default_factory=_lists)
    memory: dict[str, list[float]] = field(default_factory=_lists)
    processor: dict[str, list[float]] = field(default_factory=_lists)


def machine_seconds() -> float:
    """For which this machine's processors have been busy."""
    user, nice, system, _, _, irq, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + soft) / os.sysconf("SC_CLK_TCK")


def claim_on(stack: Stack, nodes: list[str]) -> float:
    return with_claimant(stack.sandbox.kubeconfig, stack.storage_class, lambda one: one.time(nodes))


def take_turn(stack: Stack, results: Results) -> None:
    async def singly(claimant: Claimant) -> None:
        for node in NODES * (SINGLES // len(NODES)):
            await asyncio.sleep(_PAUSE_SECONDS)
            results.single[stack.name].append(await claimant.time([node]))

    plane = stack.sandbox.control_plane
    parts = {
        "its own processes": stack.components,
        "API server and etcd": [plane.apiserver, plane.etcd],
        "controller manager and scheduler": [plane.controller_manager, plane.scheduler],
    }
    with stack.running():
        claim_on(stack, NODES * 3)  # to warm up
        if stack.name != stacks.DEFAULTS:  # whose rate limit would set the pace
            with_claimant(stack.sandbox.kubeconfig, stack.storage_class, singly)
            stack.clear()
        before = {part: gauges.processor_seconds(*some) for part, some in parts.items()}
        all_before = machine_seconds()
        seconds = claim_on(stack, NODES * (BURST // len(NODES)))
        results.processor[f"{stack.name}: in all"].append((machine_seconds() - all_before) / BURST)
        for part, some in parts.items():
            used = gauges.processor_seconds(*some) - before[part]
            results.processor[f"{stack.name}: {part}"].append(used / BURST)
        results.burst[stack.name].append(BURST / seconds)
        results.memory[stack.name] += [gauges.resident_bytes(*stack.on_node[n]) for n in NODES]
        stack.clear()


def traffic_growth(stack: Stack) -> float:
    """Of the bytes that reach a node while it makes its own few volumes, and another makes more."""
    received = []
    with stack.running():
        claim_on(stack, NODES)
        for others in (FEW, MANY):
            before = gauges.received_bytes(*stack.on_node["node-1"])
            claim_on(stack, ["node-1"] * OWN_VOLUMES)
            claim_on(stack, ["node-2"] * others)
            received.append(gauges.received_bytes(*stack.on_node["node-1"]) - before)
            print(f"  {stack.name}, beside {others}: {received[-1] / 1024:.0f} KiB", flush=True)
            stack.clear()
    return received[1] / received[0]


def writes(moorage: Stack) -> list[Figure]:
    with moorage.running(), gauges.counting_writes(moorage.api) as counter:
        claim_on(moorage, NODES)
        counter.settle()
        before = counter.read()
        claim_on(moorage, NODES * 10)
        counter.settle()
        made = counter.read()
        counter.wait_for_renewals(5)
        idle = counter.read()
        moorage.clear()
    return [
        Figure("API writes for one volume", (made.others - before.others) / 20),
        Figure("API writes when idle", idle.but_leases - made.but_leases),
    ]


def compare(results: Results) -> list[Figure]:
    print("One claim, to Bound")
    single = medians(results.single, "ms", 1000)
    print(f"A burst of {BURST}")
    burst = medians(results.burst, "claims/s")
    print("Processor time for each claim of the burst")
    medians(results.processor, "ms", 1000)
    print(f"Resident on a node with {BURST // len(NODES)} volumes")
    memory = medians(results.memory, "MiB", 1 / MiB)
    lifted, defaults = stacks.LIFTED, stacks.DEFAULTS
    rows = [
        ("Time to Bound, against the floor", single, "floor", "lower"),
        ("Time to Bound, against upstream, lifted", single, lifted, "lower"),
        ("Burst rate, against the floor", burst, "floor", "higher"),
        ("Burst rate, against upstream, lifted", burst, lifted, "higher"),
        ("Burst rate, against upstream's defaults", burst, defaults, "higher"),
        ("Memory on a node, against upstream", memory, lifted, "lower"),
    ]
    return [
        Figure(name, found["Moorage"] / found[rival], better)
        for name, found, rival, better in rows
        if rival in found
    ]


def run() -> list[Figure]:
    results = Results()
    with throwaway_sandbox(Options(nodes=len(NODES), pool_size=8 * GiB)) as sandbox:
        contenders = stacks.all_on(sandbox)
        for number in range(ROUNDS):
            for stack in contenders[:: -1 if number % 2 else 1]:
                take_turn(stack, results)
        figures, moorage = compare(results), contenders[0]
        print(f"Received by a node that makes {OWN_VOLUMES} volumes")
        name = "Bytes into a node as others' volumes grow tenfold"
        figures.append(Figure(name, traffic_growth(moorage), "lower"))
        for upstream in contenders[2:3]:
            figures.append(Figure(f"{name}, upstream", traffic_growth(upstream), "lower"))
        return figures + writes(moorage)
