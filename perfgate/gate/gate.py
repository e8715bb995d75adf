"""The gate: measure both sides until the verdict is known or the budget ends."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from perfgate.fleet.dispatch import measure, new_run, split_of
from perfgate.fleet.job import Job
from perfgate.judge.checks import plan_checks
from perfgate.judge.device import Terms
from perfgate.judge.error_rates import rounds_to_show
from perfgate.judge.suite import Baselines, judge_suite
from perfgate.measure.benchmarks import select
from perfgate.measure.runner import RUN_ROUNDS
from perfgate.measure.selection import Selection, stack_name
from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError, Place
from perfgate.model.pairing import Comparison, Pairing
from perfgate.model.plan import STORED, Sku
from perfgate.model.run import Measurement, Run, Target
from perfgate.model.units import count, format_percent
from perfgate.progress import Progress
from perfgate.store.baselines import read_baselines

# No machine does better than these, so a budget that they rule out is hopeless anywhere.
FASTEST_START, FASTEST_BENCHMARK = 0.1, 0.02


@dataclass(frozen=True)
class GateResult:
    comparison: Comparison
    baseline: Run | None  # None where all baselines are stored
    candidate: Run


def gate(
    selection: Selection,
    baseline: str | None,
    candidate: str | None,
    keep_going: bool,
    progress: Progress,
    rounds: int | None = None,
) -> GateResult:
    """A duel runs at least so many `rounds`, if the budget allows."""
    plan, run, jobs = selection.plan, new_run(selection), []
    stored: dict[str | None, Baselines] = {}
    for sku in selection.skus:
        new = stack_name(sku, "candidate", candidate, "--candidate")
        old = new if plan.earlier else stack_name(sku, "baseline", baseline, "--baseline")
        job = Job("duel", sku.name, (old, new), rounds, keep_going=keep_going, day=run.day)
        if old == STORED:
            baselines = list(read_baselines(plan.baselines, sku.name).values())
            stored[sku.name] = Baselines(baselines)
            job = Job("run" if baselines else "find", sku.name, (new,), _rounds_of(baselines))
        jobs.append(job)
        refuse_if_it_cannot_fail(selection, sku, paired=old != STORED)
    done = measure(selection, jobs, progress)
    run = replace(run, left_out=done.left_out)
    terms = Terms(plan.policy, paired=True, sequential=True, today=run.day)
    pairings = [
        Pairing(before[0], after) if before else _with_stored(after, stored[after.target.sku])
        for *before, after in done.devices
    ]

    live = tuple(p.baseline for p in pairings if isinstance(p.baseline, Measurement))
    measured = tuple(pairing.candidate for pairing in pairings if pairing.candidate)
    run = replace(run, measurements=measured, duel=uuid.uuid4().hex if live else None)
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
    rounds = rounds_to_show(max(check.false_alarm for check in checks)) if paired else 2
    least = rounds * (FASTEST_START + FASTEST_BENCHMARK * len(benchmarks))
    if (budget := policy.of(sku.name).budget) < least:
        raise InputError(
            f"a budget of {budget:g} s could never fail SKU '{sku.name}': at "
            f"{format_percent(policy.false_alarm)} false alarms over "
            f"{count(len(checks), 'metric')}, a regression takes {rounds} rounds to show",
            f"Give it {math.ceil(least * 5)}s or more with --budget, or run less with -k.",
        )


def _with_stored(candidate: Measurement, stored: Baselines) -> Pairing:
    """What the baseline holds beyond the benchmarks that were asked for is not missing."""
    baseline = stored.best_for(candidate)
    if isinstance(baseline, Baseline):
        names = {result.benchmark.name for result in candidate.results}
        wanted = {name: summary for name, summary in baseline.benchmarks.items() if name in names}
        baseline = replace(baseline, benchmarks=wanted)
    return Pairing(baseline, candidate)


def _rounds_of(stored: Sequence[Baseline]) -> int:
    levels = (one for b in stored for s in b.benchmarks.values() for one in s.levels.values())
    return max(min((one[-1].rounds for one in levels), default=0), RUN_ROUNDS)
