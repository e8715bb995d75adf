"""One comparison of a bisect: measured, marked and journalled."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from perfgate.judge.intermittent import amended, clean_rounds, has_fault, rounds_wanted
from perfgate.judge.symptoms import mark_of, narrowed, sought_in, symptoms_of
from perfgate.model.bisect import Mark, Symptom, Trial
from perfgate.model.errors import StackError
from perfgate.model.findings import Code, Finding
from perfgate.model.plan import Stack
from perfgate.model.run import Run
from perfgate.node.benchmarks.selection import select
from perfgate.node.progress import Progress
from perfgate.report.next_steps import Invocation
from perfgate.store.bisects import BisectJournal
from perfgate.store.reports import PAIR
from perfgate.workflows.bisect.system import HookFailed, System
from perfgate.workflows.gate import GateResult, gate
from perfgate.workflows.publish import publish
from perfgate.workflows.scope import Scope

# These say nothing about a stack, and would make the search skip every one.
_OF_THE_NODE = (
    *(Code.NODE_SILENT, Code.VERSION_MISMATCH, Code.DEVICE_BUSY, Code.DEVICE_IN_USE),
    *(Code.MEMORY_SHORT, Code.WORKER_UNKILLABLE, Code.NOTHING_RAN),
)


class Halted(Exception):
    def __init__(self, finding: Finding) -> None:
        super().__init__(f"{finding.code}: {finding.message}. {finding.remedy.rstrip('.')}")


class Trials:
    def __init__(
        self, scope: Scope, journal: BisectJournal, system: System | None, progress: Progress
    ) -> None:
        self._scope = scope
        self._journal = journal
        self._system = system
        self._progress = progress

    @property
    def symptoms(self) -> tuple[Symptom, ...]:
        return sought_in(self._journal.trials)

    def _scope_for(self, stack: Stack, symptoms: Sequence[Symptom], effort: int) -> Scope:
        scope, plan, sku = self._scope, self._scope.plan, self._scope.skus[0]
        own, globs = plan.policy.of(sku.name), scope.globs
        own = replace(own, budget=own.budget * 2**effort)
        if symptoms:
            own = narrowed(own, symptoms)
            named = tuple(dict.fromkeys(s.benchmark for s in symptoms if s.benchmark))
            globs = named or (select(plan, sku, globs)[0].name,)
        policy = replace(plan.policy, skus={sku.name: own})
        plan = replace(plan, policy=policy, stacks=plan.stacks | {stack.name: stack})
        return replace(scope, plan=plan, globs=globs)

    def make(self, base: str, stack: Stack, purpose: Literal["step", "confirm", "mix"]) -> Trial:
        same = [t for t in amended(self._journal.trials) if (t.base, t.stack) == (base, stack.name)]
        effort = sum(trial.mark is Mark.UNSURE for trial in same)
        symptoms = self.symptoms if purpose == "confirm" else self.symptoms[:1]
        scope = self._scope_for(stack, symptoms, effort)
        rounds = rounds_wanted(self._journal.asked, self._journal.trials, stack.name)
        try:
            if self._system:
                result = self._system.compare(scope, base, stack.name, purpose == "confirm", rounds)
            else:
                result = gate(scope, base, stack.name, len(symptoms) > 1, self._progress, rounds)
        except (StackError, HookFailed) as error:
            why = error.problem if isinstance(error, StackError) else str(error)
            trial = Trial(base, stack.name, purpose, Mark.SKIPPED, why)
        else:
            trial = self._marked(Trial(base, stack.name, purpose, Mark.UNSURE), result)
        self._journal.record(trial)
        return next(t for t in reversed(amended(self._journal.trials)) if t.stack == stack.name)

    def _marked(self, trial: Trial, result: GateResult) -> Trial:
        verdict, sought = result.comparison.verdict, next(iter(self.symptoms), None)
        for finding in (f for f in verdict.findings if f.code in _OF_THE_NODE):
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
