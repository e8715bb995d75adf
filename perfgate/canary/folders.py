"""Reads folders with one result for each node, and tells each result's node and SKU."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from perfgate.judge.differences import Visits
from perfgate.judge.readings import reading_of
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import matches
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Split
from perfgate.model.plan import Plan
from perfgate.model.policy import Policy
from perfgate.model.reading import Reading, Visit, faults_of, is_silent
from perfgate.model.run import Measurement, Run, Target
from perfgate.readers.folders import Found, read_folder
from perfgate.readers.listing import files_of
from perfgate.readers.naming import imported_results, settle_names
from perfgate.readers.provenance import provenance_of
from perfgate.readers.results import as_run, load_run, refuse_several_candidates

_FILES_WORTH_A_POOL = 50
UNNAMED = "all"  # This is the SKU of tables that nothing else names.
_SUFFIXES = (
    ".gz", ".xz", ".bz2", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt",
    ".log", ".out", ".md", ".xml",
)  # fmt: skip


@dataclass(frozen=True)
class NodeResults:
    """What one file says of one node. `outline` has another tool's results, without samples."""

    target: Target
    visit: Visit
    outline: Run
    host: str | None = None  # The host name inside the file.


Side = dict[str, dict[str, NodeResults]]  # By SKU and node.


def names_in(*fleets: Visits) -> set[str]:
    """Returns the benchmarks that any device has measured, or has a fault in."""
    readings = [reading for visits in fleets for visit in visits.values() for reading in visit]
    failed = {fault.benchmark for reading in readings for fault in reading.measurement.faults}
    return {name for reading in readings for name in reading.levels} | set(filter(None, failed))


def narrowed(visits: Visits, globs: Sequence[str]) -> Visits:
    """Returns the visits with only the benchmarks that the globs pick, if there are any globs."""

    def is_wanted(name: str | None) -> bool:
        return name is None or matches(name, *globs)

    def picked(reading: Reading) -> Reading:
        whole = reading.measurement
        measurement = replace(
            whole,
            results=tuple(result for result in whole.results if is_wanted(result.benchmark.name)),
            faults=tuple(fault for fault in whole.faults if is_wanted(fault.benchmark)),
        )
        levels = {name: metrics for name, metrics in reading.levels.items() if is_wanted(name)}
        limits = tuple(limit for limit in reading.limits if is_wanted(limit.benchmark))
        waived = tuple(fault for fault in reading.waived if is_wanted(fault.benchmark))
        return Reading(measurement, levels, limits, waived)

    return {node: tuple(map(picked, visit)) for node, visit in visits.items()} if globs else visits


def policy_in(path: Path) -> Policy:
    """Returns the policy that the first readable run was measured under."""
    for file in files_of(path):
        try:
            return load_run(file).policy or Policy()
        except InputError:
            continue
    return Policy()


def read_nodes(path: Path, policy: Policy) -> Found[list[NodeResults]]:
    files = len(files_of(path))
    keep = partial(_by_node, policy, Split(nodes=files))
    if files < _FILES_WORTH_A_POOL:
        return read_folder(path, keep)
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return read_folder(path, keep, map_files=partial(pool.map, chunksize=10))


def _by_node(policy: Policy, split: Split, stored: Run | Baseline, file: Path) -> list[NodeResults]:
    """Splits a file's results by node.

    A file of one node is known by its own name, and not by the host name inside it.
    SuperBench's summary always has the same name, so the names inside it count.
    """
    ((run,),) = settle_names([as_run(stored, file)])
    refuse_several_candidates(run, str(file), "Measure each node's own stack with `perfgate run`.")
    nodes = {device.target.node for device in run.measurements}
    names_nodes = len(nodes) > 1 or (all(nodes) and any(imported_results(run)))
    devices: dict[Target, list[Measurement]] = defaultdict(list)
    for device in run.measurements:
        node = device.target.node if names_nodes else stem_of(file)
        devices[Target(device.target.sku, node)].append(device)
    split = split.of_devices(len(run.measurements))
    return [
        NodeResults(
            target,
            tuple(reading_of([device], policy, split) for device in of_node),
            Run(tuple(map(_without_samples, of_node))),
            provenance_of(run).host,
        )
        for target, of_node in devices.items()
    ]


def _without_samples(device: Measurement) -> Measurement:
    imported = imported_results(Run((device,)))
    return Measurement(results=tuple(replace(result, series={}) for result in imported))


