"""The doctor chooses which stacks and nodes to examine, and gathers their checks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perfgate.doctor import examine
from perfgate.doctor.checks.driver import failure
from perfgate.doctor.checks.health import check_card
from perfgate.doctor.saved import saved_cards
from perfgate.fleet.job import Job
from perfgate.measure.selection import Selection
from perfgate.model.checkup import Checkup, Examination, Health
from perfgate.model.errors import InputError
from perfgate.model.findings import Fault
from perfgate.model.plan import Plan, Sku, Stack
from perfgate.progress import Progress


def _stack(plan: Plan | None, name: str | None) -> Stack:
    """Returns a matrix's stack as a gate sees it, or else one with our whole environment."""
    return plan.stack(name) if plan and name else Stack("this process", env=dict(os.environ))


def examine_here(
    plan: Plan | None,
    wanted: Sequence[tuple[str | None, Sku | None]],
    pid: int | None,
    progress: Progress,
) -> list[Checkup]:
    """Examines each stack for the SKUs that it comes with. No name means this process's stack."""
    subjects = [
        (_stack(plan, name), [sku for stack_name, sku in wanted if stack_name == name and sku])
        for name in dict.fromkeys(name for name, _ in wanted)
    ]
    return examine.examine_node(subjects, pid, progress)


@dataclass(frozen=True)
class ExamineNode(Job[Checkup]):
    """A job that runs the doctor's checks of a node, and of one stack on it."""

    result_type = Checkup

    stack: str | None  # Without one, it examines the driver that the agent would load.

    @property
    def stacks(self) -> tuple[str, ...]:
        return (self.stack,) if self.stack else ()

    def perform(self, selection: Selection, progress: Progress) -> list[Checkup]:
        wanted = [(self.stack, selection.plan.skus[self.sku])]
        return examine_here(selection.plan, wanted, None, progress)

    def failed(self, fault: Fault) -> Checkup:
        return failure("node", fault)


def doctor(
    selection: Selection | None, stack: str | None, pid: int | None, progress: Progress
) -> Examination:
    if selection is None:
        return Examination.of(examine_here(None, [(None, None)], pid, progress))
    checks = []
    here = [
        (name, sku)
        for sku in selection.skus
        if sku.name not in selection.nodes
        for name in _examined(sku, stack)
    ]
    if here or not selection.nodes:
        checks += examine_here(selection.plan, here or [(stack, None)], pid, progress)
    elif pid is not None:
        raise InputError("--pid is for this host", "Add --here.")
    if selection.nodes:
        from perfgate.fleet.remote import ask, fan_out

        def visit(where: tuple[str, str]) -> Sequence[Checkup]:
            sku, node = where
            found: list[Checkup] = []
            for name in _examined(selection.plan.skus[sku], stack):
                answer = ask(selection, node, ExamineNode(sku, name))
                if answer.left_out:
                    return [Checkup("node", Health.UNAVAILABLE, answer.left_out, node=node)]
                # What is not about a stack is said once for the node.
                found += [check for check in answer.results if check.stack or not found]
            return found

        places = [(sku, node) for sku, nodes in selection.nodes.items() for node in nodes]
        checks += [
            check for of_node in fan_out(selection, visit, places, progress) for check in of_node
        ]
    return Examination.of(checks)


def _examined(sku: Sku, stack: str | None) -> Sequence[str | None]:
    """Returns the stack that was named, or else each of the SKU's candidates."""
    return [stack] if stack or not sku.candidates else sku.candidates


def of_saved(paths: Sequence[Path]) -> Examination:
    """Judges every card in every file. With several files, each stands for a node."""
    return Examination.of(
        replace(check, node=str(path) if len(paths) > 1 else None)
        for path in paths
        for name, card in saved_cards(path).items()
        for check in check_card(name, card)
    )
