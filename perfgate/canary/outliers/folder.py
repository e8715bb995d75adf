"""Finds the outliers in a folder that has one result for each node."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from perfgate.canary.entries import Course
from perfgate.canary.folders import (
    Hosts,
    NodeResults,
    names_in,
    narrowed,
    policy_in,
    read_nodes,
    sides_of,
)
from perfgate.canary.outliers.finding import survey_sku, worst_of_each
from perfgate.canary.outliers.model import Gap, Survey
from perfgate.judge.differences import Visits
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.pair import Split
from perfgate.model.plan import Plan
from perfgate.model.policy import Policy
from perfgate.model.reading import Reading, Visit, faults_of
from perfgate.readers.globs import refuse_unmatched
from perfgate.readers.naming import Origin, Role, imported_results, settled_origins
from perfgate.readers.settings import role_of


def survey_folder(
    path: Path, plan: Plan | None, skus: Collection[str] = (), globs: Sequence[str] = ()
) -> Survey:
    """Finds the outliers in a folder of results.

    A node that the matrix lists for a SKU with results, and that has none, is not compared.
    """
    policy, fleet, notes = _read_fleet(path, plan)
    if unknown := sorted(set(skus) - set(fleet)):
        problem = f"--sku: there is no result of SKU '{unknown[0]}'"
        raise InputError(problem, suggest(unknown[0], fleet), Place(str(path)))
    fleet = {sku: visits for sku, visits in fleet.items() if not skus or sku in skus}
    if globs:
        refuse_unmatched(globs, names_in(*fleet.values()))
        fleet = {sku: narrowed(visits, globs) for sku, visits in fleet.items()}
    parts = [survey_sku(sku, visits, policy, Split(len(fleet))) for sku, visits in fleet.items()]
    absent = [
        Gap(sku, node, "it has no result")
        for sku, visits in fleet.items()
        for node in (plan.skus[sku].nodes if plan and sku in plan.skus else ())
        if node not in visits
    ]
    outliers = [outlier for part in parts for outlier in part.outliers]
    return Survey(
        outliers=tuple(sorted(outliers, key=lambda outlier: -abs(outlier.change))),
        spreads=tuple(spread for part in parts for spread in part.spreads),
        not_compared=(*(gap for part in parts for gap in part.not_compared), *absent),
        nodes=sum(part.nodes for part in parts) + len(absent),
        false_alarm=policy.false_alarm,
        notes=(*(note for part in parts for note in part.notes), *notes),
    )


def atypical_in(path: Path, plan: Plan, courses: Sequence[Course]) -> dict[str, dict[str, str]]:
    """By SKU, the nodes of a rollout that these results do not show to be typical, and why."""
    policy, fleet, _ = _read_fleet(path, plan)
    results = {node: visit for visits in fleet.values() for node, visit in visits.items()}
    found = {}
    for course in courses:
        hosts = Hosts(course.nodes)
        visits = {name: visit for node, visit in results.items() if (name := hosts.find(node))}
        survey = survey_sku(course.sku, visits, policy, Split(len(courses)))
        if not survey.spreads:
            sound = sum(not faults_of(visit) for visit in visits.values())
            problem = f"--peers: {sound} nodes of SKU '{course.sku}' have results to compare here"
            remedy = "Give it a result of the same benchmarks for each of three nodes or more."
            raise InputError(problem, remedy, Place(str(path)))
        found[course.sku] = (
            {node: "it has no result" for node in course.nodes if node not in visits}
            | {gap.node: gap.reason for gap in survey.not_compared}
            | worst_of_each(survey.outliers)
        )
    return found


def _read_fleet(path: Path, plan: Plan | None) -> tuple[Policy, dict[str, Visits], list[str]]:
    """Reads one result for each node.

    Returns the policy, the visits by SKU, and notes on other files.
    """
    policy = plan.policy if plan else policy_in(path)
    found = read_nodes(path, policy)
    (side,) = sides_of([path], [found], plan)
    visits: dict[str, Visits] = {
        sku: _by_host(dict(zip(files, _named_alike(list(files.values())), strict=True)))
        for sku, files in side.items()
    }
    return policy, visits, [note.message for note in found.notes]


def _named_alike(nodes: Sequence[NodeResults]) -> list[NodeResults]:
    """Returns the nodes with one name for one work, so that 4 ranks are no peers of 8."""
    results = [list(imported_results(node.outline)) for node in nodes]
    labels = dict.fromkeys(
        _labels([[r.origin for r in found] for found in results]), Role.CIRCUMSTANCE
    )
    origins = [replace(r.origin, roles=r.origin.roles | labels) for r in chain(*results)]
    settled = iter(settled_origins([origins])[0])
    renamed = []
    for node, found in zip(nodes, results, strict=True):
        names = {result.benchmark.name: next(settled).full_name for result in found}
        renamed.append(replace(node, visit=tuple(_renamed(r, names) for r in node.visit)))
    return renamed


def _labels(nodes: Sequence[Sequence[Origin]]) -> set[str]:
    """Returns the settings that only say which card or node it is: an index, or each node's own."""
    values: dict[str, set[str]] = defaultdict(set)
    for origin in chain(*nodes):
        for key, value in origin.settings.items():
            if key not in origin.named_by and origin.roles.get(key) is not Role.WORK:
                values[key].add(value)

    def is_index(key: str) -> bool:
        return role_of(key) is Role.DEVICE and all(
            role_of(key, v) is Role.OPTION for v in values[key]
        )

    return {key for key, found in values.items() if len(found) >= len(nodes) or is_index(key)}


def _renamed(reading: Reading, names: Mapping[str, str]) -> Reading:
    if all(old == new for old, new in names.items()):
        return reading
    results = tuple(
        replace(r, benchmark=replace(r.benchmark, name=names.get(name := r.benchmark.name, name)))
        for r in reading.measurement.results
    )
    faults = tuple(
        replace(fault, benchmark=names.get(fault.benchmark or "", fault.benchmark))
        for fault in reading.measurement.faults
    )
    levels = {names.get(name, name): metrics for name, metrics in reading.levels.items()}
    return Reading(replace(reading.measurement, results=results, faults=faults), levels)


def _by_host(nodes: Mapping[str, NodeResults]) -> Visits:
    """Joins the files that name one host, inside and in their names, and share no benchmark."""
    files: dict[str, list[str]] = defaultdict(list)
    for name, node in nodes.items():
        host = node.host.partition(".")[0] if node.host else name
        is_in_name = re.search(rf"(?i)(?<![^\W_]){re.escape(host)}(?![^\W_])", name)
        files[host if is_in_name and len(node.visit) == 1 else name].append(name)
    visits: dict[str, Visit] = {}
    for host, names in files.items():
        readings = [reading for name in names for reading in nodes[name].visit]
        levels = {name: metrics for reading in readings for name, metrics in reading.levels.items()}
        if len(names) == 1 or len(levels) < sum(len(reading.levels) for reading in readings):
            visits |= {name: nodes[name].visit for name in names}
            continue
        measurement = replace(
            readings[0].measurement,
            results=tuple(result for r in readings for result in r.measurement.results),
            faults=tuple(fault for r in readings for fault in r.measurement.faults),
        )
        visits[host] = (Reading(measurement, levels),)
    return visits
