"""Does a job on this machine."""

import math
from contextlib import closing

from perfgate.doctor.doctor import examine_here
from perfgate.fleet.job import Answer, Job
from perfgate.judge.checks import first_look_of
from perfgate.judge.device import Terms, judge_device
from perfgate.judge.error_rates import interim_looks
from perfgate.judge.readings import reading_of
from perfgate.measure.benchmarks import select
from perfgate.measure.runner import RUN_ROUNDS, Bench, wanted_by
from perfgate.measure.selection import Selection
from perfgate.measure.survey import ready_stacks, stations
from perfgate.model.findings import Outcome
from perfgate.model.pairing import Pairing
from perfgate.model.run import Measurement, Target
from perfgate.model.units import count
from perfgate.progress import Progress


def perform(selection: Selection, job: Job, progress: Progress) -> Answer:
    if job.kind == "examine":
        wanted = [(next(iter(job.stacks), None), selection.plan.skus[job.sku])]
        return Answer(checks=tuple(examine_here(selection.plan, wanted, None, progress)))
    if job.kind != "read":
        return Answer(tuple(_measure(selection, job, progress)))
    runs: dict[Target, list[Measurement]] = {}
    for _ in range(job.runs):
        for (one,) in _measure(selection, job, progress):
            runs.setdefault(one.target, []).append(one)
        if any(own[-1].faults for own in runs.values()):
            break  # one fault decides, and each hang costs a timeout
    split = job.split.of_devices(len(runs))
    return Answer(
        readings=tuple(reading_of(own, selection.plan.policy, split) for own in runs.values())
    )


def _measure(selection: Selection, job: Job, progress: Progress) -> list[tuple[Measurement, ...]]:
    """For each of the SKU's devices, a measurement under each stack."""
    plan, measured = selection.plan, []
    sku, timeout = plan.skus[job.sku], plan.policy.of(job.sku).timeout
    with_peers = any(one.workload == "copy" for one in select(plan, sku, selection.globs))
    with (
        ready_stacks([plan.stack(name) for name in job.stacks], progress) as ready,
        closing(stations(sku, ready, timeout, with_peers, progress)) as found,
    ):
        for station in found:
            bench = Bench(selection, sku, station, progress)
            if station.device and bench.benchmarks and job.kind != "find":
                names = " against ".join(reversed(job.stacks))
                if plan.earlier:
                    names = f"the working tree against {plan.earlier.name}, under {job.stacks[0]}"
                benchmarks = count(len(bench.benchmarks), "benchmark")
                progress.detail(f"{sku.name}: {names} on {station.device.name}, {benchmarks}")
                with closing(bench):
                    _work(bench, job, selection, progress)
            measured.append(tuple(bench.measurements()))
    return measured


def _work(bench: Bench, job: Job, selection: Selection, progress: Progress) -> None:
    if job.kind == "prove":
        bench.prove()
    elif job.idle_wait is None or bench.is_idle_within(job.idle_wait):
        bench.trial()
        if job.kind == "duel":
            split = job.split.of_devices(bench.station.devices)
            terms = Terms(
                selection.plan.policy, True, True, ended=False, split=split, today=job.day
            )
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
