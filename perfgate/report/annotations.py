"""This module writes GitHub's workflow commands, which annotate a run and its pull request."""

from collections.abc import Iterator, Sequence

from perfgate.model.findings import Outcome
from perfgate.report.cases import Case
from perfgate.report.wording import printable

MOST = 10  # GitHub shows no more annotations for one step.


def _escaped(text: str, also: str = "") -> str:
    return "".join(f"%{ord(c):02X}" if c in f"%\n{also}" else c for c in printable(text))


def render_annotations(cases: Sequence[Case], exit_code: int) -> Iterator[str]:
    failing = [case for case in cases if case.outcome.rank <= Outcome.INCONCLUSIVE.rank]
    # Once something has failed, what stayed undecided is beside the point.
    failing = [case for case in failing if case.outcome is not Outcome.INCONCLUSIVE] or failing
    for case in failing[:MOST]:
        title = _escaped(f"perfgate {case.group}: {case.name}", ":,")
        text = _escaped(f"{case.message}\n{case.detail[:1000]}".strip())
        yield f"::{'error' if exit_code else 'warning'} title={title}::{text}"
