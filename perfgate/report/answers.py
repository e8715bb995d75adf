"""Works out what every report says first, so that all of them say the same."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from perfgate.model.baseline import Baseline
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.pair import Comparison, Pair, Reference
from perfgate.model.target import Target
from perfgate.model.units import count, some
from perfgate.model.verdict import Metric, PairOutcome, Verdict
from perfgate.report import words
from perfgate.report.document import Step
from perfgate.report.groups import places, severity, worsened
from perfgate.report.next_steps import (
    Invocation,
    has_no_baseline,
    has_stored_numbers,
    is_after_upgrade,
    narrowed,
    next_steps,
)


@dataclass(frozen=True)
class Worse:
    """A benchmark that got worse, on one device or on many."""

    groups: list[list[Metric]]  # Each is one metric on its devices, with the worst first.
    where: str  # It is empty if only one device was measured.
    why: str  # It names its device, unless all have the same evidence.

    @property
    def benchmark(self) -> str:
        return self.groups[0][0].benchmark

    @property
    def title(self) -> str:
        return self.benchmark + (f" on {self.where}" if self.where else "")

    @property
    def changes(self) -> Iterator[str]:
        """Yields each metric's changes, with its devices if it is not worse on all of them."""
        everywhere = {metric.target for group in self.groups for metric in group}
        for group in self.groups:
            own = f" on {places(m.target for m in group)}" if len(group) < len(everywhere) else ""
            yield f"{words.metric_name(group[0])} {words.changes(group)}{own}"


@dataclass(frozen=True)
class Answer:
    """The verdict on one candidate of one SKU, in words."""

    comparison: Comparison
    sku: str | None
    baseline: str
    candidate: str
    findings: list[Finding]  # Those that concern several pairs are the overview's.
    commands: list[Step]
    stopped_early: str | None  # It says why metrics are undecided beside a regression.
    made_by: Invocation  # It is narrowed to this pair.

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict

    @property
    def outcome(self) -> Outcome:
        return self.verdict.outcome

    @property
    def name(self) -> str:
        return " on ".join(filter(None, (self.candidate, self.sku)))

    @property
    def sides(self) -> str:
        """What was compared, such as "new against old on h100"."""
        stacks = self.candidate
        if self.baseline:
            stacks = f"{self.candidate or 'the candidate'} against {self.baseline}"
        return " on ".join(filter(None, (stacks, self.sku)))

    @cached_property
    def headline(self) -> str:
        return words.headline(self.verdict)

    @cached_property
    def has_several_places(self) -> bool:
        return len({pair.target for pair in self.comparison.pairs}) > 1

    @cached_property
    def names_places(self) -> bool:
        """Whether its metrics and faults are of several places, so that each must name its own."""
        targets = {metric.target for metric in self.verdict.metrics}
        faults = (finding for finding in self.verdict.findings if finding.outcome)
        return len(targets | {Target(f.sku, f.node, f.device) for f in faults}) > 1

    @cached_property
    def worse(self) -> list[Worse]:
        by_benchmark = defaultdict(list)
        for group in worsened(self.verdict):
            by_benchmark[group[0].benchmark].append(group)
        causes: dict[str, dict[Target, str]] = defaultdict(dict)
        for diagnosis in self.verdict.diagnoses:
            causes[diagnosis.benchmark][diagnosis.target] = words.why(diagnosis)
        found = []
        for name, groups in by_benchmark.items():
            where = places(metric.target for group in groups for metric in group)
            worst = groups[0][0].target
            why = causes[name].get(worst, "")
            if why and len(set(causes[name].values())) > 1:
                why = f"on {places([worst])}, {why}"
            found.append(Worse(groups, where if self.has_several_places else "", why))
        return found

    @cached_property
    def open_questions(self) -> list[str]:
        if self.outcome is not Outcome.INCONCLUSIVE:
            return []
        return list(words.open_questions(self.verdict))

    @cached_property
    def remedy(self) -> str:
        """What to do about the verdict, where that is no command."""
        is_stored = self.made_by.measures and any(map(has_stored_numbers, self.comparison.pairs))
        if self.outcome is Outcome.INCONCLUSIVE:
            return self.made_by.adapted(words.remedy(self.verdict, bool(self.commands), is_stored))
        is_installed = self.made_by.measures and is_after_upgrade(self.comparison)
        return words.ROLL_BACK if self.outcome is Outcome.REGRESSION and is_installed else ""

    def remedy_of(self, findings: Sequence[Finding]) -> str:
        """Returns what to do about findings of one kind, unless the pair's next step says it."""
        code = findings[0].code
        is_said = self.outcome is Outcome.INCONCLUSIVE and code is Code.DRIFT_UNKNOWN
        if code is Code.BASELINE_MISSING:
            is_said = bool(self.commands) and has_no_baseline(self.comparison)
        return "" if is_said else self.made_by.remedy(findings)

    @property
    def steps(self) -> list[Step]:
        """The commands to run. An inconclusive verdict asks for one thing only."""
        if self.outcome is not Outcome.INCONCLUSIVE:
            return self.commands
        return [] if self.remedy else self.commands[:1]

    @property
    def later_steps(self) -> list[Step]:
        return self.commands[len(self.steps) :]


