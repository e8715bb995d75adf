"""Whole gates on a real driver, many times over. It wants the machine to itself for an hour.

uv run python benchmarks/live.py [--gates 20] [PART ...]

The parts are quiet, busy, planted, large, small, stored, memory and faults.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from common import STACKS, gate, perfgate, table

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.shim import build_shim

# The kernel that the shim slows down, and the benchmark that must be named.
PLANTS = {
    "matmul": "kernel.matmul",
    "fma_peak": "kernel.fma",
    "reduce": "kernel.reduce",
    "math": "kernel.math",
}
PARTS = ["quiet", "busy", "planted", "large", "small", "stored", "memory", "faults"]
SLOPES_AND_LEAKS = ("-k", "memory.mirror*", "-k", "memory.leak*")


def write_matrix(folder):
    shim = build_shim(folder)

    def stack(name, kernel=None, amount=0):
        env = f"LD_PRELOAD: {shim}, FAULT: slow, FAULT_KERNEL: {kernel}, FAULT_AMOUNT: '{amount}'"
        return f"  {name}: {{pip: [{STACKS['intel'].pip[0]}], env: {{{env if kernel else ''}}}}}\n"

    # Both sides carry the shim, so that it adds nothing but the slowdown.
    stacks = stack("plain") + stack("threefold", "matmul", 2)
    stacks += "".join(stack(f"{k}-0", k) + stack(f"{k}-10", k, 0.1) for k in PLANTS)
    stacks += stack("matmul-3", "matmul", 0.03)
    for fault, amount in (("mirror", 1), ("leak", 65536)):
        env = f"LD_PRELOAD: {shim}, FAULT: {fault}, FAULT_AMOUNT: '{amount}'"
        stacks += f"  {fault}: {{pip: [{STACKS['intel'].pip[0]}], env: {{{env}}}}}\n"
    text = f"version: 1\nstacks:\n{stacks}skus:\n  cpu: {{device: {{type: cpu}}}}\n"
    (folder / "matrix.yaml").write_text(text)


@contextmanager
def busy_neighbour():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def row(title, results):
    verdicts, seconds = zip(*results, strict=True)
    outcomes = Counter(verdict["outcome"] for verdict in verdicts)
    metrics = [m for verdict in verdicts for m in verdict["metrics"]]
    undecided = Counter(
        f"{m['benchmark']} {m['metric']}" for m in metrics if m["outcome"] == "inconclusive"
    )
    print(
        f"{title}: {dict(outcomes)}; most often undecided: {undecided.most_common(4)}",
        file=sys.stderr,
    )
    return [
        title,
        ", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common()),
        f"{1 - undecided.total() / len(metrics):.1%}",
        f"{statistics.median(seconds):.0f} s, {max(seconds):.0f} s",
    ]


def culprits(verdict):
    return {m["benchmark"] for m in verdict["metrics"] if m["outcome"] == "regression"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--gates", type=int, default=20)
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_matrix(folder)
        perfgate(folder, "stacks", "install", "plain")

        def gates(number, baseline, candidate, *args):
            return [gate(folder, baseline, candidate, *args) for _ in range(number)]

        if "quiet" in args.parts:
            rows.append(
                row(
                    "same stack, quiet machine",
                    gates(args.gates - args.gates // 4, "plain", "plain"),
                )
            )
        if "busy" in args.parts:
            with busy_neighbour():
                results = gates(args.gates // 4, "plain", "plain")
            rows.append(row("same stack, beside a busy process", results))
        if "planted" in args.parts:
            results = []
            for kernel, benchmark in PLANTS.items():
                for verdict, seconds in gates(
                    args.gates // len(PLANTS), f"{kernel}-0", f"{kernel}-10"
                ):
                    found = "found, and it alone" if culprits(verdict) == {benchmark} else None
                    results.append(
                        (
                            verdict | {"outcome": found or f"{verdict['outcome']}, not as planted"},
                            seconds,
                        )
                    )
            rows.append(row("one benchmark 10% slower", results))
        if "large" in args.parts:
            results = gates(args.gates // 4, "matmul-0", "threefold")
            rounds = max(m["rounds"] for verdict, _ in results for m in verdict["metrics"])
            rows.append(row(f"one benchmark three times slower: at most {rounds} rounds", results))
        if "small" in args.parts:
            strict = folder / "strict.yaml"
            policy = "policy: {tolerance: 2%, budget: 5min}\n"
            strict.write_text((folder / "matrix.yaml").read_text() + policy)
            flags = "-m", strict, "-k", "kernel.matmul"
            results = gates(args.gates // 2, "matmul-0", "matmul-3", *flags)
            rows.append(row("`kernel.matmul` alone, 3% slower, at a tolerance of 2%", results))
        if "stored" in args.parts:
            perfgate(folder, "baseline", "accept", "--stack", "plain")
            rows.append(row("stored baseline, same stack", gates(args.gates, "stored", "plain")))
            results = gates(args.gates // 4, "stored", "threefold")
            rows.append(row("stored baseline, one benchmark three times slower", results))
        if "memory" in args.parts:
            results = gates(args.gates, "plain", "plain", "--suite", "memory", *SLOPES_AND_LEAKS)
            rows.append(row("all mirrors and leaks, same stack", results))
        if "faults" in args.parts:
            for fault, name in (("mirror", "memory.mirror"), ("leak", "memory.leak-build")):
                results = gates(args.gates // 4, "plain", fault, "-k", name)
                worst = [verdict["metrics"][0] for verdict, _ in results]
                added = sorted(metric["difference"] for metric in worst)
                size = f"{added[0]:.5g} to {added[-1]:.5g} {worst[0]['unit']}"
                rows.append(row(f"a planted {fault}, read as {size}", results))
    table(["gates", "outcomes", "metrics decided", "wall time: median, longest"], rows)


if __name__ == "__main__":
    main()
