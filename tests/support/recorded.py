"""Fixed inputs for each way to judge, and what the commands answer to them.

`python -m tests.support.recorded FOLDER` writes each answer there, so that two checkouts can be
compared with `diff -r`, and beside them the digests for tests/fixtures/verdicts.json.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from datetime import timedelta
from itertools import product
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import perfgate
from perfgate.cli.app import app
from perfgate.model.policy import Limit, Override, Policy, SkuPolicy, Waiver
from perfgate.model.run import Series, Target
from perfgate.store.results import encode_run
from tests.conftest import ROOT, SHARED
from tests.support.runs import TODAY, fingerprint, measurement, result, run, times

FIXTURES = ROOT / "tests/fixtures"
WORDING = ("note", "reason", "remedy", "sign")  # A sign only chooses the words for a change.
KIB, MIB, GIB = 2**10, 2**20, 2**30
LIMITS = (
    Override("time", limits=(Limit("median", 1.1e-4), Limit("p99", 1.3e-4))),
    Override("rate", limits=(Limit("bandwidth", 9e9),)),
    Override("memory", limits=(Limit("largest", 60 * GIB), Limit("rss_leak", 20 * KIB))),
)
WAIVER = Waiver("known", (TODAY + timedelta(days=90)).date(), benchmark="time", ceiling=0.2)
POLICIES = {
    "default": Policy(),
    "limits": Policy(default=SkuPolicy(overrides=LIMITS)),
    "waiver": Policy(default=SkuPolicy(drift=0.01), waivers=(WAIVER,)),
}


def made_up(seed, factor=1.0, rounds=40, drift=0.0, **more):
    """One device with a metric of each kind, all of which `factor` makes worse."""
    random = np.random.default_rng(seed)
    factor *= np.exp(random.normal(0, drift))

    def gauge(level, noise):
        return random.normal(level, noise, (rounds, 1, 1))

    memory = {
        "rss_leak": gauge((factor - 1) * 200 * KIB, KIB),
        "rss_footprint": gauge(factor * 600 * MIB, MIB),
        "largest": gauge(64 * GIB / factor, 0),
    }
    burst = factor * times(seed + 2000, rounds, calls=3)
    tokens = {"unit": "tokens/s", "sign": -1}
    return measurement(
        result("time", factor * times(seed, rounds)),
        result("noisy", factor * times(seed + 1000, rounds, process=0.15)),
        result("few", factor * times(seed + 4000, rounds, blocks=1, calls=3)),
        result("rate", None, ("throughput",), {"bytes_moved": MIB}, throughput=burst),
        result("tokens", 1e6 / factor * times(seed + 3000, rounds), ("median",), tokens),
        result("memory", None, tuple(memory), **memory),
        **more,
    )


def save(name, *measurements, policy=None, day=0, duel=None):
    path = Path(f"{name}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    made = run(*measurements, started=TODAY + timedelta(days=day), duel=duel)
    path.write_bytes(encode_run(replace(made, policy=policy), path))
    return str(path)


def fixtures():
    shutil.copytree(FIXTURES, "fixtures")
    pair = [f"fixtures/bisect-1/pair/{side}.json.gz" for side in ("baseline", "candidate")]
    yield "duel", ["compare", *pair]
    yield "reversed", ["compare", *reversed(pair)]
    yield "stored", ["compare", "fixtures/baseline-1.json", "fixtures/run-1.json"]
    yield "rollout", ["canary", "status", "--state", "fixtures/rollout-1"]


def duels():
    for (name, policy), rounds in product(POLICIES.items(), (6, 40)):
        for factor in (0.7, 1.0, 1.04, 1.15, 1.5):
            old = save("old", made_up(1, rounds=rounds), duel="d")
            new = save("new", made_up(2, factor, rounds), policy=policy, duel="d")
            yield f"{name}-{rounds}-{factor}", ["compare", old, new]


def stored():
    for runs in (1, 5):
        for day in range(runs):
            save(f"{runs}/{day}", made_up(10 + day, rounds=20, drift=0.005), day=day)
        for (name, policy), factor in product(POLICIES.items(), (0.7, 1.0, 1.04, 1.15, 3.0)):
            new = save("new", made_up(2, factor, 20), policy=policy, day=9)
            yield f"{name}-{runs}-{factor}", ["compare", str(runs), new]
    other = save("new", made_up(2, 1.1, 20, target=Target("h100", "gpu02", "0000:65:00.0")))
    yield "other-card", ["compare", "5", other]


def fleets():
    harms = {"clean": [1.0] * 8, "one": [1.5] + [1.0] * 7, "all": [1.15] * 8, "slight": [1.04] * 8}
    steady = Override("noisy", metrics=()), Override("few", metrics=())
    policies = {0: Policy(default=SkuPolicy(overrides=steady)), 3: POLICIES["limits"]}
    for (name, factors), (controls, policy) in product(harms.items(), policies.items()):
        for number, factor in enumerate(factors):
            target = Target("h100", f"n{number}", "gpu0")
            save(f"before/n{number}", made_up(number, 1, 10, 0.003, target=target))
            changed = number < len(factors) - controls
            loaded = fingerprint("bb" if changed else "aa")
            after = made_up(50 + number, factor**changed, 10, 0.003, target=target, loaded=loaded)
            save(f"after/n{number}", after, policy=policy)
        flags = ["--control", "n[5-7]"] if controls else []
        yield f"{name}-{controls}", ["canary", "judge", "before", "after", *flags]


def histories():
    for day in range(14):
        save(f"runs/{day}", made_up(day, 1.3 if day > 8 else 1.0, 10, 0.005), day=day)
    yield "step", ["history", "runs"]


def traces():
    def window(side, first, factor=1.0):
        def cut(series):
            kept = series.keep((series.rounds >= first) & (series.rounds < first + 24))
            return Series(kept.rounds - first, kept.blocks, kept.counts, kept.values * factor)

        results = [replace(r, series={"latency": cut(r.series["latency"])}) for r in side.results]
        return replace(side, results=tuple(results))

    for driver in ("intel", "pocl"):
        paths = [SHARED / f"traces/{driver}-{side}.csv.xz" for side in "ab"]
        a, b = (perfgate.load(path).measurements[0] for path in paths)
        for day in range(5):
            save(f"{driver}/{day}", window(a, 24 * day), day=day)
        for factor in (0.8, 1.0, 1.1):
            old = save("old", window(a, 120), duel="d")
            new = save("new", window(b, 120, factor), duel="d")
            yield f"{driver}-duel-{factor}", ["compare", old, new]
            yield f"{driver}-stored-{factor}", ["compare", driver, new]


def samples():
    Path("samples").symlink_to(SHARED / "samples")
    pairs = {
        "google-benchmark": ("gbench_test1_run1.json", "gbench_test1_run2.json"),
        "llama-bench": ("strix_llama32-1b_hip.jsonl", "strix_llama32-1b_rocwmma.jsonl"),
        "nvbench": ("v1_ref.json.xz", "v1_cmp.json.xz"),
        "pyperf": ("mult_list_py36.json", "mult_list_py37.json"),
        "pytest-benchmark": ("upstream2015_0001.json", "upstream2015_0030.json"),
    }
    for tool, names in pairs.items():
        yield tool, ["compare", *(f"samples/{tool}/{name}" for name in names), "--drift", "2%"]


OWN, SHARED_DATA = (fixtures, duels, stored, fleets, histories), (traces, samples)


def answers(cases):
    """Each case's exit code and JSON, as the command printed it."""
    printed = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, words in cases():
            done = CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False)
            printed[name] = done.exit_code, done.stdout
    return printed