@dataclass(frozen=True)
class Overview:
    """A whole verdict in words."""

    verdict: Verdict
    answers: list[Answer]  # There is at least one, and the worst comes first.
    common_findings: list[Finding]
    started: datetime | None
    joint_steps: Sequence[Step] = ()  # Each SKU needs the same, so one command does it for all.

    @property
    def has_several(self) -> bool:
        return len(self.answers) > 1

    @property
    def is_broken_alike(self) -> bool:
        """Whether several pairs are all broken, for one reason."""
        said = {(answer.outcome, answer.headline) for answer in self.answers}
        return self.has_several and said == {(Outcome.BROKEN, self.answers[0].headline)}

    @property
    def subject(self) -> str:
        """What was compared, and when."""
        sides = self.answers[0].sides
        if self.has_several:
            candidates, baselines, skus = (
                some(list(dict.fromkeys(filter(None, names))))
                for names in zip(
                    *((a.candidate, a.baseline, a.sku) for a in self.answers), strict=True
                )
            )
            sides = " against ".join(filter(None, (candidates, baselines)))
            # Three lists in a row would not tell what belongs to what.
            if len({a.sku for a in self.answers}) > 1 < len({a.baseline for a in self.answers}):
                sides = count(len(self.answers), "pair")
            sides = " on ".join(filter(None, (sides, skus)))
        date = f"{self.started.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if self.started else ""
        return " · ".join(filter(None, (sides, date)))

    @property
    def advice(self) -> str:
        """What to do, such as "Do not ship", and for which pairs if not for all."""
        advice = words.ADVICE[self.verdict.outcome]
        worst = [answer.name for answer in self.answers if answer.outcome is self.verdict.outcome]
        if not worst or len(worst) == len(self.answers):
            return advice
        joint = " " if self.verdict.outcome is Outcome.REGRESSION else " for "
        return f"{advice}{joint}{some(worst, 3)}"

    @property
    def headline(self) -> str:
        """One sentence, which for several pairs gives the worst one's reason and each's outcome."""
        worst, *others = self.answers
        if not others:
            return worst.headline
        if self.verdict.outcome is Outcome.PASS:
            return words.headline(self.verdict, f", for {count(len(self.answers), 'pair')}")
        if self.is_broken_alike:
            return f"{words.gist(worst.verdict)}, for {count(len(self.answers), 'pair')}"
        by_outcome = defaultdict(list)
        for answer in others:
            by_outcome[answer.outcome].append(answer.name)
        rest = "; ".join(f"{outcome}: {some(names, 2)}" for outcome, names in by_outcome.items())
        return f"{worst.name}: {words.gist(worst.verdict)}; {rest}"

    @property
    def steps(self) -> list[Step]:
        return list(self.joint_steps) or [
            Step(f"{purpose}, for {answer.name}" if self.has_several else purpose, command)
            for answer in self.answers
            for purpose, command in answer.steps
        ]


