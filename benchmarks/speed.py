"""perfgate's own speed, and what it adds to or loses from the things that it measures.

    uv run python benchmarks/speed.py [start] [compare] [regression] [launch] [peak]

`launch` needs cc and the OpenCL headers, and `peak` needs clpeak.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from common import COMMAND, STACKS, gate, perfgate, table

from perfgate import load
from perfgate.measure.survey import ready_stacks
from perfgate.progress import Progress
from perfgate.stats.levels import level_value

HERE = Path(__file__).resolve().parent
BARE_LOOP = """
import statistics, time, pyopencl as cl
from perfgate.node.threads import Pinner
context = cl.Context(cl.get_platforms()[0].get_devices())
queue = cl.CommandQueue(context)
kernel = cl.Program(context, "kernel void empty(void) {}").build().empty
launch, clock = cl.enqueue_nd_range_kernel, time.perf_counter

def loop():
    times = []
    for _ in range(2000):
        start = clock()
        launch(queue, kernel, (1,), None)
        queue.finish()
        times.append(clock() - start)
    print(statistics.median(times))

loop()
pinner = Pinner()
pinner.spread()
with pinner.main_thread():
    loop()
"""


def start(folder):
    yield "`perfgate --help`", f"{median(perfgate(folder, '--help')[1] for _ in range(11)):.2f} s"
    probe = ("doctor", "--probe", "--sku", "cpu", "-m", HERE.parent / "matrix.yaml")
    perfgate(folder, "stacks", "install", *probe[-2:])
    times = [perfgate(folder, *probe)[1] for _ in range(11)]
    yield "`perfgate doctor --probe`", f"{median(times):.2f} s, at most {max(times):.2f} s"


def write_table(path, benchmarks, seed):
    random = np.random.default_rng(seed)
    with path.open("w") as file:
        file.write("benchmark,round,block,seconds\n")
        for name in range(benchmarks):
            logs = random.normal(0, 0.01, (30, 1)) + random.normal(0, 0.05, (30, 100))
            for number, times in enumerate((1e-4 * np.exp(logs)).tolist()):
                file.writelines(
                    f"b{name},{number},{n // 20},{t:.9f}\n" for n, t in enumerate(times)
                )


def compare(folder, sizes):
    for benchmarks in sizes:
        for seed, name in enumerate("ab"):
            write_table(folder / f"{name}.csv", benchmarks, seed)
        os.sync()
        begin = time.perf_counter()
        argv = [COMMAND, "compare", "a.csv", "b.csv", "--paired", "--json"]
        process = subprocess.Popen(
            argv, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, 3)
        took = f"{time.perf_counter() - begin:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB"
        yield f"`compare --paired`, {benchmarks:,} benchmarks of 30 rounds and 100 samples", took


def regression(folder):
    args = [
        "intel-2024.2",
        "intel-2025.0",
        "-m",
        HERE.parent / "matrix.yaml",
        "-k",
        "kernel.stream-int",
    ]
    results = [gate(folder, *args) for _ in range(6)][1:]  # the first may install
    assert all(verdict["outcome"] == "regression" for verdict, _ in results)
    yield "verdict on Intel 2025.0.0's regression", f"{median(took for _, took in results):.1f} s"


def ours(folder, stack, benchmarks, metric, rounds):
    """Each benchmark's result of one `perfgate run`, and its level in seconds a call."""
    it = {"pip": stack.pip, "conda": stack.conda, "backend": stack.backend}
    matrix = {"version": 1, "stacks": {"it": it}, "skus": {"cpu": {"device": {"type": "cpu"}}}}
    (folder / "m.yaml").write_text(json.dumps(matrix))
    globs = [word for name in benchmarks for word in ("-k", name)]
    perfgate(
        folder,
        "run",
        "-m",
        "m.yaml",
        "--stack",
        "it",
        "--rounds",
        str(rounds),
        "--budget",
        "10s",
        *globs,
        "-o",
        "run.json",
    )
    series = "latency" if metric == "median" else metric
    results = load(folder / "run.json").measurements[0].results
    return {r.benchmark.name: (r.benchmark, level_value(r.series[series], metric)) for r in results}


def under(ready, *argv):
    """With the system's loader, which takes a folder of .icd files."""
    env = ready.program_env
    return subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout


def launch(folder):
    subprocess.run(
        ["cc", "-O2", HERE / "launch_loop.c", "-lOpenCL", "-o", folder / "loop"], check=True
    )
    for stack in STACKS.values():
        with ready_stacks([stack], Progress()) as (ready,):
            turns = [
                (
                    ours(folder, stack, ["launch.empty"], "median", 2)["launch.empty"][1],
                    *map(float, under(ready, sys.executable, "-c", BARE_LOOP).split()),
                    float(under(ready, folder / "loop")),
                )
                for _ in range(31)
            ]
        reported, *others = np.transpose(turns)
        bare, pinned, native = (np.median(reported / other) for other in others)
        yield (
            f"{stack.name}: empty launch as reported",
            f"{np.median(reported) * 1e6:.1f} µs: {bare:.2f} of a bare pyopencl loop, "
            f"{pinned:.2f} of that loop with its threads pinned alike, {native:.2f} of a C loop",
        )


def peak(folder):
    for stack in STACKS.values():
        turns = []
        for _ in range(3):
            with ready_stacks([stack], Progress()) as (ready,):
                output = under(ready, "clpeak", "--global-bandwidth", "--compute-sp")
            best = [
                max(map(float, re.findall(r"float\d* +: ([\d.]+)", part)))
                for part in output.split("Single-precision")
            ]
            measured = ours(
                folder, stack, ["kernel.bandwidth-large", "kernel.fma"], "throughput", 3
            )
            rates = [one.rate[0] / seconds / 1e9 for one, seconds in measured.values()]
            turns.append([rates, np.divide(rates, best)])
        for (benchmark, _), rate, share in zip(
            measured.values(), *np.median(turns, axis=0), strict=True
        ):
            yield (
                f"{stack.name}: `{benchmark.name}`",
                f"{rate:.0f} G{benchmark.rate[1]}: {share:.2f} of clpeak's best",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10000], help="for `compare`")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        parts = {part.__name__: part(folder) for part in (start, regression, launch, peak)}
        parts["compare"] = compare(folder, args.sizes)
        table(["what", "measured"], [row for part in args.parts or parts for row in parts[part]])


if __name__ == "__main__":
    main()
