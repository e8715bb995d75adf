"""Judges the results that another tool gathered before and after a rollout."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from perfgate.canary.before_after import judge_fleet
from perfgate.canary.verdict import FleetVerdict
from perfgate.judge.error_rates import Split
from perfgate.judge.readings import reading_of
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.findings import Code, Fault
from perfgate.model.fleet import Canary
from perfgate.model.plan import Plan
from perfgate.model.policy import Policy
from perfgate.model.reading import Reading, Visit
from perfgate.model.run import Measurement, Target
from perfgate.store.folders import files_of
from perfgate.store.results import load_run

UNNAMED = "all"  # the SKU of tables that nothing else names
_SUFFIXES = (".gz", ".xz", ".bz2", ".json", ".jsonl", ".csv", ".tsv", ".txt")
_FILES_WORTH_A_POOL = 50
Side = dict[str, dict[str, Visit]]  # by SKU and node


def _node_of(file: Path) -> str:
    while file.suffix.lower() in _SUFFIXES:
        file = file.with_suffix("")
    return file.name


def _read(policy: Policy, split: Split, file: Path) -> list[Reading] | InputError:
    try:
        run = load_run(file)
    except InputError as error:
        return error
    several = len({one.target.node for one in run.measurements}) > 1
    named = (
        one if several else replace(one, target=replace(one.target, node=_node_of(file)))
        for one in run.measurements
    )
    return [reading_of([one], policy, split.of_devices(len(run.measurements))) for one in named]


def _load(path: Path, policy: Policy) -> dict[Path, list[Reading]]:
    """A file that cannot be read stands for a node that gave no answer."""
    files = files_of(path)
    read = partial(_read, policy, Split(nodes=len(files)))
    if len(files) < _FILES_WORTH_A_POOL:
        loaded = list(map(read, files))
    else:
        with ProcessPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            loaded = list(pool.map(read, files, chunksize=10))
    if all(isinstance(one, InputError) for one in loaded) and isinstance(loaded[0], InputError):
        raise loaded[0]
    found = {}
    for file, one in zip(files, loaded, strict=True):
        if isinstance(one, InputError):
            fault = Fault(Code.NODE_SILENT, f"{one.place}: {one.problem}")
            one = [Reading(Measurement(Target(node=_node_of(file)), faults=(fault,)), {})]
        found[file] = one
    return found


def _by_sku(root: Path, loaded: Mapping[Path, Sequence[Reading]], skus: Mapping[str, str]) -> Side:
    side: Side = defaultdict(dict)
    sources: dict[tuple[str, str], Path] = {}
    for file, readings in loaded.items():
        for reading in readings:
            target, folder = reading.measurement.target, file.parent
            node = str(target.node)
            sku = target.sku or (folder.name if folder.parent == root else skus.get(node, UNNAMED))
            if sources.setdefault((sku, node), file) != file:
                problem = f"{sources[sku, node].name} holds results of {node} too"
                raise InputError(problem, "Keep one file for each node.", Place(str(file)))
            side[sku][node] = (*side[sku].get(node, ()), reading)
    return side


def judge_folders(
    before: Path, after: Path, controls: Collection[str], plan: Plan | None
) -> FleetVerdict:
    """Without a matrix, under the policy that the first run was measured under."""
    if before.resolve() == after.resolve():
        raise InputError("before and after are the same", "Name two folders.", Place(str(after)))
    policy = plan.policy if plan else _policy_in(after)
    loaded = [_load(path, policy) for path in (before, after)]
    skus = {node: sku.name for sku in (plan.skus.values() if plan else ()) for node in sku.nodes}
    targets = (r.measurement.target for side in loaded for own in side.values() for r in own)
    skus |= {target.node: target.sku for target in targets if target.node and target.sku}
    sides = [_by_sku(path, own, skus) for path, own in zip((before, after), loaded, strict=True)]
    nodes: dict[str, list[str]] = {}
    for sku in dict.fromkeys([*sides[0], *sides[1]]):
        listed = plan.skus[sku].nodes if plan and sku in plan.skus else ()
        nodes[sku] = list(dict.fromkeys([*listed, *sides[0][sku], *sides[1][sku]]))
    known = [node for own in nodes.values() for node in own]
    for name in sorted(set(controls) - set(known)):
        raise InputError(f"--control: there is no result of '{name}'", suggest(name, known[:200]))
    may_skip, today = (plan.canary if plan else Canary()).may_skip, datetime.now(UTC).date()
    results = tuple(
        judge_fleet(
            *(sku, own, sides[0][sku], sides[1][sku], controls),
            *(policy, Split(len(nodes)), may_skip, today),
        )
        for sku, own in nodes.items()
    )
    return FleetVerdict(results, policy.false_alarm, policy.false_pass)


def _policy_in(path: Path) -> Policy:
    for file in files_of(path):
        try:
            return load_run(file).policy or Policy()
        except InputError:
            continue
    return Policy()
