"""The suite `ai` on real releases of PyTorch, on the CPU.

    uv run python benchmarks/ai.py [reported] [clean] [slow] [flip] [releases]
                                   [all_reduce] [slow_rank] [--gates 10]

`reported` holds gemm.bf16 against torch.utils.benchmark. `clean` gates a release against itself.
`slow` plants 10% in gemm.bf16, and `flip` one flipped bit in one of its results in a hundred.
`releases` gates two releases, and times their GEMMs again without perfgate.
`all_reduce` holds collective.all-reduce against a bare loop, and `slow_rank` makes one rank take
half as long again over each call.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

from common import gate, perfgate, table

import perfgate as api
from perfgate.measure.survey import ready_stacks
from perfgate.model.plan import Stack
from perfgate.progress import Progress

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.support.torch_faults import planted

OLD, NEW = (
    {"backend": "torch", "conda": ["python=3.12", f"pytorch-cpu={release}"]}
    for release in ("2.8.0", "2.9.1")
)
# It prints the seconds of each product whose type and sizes it is given.
TIMER = """
import json, sys, torch
from torch.utils.benchmark import Timer
for kind, (rows, columns, inner) in json.loads(sys.argv[1]):
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}[kind]
    given = {"a": torch.randn(rows, inner).to(dtype), "b": torch.randn(columns, inner).to(dtype).T}
    timer = Timer("torch.matmul(a, b)", globals=given, num_threads=torch.get_num_threads())
    print(timer.blocked_autorange(min_run_time=0.5).median)
