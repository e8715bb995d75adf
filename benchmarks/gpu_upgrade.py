"""Simulates the upgrade of a node with 8 cards and 2 SKUs, and has the real judge decide it.

uv run python benchmarks/gpu_upgrade.py [--gates 200] [--cards 8] [--runs 5] [--boots 1] [NOISE ...]

The matrix is the one that `init` writes. Five runs are stored, and the candidate runs after a
reboot, under a new host name. As in a gate, it runs once, and up to five times while undecided.
Each benchmark of each SKU draws its own shift between boots, which is the hardest case for a pass.
"""

import argparse
import math
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import chain, cycle
from pathlib import Path

import numpy as np
from common import table

from perfgate.judge.checks import plan_checks
from perfgate.judge.device import Terms
from perfgate.judge.error_rates import EARLY_SHARE
from perfgate.judge.pairing import pair_up
from perfgate.judge.suite import judge_suite
from perfgate.matrix.hosts import Host
from perfgate.matrix.load import load_plan
from perfgate.matrix.starter import starter_matrix, starter_skus
from perfgate.measure.benchmarks import select
from perfgate.model.baseline import Baseline, Summary
from perfgate.model.fingerprint import Device, Fingerprint, StackRecord
from perfgate.model.levels import Level
from perfgate.model.metrics import kind_of, series_of
from perfgate.model.pair import Method
from perfgate.model.plan import Stack
from perfgate.model.reason import Why
from perfgate.model.run import Measurement, Result, Series, Target
from perfgate.node.benchmarks.catalog import EDITION

H100 = Device("NVIDIA H100 80GB HBM3", "gpu", "NVIDIA", "NVIDIA CUDA", "550", "1.2", 132)
STARTS = tuple(datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=n) for n in range(5))
# The key tells an overhead. These are standard deviations of a level.
BETWEEN_RUNS, BETWEEN_BOOTS = {False: 0.003, True: 0.02}, {False: 0.005, True: 0.03}
BETWEEN_CARDS, OF_TAIL, OF_GAUGE = 0.02, 3, 0.002
SAMPLES = 250  # A round has so many, of which five lie at the p99.
UNEQUAL = np.linspace(1, 1 + 1e-6, SAMPLES)  # Equal samples would be taken for a coarse timer's.
FEW_PROCESSES = (Why.STALL_COULD_HIDE, Why.SPIN_COULD_HIDE)
# Each row has its slowdown on the first card and on the others. `None` is the metric's tolerance.
PLANTED = {
    False: {
        "a kernel 10% slower on all cards: found": (0.1, 0.1),
        "a kernel 10% slower on one card: found": (0.1, 0),
        "card work worse by its tolerance on all cards: passes": (None, None),
        "card work worse by its tolerance on one card: passes": (None, 0),
    },
    True: {
        "an overhead twice as slow on all cards: found": (1, 1),
        "an overhead twice as slow on one card: found": (1, 0),
        "an overhead worse by its tolerance on all cards: passes": (None, None),
        "an overhead worse by its tolerance on one card: passes": (None, 0),
        "the same, with the other cards 10% slower: passes": (None, 0.1),
        "the same, with the other cards 20% slower: passes": (None, 0.2),
    },
}


@cache
def starter():
    """Returns the policy of the matrix that `init` writes, and each SKU's benchmarks."""
    stacks = Stack("installed"), Stack("cuda", backend="cuda")
    skus = starter_skus([(stack, [H100] * 8) for stack in stacks])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matrix.yaml")
        path.write_text(starter_matrix(skus, Host("node", "linux", "x86_64")))
        plan = load_plan(path)
    return plan.policy, {name: select(plan, sku, (), H100) for name, sku in plan.skus.items()}


