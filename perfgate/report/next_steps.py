"""Suggests the commands to run after a verdict, each with the flags that the user gave."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Finding, Outcome, Trait, naming
from perfgate.model.pair import Comparison, Pair
from perfgate.model.run import Measurement, Target
from perfgate.model.units import format_duration
from perfgate.model.verdict import Cause, Metric, PairOutcome, Verdict
from perfgate.report.document import Step
from perfgate.report.words import DRIFTING, is_beyond_tolerance
from perfgate.store.reports import LATEST

_RESERVE = 1.5  # The rounds that a metric asks for would decide it only about half of the time.
_MOST_WIDENED = 0.3  # Where more than this could hide, wider tolerances leave no useful gate.
_BLIND_GROWTH = 2  # A limit, for one, does not say how many rounds it needs.
_MOST_NAMED = 3  # A command names so many nodes.
_SELECTION = ("--sku", "--node", "--here", "--suite", "-k")
# Each of these commands reads the matrix, and takes these of the user's flags over.
CARRIED = {
    "gate": (*_SELECTION, "--candidate"),
    "calibrate": (*_SELECTION, "--stack"),
    "doctor": ("--sku", "--node", "--here", "--stack"),
    "selftest": ("--stack",),
    "bisect": ("--here",),
    "baseline accept": (*_SELECTION, "--stack"),
    **dict.fromkeys(("baseline widen", "baseline list", "baseline show"), ()),
    **dict.fromkeys(("stacks", "machines", "init"), ()),
}
_SWITCHES = {"--here"}
_QUOTED_COMMAND = re.compile(r"`perfgate ([\w .=-]+)`")


@dataclass(frozen=True)
class Invocation:
    """The command that made a report."""

    words: tuple[str, ...] = ()
    matrix: Path | None = None  # None if it is the default one.
    out: Path | None = None
    could_apply: bool = False  # The matrix has the hooks for a switchback, and this was none.
    state: Path | None = None  # A rollout's folder, unless it is the default one.
    started: datetime | None = None  # The candidate was measured then.
    of_fleet: frozenset[str] = frozenset()  # These SKUs ran on nodes that --node can name.
    stored_stack: str | None = None  # The stored baseline is of this stack, and not the candidate.

    def __str__(self) -> str:
        return shlex.join(["perfgate", *self.words]) if self.words else ""

    @property
    def measures(self) -> bool:
        """Whether it measured the candidate, and did not only read results."""
        return self.words[:1] == ("gate",) or self.words[:2] == ("canary", "watch")

    @property
    def promoting(self) -> "Invocation":
        """The same command, after which `baseline accept` is to measure the candidate."""
        return replace(self, stored_stack=None)

    def _split(self, flags: Collection[str]) -> tuple[list[str], list[str]]:
        """Returns those of its flags with their values, and then all its other words."""
        chosen, others = list[str](), list[str]()
        rest = iter(self.words)
        for word in rest:
            flag = word.partition("=")[0] if word.startswith("--") else word[:2]
            (chosen if flag in flags else others).append(word)
            if word in flags and word not in _SWITCHES:
                chosen.append(next(rest, ""))
        return chosen, others

    def gives(self, *flags: str) -> bool:
        return bool(self._split(flags)[0])

    def having(self, *flags: str) -> "Invocation":
        """Returns it with these flags and values, in place of any that it had."""
        return replace(self, words=(*self._split(flags[::2])[1], *flags))

    def again(self, *flags: str) -> str:
        return str(self.having(*flags))

    def command(self, *words: str) -> str:
        """Returns another command for the same matrix."""
        if self.matrix:
            words += ("-m", str(self.matrix))
        return shlex.join(["perfgate", *words])

    def carried(self, *words: str) -> str:
        """Returns another command for the same matrix, and for as much of the same selection."""
        flags = CARRIED.get(" ".join(words[:2]), CARRIED.get(words[0]))
        if flags is None:
            return shlex.join(["perfgate", *words])
        words += tuple(self._split(set(flags) - set(words))[0])
        candidate = [part for word in self._split(["--candidate"])[0] for part in word.split("=")]
        if words[:2] == ("baseline", "accept") and self.stored_stack:
            words += ("--stack", self.stored_stack)  # It would measure the candidate otherwise.
        elif "--stack" in flags and len(candidate) == 2:  # It is the flag and one name.
            words += ("--stack", candidate[1])
        return shlex.join(["perfgate", *words]) if "-m" in words else self.command(*words)

    def adapted(self, advice: str) -> str:
        """Returns the advice, with each command that it has in backticks made for this user."""
        return _QUOTED_COMMAND.sub(lambda found: f"`{self.carried(*found[1].split())}`", advice)

    def remedy(self, findings: Sequence[Finding]) -> str:
        """Returns the remedy for findings of one kind, which names their benchmarks."""
        promotes = findings[0].code is Code.DRIVER_CHANGED
        remedy = (self.promoting if promotes else self).adapted(findings[0].remedy)
        return naming(remedy, (finding.benchmark for finding in findings))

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
) -> list[Step]:
    """Returns what to run after a gate, with the best first.

    With a `pair`, the commands are for that one of the gate's pairs alone.
    """
    if not made_by.measures:
        return []
    only = _flags_of(pair, comparison.verdict)
    made_by = narrowed(made_by, comparison, pair)
    comparison = comparison.of_pair(pair) if pair else comparison
    steps = list(_of_node(comparison, made_by))
    if made_by.words[0] == "gate":
        steps += _of_baseline(comparison, made_by)
        if comparison.verdict.outcome is Outcome.REGRESSION:
            steps += _of_regression(comparison, made_by, only)
        elif comparison.verdict.outcome is Outcome.INCONCLUSIVE:
            steps += _of_undecided(comparison, made_by)
    return steps


def _flags_of(pair: PairOutcome | None, verdict: Verdict) -> list[str]:
    """Returns the flags that pick this one of the gate's pairs."""
    sku = ["--sku", pair.sku] if pair and pair.sku else []
    if pair and pair.stack and verdict.has_several_candidates:
        return [*sku, "--candidate", pair.stack]
    return sku


