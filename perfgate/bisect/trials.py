"""One comparison of a bisect: measured, marked and journalled."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from perfgate.bisect.bisection import Mark, Symptom, Trial
from perfgate.bisect.intermittent import amended, clean_rounds, has_fault, rounds_wanted
from perfgate.bisect.journal import BisectJournal
from perfgate.bisect.symptoms import mark_of, narrowed, sought_in, symptoms_of
from perfgate.bisect.system import HookFailed, System
from perfgate.gate.gate import GateResult, gate
from perfgate.gate.publish import publish
from perfgate.measure.benchmarks import select
from perfgate.measure.selection import Selection
from perfgate.model.errors import StackError
from perfgate.model.findings import Finding, Trait
from perfgate.model.plan import Stack
from perfgate.model.run import Run
from perfgate.progress import Progress
from perfgate.report.next_steps import Invocation
from perfgate.store.reports import PAIR


class Halted(Exception):
    def __init__(self, finding: Finding) -> None:
        super().__init__(f"{finding.code}: {finding.message}. {finding.remedy.rstrip('.')}")


class Trials:
    def __init__(
        self,
        selection: Selection,
        journal: BisectJournal,
        system: System | None,
        progress: Progress,
    ) -> None:
        self._selection = selection
        self._journal = journal
        self._system = system
        self._progress = progress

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

    def make(self, base: str, stack: Stack, purpose: Literal["step", "confirm", "mix"]) -> Trial:
        same = [t for t in amended(self._journal.trials) if (t.base, t.stack) == (base, stack.name)]
        effort = sum(trial.mark is Mark.UNSURE for trial in same)
        symptoms = self.symptoms if purpose == "confirm" else self.symptoms[:1]
        selection = self._selection_for(stack, symptoms, effort)
        rounds = rounds_wanted(self._journal.asked, self._journal.trials, stack.name)
        try:
            if self._system:
                result = self._system.compare(
                    selection, base, stack.name, purpose == "confirm", rounds
                )
            else:
                result = gate(
                    selection, base, stack.name, len(symptoms) > 1, self._progress, rounds
                )
        except (StackError, HookFailed) as error:
            why = error.problem if isinstance(error, StackError) else str(error)
            trial = Trial(base, stack.name, purpose, Mark.SKIPPED, why)
        else:
            trial = self._marked(Trial(base, stack.name, purpose, Mark.UNSURE), result)
        self._journal.record(trial)
        return next(t for t in reversed(amended(self._journal.trials)) if t.stack == stack.name)

    def _marked(self, trial: Trial, result: GateResult) -> Trial:
        verdict, sought = result.comparison.verdict, next(iter(self.symptoms), None)
        for finding in (f for f in verdict.findings if f.code.has(Trait.HALTS_BISECT)):
            raise Halted(finding)
        mark, reason = mark_of(result.comparison, sought)
        if mark is Mark.BAD and (trial.purpose == "confirm" or sought is None):
            runs = result.baseline, result.candidate
            publish(self._journal.folder / PAIR, result.comparison, Invocation(), *runs)
        measured = tuple(metric for metric in verdict.metrics if metric.rounds)
        shown = tuple(symptoms_of(verdict))
        fault = sought or next(iter(shown), None)
        if fault and fault.code and (mark is not Mark.BAD or has_fault(result.candidate, fault)):
            clean, in_base = (
                clean_rounds(result.candidate, fault),
                has_fault(result.baseline, fault),
            )
            trial = replace(trial, clean_rounds=clean, in_base=in_base)
        elif mark is Mark.GOOD and not fault:
            trial = replace(trial, clean_rounds=min((m.rounds for m in measured), default=0))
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
