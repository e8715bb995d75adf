"""Has each SKU's job done, here or on each of its nodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from perfgate.model.job import Answer, Job
from perfgate.model.run import Measurement, Run
from perfgate.model.units import count
from perfgate.node.progress import Progress
from perfgate.version import __version__
from perfgate.workflows.jobs import perform
from perfgate.workflows.remote import ask, fan_out
from perfgate.workflows.scope import Scope, install, stack_name


@dataclass(frozen=True)
class Measured:
    devices: list[tuple[Measurement, ...]]  # each device's, under each of its job's stacks
    left_out: dict[str, str]


def shares_of(scope: Scope, sku: str) -> int:
    """False alarms are divided evenly over the SKUs, and within each over its nodes."""
    return len(scope.skus) * len(scope.nodes.get(sku) or ["here"])


def measure(scope: Scope, jobs: Sequence[Job], progress: Progress) -> Measured:
    jobs = [replace(job, shares=shares_of(scope, job.sku)) for job in jobs]
    stacks = {job.sku: [scope.plan.stack(name) for name in job.stacks] for job in jobs}
    here = [job for job in jobs if job.sku not in scope.nodes]
    install([stack for job in here for stack in stacks[job.sku]], progress)
    answers = [(job.sku, perform(scope, job, progress)) for job in here]

    # A node of several SKUs does their jobs one after the other.
    by_node: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        for node in scope.nodes.get(job.sku, ()):
            by_node[node].append(job)
    done: list[str] = []

    def visit(node: str) -> list[tuple[str, Answer]]:
        own = [(f"{job.sku} on {node}", ask(scope, node, job)) for job in by_node[node]]
        done.append(node)
        progress.status(f"{len(done)} of {count(len(by_node), 'node')}", len(done) / len(by_node))
        return own

    if by_node:
        progress.detail(f"measuring on {count(len(by_node), 'node')}")
        answers += [answer for own in fan_out(scope, visit, by_node, progress) for answer in own]
    return Measured(
        [sides for _, answer in answers for sides in answer.devices],
        scope.left_out | {name: answer.left_out for name, answer in answers if answer.left_out},
    )


def new_run(scope: Scope) -> Run:
    return Run((), datetime.now(UTC), None, scope.plan.policy, __version__)


def run_stack(scope: Scope, name: str | None, rounds: int | None, progress: Progress) -> Run:
    """One stack by itself. Without a name, each SKU's candidate."""
    jobs = [
        Job("run", sku.name, (stack_name(sku, "candidate", name, "--stack"),), rounds)
        for sku in scope.skus
    ]
    run, measured = new_run(scope), measure(scope, jobs, progress)
    measurements = tuple(sides[0] for sides in measured.devices)
    return replace(run, measurements=measurements, left_out=measured.left_out)
