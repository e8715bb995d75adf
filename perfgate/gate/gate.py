"""The gate measures a baseline and a candidate until the verdict is known or the budget ends."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from perfgate.fleet.audit import with_shortfalls
from perfgate.fleet.dispatch import dispatch, new_run, split_of
from perfgate.fleet.job import Job
from perfgate.gate.stored import StoredSku, pair_with_stored
from perfgate.judge.checks import first_look_of, plan_checks
from perfgate.judge.coverage import driver_changes
from perfgate.judge.device import Terms, judge_device
from perfgate.judge.error_rates import Split, rounds_to_show, stops
from perfgate.judge.suite import judge_suite
from perfgate.measure.benchmarks import select
from perfgate.measure.kept.copies import find_copy, kept_folder
from perfgate.measure.kept.keep import alone, under_copy, with_stack
from perfgate.measure.runner import on_each_device
from perfgate.measure.selection import Selection, stack_name
from perfgate.measure.session import FEWEST_ROUNDS, Session
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault, Outcome
from perfgate.model.pairing import Comparison, Pair, Pairing
from perfgate.model.plan import STORED, Sku
from perfgate.model.run import Measurement, Run, Target
from perfgate.model.units import count, format_percent
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress
from perfgate.store.baselines import read_baselines

# No machine does better than these seconds, so a budget that they rule out is hopeless anywhere.
FASTEST_START, FASTEST_BENCHMARK = 0.1, 0.02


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
            self._measure_until_decided(session, terms)

        measured = on_each_device(selection, self.sku, self.stacks, duel, progress)
        return [(baseline, candidate) for baseline, candidate in measured]

    def _measure_until_decided(self, session: Session, terms: Terms) -> None:
        """The gate's loop: judge what there is, then stop, or measure up to the next stop."""
        session.trial()
        if checks := plan_checks(session.target, session.benchmarks, terms.policy, terms.split):
            session.fewest_rounds = max(first_look_of(checks), FEWEST_ROUNDS)
        session.measure_duel(session.checks, until=self.least_rounds)
        judged = judge_device(Pairing(*session.measurements()), terms)
        if not judged.checks:
            return
        for stop in stops(first_look_of(judged.checks)):
            undecided = [
                check
                for check, metric in zip(judged.checks, judged.metrics, strict=True)
                if metric.outcome is Outcome.INCONCLUSIVE
            ]
            if session.rounds and len(undecided) < len(judged.checks):
                session.tell(
                    f"{len(judged.checks) - len(undecided)} of "
                    f"{count(len(judged.checks), 'metric')} decided after {session.rounds} rounds"
                )
            # A fault costs only its own benchmark, so it does not end the duel as a slowdown does.
            if any(metric.measured_worse for metric in judged.metrics) and not self.keep_going:
                return
            if not session.measure_duel(undecided, until=stop):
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
class KeptDuel(Duel):
    """A duel whose baseline is the node's kept copy of the driver that the baseline stack ran."""

    copies: tuple[str, ...]  # The node takes the first of these that it has.

    def perform(self, selection: Selection, progress: Progress) -> list[Pair]:
        plan, folder = selection.plan, kept_folder(selection.plan)
        copy = next(filter(None, (find_copy(folder, name) for name in self.copies)), None)
        if copy is None:
            fault = Fault(
                Code.DRIVER_NOT_KEPT, f"the kept driver {self.copies[0]} is not in {folder}"
            )
            here = Measurement(Target(self.sku, host_name()))
            return [(replace(here, faults=(fault,)), here)]
        key = f"kept {self.baseline}"
        candidate = alone(selection, self.sku, plan.stack(self.candidate))
        selection = with_stack(selection, key, under_copy(plan.stack(self.baseline), copy))
        selection = with_stack(selection, self.candidate, candidate)
        return Duel.perform(replace(self, baseline=key), selection, progress)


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
    *,
    expect_change: bool = False,
    use_kept: bool = True,
) -> GateResult:
    """Gives each SKU its job, and judges what comes back. A duel runs at least `rounds` rounds.

    Without `use_kept`, a stored baseline is compared by its numbers alone.
    """
    plan, run = selection.plan, new_run(selection)
    jobs: list[Duel] = []
    stored: dict[str, StoredSku] = {}
    for sku in selection.skus:
        new = stack_name(sku, "candidate", candidate, "--candidate")
        old = new if plan.earlier else stack_name(sku, "baseline", baseline, "--baseline")
        split = split_of(selection, sku.name)
        if old != STORED:
            jobs.append(Duel(sku.name, old, new, rounds or 0, keep_going, split, run.day))
        else:
            baselines = list(read_baselines(plan.baselines, sku.name).values())
            stored[sku.name] = own = StoredSku(sku.name, plan.stack(new).name, baselines)
            if use_kept and (kept := own.stack_of_copies(plan)):
                split = split.with_backstop()
                jobs.append(
                    KeptDuel(
                        sku.name, kept, new, rounds or 0, keep_going, split, run.day, own.copies
                    )
                )
        refuse_if_it_cannot_fail(selection, sku, paired=old != STORED)

    terms = Terms(plan.policy, paired=True, sequential=True, today=run.day)
    duels = dispatch(selection, jobs, progress)
    with_kept = [pair for pair in duels.results if pair[1].target.sku in stored]
    of_stored = pair_with_stored(selection, stored, with_kept, terms, progress)
    pairings = [Pairing(*pair) for pair in duels.results if pair[1].target.sku not in stored]
    pairings += of_stored.results

    live = tuple(p.baseline for p in pairings if isinstance(p.baseline, Measurement))
    measured = tuple(pairing.candidate for pairing in pairings if pairing.candidate)
    duel = uuid.uuid4().hex if live else None
    left_out = duels.left_out | of_stored.left_out
    run = replace(run, measurements=measured, left_out=left_out, duel=duel)
    changes = driver_changes(pairings if expect_change else of_stored.results, expect_change)
    comparison = judge_suite(pairings, terms, left_out, changes)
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
