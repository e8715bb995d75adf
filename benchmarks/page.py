"""How long the gate's page of a large fleet takes to write and to open, and how large it is.

    uv run python benchmarks/page.py [--nodes 1000] [--out DIR] [CASE ...]

One card's default suite is judged on made-up samples, and each card of the fleet gets those metrics
with a level and a change of its own. The page is open once Chromium has painted the map.
"""

import argparse
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import table
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parent.parent))
from perfgate.gate.report import GateReport
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.metrics import series_of
from perfgate.model.pair import Comparison
from perfgate.model.run import Result, Target
from perfgate.node.benchmarks.catalog import DEFAULT_SUITE, built_in
from tests.support import gates, runs
from tests.support.browser import follow

CARDS, TARGET_SECONDS = 8, 3
CASES = {"one": "one slow card", "all": "all cards slow, and a crash with a log on each node"}
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def one_card():
    suite = [b for b in built_in(runs.fingerprint().device) if b.name in DEFAULT_SUITE]

    def side(stack, seed):
        results = (
            Result(b, {series_of(m): runs.series(runs.times(seed + n)) for m in b.metrics})
            for n, b in enumerate(suite)
        )
        return runs.measurement(*results, stack=stack, loaded=runs.fingerprint(stack))

    return gates.gate((side("old", 0), side("new", 100)))


def varied(metric, target, random, factor):
    """Returns the metric of another card, which is slower by the factor."""
    if metric.change is None:
        return replace(metric, **vars(target))
    level, moved = random.normal(1, 0.02), factor * random.normal(1, 0.007)
    change, low, high = ((1 + end) * moved - 1 for end in metric.interval)
    return replace(
        metric,
        **vars(target),
        baseline=metric.baseline * level,
        candidate=metric.candidate * level * moved**metric.sign,
        change=change,
        low=low,
        high=high,
        outcome=Outcome.REGRESSION if factor > 1 else metric.outcome,
    )


def fleet(card, nodes, case):
    random, (pair,) = np.random.default_rng(0), card.pairs
    targets = [
        Target("h100", f"gpu-{node:04}", f"0000:{0x17 + 0x1C * n:02x}:00.0")
        for node in range(nodes)
        for n in range(CARDS)
    ]
    slow = set(targets) if case == "all" else {targets[len(targets) * 5 // 12]}
    metrics = [
        varied(m, target, random, 1.3 if m.benchmark == "kernel.matmul" and target in slow else 1)
        for target in targets
        for m in card.verdict.metrics
    ]
    metrics.sort(key=lambda metric: (metric.outcome.rank, -(metric.change or 0)))
    crashes = [
        Finding(
            Code.CRASH,
            "kernel.math died of SIGSEGV",
            Outcome.REGRESSION,
            **vars(target),
            benchmark="kernel.math",
            log="".join(f"{target.node}: frame {n} in libcuda.so.1\n" for n in range(40)),
            stack="new",
        )
        for target in targets[::CARDS]
        if case == "all"
    ]
    notes = [replace(note, **vars(target)) for target in targets for note in card.verdict.findings]
    verdict = replace(
        card.verdict,
        outcome=Outcome.REGRESSION,
        exit_code=1,
        metrics=tuple(metrics),
        findings=(*crashes, *notes),
        pairs=(replace(card.verdict.pairs[0], outcome=Outcome.REGRESSION, exit_code=1),),
    )
    pairs = (
        replace(
            pair,
            baseline=replace(pair.baseline, target=target),
            candidate=replace(pair.candidate, target=target),
        )
        for target in targets
    )
    return Comparison(verdict, tuple(pairs))


def in_chromium(path, node):
    """Returns the seconds to open the page, and then to filter it to the node."""
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        start = time.perf_counter()
        page.goto(path.resolve().as_uri(), timeout=0)
        page.evaluate(PAINTED)
        opened = time.perf_counter() - start
        assert page.locator(".map td.failed").first.is_visible()
        start = time.perf_counter()
        follow(page, f"node={node}")
        page.evaluate(PAINTED)
        filtered = time.perf_counter() - start
        assert page.locator(".map thead th").count() == CARDS
    return opened, filtered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=" or ".join(CASES))
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--out", type=Path, help="an existing folder in which to keep the pages")
    args, card, rows, slowest = parser.parse_args(), one_card(), [], 0
    with tempfile.TemporaryDirectory() as folder:
        for case in args.cases or CASES:
            comparison = fleet(card, args.nodes, case)
            path, start = Path(args.out or folder, f"{case}.html"), time.process_time()
            path.write_text(GateReport(comparison, gates.GATE).render_html(), encoding="utf-8")
            written, metrics = time.process_time() - start, comparison.verdict.metrics
            opened, filtered = in_chromium(path, metrics[0].node)
            slowest = max(slowest, opened)
            times = (f"{seconds:.1f} s" for seconds in (written, opened, filtered))
            size = f"{path.stat().st_size / 1e6:.1f} MB"
            rows.append([CASES[case], f"{len(metrics):,}", size, *times])
    table([f"{args.nodes:,} nodes", "metrics", "size", "to write", "to open", "to filter"], rows)
    if slowest >= TARGET_SECONDS:
        sys.exit(f"A page must open in under {TARGET_SECONDS} s.")


if __name__ == "__main__":
    main()
