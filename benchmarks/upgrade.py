"""Default gates on a node whose one installed driver is replaced. It wants the machine to itself.

uv run python benchmarks/upgrade.py [--unchanged 20] [--replaced 20] [--kernel 20]

A new OS kernel is made up by changing its name in the stored baseline, and one that slows both
sides by making the stored numbers faster. Each such gate is judged three ways, on the same samples.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from common import STACKS, perfgate, table
from live import PLANTS, culprits, row

from perfgate.gate.gate import gate
from perfgate.judge.device import Terms
from perfgate.judge.holdable import widened
from perfgate.judge.suite import judge_suite
from perfgate.measure.selection import read_plan, selection_of
from perfgate.measure.stacks import cache
from perfgate.model.metrics import kind_of
from perfgate.progress import Progress
from perfgate.report.json import render_json
from perfgate.store.baselines import read_baselines, write_baselines

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.installed import install_driver


def default_gate(folder):
    output, seconds = perfgate(folder, "gate", "--json")
    verdict = json.loads(output)
    worse = [
        "{benchmark} {metric} {change:+.1%} in {rounds} rounds".format_map(metric)
        for metric in verdict["metrics"]
        if metric["outcome"] == "regression" and metric["change"]
    ]
    print(verdict["outcome"], f"{seconds:.0f} s", *worse, sep="; ", file=sys.stderr)
    return verdict, seconds


def faster(baseline, factor):
    def levels(metric, own):
        is_time = kind_of(metric).unit == "s"
        return tuple(replace(one, value=one.value / factor) for one in own) if is_time else own

    benchmarks = {
        name: replace(summary, levels={m: levels(m, own) for m, own in summary.levels.items()})
        for name, summary in baseline.benchmarks.items()
    }
    return replace(baseline, benchmarks=benchmarks)


def under_new_kernel(folder, gates):
    plan = read_plan(folder / "matrix.yaml")
    (stored,) = read_baselines(plan.baselines).values()
    older = replace(stored, fingerprint=replace(stored.fingerprint, os_kernel="older"))
    write_baselines(plan.baselines, [older])
    cases = {
        "a harmless new OS kernel, under widened tolerances": widened([older], plan.policy)[0],
        "one that slows both sides by 25%": faster(older, 1.25),
        "one that slows both sides threefold": faster(older, 3),
    }
    results = {title: [] for title in cases}
    for _ in range(gates):
        start = time.perf_counter()
        (pair,) = gate(selection_of(plan), None, (), False, Progress()).comparison.pairs
        seconds = time.perf_counter() - start
        for title, baseline in cases.items():
            own = replace(pair, backstop=replace(pair.backstop, baseline=baseline))
            verdict = judge_suite([own], Terms(plan.policy), {}).verdict
            print(title, verdict.outcome, f"{seconds:.0f} s", file=sys.stderr)
            results[title].append((json.loads(render_json(verdict)), seconds))
    write_baselines(plan.baselines, [stored])
    return [row(title, own) for title, own in results.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for part in ("unchanged", "replaced", "kernel"):
        parser.add_argument(f"--{part}", type=int, default=20, metavar="GATES")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name, cache.use(STACKS["intel"], Progress()) as intel:
        folder, prefix = Path(name, "project"), Path(name, "opt")
        folder.mkdir()
        os.environ.pop("PERFGATE_CACHE", None)
        os.environ.update(install_driver(intel.prefix, prefix), XDG_DATA_HOME=name)
        perfgate(folder, "init")
        said, seconds = perfgate(folder, "baseline", "accept")
        print(f"{said}`baseline accept` took {seconds:.0f} s.\n", flush=True)
        if args.unchanged:
            results = [default_gate(folder) for _ in range(args.unchanged)]
            rows.append(row("nothing changed", results))
        results = []
        for kernel, benchmark in islice(cycle(PLANTS.items()), args.replaced):
            install_driver(intel.prefix, prefix, kernel, 0.1)
            verdict, seconds = default_gate(folder)
            if culprits(verdict) == {benchmark}:
                verdict["outcome"] = "found, and it alone"
            results.append((verdict, seconds))
        if results:
            rows.append(row("replaced by a driver that is 10% slower in one benchmark", results))
        if args.kernel:
            install_driver(intel.prefix, prefix)
            rows += under_new_kernel(folder, args.kernel)
    table(["gates", "outcomes", "metrics decided", "wall time: median, longest"], rows)


if __name__ == "__main__":
    main()