def narrowed(made_by: Invocation, comparison: Comparison, pair: PairOutcome | None) -> Invocation:
    """Returns the command that would have gated this pair alone."""
    flags = _flags_of(pair, comparison.verdict)
    if pair and made_by.gives("--node"):
        targets = (measured.target for measured in comparison.pairs)
        nodes = dict.fromkeys(str(target.node) for target in targets if target.sku == pair.sku)
        flags += ["--node", ",".join(nodes)]
    stored = (
        side.stack.name
        for measured in comparison.pairs
        if not pair or (measured.target.sku, measured.stack) == (pair.sku, pair.stack)
        for side in measured.references
        if isinstance(side, Baseline) and side.stack and side.stack.name != measured.stack
    )
    return replace(made_by.having(*flags), stored_stack=next(stored, None))


def _live(comparison: Comparison) -> list[Measurement]:
    """Returns the baselines that ran beside the candidate."""
    return [pair.baseline for pair in comparison.pairs if isinstance(pair.baseline, Measurement)]


def _of_node(comparison: Comparison, made_by: Invocation) -> Iterator[Step]:
    """Yields the steps for a failure whose cause may be the node, and not the stack."""
    verdict = comparison.verdict
    faults = [finding for finding in verdict.findings if finding.outcome]
    if made_by.could_apply and _live(comparison) and Code.PIN_MISMATCH in {f.code for f in faults}:
        purpose = "let the hooks load each stack in turn (they change the node up to 12 times)"
        yield Step(purpose, f"{made_by} --apply")
    blamed = [(f.sku, f.node) for f in faults if f.code.has(Trait.SEE_DOCTOR)]
    blamed += [
        (diagnosis.sku, diagnosis.node)
        for diagnosis in verdict.diagnoses
        if diagnosis.cause in (Cause.DEVICE, Cause.THROTTLING)
    ]
    blamed += [(metric.sku, metric.node) for metric in verdict.metrics if metric.both_miss_limit]
    unchanged = {f.node for f in verdict.findings if f.code is Code.DRIVER_UNCHANGED}
    unchanged -= {pair.target.node for pair in comparison.pairs if _has_new_setup(pair)}
    slower = dict.fromkeys(metric.target for metric in verdict.metrics if metric.measured_worse)
    # Stored numbers cannot tell a new driver from a card that has gone bad, unless its like agree.
    is_few = not _live(comparison) and 2 * len(slower) < len(comparison.pairs)
    blamed += [(card.sku, card.node) for card in slower if is_few or card.node in unchanged]
    if blamed:
        sku = blamed[0][0]
        nodes = list(dict.fromkeys(node for of_sku, node in blamed if node and of_sku == sku))
        named = nodes[:_MOST_NAMED] if sku in made_by.of_fleet else []
        where = ["--node", ",".join(named)] if named else []
        purpose = "check the node (it changes nothing)"
        yield Step(purpose, made_by.carried("doctor", *where))


