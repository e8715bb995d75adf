"""A gate's or a canary's verdict as test cases, which is how CI systems show it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from perfgate.model.findings import Outcome
from perfgate.model.run import Target
from perfgate.model.verdict import Metric, Verdict
from perfgate.report import wording


@dataclass(frozen=True)
class Case:
    """CI systems follow a case by its names, so those hold no version and no number that moves."""

    group: str
    name: str
    outcome: Outcome
    message: str
    detail: str = ""


def _unique(cases: Iterable[Case]) -> list[Case]:
    """GitLab keeps only the first of two with one name."""
    seen: Counter[tuple[str, str]] = Counter()
    unique = []
    for case in cases:
        seen[case.group, case.name] += 1
        times = seen[case.group, case.name]
        unique.append(case if times == 1 else replace(case, name=f"{case.name} ({times})"))
    return unique


def _of_metric(group: str, metric: Metric, why: str = "") -> Case:
    said = (
        f"{wording.change(metric)} ({wording.interval(metric)}), {wording.allowed(metric)} allowed"
    )
    if metric.measured_worse:
        said = f"{wording.what_happened(metric)}: {said}"
    elif metric.note:
        said = f"{said}: {metric.note}" if metric.rounds else metric.note
    return Case(group, f"{metric.benchmark} {metric.metric}", metric.outcome, said, why)


def cases_of(verdict: Verdict) -> list[Case]:
    places = {m.target for m in verdict.metrics}
    one_each = len({place.sku for place in places}) == len(places)

    def group(target: Target) -> str:
        # A runner's host name changes from build to build.
        return (target.sku if one_each else str(target)) or "results"

    def every() -> Iterator[Case]:
        for f in (finding for finding in verdict.findings if finding.outcome):
            assert f.outcome
            name, detail = f"{f.benchmark or 'device'} {f.code}", f"{f.remedy}\n{f.log}".strip()
            yield Case(group(Target(f.sku, f.node, f.device)), name, f.outcome, f.message, detail)
        why = {(d.target, d.benchmark): wording.why(d) for d in verdict.diagnoses}
        for m in verdict.metrics:
            own = why.get((m.target, m.benchmark), "")
            yield _of_metric(group(m.target), m, own * (m.outcome is Outcome.REGRESSION))

    return _unique(every())
