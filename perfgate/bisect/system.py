"""Stacks that only a node's hooks can load, one at a time, against runs that were stored."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from perfgate.bisect.journal import BisectJournal
from perfgate.fleet.dispatch import dispatch, run_stack
from perfgate.fleet.events import Hooked
from perfgate.fleet.hooks import pause_between_polls, run_hook
from perfgate.fleet.jobs import ProveStack
from perfgate.gate.compare import compare_results
from perfgate.gate.gate import GateResult
from perfgate.measure.runner import RUN_ROUNDS
from perfgate.measure.selection import Selection
from perfgate.model.findings import Fault, Trait
from perfgate.model.run import Run
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress

BASE_RUNS = 5  # fewer say too little of one metric's drift


class HookFailed(Exception):
    pass


def holds_node(journal_hooks: list[Hooked]) -> bool:
    """A node that was drained still waits for its rollback."""
    released = any((hook.hook, hook.state) == ("release", "done") for hook in journal_hooks)
    return bool(journal_hooks) and not released


class System:
    def __init__(self, selection: Selection, journal: BisectJournal, progress: Progress) -> None:
        self._selection = selection
        self._journal = journal
        self._progress = progress
        self._sku = selection.skus[0]
        self.node = selection.nodes.get(self._sku.name, [host_name()])[0]

    def _hook(self, name: str, stack: str) -> str | None:
        """An entry's `detail` is its stack."""
        started = Hooked(len(self._journal.trials), self.node, name, "started", stack)
        self._journal.record(started)
        # In a thread, so that Ctrl-C lets it end: half an install is worse than a whole one.
        with ThreadPoolExecutor(1) as pool:
            arguments = (self._selection.plan, name, self._sku.name, self.node, stack)
            failure = pool.submit(run_hook, *arguments).result()
        self._journal.record(replace(started, state="failed" if failure else "done"))
        return failure

    def reserve(self, stack: str) -> str | None:
        if any((hook.hook, hook.state) == ("reserve", "done") for hook in self._journal.hooks):
            return None
        return self._hook("reserve", stack)

    def _faults(self, stack: str) -> list[Fault]:
        job = ProveStack(self._sku.name, stack)
        devices = dispatch(self._selection, [job], Progress()).results
        return [fault for one in devices for fault in one.faults]

    def _load(self, hook: str, stack: str) -> list[Fault]:
        """Returns what still is wrong once the node has had its time to come up."""
        last = [one for one in self._journal.hooks if one.hook in ("apply", "rollback")][-1:]
        state = last[0].state if last and last[0].detail == stack else None
        if any(one.hook == "drain" for one in self._journal.hooks[-2:]):
            state = "started"  # it did not work that time
        # A hook that reboots this very host never ends. What is loaded tells whether it worked.
        if state != "done" and (state != "started" or self._faults(stack)):
            self._progress.note(f"{self.node}: loading {stack}")
            if failure := self._hook(hook, stack):
                raise HookFailed(failure)
        wait = self._selection.plan.canary.reboot_wait
        deadline = time.monotonic() + wait
        while True:
            faults = self._faults(stack)
            if time.monotonic() >= deadline or not any(
                fault.code.has(Trait.TRANSIENT) for fault in faults
            ):
                return faults
            self._progress.status(f"waiting for {self.node} to come up with {stack}")
            time.sleep(pause_between_polls(wait))

    def _run(self, selection: Selection, stack: str, rounds: int | None = None) -> Run:
        """Each run proves its pin again."""
        return run_stack(
            selection,
            stack,
            max(selection.plan.canary.rounds or RUN_ROUNDS, rounds or 0),
            self._progress,
        )

    def compare(
        self, selection: Selection, base: str, stack: str, afresh: bool, rounds: int | None
    ) -> GateResult:
        """The good end is measured once, with all benchmarks."""
        key = len(self._journal.trials) if afresh else 0
        before = self._journal.runs(key)
        if len(before) < (wanted := max(BASE_RUNS, selection.plan.canary.runs)):
            self._load("apply", base)
        while len(before) < wanted:
            run = self._run(selection if afresh else self._selection, base)
            if run.faults:
                return GateResult(compare_results([run], run), run, run)
            self._journal.keep(key, len(before), run)
            before.append(run)
        self._load("apply", stack)
        after = self._run(selection, stack, rounds)
        comparison = compare_results(before, after, False, selection.plan.policy, selection.globs)
        return GateResult(comparison, before[-1], after)

    def hand_back(self, good_end: str) -> str | None:
        """With the SKU's baseline, or else the good end. Returns why it was drained instead."""
        known = self._sku.baseline in self._selection.plan.stacks
        stack = str(self._sku.baseline) if known else good_end
        try:
            problem = next((fault.message for fault in self._load("rollback", stack)), None)
        except HookFailed as error:
            problem = str(error)
        failure = self._hook("drain" if problem else "release", stack)
        if problem or failure:
            again = f"perfgate bisect --abort --out {self._journal.folder}"
            said = f"{self.node} is not back in service with {stack}: {problem or failure}"
            return f"{said}. Mend that, and run `{again}`"
        self._progress.note(f"{self.node} is back on {stack}, and released")
        return None