def _has_new_setup(pair: Pair) -> bool:
    """Whether the stack's settings, the OS kernel or a module may explain a change."""
    old, new = next(iter(pair.references), None), pair.candidate
    if not (old and new and old.fingerprint and new.fingerprint and old.stack and new.stack):
        return False
    before, after = ((side.os_kernel, side.modules) for side in (old.fingerprint, new.fingerprint))
    return before != after or not new.stack.has_settings_of(old.stack)


def _of_baseline(comparison: Comparison, made_by: Invocation) -> Iterator[Step]:
    """Yields the step that stores a baseline, where there is none or an upgrade has passed."""
    verdict = comparison.verdict
    is_whole = not made_by.gives("-k", "--suite")  # The other benchmarks would lose their runs.
    if verdict.outcome is Outcome.PASS and is_whole and is_after_upgrade(comparison):
        purpose = "make this driver the baseline, once you keep it (5 runs replace the stored ones)"
        yield Step(purpose, made_by.promoting.carried("baseline", "accept", "--replace"))
    elif has_no_baseline(comparison):
        purpose = "make the loaded driver the baseline (5 runs; after an upgrade, go back first)"
        yield Step(purpose, made_by.carried("baseline", "accept"))


def _of_regression(
    comparison: Comparison, made_by: Invocation, only: Sequence[str]
) -> Iterator[Step]:
    verdict = comparison.verdict
    outcomes = {metric.outcome for metric in verdict.metrics if not metric.both_miss_limit}
    if Outcome.REGRESSION not in outcomes | {finding.outcome for finding in verdict.findings}:
        return  # No release or commit between the sides can be at fault.
    stacks = [side.stack for side in _live(comparison) if side.stack]
    if revision := next((stack.revision for stack in stacks), None):
        if not {"HEAD", "--against=HEAD", "--git-bisect"} & set(made_by.words):
            gate = made_by.carried("gate", "--against", revision, "--git-bisect")
            purpose = "find the commit (a gate for each halving, in your checkout)"
            yield Step(purpose, f"git bisect start HEAD {revision} && git bisect run {gate}")
        return
    folder = [] if made_by.out in (None, LATEST) else [str(made_by.out)]
    # A bisect needs two stacks at its ends, and a kept copy is none.
    candidates = {pair.stack for pair in comparison.pairs}
    if any(not stack.kept and stack.name not in candidates for stack in stacks):
        flags, cost = ["--gate", *folder] if folder else [], "a short gate for each halving"
        if comparison.verdict.method == "switchback":
            flags, cost = [*flags, "--apply"], "the hooks change the node for each halving"
        bisect = made_by.carried("bisect", *flags, *only)
        yield Step(f"find the release and the component ({cost})", bisect)
    bundle = shlex.join(["perfgate", "bundle", *folder, *only])
    yield Step("write the vendor's report (seconds; it sends nothing)", bundle)


