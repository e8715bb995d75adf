"""The commands that a canary's report offers: to steer it, undo it, bisect, or check a node."""

from collections.abc import Iterator

from perfgate.canary.verdict import (
    LEFT_OUT,
    ControllerState,
    Decision,
    FleetVerdict,
    SkuResult,
    Status,
)
from perfgate.model.fleet_reason import NO_ROOM
from perfgate.model.units import some
from perfgate.report.next_steps import Invocation

_UNDOING = "each changed node leaves service to go back"
_MOST_STEPS = 6


def fleet_steps(verdict: FleetVerdict, made_by: Invocation) -> list[tuple[str, str]]:
    """Returns the commands to run next, each after its purpose. They all need a rollout's nodes."""
    if "judge" in made_by.words[:2]:
        return []
    steps = list(_steering_steps(verdict, made_by))
    if not (verdict.control and verdict.control.is_alive):
        steps += [step for sku in verdict.skus for step in _steps_of(sku, verdict, made_by)]
    return steps[:_MOST_STEPS]


def _steering_steps(verdict: FleetVerdict, made_by: Invocation) -> Iterator[tuple[str, str]]:
    if not (control := verdict.control):
        return
    if control.is_alive:
        if control.state is ControllerState.PAUSED:
            yield "go on (more nodes get the new stack)", made_by.steer("resume")
        elif any(sku.decision is not Decision.STOP for sku in verdict.skus):
            yield (
                "pause it (it finishes the nodes that it has begun)",
                made_by.steer("pause"),
            )
        yield f"take over and undo it ({_UNDOING})", made_by.canary("rollback", "--apply")
        return
    for flags in control.go_on:
        yield "go on (the hooks change the nodes that are left)", made_by.canary("--apply", *flags)
    if control.to_undo:
        words = [word for sku in control.to_undo for word in ("--sku", sku)]
        purpose = f"undo {some(control.to_undo)}"
        if any(node.reason == NO_ROOM for sku in verdict.skus for node in sku.nodes):
            words.append("--all-at-once")
            purpose += ", beyond `max_out`"
        yield f"{purpose} ({_UNDOING})", made_by.canary("rollback", "--apply", *words)


def _steps_of(
    sku: SkuResult, verdict: FleetVerdict, made_by: Invocation
) -> Iterator[tuple[str, str]]:
    harmed = [node.node for node in sku.nodes if node.status is Status.HARMED]
    unfit = [node.node for node in sku.nodes if node.status in (*LEFT_OUT, Status.LOST)]
    if harmed and verdict.control and sku.sku in verdict.control.to_bisect:
        words = ["--stacks", f"{sku.old},{sku.new}", "--sku", sku.sku, "--node", harmed[0]]
        words += [word for glob in verdict.control.to_bisect[sku.sku] for word in ("-k", glob)]
        bisect = made_by.command("bisect", "--apply", *words)
        yield "find the release, with those between added (it changes that node for each)", bisect
    if unfit:
        doctor = made_by.command("doctor", "--sku", sku.sku, "--node", unfit[0])
        yield f"check {unfit[0]} (it changes nothing)", doctor