def _label(side: Reference | None) -> str:
    label = side.stack.label if side and side.stack else ""
    return f"stored {label}".strip() if isinstance(side, Baseline) else label


def _names(pairs: tuple[Pair, ...], made_by: Invocation) -> tuple[str, str]:
    """Returns the baseline's and the candidate's names.

    An installed driver is told apart by its version.
    """
    pair = next((whole for whole in pairs if whole.baseline and whole.candidate), None)
    if pair is None:
        baselines = (_label(pair.baseline) for pair in pairs if pair.baseline)
        return next(baselines, ""), next((pair.stack for pair in pairs if pair.stack), "")
    before, after = pair.baseline, pair.candidate
    assert before
    assert after
    if not (before.stack and after.stack):
        command, *files = made_by.words[:3] or ("",)
        if command == "compare" and len(files) == 2 and not any(f[:1] == "-" for f in files):
            return files[0], files[1]
    elif before.stack.name == after.stack.name and before.fingerprint and after.fingerprint:
        old, new = before.fingerprint.driver_label, after.fingerprint.driver_label
        if old and new and old != new:
            return f"{_label(before)} ({old})", f"{_label(after)} ({new})"
    return _label(before), _label(after)


def overview_of(comparison: Comparison, made_by: Invocation) -> Overview:
    comparison = _with_flags_in_messages(comparison, made_by)
    verdict = comparison.verdict

    def answer(own: Comparison, findings: list[Finding], pair: PairOutcome | None) -> Answer:
        sku = own.pairs[0].target.sku if own.pairs else None
        baseline, candidate = _names(own.pairs, made_by)
        commands = next_steps(comparison, made_by, pair)
        early = None if "--keep-going" in made_by.words else words.stopped_early(own.verdict)
        for_pair = narrowed(made_by, comparison, pair)
        return Answer(own, sku, baseline, candidate, findings, commands, early, for_pair)

    if len(verdict.pairs) < 2:
        only = answer(comparison, list(verdict.findings), None)
        return Overview(verdict, [only], [], made_by.started)
    common, by_pair = [], defaultdict(list)
    for finding in verdict.findings:
        concerned = [pair for pair in verdict.pairs if pair.includes(finding)]
        if len(concerned) == 1:
            by_pair[concerned[0]].append(finding)
        else:
            common.append(finding)
    answers = [answer(comparison.of_pair(pair), by_pair[pair], pair) for pair in verdict.pairs]
    answers.sort(key=lambda answer: severity(answer.verdict))
    joint = answer(comparison, [], None).steps if _need_alike(answers) else []
    return Overview(verdict, answers, common, made_by.started, joint)


def _with_flags_in_messages(comparison: Comparison, made_by: Invocation) -> Comparison:
    findings = tuple(
        replace(finding, message=made_by.adapted(finding.message))
        if "`" in finding.message
        else finding
        for finding in comparison.verdict.findings
    )
    if findings == comparison.verdict.findings:
        return comparison
    return replace(comparison, verdict=replace(comparison.verdict, findings=findings))


def _need_alike(answers: Sequence[Answer]) -> bool:
    """Whether they are of different SKUs, and ask for the same. A regression is followed singly."""
    needs = {(a.outcome, a.made_by.stored_stack, *(s.purpose for s in a.steps)) for a in answers}
    is_open = bool(answers[0].steps) and answers[0].outcome is not Outcome.REGRESSION
    return is_open and len(needs) == 1 and len({a.sku for a in answers}) == len(answers)