def _in_files(found: Found[list[NodeResults]]) -> Iterator[tuple[Path, NodeResults]]:
    """Yields each file with each node's results in it.

    A file that cannot be read stands for a node that gave no answer.
    """
    for file, nodes in found.results.items():
        for node in nodes:
            yield file, node
    for file, error in found.damaged.items():
        said = f"{error.place}: {error.problem}"
        faults = Fault(Code.NODE_SILENT, said), Fault(Code.NOT_UNDERSTOOD, said)
        silent = Reading(Measurement(faults=faults), {})
        yield file, NodeResults(Target(node=stem_of(file)), (silent,), Run(()))


def sides_of(
    roots: Sequence[Path], found: Sequence[Found[list[NodeResults]]], plan: Plan | None
) -> list[Side]:
    """Returns each side's results, by SKU and node.

    Each node goes by its name in the matrix, or else by the name that it had before.
    """
    listed: dict[str, list[str]] = defaultdict(list)
    for sku in plan.skus.values() if plan else ():
        for node in sku.nodes:
            listed[node].append(sku.name)
    hosts, named = Hosts(listed), []
    for root, side in zip(roots, found, strict=True):
        in_side = []
        for file, result in _in_files(side):
            folders = file.parent.relative_to(root).parts if root in file.parents else ()
            node = node_of(str(result.target.node), folders, hosts)
            in_side.append((file, folders, replace(result, target=Target(result.target.sku, node))))
            if result.target.sku:
                listed[node].insert(0, result.target.sku)  # Its damaged file is of that SKU too.
        named.append(in_side)
        hosts = Hosts([*listed, *(str(result.target.node) for *_, result in in_side)])
    return [_by_sku(in_side, listed) for in_side in named]


def _by_sku(
    named: Sequence[tuple[Path, tuple[str, ...], NodeResults]], listed: Mapping[str, list[str]]
) -> Side:
    side: Side = defaultdict(dict)
    sources: dict[Target, Path] = {}
    for file, folders, result in named:
        sku, node = sku_of(result.target, folders, listed), str(result.target.node)
        other = sources.setdefault(Target(sku, node), file)
        if node in side[sku] and is_silent(
            result.visit
        ):  # Such as its log, which tells of a crash.
            result = replace(
                side[sku][node], visit=with_faults(faults_of(result.visit), side[sku][node].visit)
            )
        elif other != file:
            problem = f"{other} holds results of {node} too"
            raise InputError(problem, "Keep one file for each node.", Place(str(file)))
        side[sku][node] = replace(
            result, visit=tuple(_at(sku, node, each) for each in result.visit)
        )
    return side


def _at(sku: str, node: str, reading: Reading) -> Reading:
    target = Target(sku, node, reading.measurement.target.device)
    return replace(reading, measurement=replace(reading.measurement, target=target))


def with_faults(faults: Sequence[Fault], visit: Visit) -> Visit:
    first, *others = visit
    measurement = replace(first.measurement, faults=(*first.measurement.faults, *faults))
    return (replace(first, measurement=measurement), *others)


def stem_of(file: Path) -> str:
    while file.suffix.lower() in _SUFFIXES:
        file = file.with_suffix("")
    return file.name


class Hosts:
    """Known host names. A full name and a short one are the same host, in any letter case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name.lower(): name for name in names}
        self._by_short: dict[str, list[str]] = defaultdict(list)
        for lowered, name in self._names.items():
            self._by_short[lowered.partition(".")[0]].append(name)

    def find(self, spelling: str) -> str | None:
        """Returns the known name that it stands for, unless there is none or there are several."""
        lowered = spelling.lower()
        if lowered in self._names:
            return self._names[lowered]
        same = [
            name
            for name in self._by_short.get(lowered.partition(".")[0], ())
            if lowered.startswith(f"{name.lower()}.") or name.lower().startswith(f"{lowered}.")
        ]
        return same[0] if len(same) == 1 else None


def node_of(written: str, folders: tuple[str, ...], hosts: Hosts) -> str:
    """Returns the known name of a file's node.

    `folders` are those between the side's folder and the file. One may be the node's.
    """
    return next(filter(None, map(hosts.find, (written, *reversed(folders)))), written)


def sku_of(target: Target, folders: tuple[str, ...], listed: Mapping[str, list[str]]) -> str:
    """Returns a node's SKU.

    `listed` has each node's SKUs. A folder's name counts where they do not settle it.
    """
    if target.sku:
        return target.sku
    if skus := listed.get(str(target.node)):
        return next((folder for folder in folders if folder in skus), skus[0])
    return folders[0] if folders else UNNAMED
