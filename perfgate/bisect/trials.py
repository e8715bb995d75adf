"""A trial is one comparison of a bisect. Here it is measured, marked and journalled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from perfgate.bisect.bisection import Mark, Purpose, Symptom, Trial
from perfgate.bisect.intermittent import clean_rounds, has_fault, reconciled, rounds_wanted
from perfgate.bisect.journal import BisectJournal
from perfgate.bisect.symptoms import (
    base_fault,
    devices_in,
    mark_of,
    narrowed,
    sought_in,
    symptoms_of,
)
from perfgate.fleet.change import HookFailed
from perfgate.gate.gate import GateResult, gate
from perfgate.measure.selection import Selection
from perfgate.model.errors import StackError
from perfgate.model.findings import Trait
from perfgate.model.fingerprint import UnpackedFile
from perfgate.model.plan import Stack
from perfgate.model.run import Run
from perfgate.progress import Progress


class Halted(Exception):
    """The node is in trouble that says nothing about any stack, so the bisect cannot go on."""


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
    candidates = (order.stack,)
    return gate(order.selection, order.base, candidates, order.keep_going, progress, order.rounds)


class Trials:
    """Makes a bisect's trials, and keeps each in the journal."""

    def __init__(self, selection: Selection, journal: BisectJournal, measure: Measure) -> None:
        self._selection = selection
        self._journal = journal
        self._measure = measure

    @property
    def symptoms(self) -> tuple[Symptom, ...]:
        return sought_in(self._journal.trials)

    def make(self, base: str, stack: Stack, purpose: Purpose) -> Trial:
        """Compares the stack with the base. Each earlier undecided try doubles the budget."""
        earlier = self._journal.trials
        undecided_tries = sum(
            (trial.base, trial.stack, trial.mark) == (base, stack.name, Mark.UNSURE)
            for trial in reconciled(earlier)
        )
        symptoms = self.symptoms if purpose == "confirm" else self.symptoms[:1]
        order = TrialOrder(
            selection=self._selection_for(stack, symptoms, budget_factor=2**undecided_tries),
            base=base,
            stack=stack.name,
            confirms=purpose == "confirm",
            keep_going=len(symptoms) > 1,
            rounds=rounds_wanted(self._journal.asked, earlier, stack.name),
        )
        unmeasured = Trial(base, stack.name, purpose, Mark.SKIPPED)
        try:
            result = self._measure(order)
        except StackError as error:
            self._journal.record(replace(unmeasured, reason=error.problem))
        except HookFailed as error:
            self._journal.record(replace(unmeasured, reason=str(error)))
        else:
            self._journal.record(self._marked(unmeasured, result, symptoms))
        trials = reconciled(self._journal.trials)
        return next(trial for trial in reversed(trials) if trial.stack == stack.name)

    def _selection_for(
        self, stack: Stack, symptoms: Sequence[Symptom], budget_factor: int
    ) -> Selection:
        plan, sku, globs = self._selection.plan, self._selection.skus[0], self._selection.globs
        sku_policy = plan.policy.of(sku.name)
        sku_policy = replace(sku_policy, budget=sku_policy.budget * budget_factor)
        if symptoms:
            sku_policy = narrowed(sku_policy, symptoms)
            named = tuple(
                dict.fromkeys(symptom.benchmark for symptom in symptoms if symptom.benchmark)
            )
            # A symptom of the whole device shows on any benchmark, so one is enough.
            globs = named or (self._selection.benchmarks_of(sku.name)[0].name,)
        policy = replace(plan.policy, skus={sku.name: sku_policy})
        plan = replace(plan, policy=policy, stacks=plan.stacks | {stack.name: stack})
        return replace(self._selection, plan=plan, globs=globs)

    def _marked(self, trial: Trial, result: GateResult, symptoms: Sequence[Symptom]) -> Trial:
        verdict = result.comparison.verdict
        if halting := [
            finding for finding in verdict.findings if finding.code.has(Trait.HALTS_BISECT)
        ]:
            finding = halting[0]
            raise Halted(f"{finding.code}: {finding.message}. {finding.remedy.rstrip('.')}")
        mark, reason = mark_of(result.comparison, symptoms, devices_in(self._journal.trials))
        if mark is Mark.BAD and (trial.purpose == "confirm" or not symptoms):
            self._journal.keep_pair(result)
        trial = replace(
            trial,
            mark=mark,
            reason=reason,
            metrics=tuple(metric for metric in verdict.metrics if metric.rounds),
            symptoms=tuple(symptoms_of(verdict)),
            packages=(_packages(result.baseline), _packages(result.candidate)),
            files=(_files(result.baseline), _files(result.candidate)),
            own_drivers=_has_driver(result.baseline) and _has_driver(result.candidate),
            base_fault=base_fault(result.comparison),
        )
        return _with_clean_rounds(trial, result, next(iter(symptoms or trial.symptoms), None))


def _with_clean_rounds(trial: Trial, result: GateResult, sought: Symptom | None) -> Trial:
    """Adds what the trial says about how rare a fault is."""
    if sought is None:
        if trial.mark is Mark.GOOD:
            return replace(trial, clean_rounds=clean_rounds(result.candidate, None))
    elif sought.code and (trial.mark is not Mark.BAD or has_fault(result.candidate, sought)):
        clean = clean_rounds(result.candidate, sought)
        return replace(trial, clean_rounds=clean, in_base=has_fault(result.baseline, sought))
    return trial


def _has_driver(run: Run | None) -> bool:
    return run is not None and any(
        device.stack and device.stack.driver for device in run.measurements
    )


def _files(run: Run | None) -> tuple[UnpackedFile, ...]:
    stacks = [device.stack for device in run.measurements if device.stack] if run else []
    return next((stack.unpacking.contents for stack in stacks if stack.unpacking), ())


def _packages(run: Run | None) -> dict[str, str]:
    measurements = run.measurements if run else ()
    return next((device.stack.packages for device in measurements if device.stack), {})