"""
# It is started once for each rank, and prints the median seconds of an all-reduce in a loop.
# Without perfgate's scheduling policy, a third to a half of gloo's calls stall for a time slice.
LOOP = """
import os, statistics, sys, time, torch, torch.distributed as dist
store, size, rank = sys.argv[1], *map(int, sys.argv[2:])
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
values, times = torch.zeros(size // 4), []
for _ in range(1000):
    start = time.perf_counter()
    dist.all_reduce(values)
    times.append(time.perf_counter() - start)
print(statistics.median(times))
"""


def write_matrix(folder, **stacks):
    skus = {"cpu": {"device": {"type": "cpu"}, "candidate": "new", "suites": ["ai"]}}
    matrix = {"version": 1, "stacks": {"old": OLD, "new": NEW} | stacks, "skus": skus}
    (folder / "matrix.yaml").write_text(json.dumps(matrix))


def with_perfgate(folder, name, turn):
    """Returns the benchmark as it ran, and the median seconds that perfgate reports."""
    file = folder / f"run-{turn}.json"
    perfgate(folder, "run", "-k", name, "--rounds", "3", "-o", file)
    (result,) = api.load(file).measurements[0].results
    return result.benchmark, median(result.series["latency"].values)


def without_perfgate(stack, benchmarks):
    """The seconds of each of these GEMMs, by torch.utils.benchmark in the stack's own Python."""
    products = [(b.params["precision"], b.params["shape"]) for b in benchmarks]
    named = Stack("bare", backend="torch", conda=tuple(stack["conda"]))
    with ready_stacks([named], Progress()) as (ready,):
        argv = [ready.python, "-c", TIMER, json.dumps(products)]
        return list(map(float, subprocess.check_output(argv, env=ready.program_env).split()))


def reported(folder, turns):
    write_matrix(folder)
    ratios = []
    for turn in range(turns):
        benchmark, ours = with_perfgate(folder, "gemm.bf16", turn)
        (theirs,) = without_perfgate(NEW, [benchmark])
        ratios.append(ours / theirs)
        print(f"perfgate {ours * 1e6:.1f} µs, torch {theirs * 1e6:.1f} µs", flush=True)
    row = f"{median(ratios):.3f}", f"{min(ratios):.3f} to {max(ratios):.3f}", "0.97 to 1.03"
    table(["gemm.bf16 over torch.utils.benchmark", "range", "target"], [row])


def bare_loop(store, size):
    """The seconds of an all-reduce of so many bytes, on the slower of two ranks."""
    named = Stack("bare", backend="torch", conda=tuple(NEW["conda"]))
    with ready_stacks([named], Progress()) as (ready,):
        env = ready.program_env | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        argv = [ready.python, "-c", LOOP, str(store), str(size)]
        ranks = [subprocess.Popen([*argv, n], env=env, stdout=subprocess.PIPE) for n in "01"]
        return max(float(rank.communicate()[0].split()[-1]) for rank in ranks)


def all_reduce(folder, turns):
    write_matrix(folder)
    ratios = []
    for turn in range(turns):
        benchmark, ours = with_perfgate(folder, "collective.all-reduce", turn)
        theirs = bare_loop(folder / f"store-{turn}", benchmark.params["size"])
        ratios.append(ours / theirs)
        print(f"perfgate {ours * 1e6:.0f} µs, bare loop {theirs * 1e6:.0f} µs", flush=True)
    row = f"{median(ratios):.3f}", f"{min(ratios):.3f} to {max(ratios):.3f}", "0.9 to 1.1"
    table(["collective.all-reduce over a bare loop", "range", "target"], [row])


def gates(folder, number, candidate, *args):
    """Yields each gate's verdict and seconds, and prints what kept it from a pass."""
    for _ in range(number):
        verdict, seconds = gate(folder, "new", candidate, *args)
        left = [f["code"] for f in verdict["findings"] if f["outcome"]]
        left += [
            f"{m['benchmark']} {m['metric']}"
            for m in verdict["metrics"]
            if m["outcome"] == verdict["outcome"] != "pass"
        ]
        print(f"{verdict['outcome']} after {seconds:.0f} s {', '.join(left)}", flush=True)
        yield verdict, seconds


def clean(folder, number):
    write_matrix(folder)
    done = list(gates(folder, number, "new"))
    outcomes = Counter(verdict["outcome"] for verdict, _ in done)
    row = dict(outcomes), f"{median(seconds for _, seconds in done):.0f} s"
    table(["clean gates (target: none fails, 8 in 10 pass)", "median (target: 240 s)"], [row])


def found(folder, number, fault, amount, *args, victim="gemm.bf16"):
    write_matrix(folder, faulty=NEW | {"env": planted(folder / "fault", fault, amount)})
    caught = sum(
        any((m["benchmark"], m["outcome"]) == (victim, "regression") for m in v["metrics"])
        for v, _ in gates(folder, number, "faulty", *args)
    )
    table(["planted", "found", "target"], [(f"{fault} {amount}", f"{caught} of {number}", "90%")])


def slow(folder, number):
    found(folder, number, "slow", 0.1)


def flip(folder, number):
    """Bits need no statistics, so the other benchmarks would only add time."""
    found(folder, number, "flip", 0.01, "-k", "gemm.bf16")


def slow_rank(folder, number):
    args = "-k", "collective.*", "--keep-going"  # The small all-reduce may well fail first.
    found(folder, number, "slow-rank", 0.5, *args, victim="collective.all-reduce")


def releases(folder, turns):
    write_matrix(folder)
    verdict, seconds = gate(folder, "old", "new", "--keep-going")
    print(f"{verdict['outcome']} after {seconds:.0f} s")
    print(*(finding["message"] for finding in verdict["findings"]), sep="\n", flush=True)
    (measured,) = api.load(folder / "reports/latest/candidate.json.gz").measurements
    gemms = [r.benchmark for r in measured.results if r.benchmark.workload == "gemm"]
    pairs = [[without_perfgate(stack, gemms) for stack in (OLD, NEW)] for _ in range(turns)]
    bare = {
        gemm.name: f"{median(new[n] / old[n] for old, new in pairs) - 1:+.1%}"
        for n, gemm in enumerate(gemms)
    }
    rows = [
        (m["benchmark"], m["outcome"], f"{m['change']:+.1%}", bare.get(m["benchmark"], ""))
        for m in verdict["metrics"]
        if m["metric"] == "median" and m["change"] is not None
    ]
    table(["benchmark", "outcome", "time of 2.9.1 over 2.8.0", "without perfgate"], rows)


STUDIES = {
    study.__name__: study
    for study in (reported, clean, slow, flip, releases, all_reduce, slow_rank)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="|".join(STUDIES))
    parser.add_argument("--gates", type=int, default=10, help="gates, or turns, of each study")
    arguments = parser.parse_args()
    for name in arguments.studies or STUDIES:
        with tempfile.TemporaryDirectory() as scratch:
            STUDIES[name](Path(scratch), arguments.gates)
