"""What to run after a verdict."""

import math
import shlex
from dataclasses import dataclass
from pathlib import Path

from perfgate.model.findings import Outcome, Trait
from perfgate.model.pairing import Comparison
from perfgate.model.run import Measurement
from perfgate.model.verdict import Cause
from perfgate.store.reports import LATEST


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
    if any(code.has(Trait.SEE_DOCTOR) for code in codes) or causes & {
        Cause.DEVICE,
        Cause.THROTTLING,
    }:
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
