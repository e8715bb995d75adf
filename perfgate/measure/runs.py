"""The runs of one stack by itself, and how many rounds each of them needs.

Against stored numbers the noise between runs decides, and more rounds do not lessen that. So a run
ends once its own error is small beside the tolerance and the drift. Like devices pool what they
know of that error, and all measure the same rounds, so that the host is as busy in every run.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from perfgate.judge.checks import Check, plan_checks
from perfgate.measure.pace import MOST_BLOCKS, timed_for
from perfgate.measure.round import Contender, Wanted
from perfgate.measure.runner import RUN_ROUNDS
from perfgate.measure.session import Session, wanted_by
from perfgate.model.metrics import kind_of, series_of
from perfgate.model.run import Measurement, Result, Series
from perfgate.stats.levels import level

_PROCESSES = 8  # A run has at least so many, over all of the node's like devices.
_ROUNDS_ON_HOST = 2  # Times on the host differ between processes, so they never rest on one.
_STRETCH = 1.5  # A noisy benchmark gets up to so many times its least rounds.
_FEW_DEVICES = 2
_RUN_SECONDS = 0.1  # A series gets this long in a run, or one stall of the host would move it.
_FEWEST_BURSTS = 5  # One round's error is known from so many.
_TAIL_WORTH = 5  # The samples of a p99 take as long as so many usual rounds.
_OF_TOLERANCE, _OF_DRIFT = 1 / 4, 1 / 2  # An error below this share of either hardly counts.


@dataclass(frozen=True)
class RunLength:
    """How many rounds a run has. A p99 that lacks samples always gets more."""

    rounds: int | None = None  # Without it, the run has as many as its noise calls for.
    least: int = 0
    is_judged: bool = False  # It must have the processes that a pass takes, and prove the limits.

    def least_rounds(self, devices: int, checks: Sequence[Check] = ()) -> int:
        """Returns the rounds that the benchmark with these checks gets, however quiet it is."""
        lacking = [check.too_few_processes(0) for check in checks if self.is_judged]
        processes = max([_PROCESSES, *(reason.needed for reason in lacking if reason)])
        on_host = any(c.benchmark.is_overhead or c.benchmark.is_own_code for c in checks)
        least = max(math.ceil(processes / devices), _ROUNDS_ON_HOST * on_host, self.least)
        return self.rounds or least

    def most_rounds(self, least: int) -> int:
        return self.rounds or max(min(math.ceil(_STRETCH * least), RUN_ROUNDS), least)

    def likely(self, devices: int) -> int:
        """Returns about how many rounds of the usual size a run is worth."""
        return max(self.most_rounds(self.least_rounds(max(devices, 1))), _TAIL_WORTH)


class Span(NamedTuple):
    """The rounds of a session that one run took, and the seconds of its budget."""

    rounds: range
    seconds: float


def take_runs(
    session: Session, runs: int, length: RunLength, has_failed: Callable[[Measurement], bool]
) -> Iterator[Span]:
    """Measures runs in a row, after the trial. A device that has failed ends those of all."""
    (stack,) = session.contenders
    checks = plan_checks(session.target, session.benchmarks, session.policy, by_stored=True)
    models = Counter(filter(None, session.share(session.measurements()[stack][0].model)))
    like = min(models.values()) if len(models) > 1 else session.device_count
    least = {
        name: length.least_rounds(like, [c for c in checks if c.benchmark.name == name])
        for name in _everything(session)
    }
    _fill_rounds(stack, checks, least)
    for number in range(1, runs + 1):
        if runs > 1:
            session.tell(f"run {number} of {runs}")
        first = session.begin_run(max(least.values(), default=1))
        wanted, until = _everything(session), first + min(least.values(), default=1)
        while any(session.share(bool(wanted))):  # One device has the whole node's benchmarks too.
            could_measure = session.measure({stack: wanted}, until)
            span = Span(range(first, session.rounds), stack.spent)
            run = part_of(session.measurements()[stack][0], span)
            needs = _needs(session, run, checks, length, least) if could_measure else {}
            wanted, until = _open(session.share(needs), checks), session.rounds + 1
        yield span
        if any(session.share(has_failed(run))):
            return


def _fill_rounds(stack: Contender, checks: Sequence[Check], least: Mapping[str, int]) -> None:
    """Sizes the rounds so that even the fewest give a p99 its samples, and a rate its bursts."""
    for name, pace in stack.tried.paces.items():
        of_benchmark = [check for check in checks if check.benchmark.name == name]
        if not of_benchmark:
            continue
        for timed in (timed_for(check) for check in of_benchmark if check.work):
            if seconds := pace.block_seconds.get(timed.series):
                blocks = min(math.ceil(_RUN_SECONDS / least[name] / seconds), MOST_BLOCKS)
                stack.blocks[timed] = max(blocks, _FEWEST_BURSTS)
        samples = max(check.least_samples for check in of_benchmark)
        stack.tried.paces[name] = pace.in_one_block(
            samples / least[name], _RUN_SECONDS / least[name]
        )


def _everything(session: Session) -> Wanted:
    return {
        benchmark.name: {"latency", *(series_of(m) for m in benchmark.metrics if kind_of(m).work)}
        for benchmark in session.benchmarks
    }


def _needs(
    session: Session,
    run: Measurement,
    checks: Sequence[Check],
    length: RunLength,
    least: Mapping[str, int],
) -> dict[tuple[str, str], float]:
    """Returns, by benchmark and metric, the run's variance over the one that is aimed at."""
    series = {(r.benchmark.name, name): s for r in run.results for name, s in r.series.items()}
    drift, needs = session.policy.of(session.target.sku).drift or 0.0, {}
    for check in checks:
        if not (samples := series.get(check.key)):
            continue
        rounds, name = len(samples.round_starts), (check.benchmark.name, check.metric)
        fewest = least[check.benchmark.name]
        # On many devices, a tail's samples and work that is timed in turns cost as much as a run.
        is_dear = check.is_tail or not check.benchmark.stays_on_device
        may_stretch = not check.limit and not (is_dear and session.device_count > _FEW_DEVICES)
        proves_limit = check.limit and length.is_judged and rounds < RUN_ROUNDS
        if rounds < fewest or proves_limit or len(samples.values) < check.least_samples:
            needs[name] = math.inf
        elif may_stretch and rounds < length.most_rounds(fewest):
            aim = max(
                _OF_TOLERANCE * check.thresholds.pass_below,
                _OF_DRIFT * check.scale.of_spread(drift),
            )
            error = level(samples, check.metric).error or 0.0
            needs[name] = (error / aim) ** 2 if aim > 0 else 0.0
    return needs


def _open(needs: Sequence[dict[tuple[str, str], float]], checks: Sequence[Check]) -> Wanted:
    """Returns what takes another round, by the mean need of the devices."""

    def is_open(check: Check) -> bool:
        name = check.benchmark.name, check.metric
        return fmean([of_device[name] for of_device in needs if name in of_device] or [0]) > 1

    return wanted_by([check for check in checks if is_open(check)])


def part_of(whole: Measurement, span: Span) -> Measurement:
    """Returns one run out of a session's measurement. Its rounds count from zero."""
    first, end = span.rounds.start, span.rounds.stop

    def within(every: dict[str, Series]) -> dict[str, Series]:
        parts = {n: s.keep((s.rounds >= first) & (s.rounds < end)) for n, s in every.items()}
        return {
            name: Series(part.rounds - first, part.blocks, part.counts, part.values)
            for name, part in parts.items()
            if len(part.rounds)
        }

    def of_run(result: Result) -> Result:
        return replace(result, series=within(result.series), telemetry=within(result.telemetry))

    return replace(whole, results=tuple(map(of_run, whole.results)), seconds=round(span.seconds, 3))
