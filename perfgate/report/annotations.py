"""Writes GitHub's workflow commands, which annotate a run and its pull request."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from perfgate.model.findings import Outcome
from perfgate.model.verdict import Metric
from perfgate.report.answers import Answer, Overview
from perfgate.report.cases import Case, message_of
from perfgate.report.groups import FindingGroup, finding_groups, metric_groups, places
from perfgate.report.next_steps import Invocation
from perfgate.report.words import changes, printable

MOST = 10  # GitHub shows no more annotations for one step.


def _escaped(text: str, also: str = "") -> str:
    return "".join(f"%{ord(c):02X}" if c in f"%\n{also}" else c for c in printable(text))


def _of_findings(
    group: str, kinds: Iterable[FindingGroup], with_place: bool, made_by: Invocation
) -> Iterator[Case]:
    for kind in kinds:
        if outcome := (first := kind.first).outcome:
            where = f"{kind.where}: " if with_place and kind.where else ""
            name = f"{first.benchmark or 'device'} {first.code}"
            detail = f"{made_by.remedy(kind.findings)}\n{first.log}".strip()
            yield Case(group, name, outcome, where + kind.summary, detail)


def _of_devices(group: Sequence[Metric], with_place: bool) -> str:
    """Returns the message of one metric's worst device, and the changes on all of them."""
    message = message_of(group[0]) + (f", on {places([group[0].target])}" if with_place else "")
    if len(group) == 1:
        return message
    return f"{message}; it is {changes(group)} on {places(metric.target for metric in group)}"


def _of_answer(answer: Answer) -> Iterator[Case]:
    verdict, group = answer.verdict, answer.name if answer.sku else "results"
    if answer.outcome is Outcome.INCONCLUSIVE:
        steps = [f"To {purpose}: {command}" for purpose, command in answer.steps]
        detail = "\n".join([*answer.open_questions[:3], *steps, answer.remedy])
        yield Case(group, "inconclusive", answer.outcome, answer.headline, detail)
        return
    kinds = finding_groups(answer.findings)
    weighty = [kind for kind in kinds if kind.comes_first]
    yield from _of_findings(group, weighty, answer.has_several_places, answer.made_by)
    # Each benchmark gets one annotation, so that a few of them cannot crowd out the findings.
    for worse in answer.worse[: MOST // 2]:
        first = worse.groups[0][0]
        message, *others = (_of_devices(same, answer.has_several_places) for same in worse.groups)
        detail = "\n".join([*others, worse.why]).strip()
        yield Case(group, f"{first.benchmark} {first.metric}", first.outcome, message, detail)
    lesser = [kind for kind in kinds if not kind.comes_first]
    yield from _of_findings(group, lesser, answer.has_several_places, answer.made_by)
    voided = (m for m in verdict.metrics if not m.rounds and m.outcome is not Outcome.INCONCLUSIVE)
    for first, *_ in metric_groups(voided):
        yield Case(group, f"{first.benchmark} {first.metric}", first.outcome, message_of(first))


def grouped_cases(overview: Overview) -> list[Case]:
    """Returns one case for each kind of failure.

    The pairs take turns, each with its worst first.
    """
    turns = zip_longest(*map(_of_answer, overview.answers))
    common = _of_findings(
        "results", finding_groups(overview.common_findings), True, overview.answers[0].made_by
    )
    return [*common, *(case for turn in turns for case in turn if case)]


def render_annotations(cases: Sequence[Case], exit_code: int) -> Iterator[str]:
    failing = [case for case in cases if case.outcome.rank <= Outcome.INCONCLUSIVE.rank]
    # Once something has failed, what stayed undecided is beside the point.
    failing = [case for case in failing if case.outcome is not Outcome.INCONCLUSIVE] or failing
    for case in failing[:MOST]:
        title = _escaped(f"perfgate {case.group}: {case.name}", ":,")
        text = _escaped(f"{case.message}\n{case.detail[:1000]}".strip())
        yield f"::{'error' if exit_code else 'warning'} title={title}::{text}"
