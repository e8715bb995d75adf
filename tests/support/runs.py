"""Made-up runs."""

from datetime import UTC, datetime

import numpy as np

from perfgate.gate.compare import compare_results
from perfgate.model.benchmark import Benchmark
from perfgate.model.fingerprint import Device, Fingerprint, Library, StackRecord
from perfgate.model.policy import Policy
from perfgate.model.run import Measurement, Result, Run, Series, Target

TODAY = datetime(2026, 6, 1, tzinfo=UTC)
CARD = Target("h100", "gpu01", "0000:17:00.0")


def times(seed, rounds=30, blocks=4, calls=25, process=0.01, jitter=0.03):
    """Rounds by blocks by calls, around 100 µs."""
    random = np.random.default_rng(seed)
    logs = random.normal(0, process, (rounds, 1, 1)) + random.normal(
        0, jitter, (rounds, blocks, calls)
    )
    return 1e-4 * np.exp(logs)


def series(values):
    rounds, blocks = np.indices(values.shape[:2])
    return Series(
        rounds.ravel(), blocks.ravel(), np.full(rounds.size, values.shape[2]), values.ravel()
    )


def result(name, latency=None, metrics=("median", "p99"), benchmark=None, **others):
    named = others | ({} if latency is None else {"latency": latency})
    made = Benchmark(name, metrics=metrics, **benchmark or {})
    return Result(made, {key: series(values) for key, values in named.items()})


def fingerprint(digest="aa", model="PCI 10de:2330", modules=None, **device):
    fields = {
        "extensions": ("cl_khr_fp64",),
        "limits": {"global_mem_size": 80 << 30},
        "opencl_c": "3.0",
        "compute_units": 132,
    }
    made = Device("H100", "gpu", "NVIDIA", "CUDA", "550.54", **fields | device)
    return Fingerprint(
        made, model, "6.8.0", modules or {}, (Library("/lib/libcuda.so.1", "driver", digest),)
    )


def measurement(*results, target=CARD, stack="old", pin=None, loaded=None, boot="first", **more):
    return Measurement(
        target, StackRecord(stack, pin or {}), loaded or fingerprint(), results, boot=boot, **more
    )


def run(*parts, started=TODAY, duel=None):
    """From measurements, from results, or from one array of times for each benchmark."""
    if isinstance(parts[0], np.ndarray):
        parts = [result(f"b{n}", values) for n, values in enumerate(parts)]
    if isinstance(parts[0], Result):
        parts = [measurement(*parts)]
    return Run(tuple(parts), started, duel)


def judged(baseline, candidate, paired=True, policy=None):
    baselines = baseline if isinstance(baseline, list) else [baseline]
    return compare_results(baselines, candidate, paired, policy or Policy()).verdict


def metric(verdict, name, benchmark=None):
    (found,) = (m for m in verdict.metrics if m.metric == name and benchmark in (None, m.benchmark))
    return found


def codes(verdict):
    return [(finding.code, finding.outcome) for finding in verdict.findings]


def write_table(path, *benchmarks):
    rows = [
        f"b{n},{r},{b},{value!r}\n"
        for n, values in enumerate(benchmarks)
        for (r, b, _), value in zip(np.ndindex(values.shape), values.ravel().tolist(), strict=True)
    ]
    path.write_text("benchmark,round,block,seconds\n" + "".join(rows))
    return path
