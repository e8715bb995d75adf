"""A made-up fleet behind the real controller: its hooks, its nodes and its clock."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from perfgate.canary.controller import Controller
from perfgate.canary.entries import Begun, Course, Measured, Requested
from perfgate.canary.state import Rollout
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault
from perfgate.model.fleet import Canary
from perfgate.model.levels import Level
from perfgate.model.plan import Expect, Plan, Stack
from perfgate.model.reading import Reading
from perfgate.model.run import Measurement, Result, Target
from tests.support.runs import TODAY, fingerprint, measurement

LOADED = {"old": fingerprint("aa"), "new": fingerprint("bb")}


@dataclass
class Node:
    sku: str
    cards: list  # for each device, the times that its runs are drawn from
    stack: str = "old"
    slow: float = 1.0  # under either stack
    harm: float = 1.0  # under the new one
    goes_bad: float = 1.0  # from its apply on, or for a control from its second visit on
    faults: dict = field(default_factory=dict)  # a Code, by stack
    ignores: tuple = ()  # hooks that end well and do nothing
    fails: tuple = ()  # hooks
    reboot: int = 0  # visits that go unanswered after each switch
    visits: int = 0
    down: int = 0


def cards(random, devices=1):
    """Cards differ by 2%, and each repeats to 0.2%."""
    return [np.exp(random.normal(0, 0.02) + random.normal(0, 0.002, 30)) for _ in range(devices)]


def gpu_medians(path):
    """Each node's GPUs in one of blox-pal's tables, by their median times.

    A GPU counts to the node that it was last seen in, or else is a node by itself.
    """
    import pandas as pd

    nodes = {}
    for uuid, own in pd.read_csv(path).groupby("uuid"):
        placed = own[own["node"].astype(str) != "-1"]
        name = f"{placed['cabinet'].iloc[-1]}-{placed['node'].iloc[-1]}" if len(placed) else uuid
        nodes.setdefault(name, []).append(own["perf"].median())
    return nodes


def visits_of(times):
    """One visit to each node, from one time for each of its devices."""
    result = Result(Benchmark("b0", metrics=("median",)))
    return {
        node: tuple(
            Reading(
                measurement(result, target=Target("a", node, f"gpu{number}")),
                {"b0": {"median": (Level(time, None, 1, 1),)}},
            )
            for number, time in enumerate(own)
        )
        for node, own in times.items()
    }


class World:
    """Stands in for NodeAccess."""

    def __init__(self, nodes, seed=0, benchmarks=3, drift=0.0, pinned=False, **canary):
        self.nodes, self.drift, self.random = nodes, drift, np.random.default_rng(seed)
        stacks = {name: Stack(name, expect=Expect(name if pinned else None)) for name in LOADED}
        self.pinned, self.notified = pinned, []
        self.plan = Plan(Path("m.yaml"), stacks, {}, canary=Canary(**canary))
        self.results = tuple(
            Result(Benchmark(f"b{n}", metrics=("median",))) for n in range(benchmarks)
        )
        self.clock, self.weather = TODAY, 1.0
        self.calls, self.notes, self.out, self.most_out = [], [], set(), 0
        self.on_action = lambda: None

    @property
    def begun(self):
        skus = dict.fromkeys(node.sku for node in self.nodes.values())
        courses = (
            Course(sku, "old", "new", tuple(k for k, n in self.nodes.items() if n.sku == sku))
            for sku in skus
        )
        return Begun(tuple(courses), 0.01, 0.05)

    def roll_out(self, journal=None, only=None, steering=None):
        journal = journal or MemoryJournal(self.begun)
        for course in journal.rollout.begun.courses:
            journal.record(Requested(course, only or course.nodes))
        Controller(self.plan, journal, self, list(journal.rollout.courses), steering).roll_out()
        return journal.rollout.verdict()

    def roll_back(self, journal, skus=None, **options):
        skus = skus or list(journal.rollout.courses)
        return Controller(self.plan, journal, self, skus).roll_back(**options)

    def having(self, stack):
        return {name for name, node in self.nodes.items() if node.stack == stack}

    def notify(self, event, sku, node, stack, message):
        self.notified.append((event, node or sku))

    def called(self, hook):
        return Counter(node for name, node in self.calls if name == hook)

    def note(self, text):
        self.notes.append(text)

    def status(self, text):
        pass

    def each(self, action, items):
        """Between any two steps the whole fleet may change pace."""
        self.weather = 1 + self.drift * self.random.integers(2)
        return [action(item) for item in items]

    def now(self):
        return self.clock

    def sleep(self, seconds):
        self.clock += timedelta(seconds=max(seconds, 0))

    def hook(self, name, sku, node, stack, message=""):
        self.on_action()
        self.calls.append((name, node))
        own = self.nodes[node]
        assert name != "apply" or node in self.out
        if name in own.fails:
            return f"the {name} hook failed"
        if name in ("apply", "rollback") and name not in own.ignores:
            own.stack, own.down = stack, own.reboot
        self.out = self.out - {node} if name == "release" else self.out | {node}
        self.most_out = max(self.most_out, len(self.out))
        self.on_action()
        return None

    def prove(self, sku, node, stack):
        return self.visit(node, stack, 0)

    glance = prove

    def read(self, sku, node, stack):
        assert node in self.out or "reserve" in self.nodes[node].fails
        self.on_action()
        self.nodes[node].visits += 1
        return self.visit(node, stack, self.plan.canary.runs)

    def read_together(self, sku, visits, stacks, controls, may_lack):
        return visits

    def visit(self, name, stack, runs):
        node = self.nodes[name]
        code = Code.NODE_SILENT if node.down else node.faults.get(node.stack)
        node.down = max(node.down - 1, 0)
        if code:
            return (Reading(Measurement(Target(node.sku, name), faults=(Fault(code, code),)), {}),)
        if self.pinned and node.stack != stack:
            fault = Fault(Code.PIN_MISMATCH, f"expected {stack}, but {node.stack} is loaded")
            loaded = self.reading(name, 0, 1, 1, 0).measurement
            return (Reading(replace(loaded, faults=(fault,)), {}),)
        factor = self.weather * node.slow * (node.goes_bad if node.visits > 1 else 1)
        return tuple(
            self.reading(name, number, factor, node.harm if node.stack == "new" else 1, runs)
            for number in range(len(node.cards))
        )

    def reading(self, name, number, factor, harm, runs):
        """The stack harms the first benchmark alone."""
        node = self.nodes[name]
        times = factor * self.random.choice(node.cards[number], (len(self.results), runs))
        times[0] *= harm
        levels = {
            result.benchmark.name: {"median": tuple(Level(time, None, 20, 2000) for time in row)}
            for result, row in zip(self.results, times.tolist(), strict=True)
        }
        target = Target(node.sku, name, f"gpu{number}")
        made = measurement(
            *self.results,
            target=target,
            stack=node.stack,
            loaded=LOADED[node.stack],
            devices=len(node.cards),
        )
        return Reading(made, levels)


class MemoryJournal:
    def __init__(self, begun):
        self.rollout, self._visits = Rollout(begun), {}
        self.record = self.rollout.add

    def keep(self, batch, phase, visits):
        self._visits[batch, phase] = visits
        self.record(Measured(batch, phase))

    def visits(self, batch, phase):
        return self._visits.get((batch, phase), {})
