"""Compares stacks that only the hooks can load, and so cannot run side by side."""

from perfgate.bisect.journal import BisectJournal
from perfgate.bisect.trials import Halted, TrialOrder
from perfgate.fleet.change import HeldNode
from perfgate.fleet.dispatch import run_stack
from perfgate.gate.compare import compare_results
from perfgate.gate.gate import GateResult
from perfgate.measure.runner import RUN_ROUNDS
from perfgate.measure.selection import Selection
from perfgate.model.run import Run
from perfgate.progress import Progress

BASE_RUNS = 5  # Fewer runs say too little of one metric's drift.


class SystemStacks:
    """Loads one stack after the other on the held node, and compares it with stored runs."""

    def __init__(
        self, node: HeldNode, selection: Selection, journal: BisectJournal, progress: Progress
    ) -> None:
        self._node = node
        self._selection = selection
        self._journal = journal
        self._progress = progress

    def compare(self, order: TrialOrder) -> GateResult:
        """The good end is measured once, on all benchmarks. The final pair is measured afresh."""
        if failure := self._node.reserve():
            raise Halted(failure)
        selection = order.selection
        key = len(self._journal.trials) if order.confirms else 0
        before = self._journal.runs(key)
        wanted = max(BASE_RUNS, selection.plan.canary.runs)
        if len(before) < wanted:
            self._node.load(order.base)
        while len(before) < wanted:
            run = self._run(selection if order.confirms else self._selection, order.base)
            if run.faults:
                return GateResult(compare_results([run], run), run, run)
            self._journal.keep(key, len(before), run)
            before.append(run)
        self._node.load(order.stack)
        after = self._run(selection, order.stack, order.rounds)
        comparison = compare_results(
            before, after, policy=selection.plan.policy, globs=selection.globs
        )
        return GateResult(comparison, before[-1], after)

    def _run(self, selection: Selection, stack: str, rounds: int | None = None) -> Run:
        """Each run proves its stack again, so one that did not load shows as the run's fault."""
        usual = selection.plan.canary.rounds or RUN_ROUNDS
        return run_stack(selection, stack, max(usual, rounds or 0), self._progress)
