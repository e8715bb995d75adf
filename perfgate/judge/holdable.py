"""Works out how sharp a gate against stored baselines will be, after a reboot."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import scipy

from perfgate.judge.checks import Check, plan_checks
from perfgate.judge.error_rates import (
    UNDECIDED_SUITES,
    among_like_cards,
    boot_false_pass,
    undecided_rate,
)
from perfgate.judge.methods.margins import Pooled, Runs, margins, margins_of_mean, pool
from perfgate.judge.methods.unpaired import likeness, passes_together
from perfgate.model.baseline import Baseline, Summary
from perfgate.model.benchmark import Benchmark
from perfgate.model.pair import Split
from perfgate.model.policy import Policy
from perfgate.stats.means import t_quantile


class Holdable(NamedTuple):
    """What one card's stored runs can tell of a gated metric. Unknown drift tells nothing."""

    check: Check
    tolerance: float | None = None  # A clean run of the whole suite passes this, 19 times in 20.
    finds: float | None = None  # A change of this size fails as often.
    misses: float = 1.0  # It adds this chance that a clean run misses the policy's tolerance.

    @property
    def is_wider(self) -> bool:
        return self.tolerance is not None and self.tolerance > self.check.tolerance


class Reach(NamedTuple):
    """How sharply the bluntest median of one class of benchmarks is gated."""

    tolerance: float  # This is the policy's.
    holds: float
    finds: float


class Sharpness(NamedTuple):
    """What a SKU's stored numbers can decide. Where drift is unknown, only `boots` is known."""

    sku: str | None
    boots: int  # The runs span so many. With one, the shift between boots is assumed.
    passes: float | None  # A clean upgrade passes about so often, or more.
    card: Reach | None
    overheads: Reach | None
    bluntest: Holdable | None  # It needs the largest multiple of its tolerance, if any needs more.


def sharpness(baselines: Sequence[Baseline], policy: Policy) -> list[Sharpness]:
    """Returns, for each SKU, what one run of a candidate after a reboot could show."""
    holdable, found = holdable_tolerances(baselines, policy), []
    for sku in dict.fromkeys(baseline.target.sku for baseline in baselines):
        of_sku = [held for held in holdable if held.check.target.sku == sku]
        boots = min(len(set(b.boots)) or 1 for b in baselines if b.target.sku == sku)
        is_known = all(held.tolerance is not None for held in of_sku)
        passes = math.prod(1 - held.misses for held in of_sku) if is_known else None
        reaches = _reach(of_sku, False), _reach(of_sku, True)
        wider = [held for held in of_sku if held.is_wider]
        bluntest = min(wider, key=_share_allowed, default=None)
        found.append(Sharpness(sku, boots, passes, *reaches, bluntest))
    return found


def _share_allowed(held: Holdable) -> float:
    return held.check.tolerance / (held.tolerance or math.inf)


def _reach(holdable: Sequence[Holdable], of_overheads: bool) -> Reach | None:
    medians = [
        Reach(check.tolerance, holds, finds)
        for check, holds, finds, _ in holdable
        if check.kind.is_main and check.benchmark.is_overhead == of_overheads
        if holds is not None and finds is not None
    ]
    return max(
        medians, key=lambda reach: (reach.holds / reach.tolerance, reach.finds), default=None
    )


def holdable_tolerances(baselines: Sequence[Baseline], policy: Policy) -> list[Holdable]:
    """Returns what each gated metric of each of these cards can hold."""
    like_cards: dict[Hashable, list[Baseline]] = defaultdict(list)
    for baseline in baselines:
        like_cards[likeness(baseline)].append(baseline)
    skus, found = len({baseline.target.sku for baseline in baselines}), []
    for cards in like_cards.values():
        split = Split(skus, devices=len(cards))
        entries = [list(_unchanged(card, policy, split)) for card in cards]
        rare = undecided_rate(max(sum(map(len, entries)), 1))
        holdable = [
            _holdable(entry, pooled, rare)
            for of_card in zip(entries, pool(entries), strict=True)
            for entry, pooled in zip(*of_card, strict=True)
        ]
        # The metrics that are far within their tolerances leave their chances to the others.
        if sum(held.misses for held in holdable) <= UNDECIDED_SUITES:
            holdable = [
                held._replace(tolerance=held.check.tolerance) if held.is_wider else held
                for held in holdable
            ]
        found += holdable
    return found


