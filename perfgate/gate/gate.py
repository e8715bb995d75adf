"""The gate measures a baseline and a candidate until the verdict is known or the budget ends."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from perfgate.fleet.audit import expected_of, with_shortfalls
from perfgate.fleet.dispatch import dispatch, new_run, split_of
from perfgate.fleet.job import Job
from perfgate.fleet.jobs import FindDevices, RunStack
from perfgate.judge.checks import first_look_of, plan_checks
from perfgate.judge.device import Terms, judge_device
from perfgate.judge.error_rates import Split, interim_looks, rounds_to_show
from perfgate.judge.expected import asked_of
from perfgate.judge.pairing import Baselines
from perfgate.judge.suite import judge_suite
from perfgate.measure.benchmarks import select
from perfgate.measure.runner import RUN_ROUNDS, on_each_device
from perfgate.measure.selection import Selection, stack_name
from perfgate.measure.session import Session, wanted_by
from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Fault, Outcome
from perfgate.model.pairing import Comparison, Pairing
from perfgate.model.plan import STORED, Sku
from perfgate.model.run import Measurement, Run, Target
from perfgate.model.units import count, format_percent
from perfgate.progress import Progress
from perfgate.store.baselines import read_baselines

# No machine does better than these seconds, so a budget that they rule out is hopeless anywhere.
FASTEST_START, FASTEST_BENCHMARK = 0.1, 0.02

Pair = tuple[Measurement, Measurement]  # These are a device's baseline and its candidate.


@dataclass(frozen=True)
class Duel(Job[Pair]):
    """A job that measures two stacks in turns on each device, until it knows the verdict."""

    result_type = Pair

    baseline: str
    candidate: str
    least_rounds: int  # It measures these before it first judges, if the budget allows.
    keep_going: bool  # It decides the other metrics even after one has regressed.
    split: Split
    day: date | None  # Waivers expire by the controller's calendar.

    @property
    def stacks(self) -> tuple[str, ...]:
        return (self.baseline, self.candidate)

    def perform(self, selection: Selection, progress: Progress) -> list[Pair]:
        def duel(session: Session) -> None:
            split = self.split.of_devices(session.device_count)
            policy = selection.plan.policy
            terms = Terms(
                policy, paired=True, sequential=True, ended=False, split=split, today=self.day
            )
            self._measure_until_decided(session, terms, progress)

        measured = on_each_device(selection, self.sku, self.stacks, duel, progress)
        return [(baseline, candidate) for baseline, candidate in measured]

    def _measure_until_decided(self, session: Session, terms: Terms, progress: Progress) -> None:
        """The gate's loop: judge what there is, then stop, or measure up to the next look."""
        session.trial()
        session.measure(wanted_by(session.checks), until=self.least_rounds)
        judged = judge_device(Pairing(*session.measurements()), terms)
        if not judged.checks:
            return
        for look in interim_looks(first_look_of(judged.checks)):
            undecided = [
                check
                for check, metric in zip(judged.checks, judged.metrics, strict=True)
                if metric.outcome is Outcome.INCONCLUSIVE
            ]
            if session.rounds:
                progress.detail(
                    f"{self.sku}: {len(judged.checks) - len(undecided)} of "
                    f"{count(len(judged.checks), 'metric')} decided after {session.rounds} rounds"
                )
            # A fault costs only its own benchmark, so it does not end the duel as a slowdown does.
            if any(metric.measured_worse for metric in judged.metrics) and not self.keep_going:
                return
            if not session.measure(wanted_by(undecided), until=look.rounds):
                return  # Nothing is left to decide, or the budget is spent.
            judged = judge_device(Pairing(*session.measurements()), terms)

    def failed(self, fault: Fault) -> Pair:
        return Measurement(), Measurement(faults=(fault,))

    def audited(self, selection: Selection, results: Sequence[Pair]) -> list[Pair]:
        if any(not fault.benchmark for pair in results for side in pair for fault in side.faults):
            return list(results)  # A side that failed as a whole kept the other from running.
        baselines = [baseline for baseline, _ in results]
        if not selection.plan.earlier:  # Another revision has benchmarks of its own.
            baselines = with_shortfalls(selection, self.baseline, baselines)
        candidates = with_shortfalls(selection, self.candidate, [pair[1] for pair in results])
        return list(zip(baselines, candidates, strict=True))


