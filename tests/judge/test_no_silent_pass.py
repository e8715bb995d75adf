"""A passing result with any one part removed, doubled or renamed never passes in silence."""

import random
from dataclasses import replace
from datetime import timedelta
from itertools import product

import pytest

import perfgate
from perfgate.canary.judge import judge_folders
from perfgate.judge.summaries import summarise
from perfgate.model.errors import InputError
from perfgate.model.policy import Policy, SkuPolicy
from perfgate.model.run import Run, Target
from perfgate.store.baselines import write_baselines
from perfgate.store.results import encode_run
from tests.support.runs import TODAY, fingerprint, measurement, result, times

pytestmark = pytest.mark.slow
NODES, DEVICES, BENCHMARKS = ("n1", "n2", "n3", "n4"), ("gpu0", "gpu1"), ("copy", "fma")
POLICY = Policy(default=SkuPolicy(drift=0.002))
PARTS, CHANGES = ("file", "node", "device", "benchmark", "metric"), ("remove", "double", "rename")


def measured(side, repeat, nodes=NODES):
    def benchmark(name, seed):
        latency, burst = (times([*seed, n], 20, 1, 8, 0.001, 0.002) for n in range(2))
        return result(name, latency, ("median", "throughput"), throughput=burst)

    return [
        measurement(
            *(
                benchmark(name, [side, repeat, NODES.index(node), card, number])
                for number, name in enumerate(BENCHMARKS)
            ),
            target=Target("h100", node, device),
            loaded=fingerprint(str(side)),
            devices=len(DEVICES),
        )
        for node in nodes
        for card, device in enumerate(DEVICES)
    ]


def passing_files(kind, side):
    """The measurements in each file of one side. Side 0 is the earlier one."""
    if kind == "fleet":
        return {node: measured(side, 0, [node]) for node in NODES}
    if kind == "stored" and side == 0:
        return {f"{one.target.node}-{one.target.device}": [one] for one in measured(side, 0)}
    repeats = 3 if kind == "folder" else 1
    return {f"run-{repeat}": measured(side, repeat) for repeat in range(repeats)}


def write(kind, side, files, folder):
    for day, (name, measurements) in enumerate(files.items()):
        if kind == "stored" and side == 0:
            for number, one in enumerate(measurements):
                write_baselines(folder / f"{name}-{number}", [summarise(one, TODAY)])
            continue
        started, duel = TODAY + timedelta(day), "one gate" if kind == "duel" else None
        path = folder / f"{name}.json"
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_run(Run(tuple(measurements), started, duel, POLICY), path))


def answer(kind, sides, folder):
    """The exit code, and the findings or the error."""
    old, new = folder / "old", folder / "new"
    write(kind, 0, sides[0], old)
    write(kind, 1, sides[1], new)
    try:
        if kind == "fleet":
            return judge_folders(old, new, (), None).exit_code, []
        verdict = perfgate.compare(old, new)
    except InputError as error:
        return 2, [error.problem]
    return verdict.exit_code, [finding.message for finding in verdict.findings]


def altered(items, chosen, how, renamed):
    kept = [item for item in items if not any(item is one for one in chosen)]
    return kept + {"remove": [], "double": chosen * 2, "rename": list(map(renamed, chosen))}[how]


def with_metric_altered(old, metric, how):
    series = "latency" if metric == "median" else metric
    benchmark = replace(
        old.benchmark, metrics=tuple(altered(old.benchmark.metrics, [metric], how, lambda _: "p99"))
    )
    kept = {name: one for name, one in old.series.items() if name != series or how != "remove"}
    return replace(old, benchmark=benchmark, series=kept)


def mutated(files, part, how, choose):
    name = choose(list(files))
    if part == "file":
        named = list(files.items())
        chosen = [item for item in named if item[0] == name]
        named = altered(named, chosen, how, lambda item: ("other", item[1]))
        return dict(named[:-1]) | {"other": named[-1][1]} if how == "double" else dict(named)
    own = files[name]
    one = choose(own)
    if part in ("node", "device"):
        same_node = [each for each in own if each.target.node == one.target.node]
        own = altered(
            own,
            same_node if part == "node" else [one],
            how,
            lambda each: replace(each, target=replace(each.target, **{part: "other"})),
        )
        return files | {name: own}
    old = choose(one.results)
    if part == "benchmark":
        results = altered(
            one.results,
            [old],
            how,
            lambda each: replace(each, benchmark=replace(each.benchmark, name="other")),
        )
    else:
        new = with_metric_altered(old, choose(old.benchmark.metrics), how)
        results = [new if each is old else each for each in one.results]
    changed = replace(one, results=tuple(results))
    return files | {name: [changed if each is one else each for each in own]}


def is_no_change(kind, side, part, how):
    """In a fleet a file's name is its node's, and elsewhere it means nothing."""
    if how == "rename":
        return part == ("node" if kind == "fleet" else "file")
    # A stored baseline keeps these by name, so it cannot hold one twice.
    return (kind, side, how) == ("stored", 0, "double") and part in ("benchmark", "metric")


@pytest.mark.parametrize("side", [1, 0], ids=["candidate", "baseline"])
@pytest.mark.parametrize("kind", ["duel", "stored", "folder", "fleet"])
def test_no_change_to_one_part_of_a_passing_result_goes_unremarked(tmp_path, kind, side):
    clean = [passing_files(kind, 0), passing_files(kind, 1)]
    assert answer(kind, clean, tmp_path / "clean") == (0, [])
    choose = random.Random(f"{kind} {side}").choice
    for part, how in product(PARTS, CHANGES):
        if is_no_change(kind, side, part, how):
            continue
        sides = list(clean)
        sides[side] = mutated(clean[side], part, how, choose)
        code, remarks = answer(kind, sides, tmp_path / f"{part}-{how}")
        assert code or remarks, (part, how)
        # A note is enough only where the candidate still has every number that is judged.
        if side == 1 and (part, how) not in (("file", "remove"), ("device", "rename")):
            assert code, (part, how, remarks)
