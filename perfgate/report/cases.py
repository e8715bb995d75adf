"""Turns a verdict into test cases, which is how CI systems show it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from perfgate.model.findings import Outcome
from perfgate.model.run import Target
from perfgate.model.verdict import Metric, Verdict
from perfgate.report import words
from perfgate.report.next_steps import Invocation


@dataclass(frozen=True)
class Case:
    """One test case of a report.

    CI systems follow a case by its names, so those hold no version and no number that changes.
    """

    group: str
    name: str
    outcome: Outcome
    message: str
    detail: str = ""


def _unique(cases: Iterable[Case]) -> list[Case]:
    """Numbers the cases that share a name, because GitLab would keep only the first."""
    seen: Counter[tuple[str, str]] = Counter()
    unique = []
    for case in cases:
        seen[case.group, case.name] += 1
        times = seen[case.group, case.name]
        unique.append(case if times == 1 else replace(case, name=f"{case.name} ({times})"))
    return unique


def message_of(metric: Metric) -> str:
    bounds = f"{words.interval(metric)}, with {words.allowed(metric)} allowed"
    if metric.measured_worse:
        return f"{words.what_happened(metric)}; it is {bounds}"
    said = f"{words.change(metric)} ({bounds})"
    if note := words.note(metric):
        return f"{said}: {note}" if metric.rounds else note
    return said


def _of_metric(group: str, metric: Metric, why: str = "") -> Case:
    name = f"{metric.benchmark} {metric.metric}"
    return Case(group, name, metric.outcome, message_of(metric), why)


def cases_of(verdict: Verdict, made_by: Invocation | None = None) -> list[Case]:
    """Returns one case for each failed hard gate and for each metric."""
    targets = {metric.target for metric in verdict.metrics}
    one_device_per_sku = len({target.sku for target in targets}) == len(targets)

    candidates = Counter(pair.sku for pair in verdict.pairs)

    def group(target: Target, stack: str | None) -> str:
        # A runner's host name changes from build to build, and so does a SKU's only candidate.
        place = (target.sku if one_device_per_sku else str(target)) or "results"
        return f"{place} / {stack}" if stack and candidates[target.sku] > 1 else place

    cases = []
    for finding in verdict.findings:
        if finding.outcome:
            case = Case(
                group=group(Target(finding.sku, finding.node, finding.device), finding.stack),
                name=f"{finding.benchmark or 'device'} {finding.code}",
                outcome=finding.outcome,
                message=finding.message,
                detail=f"{(made_by or Invocation()).remedy([finding])}\n{finding.log}".strip(),
            )
            cases.append(case)
    causes = {
        (diagnosis.target, diagnosis.stack, diagnosis.benchmark): words.why(diagnosis)
        for diagnosis in verdict.diagnoses
    }
    for metric in verdict.metrics:
        why = ""
        if metric.outcome is Outcome.REGRESSION:
            why = causes.get((metric.target, metric.stack, metric.benchmark), "")
        cases.append(_of_metric(group(metric.target, metric.stack), metric, why))
    return _unique(cases)
