"""A trial is one comparison of a bisect. Here it is measured, marked and journalled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from perfgate.bisect.bisection import Mark, Purpose, Symptom, Trial
from perfgate.bisect.intermittent import amended, clean_rounds, has_fault, rounds_wanted
from perfgate.bisect.journal import BisectJournal
from perfgate.bisect.symptoms import mark_of, narrowed, sought_in, symptoms_of
from perfgate.fleet.change import HookFailed
from perfgate.gate.gate import GateResult, gate
from perfgate.measure.benchmarks import select
from perfgate.measure.selection import Selection
from perfgate.model.errors import StackError
from perfgate.model.findings import Trait
from perfgate.model.plan import Stack
from perfgate.model.run import Run
from perfgate.progress import Progress


class Halted(Exception):
    """The node is in a trouble that says nothing about any stack, so the bisect cannot go on."""


@dataclass(frozen=True)
class TrialOrder:
    """What to measure for one trial."""

    selection: Selection  # Its benchmarks and its policy are narrowed to the symptoms.
    base: str
    stack: str
    confirms: bool
    keep_going: bool  # There are several symptoms, so the first to show does not end it.
    rounds: int | None  # So many are needed to give a rare fault its chance.


Measure = Callable[[TrialOrder], GateResult]


def duel(progress: Progress, order: TrialOrder) -> GateResult:
    """Measures two stacks that can run side by side."""
    return gate(order.selection, order.base, order.stack, order.keep_going, progress, order.rounds)


class Trials:
    """Makes a bisect's trials, and keeps each in the journal."""

    def __init__(self, selection: Selection, journal: BisectJournal, measure: Measure) -> None:
        self._selection = selection
        self._journal = journal
        self._measure = measure

    @property
    def symptoms(self) -> tuple[Symptom, ...]:
        return sought_in(self._journal.trials)

    def _selection_for(self, stack: Stack, symptoms: Sequence[Symptom], effort: int) -> Selection:
        selection, plan, sku = self._selection, self._selection.plan, self._selection.skus[0]
        own, globs = plan.policy.of(sku.name), selection.globs
        own = replace(own, budget=own.budget * 2**effort)
        if symptoms:
            own = narrowed(own, symptoms)
            named = tuple(dict.fromkeys(s.benchmark for s in symptoms if s.benchmark))
            globs = named or (select(plan, sku, globs)[0].name,)
        policy = replace(plan.policy, skus={sku.name: own})
        plan = replace(plan, policy=policy, stacks=plan.stacks | {stack.name: stack})
        return replace(selection, plan=plan, globs=globs)

    def make(self, base: str, stack: Stack, purpose: Purpose) -> Trial:
        """Compares the stack with the base. Each earlier undecided try doubles the budget."""
        same = [t for t in amended(self._journal.trials) if (t.base, t.stack) == (base, stack.name)]
        effort = sum(trial.mark is Mark.UNSURE for trial in same)
        symptoms = self.symptoms if purpose == "confirm" else self.symptoms[:1]
        order = TrialOrder(
            selection=self._selection_for(stack, symptoms, effort),
            base=base,
            stack=stack.name,
            confirms=purpose == "confirm",
            keep_going=len(symptoms) > 1,
            rounds=rounds_wanted(self._journal.asked, self._journal.trials, stack.name),
        )
        try:
            result = self._measure(order)
        except (StackError, HookFailed) as error:
            why = error.problem if isinstance(error, StackError) else str(error)
            trial = Trial(base, stack.name, purpose, Mark.SKIPPED, why)
        else:
            trial = self._marked(Trial(base, stack.name, purpose, Mark.UNSURE), result)
        self._journal.record(trial)
        return next(t for t in reversed(amended(self._journal.trials)) if t.stack == stack.name)

    def _marked(self, trial: Trial, result: GateResult) -> Trial:
        verdict, sought = result.comparison.verdict, next(iter(self.symptoms), None)
        for finding in verdict.findings:
            if finding.code.has(Trait.HALTS_BISECT):
                raise Halted(f"{finding.code}: {finding.message}. {finding.remedy.rstrip('.')}")
        mark, reason = mark_of(result.comparison, sought)
        if mark is Mark.BAD and (trial.purpose == "confirm" or sought is None):
            self._journal.keep_pair(result)
        measured = tuple(metric for metric in verdict.metrics if metric.rounds)
        shown = tuple(symptoms_of(verdict))
        fault = sought or next(iter(shown), None)
        if fault and fault.code and (mark is not Mark.BAD or has_fault(result.candidate, fault)):
            clean = clean_rounds(result.candidate, fault)
            in_base = has_fault(result.baseline, fault)
            trial = replace(trial, clean_rounds=clean, in_base=in_base)
        elif mark is Mark.GOOD and not fault:
            trial = replace(trial, clean_rounds=clean_rounds(result.candidate, None))
        return replace(
            trial,
            mark=mark,
            reason=reason,
            metrics=measured,
            symptoms=shown,
            packages=(_packages(result.baseline), _packages(result.candidate)),
        )


def _packages(run: Run | None) -> dict[str, str]:
    return next((one.stack.packages for one in (run.measurements if run else ()) if one.stack), {})
