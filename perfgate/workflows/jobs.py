"""Does a job on this machine."""

import math
from contextlib import closing

from perfgate.judge.checks import first_look_of
from perfgate.judge.device import Terms, judge_device
from perfgate.judge.readings import reading_of
from perfgate.model.findings import Outcome
from perfgate.model.job import Answer, Job
from perfgate.model.pairing import Pairing
from perfgate.model.run import Measurement, Target
from perfgate.model.units import count
from perfgate.node.benchmarks.selection import select
from perfgate.node.progress import Progress
from perfgate.node.survey import ready_stacks, stations
from perfgate.stats.looks import interim_looks
from perfgate.workflows.bench import RUN_ROUNDS, Bench, wanted_by
from perfgate.workflows.doctor import examine_here
from perfgate.workflows.scope import Scope


def perform(scope: Scope, job: Job, progress: Progress) -> Answer:
    if job.kind == "examine":
        wanted = [(next(iter(job.stacks), None), scope.plan.skus[job.sku])]
        return Answer(checks=tuple(examine_here(scope.plan, wanted, None, progress)))
    if job.kind != "read":
        return Answer(tuple(_measure(scope, job, progress)))
    runs: dict[Target, list[Measurement]] = {}
    for _ in range(job.runs):
        for (one,) in _measure(scope, job, progress):
            runs.setdefault(one.target, []).append(one)
        if any(own[-1].faults for own in runs.values()):
            break  # one fault decides, and each hang costs a timeout
    share = 1 / (job.shares * len(runs))
    return Answer(
        readings=tuple(reading_of(own, scope.plan.policy, share) for own in runs.values())
    )


def _measure(scope: Scope, job: Job, progress: Progress) -> list[tuple[Measurement, ...]]:
    """For each of the SKU's devices, a measurement under each stack."""
    plan, measured = scope.plan, []
    sku, timeout = plan.skus[job.sku], plan.policy.of(job.sku).timeout
    with_peers = any(one.workload == "copy" for one in select(plan, sku, scope.globs))
    with (
        ready_stacks([plan.stack(name) for name in job.stacks], progress) as ready,
        closing(stations(sku, ready, timeout, with_peers, progress)) as found,
    ):
        for station in found:
            bench = Bench(scope, sku, station, progress)
            if station.device and bench.benchmarks and job.kind != "find":
                names = " against ".join(reversed(job.stacks))
                if plan.earlier:
                    names = f"the working tree against {plan.earlier.name}, under {job.stacks[0]}"
                benchmarks = count(len(bench.benchmarks), "benchmark")
                progress.detail(f"{sku.name}: {names} on {station.device.name}, {benchmarks}")
                with closing(bench):
                    _work(bench, job, scope, progress)
            measured.append(tuple(bench.measurements()))
    return measured


def _work(bench: Bench, job: Job, scope: Scope, progress: Progress) -> None:
    if job.kind == "prove":
        bench.prove()
    elif job.idle_wait is None or bench.is_idle_within(job.idle_wait):
        bench.trial()
        if job.kind == "duel":
            share = 1 / (job.shares * bench.station.devices)
            terms = Terms(scope.plan.policy, True, True, ended=False, share=share, today=job.day)
            bench.measure(wanted_by(bench.checks), job.rounds or 0)
            _duel(bench, terms, job.keep_going, progress)
        elif job.kind == "calibrate":
            bench.measure(wanted_by(bench.checks), math.inf)
        else:
            bench.measure_alone(job.rounds or RUN_ROUNDS)


def _duel(bench: Bench, terms: Terms, keep_going: bool, progress: Progress) -> None:
    judged = judge_device(Pairing(*bench.measurements()), terms)
    if not judged.checks:
        return
    for look in interim_looks(first_look_of(judged.checks)):
        pairs = zip(judged.checks, judged.metrics, strict=True)
        undecided = [check for check, metric in pairs if metric.outcome is Outcome.INCONCLUSIVE]
        # A fault costs only its own benchmark, so it does not end the gate as a slowdown does.
        slower = any(m.measured_worse for m in judged.metrics)
        if bench.rounds:
            progress.detail(
                f"{bench.station.target.sku}: {len(judged.checks) - len(undecided)} of "
                f"{count(len(judged.checks), 'metric')} decided after {bench.rounds} rounds"
            )
        if (slower and not keep_going) or not bench.measure(wanted_by(undecided), look.rounds):
            return
        judged = judge_device(Pairing(*bench.measurements()), terms)
