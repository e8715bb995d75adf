"""Judges results that were measured earlier, as the `compare` command does."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from perfgate.judge.coverage import driver_changes
from perfgate.judge.device import Terms
from perfgate.judge.gates import incomparable
from perfgate.judge.pairing import pair_up
from perfgate.judge.suite import judge_suite
from perfgate.judge.summaries import merge, summarise
from perfgate.model.baseline import Baseline
from perfgate.model.errors import InputError
from perfgate.model.pair import Comparison, Method, Reference, identities, serial_of
from perfgate.model.policy import Policy
from perfgate.model.run import Run
from perfgate.readers.globs import picked
from perfgate.readers.joining import joined

Results = Sequence[Run | Baseline]


def compare_results(
    baseline: Results,
    candidate: Run,
    paired: bool = False,
    policy: Policy | None = None,
    globs: Sequence[str] = (),
    drift: float | None = None,
    expect_change: bool = False,
) -> Comparison:
    """Returns the verdict.

    Without a policy, it uses the one that the candidate was measured under.
    """
    baseline, candidate = [picked(stored, globs) for stored in baseline], picked(candidate, globs)
    only = baseline[0] if len(baseline) == 1 and isinstance(baseline[0], Run) else None
    if paired and only is None:
        only = _paired_with(candidate, baseline)
    before: list[Reference] = list(only.measurements) if only else list(_gathered(baseline))
    after = list(candidate.measurements)
    _refuse_strangers(before, after)
    policy = policy or candidate.policy or Policy()
    policy = policy if drift is None else policy.with_each(drift=drift)
    today = candidate.day or datetime.now(UTC).date()  # A table has no date.
    pairs = pair_up(before, after, method := _method_of(only, candidate, paired))
    if expect_change and not all(side.fingerprint for side in (*before, *after)):
        problem = "--expect-change: these results do not say which driver they loaded"
        raise InputError(problem, "Leave it out, or give perfgate's own runs and baselines.")
    # What the candidate's gate expected holds against that gate's baseline, and no other run.
    is_stored = all(isinstance(result, Baseline) for result in baseline)
    is_of_gate = is_stored or method is Method.SEQUENTIAL
    is_expected = expect_change or (candidate.expects_change and is_of_gate)
    of_stored = [p for p in pairs if method.is_paired and p.candidate and p.candidate.backstop]
    changes = driver_changes(pairs if is_expected else of_stored, is_expected)
    return judge_suite(pairs, Terms(policy, today=today), candidate.left_out, changes)


def _method_of(baseline: Run | None, candidate: Run, paired: bool) -> Method:
    """Returns how the runs were measured, as their files or the user's `paired` state it."""
    is_one_gate = baseline and baseline.duel and baseline.duel == candidate.duel
    if not baseline or not (is_one_gate or paired):
        return Method.UNPAIRED
    # One side alone has a switchback's runs if the other failed before its first.
    if any(side.switchback for side in baseline.measurements + candidate.measurements):
        return Method.SWITCHBACK
    return Method.SEQUENTIAL if is_one_gate else Method.PAIRED


def _paired_with(candidate: Run, baseline: Results) -> Run:
    """Returns the baseline's files as one run, which must have as many rounds as the candidate."""
    runs = [run for run in baseline if isinstance(run, Run)]
    if len(runs) == len(baseline):
        whole = joined(runs, "the baseline")
        if _rounds(whole) == _rounds(candidate):
            return whole
    problem = "the baseline is not paired with the candidate: they differ in their rounds"
    raise InputError(problem, "Leave out --paired, or give each side as many files.")


def _rounds(run: Run) -> int:
    results = (result for measurement in run.measurements for result in measurement.results)
    return max((len(s.round_starts) for r in results for s in r.series.values()), default=0)


def _gathered(results: Results) -> list[Baseline]:
    """Returns one baseline for each device, with a level from each of the separate runs."""
    gathered: dict[object, Baseline] = {}
    for result in results:
        if isinstance(result, Run) and any(m.faults for m in result.measurements):
            raise InputError("one of the baseline's runs has a fault", "Leave that run out.")
        parts = (
            [result]
            if isinstance(result, Baseline)
            else [summarise(m, result.started) for m in result.measurements]
        )
        for part in parts:
            card = part.target.sku, serial_of(part) or part.target
            earlier = gathered.get(card)
            if earlier and (finding := next(incomparable(earlier, part), None)):
                raise InputError(
                    f"the baseline's runs differ: {finding.message}", "Keep runs of one kind."
                )
            if earlier and _is_copy(earlier, part):
                remedy = "Only separate runs measure drift: leave the copies out."
                raise InputError("the baseline holds the same run twice", remedy)
            gathered[card] = merge(earlier, part) if earlier else part
    return list(gathered.values())


def _is_copy(earlier: Baseline, part: Baseline) -> bool:
    """Whether the part is a copy. Runs with any noise in them never agree to the last digit."""
    return any(
        level.is_noisy and level in earlier.benchmarks[name].levels.get(metric, ())
        for name, summary in part.benchmarks.items()
        if name in earlier.benchmarks
        for metric, levels in summary.levels.items()
        for level in levels
    )


def _refuse_strangers(before: Sequence[Reference], after: Sequence[Reference]) -> None:
    ours = {name for side in before for name in identities(side)}
    theirs = {name for side in after for name in identities(side)}
    if ours and theirs and ours.isdisjoint(theirs):
        remedy = "Check that these are results of the same benchmarks."
        if setting := re.search(r"/([\w.-]+)=", min(ours)):
            remedy += f" If `{setting[1]}` only tells repeats apart, take it out of the files."
        raise InputError(
            f"the two sides have no benchmark in common: one has {', '.join(sorted(ours)[:3])}, "
            f"the other {', '.join(sorted(theirs)[:3])}",
            remedy,
        )
