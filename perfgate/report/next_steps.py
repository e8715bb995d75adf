"""What to run after a verdict."""

import math
import shlex
from dataclasses import dataclass
from pathlib import Path

from perfgate.model.bisect import Bisection
from perfgate.model.canary import LEFT_OUT, Decision, FleetVerdict, Status
from perfgate.model.findings import Code, Outcome
from perfgate.model.pairing import Comparison
from perfgate.model.run import Measurement
from perfgate.model.verdict import Cause
from perfgate.store.reports import LATEST

_OF_THE_NODE = (Code.DEVICE_MISSING, Code.DEVICE_TYPE, Code.PIN_MISMATCH, Code.WORKER_FAILED)


@dataclass(frozen=True)
class Invocation:
    """The command that made a report."""

    words: tuple[str, ...] = ()
    matrix: Path | None = None  # unless it is the usual one
    out: Path | None = None

    def __str__(self) -> str:
        return shlex.join(["perfgate", *self.words]) if self.words else ""

    def command(self, *words: str) -> str:
        return shlex.join(["perfgate", *words, *["-m", str(self.matrix)] * bool(self.matrix)])


def next_steps(comparison: Comparison, made_by: Invocation) -> list[tuple[str, str]]:
    """Each is a purpose and a command."""
    verdict, steps = comparison.verdict, []
    if made_by.words[:1] != ("gate",) or verdict.outcome is Outcome.PASS:
        return []
    codes = {finding.code for finding in verdict.findings if finding.outcome}
    causes = {diagnosis.cause for diagnosis in verdict.diagnoses}
    if codes.intersection(_OF_THE_NODE) or causes & {Cause.DEVICE, Cause.THROTTLING}:
        steps.append(("check the node", made_by.command("doctor")))
    live = [p.baseline for p in comparison.pairings if isinstance(p.baseline, Measurement)]
    folder = [str(made_by.out)] * (made_by.out != LATEST)
    revision = next((side.stack.revision for side in live if side.stack), None)
    if verdict.outcome is Outcome.REGRESSION and revision:
        gate = made_by.command("gate", "--against", revision, "--git-bisect")
        command = f"git bisect start HEAD {revision} && git bisect run {gate}"
        if not {"HEAD", "--against=HEAD"} & set(made_by.words):
            steps.append(("find the commit", command))
    elif verdict.outcome is Outcome.REGRESSION:
        if live:
            bisect = made_by.command("bisect", *(["--gate", *folder] if folder else []))
            steps.append(("find the release and the component", bisect))
        steps.append(("write the vendor's report", shlex.join(["perfgate", "bundle", *folder])))
    elif verdict.outcome is Outcome.INCONCLUSIVE:
        if spent := max((side.seconds or 0 for side in live), default=0):
            budget = f"--budget {30 * math.ceil(spent / 10)}s"
            steps.append(("measure for longer", f"{made_by} {budget}"))
        steps.append(("see what this node's noise allows", made_by.command("calibrate")))
    return steps


def fleet_steps(verdict: FleetVerdict, made_by: Invocation) -> list[tuple[str, str]]:
    if "judge" in made_by.words[:2]:
        return []
    steps = []
    for sku in verdict.skus:
        harmed = [node.node for node in sku.nodes if node.status is Status.HARMED]
        unfit = [node.node for node in sku.nodes if node.status in (*LEFT_OUT, Status.LOST)]
        if harmed:
            where = ("--sku", sku.sku, "--node", harmed[0])
            bisect = made_by.command(
                "bisect", "--apply", "--stacks", f"{sku.old},{sku.new}", *where
            )
            steps.append(("find the release, with those between them added", bisect))
        if unfit:
            doctor = made_by.command("doctor", "--sku", sku.sku, "--node", unfit[0])
            steps.append((f"check {unfit[0]}", doctor))
        if sku.decision is Decision.HOLD:
            undo = made_by.command("canary", "rollback", "--apply", "--sku", sku.sku)
            steps.append((f"undo {sku.sku}, in place of going on with the same command", undo))
    return steps[:4]


def bisect_steps(found: Bisection, made_by: Invocation) -> list[tuple[str, str]]:
    bundle = shlex.join(["perfgate", "bundle", str(made_by.out)])
    return [("write the vendor's report", bundle)] if found.first_bad else []
