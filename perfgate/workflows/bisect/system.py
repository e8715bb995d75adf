"""Stacks that only a node's hooks can load, one at a time, against runs that were stored."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from perfgate.model.findings import Fault
from perfgate.model.job import Job
from perfgate.model.rollout import Hooked
from perfgate.model.run import Run
from perfgate.node.probes.host import host_name
from perfgate.node.progress import Progress
from perfgate.store.bisects import BisectJournal
from perfgate.workflows.bench import RUN_ROUNDS
from perfgate.workflows.compare import compare_results
from perfgate.workflows.gate import GateResult
from perfgate.workflows.hooks import PASSING, pause_between_polls, run_hook
from perfgate.workflows.measure import measure, run_stack
from perfgate.workflows.scope import Scope

BASE_RUNS = 5  # fewer say too little of one metric's drift


class HookFailed(Exception):
    pass


def holds_node(journal_hooks: list[Hooked]) -> bool:
    """A node that was drained still waits for its rollback."""
    released = any((hook.hook, hook.state) == ("release", "done") for hook in journal_hooks)
    return bool(journal_hooks) and not released


class System:
    def __init__(self, scope: Scope, journal: BisectJournal, progress: Progress) -> None:
        self._scope = scope
        self._journal = journal
        self._progress = progress
        self._sku = scope.skus[0]
        self.node = scope.nodes.get(self._sku.name, [host_name()])[0]

    def _hook(self, name: str, stack: str) -> str | None:
        """An entry's `detail` is its stack."""
        started = Hooked(len(self._journal.trials), self.node, name, "started", stack)
        self._journal.record(started)
        # In a thread, so that Ctrl-C lets it end: half an install is worse than a whole one.
        with ThreadPoolExecutor(1) as pool:
            arguments = (self._scope.plan, name, self._sku.name, self.node, stack)
            failure = pool.submit(run_hook, *arguments).result()
        self._journal.record(replace(started, state="failed" if failure else "done"))
        return failure

    def reserve(self, stack: str) -> str | None:
        if any((hook.hook, hook.state) == ("reserve", "done") for hook in self._journal.hooks):
            return None
        return self._hook("reserve", stack)

    def _faults(self, stack: str) -> list[Fault]:
        job = Job("prove", self._sku.name, (stack,))
        devices = measure(self._scope, [job], Progress()).devices
        return [fault for (one,) in devices for fault in one.faults]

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
        wait = self._scope.plan.canary.reboot_wait
        deadline = time.monotonic() + wait
        while True:
            faults = self._faults(stack)
            if time.monotonic() >= deadline or not any(fault.code in PASSING for fault in faults):
                return faults
            self._progress.status(f"waiting for {self.node} to come up with {stack}")
            time.sleep(pause_between_polls(wait))

    def _run(self, scope: Scope, stack: str, rounds: int | None = None) -> Run:
        """Each run proves its pin again."""
        return run_stack(
            scope, stack, max(scope.plan.canary.rounds or RUN_ROUNDS, rounds or 0), self._progress
        )

    def compare(
        self, scope: Scope, base: str, stack: str, afresh: bool, rounds: int | None
    ) -> GateResult:
        """The good end is measured once, with all benchmarks."""
        key = len(self._journal.trials) if afresh else 0
        before = self._journal.runs(key)
        if len(before) < (wanted := max(BASE_RUNS, scope.plan.canary.runs)):
            self._load("apply", base)
        while len(before) < wanted:
            run = self._run(scope if afresh else self._scope, base)
            if run.faults:
                return GateResult(compare_results([run], run), run, run)
            self._journal.keep(key, len(before), run)
            before.append(run)
        self._load("apply", stack)
        after = self._run(scope, stack, rounds)
        comparison = compare_results(before, after, False, scope.plan.policy, scope.globs)
        return GateResult(comparison, before[-1], after)

    def hand_back(self, good_end: str) -> str | None:
        """With the SKU's baseline, or else the good end. Returns why it was drained instead."""
        known = self._sku.baseline in self._scope.plan.stacks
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