def _of_undecided(comparison: Comparison, made_by: Invocation) -> list[Step]:
    verdict, steps = comparison.verdict, []
    is_cut_short = False
    if verdict.method == "switchback":
        changes = 2 * _changes_made(comparison)
        purpose = f"change the node more often (up to {changes} times)"
        steps.append(Step(purpose, made_by.again("--changes", str(changes))))
    elif seconds := _budget_needed(comparison):
        is_cut_short = not _live(comparison)
        purpose = f"measure for longer (up to {format_duration(seconds)})"
        steps.append(Step(purpose, made_by.again("--budget", f"{seconds}s")))
    if any(map(has_stored_numbers, comparison.pairs)) and (drifting := _only_drift(verdict)):
        hidden = max((metric.high or 0 for metric in drifting), default=0)
        cost = f"; a change of {hidden:.0%} or so could then pass" if hidden else ""
        purpose = f"see which wider tolerances would allow for the drift (it writes nothing{cost})"
        sku = [str(drifting[0].sku)] if made_by.gives("--sku") else []
        widen = made_by.carried("baseline", "widen", *sku, "--dry-run")
        # More rounds do nothing against drift.
        needs_more = is_cut_short or any(metric.rounds_needed for metric in verdict.metrics)
        steps.insert(len(steps) if needs_more else 0, Step(purpose, widen))
    if _live(comparison) and verdict.method != "switchback":
        purpose = "see what this node's noise allows (it takes the whole budget)"
        steps.append(Step(purpose, made_by.carried("calibrate")))
    return steps


def _only_drift(verdict: Verdict) -> list[Metric]:
    """Returns what drift leaves open, unless wider tolerances would hide something that is seen.

    They would if a metric reads worse than its tolerance, or if they had to be far wider.
    """
    undecided = [metric for metric in verdict.metrics if metric.outcome is Outcome.INCONCLUSIVE]
    drifting = [metric for metric in undecided if metric.reason and metric.reason.code in DRIFTING]
    is_far = any((m.high or 0) > _MOST_WIDENED for m in drifting if m.kind.is_steady)
    return [] if is_far or any(map(is_beyond_tolerance, undecided)) else drifting


def _budget_needed(comparison: Comparison) -> int:
    """Returns the seconds for the rounds that the slowest metric asks for, at this gate's pace.

    Against stored numbers, they are for as many runs as the baseline has, if it took fewer.
    """
    growth: dict[Target, float] = defaultdict(float)
    for metric in comparison.verdict.metrics:
        if metric.outcome is Outcome.INCONCLUSIVE:
            asked = metric.rounds_needed / metric.rounds if metric.rounds_needed else _BLIND_GROWTH
            growth[metric.target] = max(growth[metric.target], asked)
    needed = 0.0
    for pair in (pair for pair in comparison.pairs if pair.target in growth):
        baseline, candidate = pair.baseline, pair.candidate
        if isinstance(baseline, Measurement):
            needed = max(needed, (baseline.seconds or 0) * growth[pair.target])
        elif baseline and candidate and candidate.runs < len(baseline.runs):
            needed = max(needed, (candidate.seconds or 0) * len(baseline.runs) / candidate.runs)
    return 30 * math.ceil(needed * _RESERVE / 30)


def has_stored_numbers(pair: Pair) -> bool:
    """Whether the device cannot pass without them."""
    return isinstance(pair.baseline, Baseline) or bool(pair.backstop and pair.backstop.runs)


def has_no_baseline(comparison: Comparison) -> bool:
    is_missed = any(f.code is Code.BASELINE_MISSING for f in comparison.verdict.findings)
    return is_missed and not any(pair.baseline for pair in comparison.pairs)


def is_after_upgrade(comparison: Comparison) -> bool:
    """Whether the node's driver has taken the place of a stored baseline's."""
    is_stored = any(p.backstop or isinstance(p.baseline, Baseline) for p in comparison.pairs)
    return is_stored and any(f.code is Code.DRIVER_CHANGED for f in comparison.verdict.findings)


def _changes_made(comparison: Comparison) -> int:
    """Returns the most changes that a switchback made on any node, with its rollback."""
    sides = [side for pair in comparison.pairs for side in (pair.baseline, pair.candidate)]
    runs = [run for side in sides if isinstance(side, Measurement) for run in side.switchback]
    return max(run.change for run in runs) + 1