def drawn(random, benchmark, noise, args):
    """Returns each metric's scaled levels by card, run and round. The last five runs are new.

    Half of the variance between runs is that of their rounds.
    """
    is_overhead, boots = benchmark.is_overhead, [n * args.boots // 5 for n in range(5)] + [5] * 5
    shape = args.cards, 10, max(2, math.ceil(14 / args.cards))
    shifts = random.normal(0, noise * BETWEEN_BOOTS[is_overhead], (args.cards, 6, 1))[:, boots]
    level = random.normal(-9, BETWEEN_CARDS, (args.cards, 1, 1))
    level = level + (shifts[:1] if is_overhead else shifts)
    found = {}
    for metric in benchmark.metrics:
        kind = kind_of(metric)
        spread = noise * BETWEEN_RUNS[is_overhead] * (OF_TAIL if kind.is_tail else 1)
        centre = level + kind.is_tail
        if kind.is_gauge:
            spread, centre = noise * OF_GAUGE, 0.02
        by_run = random.normal(0, spread / math.sqrt(2), (*shape[:2], 1))
        found[metric] = centre + by_run + random.normal(0, spread * math.sqrt(shape[2] / 2), shape)
    return found


def summary(benchmark, levels, card):
    stored = {}
    for metric, scaled in levels.items():
        runs, rounds = scaled[card, :5], scaled.shape[2]
        values = kind_of(metric).scale.to_levels(runs.mean(axis=1)).tolist()
        errors = (runs.std(axis=1, ddof=1) / math.sqrt(rounds)).tolist()
        stored[metric] = tuple(
            Level(*level, rounds, rounds * SAMPLES) for level in zip(values, errors, strict=True)
        )
    return Summary(benchmark.identity, stored, workload=benchmark.workload)


def result(benchmark, levels, card, runs):
    """Returns the samples of a candidate's first runs."""
    samples = {}
    for metric in sorted(levels, key=lambda metric: kind_of(metric).is_tail):
        kind = kind_of(metric)
        values = kind.scale.to_levels(levels[metric][card, 5 : 5 + runs].reshape(-1, 1))
        if kind.is_tail:
            samples[series_of(metric)][:, -5:] = values * UNEQUAL[-5:]
        else:
            calls = SAMPLES if kind.is_latency and benchmark.has_tail else 1
            samples[series_of(metric)] = values * UNEQUAL[:calls]
    numbers = np.arange(len(values))
    series = {
        name: Series(numbers, 0 * numbers, np.full(len(rows), rows.shape[1]), rows.ravel())
        for name, rows in samples.items()
    }
    return Result(benchmark, series)


def side(sku, node, card):
    device = replace(H100, uuid=f"{card + 1:x}" * 32)
    loaded = Fingerprint(device, "PCI 10de:2330", "6.8", {}, ())
    return Target(sku, node, f"0000:{card:02x}:00.0"), StackRecord("installed"), loaded


def plant(levels, checks, sizes):
    """Makes the candidate's runs slower: the first card's by one size, and the others' by one."""
    for check in checks:
        first, others = (math.log1p(check.tolerance if size is None else size) for size in sizes)
        levels[check.metric][0, 5:] += first
        levels[check.metric][1:, 5:] += others


def looks(args, suites, levels):
    """Yields a gate's verdict after 1, 3 and 5 runs. All but the last are at stricter rates."""
    boots = tuple(f"boot {n * args.boots // 5}" for n in range(5))
    cards = [(sku, card) for sku in suites for card in range(args.cards)]
    baselines = [
        Baseline(
            *side(sku, "before", card),
            STARTS,
            {b.name: summary(b, levels[sku, b.name], card) for b in suites[sku]},
            args.cards,
            edition=EDITION,
            boots=boots,
        )
        for sku, card in cards
    ]
    for runs in sorted({min(runs, args.runs) for runs in (1, 3, 5)}):
        candidates = [
            Measurement(
                *side(sku, "after", card),
                tuple(result(b, levels[sku, b.name], card, runs) for b in suites[sku]),
                devices=args.cards,
                runs=runs,
                edition=EDITION,
                boot="new",
            )
            for sku, card in cards
        ]
        policy, share = starter()[0], EARLY_SHARE if runs < args.runs else 1
        policy = replace(
            policy, false_alarm=policy.false_alarm * share, false_pass=policy.false_pass * share
        )
        pairs = pair_up(baselines, candidates, Method.UNPAIRED)
        yield runs, judge_suite(pairs, Terms(policy), {}).verdict


def outcome_of(metrics):
    """Returns what these metrics come to. Too few processes are a matter of the stricter rates."""
    found = {m.outcome for m in metrics if not (m.reason and m.reason.code in FEW_PROCESSES)}
    return next((o for o in ("regression", "broken", "inconclusive") if o in found), "pass")


def upgrade(args, noise, random):
    suites = starter()[1]
    return {(sku, b.name): drawn(random, b, noise, args) for sku in suites for b in suites[sku]}


def clean_gate(args, noise, seed):
    levels = upgrade(args, noise, np.random.default_rng([0, seed]))
    for runs, verdict in looks(args, starter()[1], levels):
        outcome = outcome_of(verdict.metrics) if runs < args.runs else verdict.outcome
        if outcome != "inconclusive":
            break
    return [
        ("a clean upgrade: passes", outcome == "pass"),
        ("a clean upgrade: fails", outcome in ("regression", "broken")),
        ("a clean upgrade: takes one run", runs == 1),
    ]


def planted_gate(args, noise, seed):
    """Plants a fault in each benchmark, and follows each metric to the first look that decides it.

    The candidate's metrics tell the judge nothing of each other, so each is a trial of its own.
    """
    random, (policy, suites) = np.random.default_rng([1, seed]), starter()
    levels, planted, decided = upgrade(args, noise, random), {}, {}
    rows = {of: cycle(random.permutation(list(named)).tolist()) for of, named in PLANTED.items()}
    timed = [(sku, b) for sku in suites for b in suites[sku] if not b.is_gauge]
    for sku, benchmark in timed:
        row = planted[sku, benchmark.name] = next(rows[benchmark.is_overhead])
        checks = plan_checks(Target(sku), [benchmark], policy, by_stored=True)
        plant(levels[sku, benchmark.name], checks, PLANTED[benchmark.is_overhead][row])
    for _, verdict in looks(args, suites, levels):
        by_metric = defaultdict(list)
        for metric in verdict.metrics:
            row = planted.get((metric.sku, metric.benchmark))
            if row and ("all cards" in row or metric.device == "0000:00:00.0"):
                by_metric[row, metric.sku, metric.benchmark, metric.metric].append(metric)
        for key, metrics in by_metric.items():
            if decided.get(key, "inconclusive") == "inconclusive":
                decided[key] = outcome_of(metrics)
    return [
        (row, outcome == "regression")
        if row.endswith("found")
        else (f"{row}, {'p99' if kind_of(metric).is_tail else 'other metrics'}", outcome == "pass")
        for (row, *_, metric), outcome in decided.items()
        if metric == "median" or row.endswith("passes")
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("noises", nargs="*", type=float, default=[1, 2])
    parser.add_argument("--gates", type=int, default=200, help="clean ones")
    parser.add_argument("--planted", type=int, default=200, help="gates with faults")
    parser.add_argument("--cards", type=int, default=8)
    parser.add_argument("--runs", type=int, default=5, help="the most that the budget allows")
    parser.add_argument("--boots", type=int, default=1, help="that the five stored runs span")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    columns = []
    with ProcessPoolExecutor(args.workers) as pool:
        for noise in args.noises:
            columns.append(by_row := defaultdict(list))
            for gate, gates in ((clean_gate, args.gates), (planted_gate, args.planted)):
                for row, happened in chain(*pool.map(partial(gate, args, noise), range(gates))):
                    by_row[row].append(happened)
    table(
        ["what", "trials", *(f"{noise:g} × the noise" for noise in args.noises)],
        (
            [row, len(trials), *(f"{np.mean(column[row]):.1%}" for column in columns)]
            for row, trials in sorted(columns[0].items())
        ),
    )
    benchmarks = next(iter(starter()[1].values()))
    overheads = [benchmark for benchmark in benchmarks if benchmark.is_overhead]
    for name, some in (("benchmarks", benchmarks), ("overheads", overheads)):
        print(f"{len(some)} {name} with {sum(len(b.metrics) for b in some)} metrics on each card")


if __name__ == "__main__":
    main()