def _benchmark(name: str, summary: Summary) -> Benchmark:
    """Rebuilds as much of a stored benchmark as its class and its tolerances depend on."""
    numbers = {key: int(text) for key, text in summary.identity.items() if text.isdecimal()}
    unset = {key: False for key, text in summary.identity.items() if text == "False"}
    made = Benchmark(name, summary.workload, tuple(summary.levels), numbers | unset)
    return replace(made, unit=summary.unit, magnitude=summary.magnitude)


def _unchanged(baseline: Baseline, policy: Policy, split: Split) -> Iterator[Runs]:
    """Yields each gated metric with a candidate of another boot that reads as the baseline does."""
    benchmarks = [_benchmark(name, summary) for name, summary in baseline.benchmarks.items()]
    drift = policy.of(baseline.target.sku).drift
    for check in plan_checks(baseline.target, benchmarks, policy, split, by_stored=True):
        if not check.limit:
            runs = baseline.benchmarks[check.benchmark.name].levels[check.metric]
            usual = sorted(runs, key=lambda run: run.error or 0.0)[len(runs) // 2]
            entry = Runs(check, runs, usual, stated=drift, boots=baseline.boots_of(runs))
            mean = check.unscaled(fmean(entry.history))
            yield replace(entry, candidate=replace(usual, value=mean))


def _holdable(entry: Runs, pooled: Pooled | None, rare: float) -> Holdable:
    """Returns the margin of a pass, plus as much as the run itself may drift at the `rare` rate."""
    check = entry.check
    if pooled is None and entry.stated is None:
        return Holdable(check)
    of_card, cards = margins(entry, pooled), 1
    to_pass, drift, rarely = (
        of_card.if_uneven,
        of_card.to_pass,
        margins(entry, pooled, rare).to_pass,
    )
    needed = to_pass + max(to_pass, rarely)
    if pooled and passes_together(entry, pooled):
        of_mean, cards = margins_of_mean(entry, pooled), pooled.cards
        among = margins(entry, pooled, among_like_cards(check.false_pass)).if_uneven
        to_pass, drift = of_mean.if_uneven, of_mean.to_pass
        rarely_all = margins_of_mean(entry, pooled, rare * cards).to_pass
        needed = max(to_pass + rarely_all, among + rarely)
    spread = drift / t_quantile(math.inf, boot_false_pass(check.false_pass))
    room = check.thresholds.pass_below - to_pass
    misses = float(scipy.special.ndtr(-room / spread)) if spread else 0.0
    fails_from = max(check.thresholds.fail_above + of_card.to_fail, room)
    holds, finds = (check.scale.to_change(s) for s in (needed, fails_from + of_card.to_pass))
    return Holdable(check, _rounded_up(holds), _rounded_up(finds), misses / cards)


def _rounded_up(value: float) -> float:
    """Rounds up to two digits, so that the value reads well in a file that people review."""
    if value <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / step) * step:.2g}")


def widened(baselines: Sequence[Baseline], policy: Policy) -> list[Baseline]:
    """Returns the baselines with each tolerance written down that they need beyond the policy's."""
    written: dict[Hashable, dict[str, float]] = defaultdict(dict)
    for held in holdable_tolerances(baselines, policy):
        if held.tolerance and held.is_wider:
            check = held.check
            written[check.target, check.benchmark.name][check.metric] = held.tolerance
    return [
        replace(
            baseline,
            benchmarks={
                name: replace(summary, tolerances=written[baseline.target, name])
                for name, summary in baseline.benchmarks.items()
            },
        )
        for baseline in baselines
    ]
