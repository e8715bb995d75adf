"""Suggests the commands to run after a verdict."""

import math
import shlex
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Outcome, Trait
from perfgate.model.pair import Comparison, Pair
from perfgate.model.reason import Why
from perfgate.model.run import Measurement
from perfgate.model.verdict import Cause, PairOutcome, Verdict
from perfgate.report.words import is_beyond_tolerance
from perfgate.store.reports import LATEST

_RESERVE = 1.5  # The rounds that a metric asks for would decide it only about half of the time.
_MOST_WIDENED = 0.3  # Where more than this could hide, wider tolerances leave no useful gate.
_BLIND_GROWTH = 2  # A limit, for one, does not say how many rounds it needs.


@dataclass(frozen=True)
class Invocation:
    """The command that made a report."""

    words: tuple[str, ...] = ()
    matrix: Path | None = None  # None if it is the default one.
    out: Path | None = None
    could_apply: bool = False  # The matrix has the hooks for a switchback, and this was none.
    state: Path | None = None  # A rollout's folder, unless it is the default one.
    started: datetime | None = None  # The candidate was measured then.

    def __str__(self) -> str:
        return shlex.join(["perfgate", *self.words]) if self.words else ""

    def command(self, *words: str) -> str:
        """Returns another command for the same matrix."""
        if self.matrix:
            words += ("-m", str(self.matrix))
        return shlex.join(["perfgate", *words])

    def again(self, *flags: str) -> str:
        """Returns the same command with these flags and values, in place of any that it had."""
        replaced, words = set(flags[::2]), []
        rest = iter(self.words)
        for word in rest:
            if word in replaced:
                next(rest, None)
            elif word.partition("=")[0] not in replaced:
                words.append(word)
        return shlex.join(["perfgate", *words, *flags])

    def steer(self, *words: str) -> str:
        """Returns a `canary` command for the same rollout."""
        if self.state:
            words += ("--state", str(self.state))
        return self.command("canary", *words)

    def canary(self, *words: str) -> str:
        """Returns a command like `steer`'s, which also replaces the same report."""
        if self.out:
            words += ("--out", str(self.out))
        return self.steer(*words)


def next_steps(
    comparison: Comparison, made_by: Invocation, pair: PairOutcome | None = None
) -> list[tuple[str, str]]:
    """Returns what to run after a gate, each as a purpose and a command, with the best first.

    With a `pair`, the commands are for that one of the gate's pairs alone.
    """
    sku = ["--sku", pair.sku] if pair and pair.sku else []
    only = list(sku)
    if pair and pair.stack and comparison.verdict.has_several_candidates:
        only += ["--candidate", pair.stack]
    if pair:
        comparison = comparison.of_pair(pair)
    verdict, steps = comparison.verdict, []
    if made_by.words[:1] != ("gate",) or verdict.outcome is Outcome.PASS:
        return []
    codes = {finding.code for finding in verdict.findings if finding.outcome}
    causes = {diagnosis.cause for diagnosis in verdict.diagnoses}
    blames_node = Cause.DEVICE in causes or Cause.THROTTLING in causes
    if blames_node or any(code.has(Trait.SEE_DOCTOR) for code in codes):
        steps.append(("check the node", made_by.command("doctor", *sku)))
    live = [p.baseline for p in comparison.pairs if isinstance(p.baseline, Measurement)]
    if live and made_by.could_apply and Code.PIN_MISMATCH in codes:
        steps.append(("let the hooks load each stack in turn", f"{made_by.again(*only)} --apply"))
    is_switchback = verdict.method == "switchback"
    folder = [] if made_by.out == LATEST else [str(made_by.out)]
    revision = next((side.stack.revision for side in live if side.stack), None)
    if verdict.outcome is Outcome.REGRESSION and revision:
        gate = made_by.command("gate", "--against", revision, "--git-bisect", *sku)
        command = f"git bisect start HEAD {revision} && git bisect run {gate}"
        if not {"HEAD", "--against=HEAD"} & set(made_by.words):
            steps.append(("find the commit", command))
    elif verdict.outcome is Outcome.REGRESSION:
        # A bisect needs a stack at each end, and a kept copy is none.
        if any(side.stack and not side.stack.kept for side in live):
            flags = ["--gate", *folder] if folder else []
            if is_switchback:
                flags.append("--apply")
            bisect = made_by.command("bisect", *flags, *only)
            steps.append(("find the release and the component", bisect))
        bundle = shlex.join(["perfgate", "bundle", *folder, *only])
        steps.append(("write the vendor's report", bundle))
    elif verdict.outcome is Outcome.INCONCLUSIVE:
        if is_switchback:
            again = made_by.again(*only, "--changes", str(2 * _changes_made(comparison)))
            steps.append(("change the node more often", again))
        elif seconds := _budget_needed(comparison):
            steps.append(("measure for longer", made_by.again(*only, "--budget", f"{seconds}s")))
        if any(map(_has_stored_numbers, comparison.pairs)) and _is_only_drift(verdict):
            purpose = "see which wider tolerances would allow for the drift between runs"
            # More rounds do nothing against drift.
            needs_rounds = any(metric.rounds_needed for metric in verdict.metrics)
            widen = made_by.command("baseline", "widen", *sku[1:], "--dry-run")
            steps.insert(len(steps) if needs_rounds else 0, (purpose, widen))
        if live:
            steps.append(("see what this node's noise allows", made_by.command("calibrate", *sku)))
    return steps


def _is_only_drift(verdict: Verdict) -> bool:
    """Whether drift leaves metrics open, and wider tolerances would hide nothing that is seen.

    They would if a metric reads worse than its tolerance, or if they had to be far wider.
    """
    undecided = [metric for metric in verdict.metrics if metric.outcome is Outcome.INCONCLUSIVE]
    drifting = [m for m in undecided if m.reason and m.reason.code in (Why.DRIFT, Why.UNEVEN_DRIFT)]
    is_far = any((m.high or 0) > _MOST_WIDENED for m in drifting if m.kind.is_steady)
    return bool(drifting) and not is_far and not any(map(is_beyond_tolerance, undecided))


def _budget_needed(comparison: Comparison) -> int:
    """Returns the seconds for the rounds that the slowest metric asks for, at this duel's pace."""
    needed = 0.0
    for pair in comparison.pairs:
        if isinstance(pair.baseline, Measurement) and pair.baseline.seconds:
            growth = [
                metric.rounds_needed / metric.rounds if metric.rounds_needed else _BLIND_GROWTH
                for metric in comparison.verdict.metrics
                if metric.target == pair.target and metric.outcome is Outcome.INCONCLUSIVE
            ]
            needed = max(needed, pair.baseline.seconds * max(growth, default=0) * _RESERVE)
    return 30 * math.ceil(needed / 30)


def _has_stored_numbers(pair: Pair) -> bool:
    """Whether the device cannot pass without them."""
    return isinstance(pair.baseline, Baseline) or bool(pair.backstop and pair.backstop.runs)


def _changes_made(comparison: Comparison) -> int:
    """Returns the most changes that a switchback made on any node, with its rollback."""
    sides = [side for pair in comparison.pairs for side in (pair.baseline, pair.candidate)]
    runs = [run for side in sides if isinstance(side, Measurement) for run in side.switchback]
    return max(run.change for run in runs) + 1
