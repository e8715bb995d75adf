"""Has each SKU's job done, here or on each of its nodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from perfgate.fleet.job import Answer, Job
from perfgate.fleet.jobs import perform
from perfgate.fleet.remote import ask, fan_out
from perfgate.judge.error_rates import Split
from perfgate.measure.selection import Selection, install, stack_name
from perfgate.model.run import Measurement, Run
from perfgate.model.units import count
from perfgate.progress import Progress
from perfgate.version import __version__


@dataclass(frozen=True)
class Measured:
    devices: list[tuple[Measurement, ...]]  # each device's, under each of its job's stacks
    left_out: dict[str, str]


def split_of(selection: Selection, sku: str) -> Split:
    """How the false alarms fall to one node of this SKU."""
    return Split(len(selection.skus), len(selection.nodes.get(sku) or ["here"]))


def measure(selection: Selection, jobs: Sequence[Job], progress: Progress) -> Measured:
    jobs = [replace(job, split=split_of(selection, job.sku)) for job in jobs]
    stacks = {job.sku: [selection.plan.stack(name) for name in job.stacks] for job in jobs}
    here = [job for job in jobs if job.sku not in selection.nodes]
    install([stack for job in here for stack in stacks[job.sku]], progress)
    answers = [(job.sku, perform(selection, job, progress)) for job in here]

    # A node of several SKUs does their jobs one after the other.
    by_node: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        for node in selection.nodes.get(job.sku, ()):
            by_node[node].append(job)
    done: list[str] = []

    def visit(node: str) -> list[tuple[str, Answer]]:
        own = [(f"{job.sku} on {node}", ask(selection, node, job)) for job in by_node[node]]
        done.append(node)
        progress.status(f"{len(done)} of {count(len(by_node), 'node')}", len(done) / len(by_node))
        return own

    if by_node:
        progress.detail(f"measuring on {count(len(by_node), 'node')}")
        answers += [
            answer for own in fan_out(selection, visit, by_node, progress) for answer in own
        ]
    return Measured(
        [sides for _, answer in answers for sides in answer.devices],
        selection.left_out | {name: answer.left_out for name, answer in answers if answer.left_out},
    )


def new_run(selection: Selection) -> Run:
    return Run((), datetime.now(UTC), None, selection.plan.policy, __version__)


def run_stack(
    selection: Selection, name: str | None, rounds: int | None, progress: Progress
) -> Run:
    """One stack by itself. Without a name, each SKU's candidate."""
    jobs = [
        Job("run", sku.name, (stack_name(sku, "candidate", name, "--stack"),), rounds)
        for sku in selection.skus
    ]
    run, measured = new_run(selection), measure(selection, jobs, progress)
    measurements = tuple(sides[0] for sides in measured.devices)
    return replace(run, measurements=measurements, left_out=measured.left_out)