@dataclass(frozen=True)
class GateResult:
    """A gate's verdict, and the runs that it measured."""

    comparison: Comparison
    baseline: Run | None  # There is none where all baselines are stored.
    candidate: Run


def gate(
    selection: Selection,
    baseline: str | None,
    candidate: str | None,
    keep_going: bool,
    progress: Progress,
    rounds: int | None = None,
) -> GateResult:
    """Gives each SKU its job, and judges what comes back. A duel runs at least `rounds` rounds."""
    plan, run = selection.plan, new_run(selection)
    jobs: list[Job[Pair | Measurement]] = []
    stored: dict[str | None, Baselines] = {}
    for sku in selection.skus:
        new = stack_name(sku, "candidate", candidate, "--candidate")
        old = new if plan.earlier else stack_name(sku, "baseline", baseline, "--baseline")
        if old == STORED:
            baselines = list(read_baselines(plan.baselines, sku.name).values())
            stored[sku.name] = Baselines(baselines)
            jobs.append(_job_against_stored(sku.name, new, baselines))
        else:
            split = split_of(selection, sku.name)
            jobs.append(Duel(sku.name, old, new, rounds or 0, keep_going, split, run.day))
        refuse_if_it_cannot_fail(selection, sku, paired=old != STORED)

    done = dispatch(selection, jobs, progress)

    pairings = [
        _with_stored(selection, result, stored[result.target.sku])
        if isinstance(result, Measurement)
        else Pairing(*result)
        for result in done.results
    ]
    live = tuple(p.baseline for p in pairings if isinstance(p.baseline, Measurement))
    measured = tuple(pairing.candidate for pairing in pairings if pairing.candidate)
    duel = uuid.uuid4().hex if live else None
    run = replace(run, measurements=measured, left_out=done.left_out, duel=duel)
    terms = Terms(plan.policy, paired=True, sequential=True, today=run.day)
    comparison = judge_suite(pairings, terms, run.left_out)
    return GateResult(comparison, replace(run, measurements=live) if live else None, run)


def refuse_if_it_cannot_fail(selection: Selection, sku: Sku, paired: bool) -> None:
    policy = selection.plan.policy
    benchmarks = select(selection.plan, sku, selection.globs)
    checks = plan_checks(Target(sku.name), benchmarks, policy, split_of(selection, sku.name))
    if not checks:
        problem = f"the policy gates no metric of SKU '{sku.name}', so it could never fail"
        raise InputError(problem, "Check `metrics` under `policy.benchmarks`.", sku.place)
    for check in checks:
        if check.limit and check.work and not check.work[0]:
            raise InputError(
                f"{check.benchmark.name} has a limit on {check.limit.on}, and states no such work",
                "Narrow the limit's glob, or give a kernel of your own its `bytes` or `flops`.",
                Place(str(selection.plan.path)),
            )
    rounds = rounds_to_show(max(check.alpha for check in checks)) if paired else 2
    least = rounds * (FASTEST_START + FASTEST_BENCHMARK * len(benchmarks))
    if (budget := policy.of(sku.name).budget) < least:
        raise InputError(
            f"a budget of {budget:g} s could never fail SKU '{sku.name}': at "
            f"{format_percent(policy.false_alarm)} false alarms over "
            f"{count(len(checks), 'metric')}, a regression takes {rounds} rounds to show",
            f"Give it {math.ceil(least * 5)}s or more with --budget, or run less with -k.",
        )


def _with_stored(selection: Selection, candidate: Measurement, stored: Baselines) -> Pairing:
    baseline = stored.best_for(candidate)
    if isinstance(baseline, Baseline):
        asked = expected_of(selection, candidate.target)
        baseline = asked_of(baseline, candidate, asked, selection.globs)
    return Pairing(baseline, candidate)


def _job_against_stored(sku: str, stack: str, stored: Sequence[Baseline]) -> Job[Measurement]:
    """The candidate runs as many rounds as the stored runs did. Without any, it need not run."""
    if not stored:
        return FindDevices(sku, stack)
    rounds = [
        levels[-1].rounds
        for baseline in stored
        for summary in baseline.benchmarks.values()
        for levels in summary.levels.values()
    ]
    return RunStack(sku, stack, max(min(rounds, default=0), RUN_ROUNDS))
