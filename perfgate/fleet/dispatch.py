"""The dispatcher has each SKU's job done, on this host or on each of the SKU's nodes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Generic, TypeVar

from perfgate.fleet.fabric import Fabric, ask_alone, refuse_too_few_nodes
from perfgate.fleet.job import Answer, Failure, Job
from perfgate.fleet.jobs import RunStack
from perfgate.fleet.merging import is_down, with_fabric
from perfgate.fleet.remote import at_node, fan_out
from perfgate.measure.selection import Selection, install, stack_name
from perfgate.model.errors import InputError
from perfgate.model.pair import Split
from perfgate.model.run import Run
from perfgate.model.units import count
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress
from perfgate.version import __version__

R = TypeVar("R")


@dataclass(frozen=True)
class Dispatched(Generic[R]):
    """The results of all jobs on all nodes, and the reason for each SKU that was left out."""

    results: list[R]
    left_out: dict[str, str]


def split_of(selection: Selection, sku: str) -> Split:
    """Returns the share of the error rates that falls to one node of this SKU."""
    return Split(len(selection.skus), len(selection.nodes.get(sku) or ["here"]))


def seconds_of(selection: Selection, jobs: Sequence[Job[R]]) -> float:
    """Returns about how long the jobs take, where `fleet.parallel` nodes work at once."""
    at_once = selection.transport.fleet.parallel if selection.transport else 1
    return sum(
        job.seconds(selection) * math.ceil(len(selection.nodes.get(job.sku, ["here"])) / at_once)
        for job in jobs
    )


def dispatch(selection: Selection, jobs: Sequence[Job[R]], progress: Progress) -> Dispatched[R]:
    """Has each job done on its nodes. An error on another node becomes that node's result.

    An error on this host is raised, unless that could lose the result of another pair.
    """
    stacks = {name: selection.plan.stack(name) for job in jobs for name in job.stacks}
    here = [job for job in jobs if job.sku not in selection.nodes]
    for job in (job for job in jobs if job.measures):
        nodes = selection.all_nodes.get(job.sku) or selection.nodes.get(job.sku) or ("here",)
        remedy = "Give the SKU more `nodes` and the matrix a `fleet`, name more with --node"
        refuse_too_few_nodes(selection, job.sku, len(nodes), remedy)
    if not selection.has_several_pairs:
        install([stacks[name] for job in here for name in job.stacks], progress)
    progress.expect(seconds_of(selection, jobs))
    results: list[R] = []
    for job in here:
        try:
            done = job.perform(selection, progress)
        except (InputError, OSError) as error:
            if not selection.has_several_pairs:
                raise
            done = [at_node(job.failed(Failure.of(error).fault), job.sku, host_name())]
        audited = job.audited(selection, done)
        job.tell_regressions(selection, audited, progress)
        results += audited
    left_out = dict(selection.left_out)
    answers = _ask_nodes(selection, jobs, progress)
    for number, job in enumerate(jobs):
        if job.sku in selection.nodes and job.spans(selection) - {1}:
            own = {node: its for (of_job, node), its in answers.items() if of_job == number}
            for node, answer in _with_spanning(selection, job, own, progress).items():
                answers[number, node] = answer
    for (number, node), answer in answers.items():
        results += answer.results
        if answer.left_out:
            left_out[f"{jobs[number].sku} on {node}"] = answer.left_out
    return Dispatched(results, left_out)


def _ask_nodes(
    selection: Selection, jobs: Sequence[Job[R]], progress: Progress
) -> dict[tuple[int, str], Answer[R]]:
    """Runs the jobs on their nodes, each by itself. Returns the answers, by job's place and node.

    A node that belongs to several SKUs does their jobs one after the other.
    """
    by_node: dict[str, list[int]] = defaultdict(list)
    for number, job in enumerate(jobs):
        for node in selection.nodes.get(job.sku, ()):
            by_node[node].append(number)
    if not by_node:
        return {}
    done: list[str] = []

    def visit(node: str) -> dict[tuple[int, str], Answer[R]]:
        answers = {}
        for number in by_node[node]:
            answers[number, node] = answer = ask_alone(selection, node, jobs[number])
            jobs[number].tell_regressions(selection, answer.results, progress)
        done.append(node)
        progress.status(f"{len(done)} of {count(len(by_node), 'node')}", len(done) / len(by_node))
        return answers

    progress.detail(f"measuring on {count(len(by_node), 'node')}")
    visits = fan_out(selection, visit, by_node, progress)
    return {place: answer for answers in visits for place, answer in answers.items()}


def _with_spanning(
    selection: Selection, job: Job[R], alone: Mapping[str, Answer[R]], progress: Progress
) -> dict[str, Answer[R]]:
    """Returns the sound nodes' answers, with the results of the benchmarks that span nodes."""
    sound = {node: its for node, its in alone.items() if not (its.left_out or is_down(its.results))}
    helpers = [node for node in selection.all_nodes.get(job.sku, ()) if node not in alone]
    for span in sorted(job.spans(selection) - {1}):
        fabric = Fabric(selection, job, span, progress)
        for node, results in fabric.measure(list(sound), helpers).items():
            sound[node] = Answer(tuple(with_fabric(sound[node].results, results)))
        sound |= {n: Answer(left_out=why) for n, why in fabric.left_out.items() if n in sound}
        helpers = [node for node in helpers if node not in fabric.left_out]
    for node, answer in sound.items():
        sound[node] = replace(answer, results=tuple(job.audited(selection, answer.results)))
        job.tell_regressions(selection, sound[node].results, progress)
    return sound


def new_run(selection: Selection) -> Run:
    return Run((), datetime.now(UTC), None, selection.plan.policy, __version__)


def run_stack(
    selection: Selection, name: str | None, rounds: int | None, progress: Progress
) -> Run:
    """Measures one stack by itself. Without a name, that is each SKU's candidate."""
    jobs = [
        RunStack(sku.name, stack_name(sku, "candidate", name, "--stack"), rounds)
        for sku in selection.skus
    ]
    run = new_run(selection)
    done = dispatch(selection, jobs, progress)
    return replace(run, measurements=tuple(done.results), left_out=done.left_out)
