"""How surely the suite `fabric` names a node whose link is slow, and how rarely a good one.

    uv run python benchmarks/fabric.py simulate [--trials 1000]
    sudo .venv/bin/python benchmarks/fabric.py hosts [--trials 10] [--rate 200mbit]

`simulate` gives the real search made-up levels of 1,000 nodes. `hosts` runs real gloo ranks on four
hosts in network namespaces, of which one has a slowed link in each trial, and then on clean ones.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from common import COMMAND, table

sys.path.insert(0, str(Path(__file__).parent.parent))
from perfgate.judge.fabric import Key, Search, Trial, least_gap
from perfgate.model.fingerprint import Device
from perfgate.model.policy import SkuPolicy
from perfgate.node.benchmarks.ai_catalog import fabric_benchmarks
from tests.support.hosts import network

CARD = Device("H100", "gpu", "", "", "", None, 132, api="torch")
GAPS = {Key(b.name): least_gap(b, SkuPolicy()) for b in fabric_benchmarks(CARD)}
NODES, BAD, RACK = 1000, 3, 32
# The spread of a pair's level, the share of pairs that meet congestion, and a bad node's slowdown.
CASES = {
    "quiet; bad nodes 20% slower": (0.01, 0.0, 1.2),
    "noisy; bad nodes 50% slower": (0.04, 0.02, 1.5),
    "congested; bad nodes twice as slow": (0.04, 0.05, 2.0),
}
HOSTS = ["n1", "n2", "n3", "n4"]


def simulated(random, spread, congested, factor):
    """Returns the passes of one search, its bad nodes, and those that it names.

    Good nodes differ by 2%, a pair across racks is 3% slower, and congestion costs 20 to 100%.
    """
    nodes = [str(number) for number in range(NODES)]
    own = random.normal(0, 0.02, NODES)
    bad = random.choice(NODES, BAD, replace=False)
    own[bad] = math.log(factor)

    def measure(groups):
        members = np.array(groups, dtype=int)
        of_pair = own[members].max(axis=1) + 0.03 * (np.ptp(members // RACK, axis=1) > 0)
        is_congested = random.random(len(groups)) < congested
        of_pair += is_congested * np.log(random.uniform(1.2, 2, len(groups)))
        levels = of_pair[:, None] + random.normal(0, spread, (len(groups), len(GAPS)))
        return {
            node: Trial(None, group, dict(zip(GAPS, row, strict=True)))
            for group, row in zip(groups, levels.tolist(), strict=True)
            for node in group
        }

    search = Search(nodes, (), 2, GAPS)
    search.run(measure)
    return search.passes, set(map(str, bad)), set(filter(search.slow_in, nodes))


def simulate(options):
    random, rows = np.random.default_rng(0), []
    for name, case in CASES.items():
        trials = [simulated(random, *case) for _ in range(options.trials)]
        most = max(passes for passes, _, _ in trials)
        found = np.mean([bad <= named for _, bad, named in trials])
        wrong = np.mean([bool(named - bad) for _, bad, named in trials])
        rows.append([name, len(trials), most, f"{found:.1%}", f"{wrong:.1%}"])
    table(["1,000 nodes", "trials", "most passes", "all three named", "a good one named"], rows)


def named_on(hosts, folder, slowed, rate):
    """Returns the nodes that a run's notes name, or that `outliers` finds in it."""

    def perfgate(*args):
        argv = [*hosts.head.launcher, "env", f"--chdir={folder}", COMMAND, *args]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            raise SystemExit(done.stdout + done.stderr)
        return done.stdout

    with hosts[slowed].slowed(rate) if slowed else nullcontext():
        perfgate("run", "-k", "fabric.all-reduce", "--rounds", "3", "-o", "runs/all.json")
    measured = json.loads((folder / "runs/all.json").read_text())["measurements"]
    noted = {m["target"]["node"] for m in measured for n in m["notes"] if n["code"] == "slow-node"}
    outliers = json.loads(perfgate("outliers", "runs", "--json"))["outliers"]
    return noted, {outlier["node"] for outlier in outliers}


def on_hosts(options):
    stack = {"backend": "torch", "conda": ["python=3.12", "pytorch-cpu=2.9.1"]}
    sku = {"device": {"type": "cpu"}, "candidate": "torch", "nodes": HOSTS, "suites": ["fabric"]}
    matrix = {"version": 1, "stacks": {"torch": stack}, "skus": {"cpu": sku}}
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "matrix.yaml").write_text(json.dumps(matrix | {"fleet": {"transport": "ssh"}}))
        (folder / "hosts").mkdir()
        with network(folder / "hosts", HOSTS) as hosts:
            hosts.start_ssh()
            for name, choices in ((f"one at {options.rate}", HOSTS), ("all clean", [None])):
                right = 0
                for number in range(options.trials):
                    slowed = choices[number % len(choices)]
                    noted, outliers = named_on(hosts, folder, slowed, options.rate)
                    print(f"slowed: {slowed}; noted: {noted}; outliers: {outliers}", flush=True)
                    right += noted == outliers == {slowed} - {None}
                rows.append([name, options.trials, right])
    table(["four hosts' links", "trials", "named exactly what was slowed"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    studies = parser.add_subparsers(required=True)
    for name, study, trials in (("simulate", simulate, 1000), ("hosts", on_hosts, 10)):
        of_study = studies.add_parser(name)
        of_study.add_argument("--trials", type=int, default=trials)
        of_study.set_defaults(study=study)
    of_study.add_argument("--rate", default="200mbit")
    options = parser.parse_args()
    options.study(options)


if __name__ == "__main__":
    main()