def digests(printed):
    """Returns a digest of each answer's outcomes and numbers, without its wording.

    Numbers count to six digits, since the last ones differ between processors.
    """

    def without_wording(fields):
        kept = {key: value for key, value in fields.items() if key not in WORDING}
        # Which nodes were slow, and how many notes a SKU has, are no wording.
        if "slow_before" in kept:
            kept |= {"slow_before": list(kept["slow_before"]), "notes": len(kept["notes"])}
        return dict(sorted(kept.items()))

    def digest(text):
        rounded = json.loads(
            text,
            object_hook=without_wording,
            parse_float=lambda number: f"{round(float(number), 12):z.6g}",
        )
        return hashlib.sha256(json.dumps(rounded).encode()).hexdigest()[:16]

    return {name: f"exit {code}, {digest(text)}" for name, (code, text) in printed.items()}


if __name__ == "__main__":
    out, recorded = Path(sys.argv[1]), {}
    out.mkdir(parents=True, exist_ok=True)
    for cases in OWN + SHARED_DATA:
        recorded[cases.__name__] = digests(printed := answers(cases))
        for name, (_, text) in printed.items():
            (out / f"{cases.__name__}-{name}.json").write_text(text)
    (out / "verdicts.json").write_text(json.dumps(recorded, indent=1) + "\n")
