"""Gathers findings of one kind, and one metric's devices, so that each is said once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from perfgate.model.findings import Code, Finding, Outcome, Trait
from perfgate.model.run import Target
from perfgate.model.units import count, some
from perfgate.model.verdict import Metric, Verdict
from perfgate.report.document import Line, Tone

LOG_LINES = 12
# A kind of finding that has more than these is cut short.
_MOST_MESSAGES = 30
_MOST_CAPABILITIES = 4
_MOST_LOGS = 4


def places(targets: Iterable[Target], most: int = 4) -> str:
    """Names a few devices of one SKU, and counts many: "800 devices of 100 nodes (n1, …)"."""
    distinct = list(dict.fromkeys(targets))
    nodes = list(dict.fromkeys(target.node for target in distinct if target.node))
    named = some(nodes, most)
    if len(distinct) == 1:
        return " ".join(filter(None, (distinct[0].node, distinct[0].device)))
    if len(nodes) == len(distinct):
        return named if len(nodes) <= most else f"{count(len(nodes), 'node')} ({named})"
    devices = count(len(distinct), "device")
    if len(nodes) > 1:
        return f"{devices} of {count(len(nodes), 'node')} ({named})"
    return f"{devices} of {nodes[0]}" if nodes else devices


def _where(findings: Iterable[Finding]) -> str:
    return places(Target(finding.sku, finding.node, finding.device) for finding in findings)


@dataclass(frozen=True)
class FindingGroup:
    """All findings that have one code and one outcome, on one candidate of one SKU."""

    findings: tuple[Finding, ...]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def where(self) -> str:
        return _where(self.findings)

    @cached_property
    def messages(self) -> list[tuple[str, str]]:
        """Each different message, with the places that have it."""
        by_message = defaultdict(list)
        for finding in self.findings:
            by_message[finding.message].append(finding)
        return [(message, _where(findings)) for message, findings in by_message.items()]

    @cached_property
    def capabilities(self) -> list[str]:
        return list(
            dict.fromkeys(finding.capability for finding in self.findings if finding.capability)
        )

    @property
    def logs(self) -> dict[str, str]:
        """Each different log, with the first message that has it."""
        logs: dict[str, str] = {}
        for finding in self.findings:
            if finding.log:
                logs.setdefault(finding.log, finding.message)
        return logs

    @property
    def summary(self) -> str:
        """One clause for all of them."""
        names = self.capabilities
        if len(names) > 1 and self.first.code is Code.EXTENSION_LOST:
            return f"the candidate no longer has {len(names)} extensions: {some(names, 3)}"
        if len(self.messages) > 1:
            return f"{self.first.message} (and {len(self.messages) - 1:,} more of this kind)"
        return self.first.message

    @property
    def comes_first(self) -> bool:
        """Whether it outweighs a slowdown, as a crash does and a lost extension does not."""
        return self.first.outcome is not None and not self.first.code.has(Trait.CAPABILITY)


def finding_groups(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Groups the findings by kind. The worst come first, and the notes last."""
    by_kind = defaultdict(list)
    for finding in findings:
        by_kind[finding.code, finding.outcome, finding.sku, finding.stack].append(finding)

    def worst_first(group: FindingGroup) -> tuple[int, bool, bool, bool]:
        outcome, code = group.first.outcome, group.first.code
        rank = outcome.rank if outcome else len(Outcome)
        is_effect = code is Code.PARTNER_FAILED  # The partner's own finding has the cause.
        return rank, not group.comes_first, code is not Code.WRONG_RESULT, is_effect

    return sorted((FindingGroup(tuple(group)) for group in by_kind.values()), key=worst_first)


def finding_lines(
    findings: Iterable[Finding],
    with_place: bool,
    remedy_of: Callable[[Sequence[Finding]], str],
    in_full: bool = False,
) -> list[Line]:
    """Returns a line for each kind, above its remedy. Unless `in_full`, a long list is cut."""
    lines, logged = [], set[str]()
    for group in finding_groups(findings):
        first = group.first
        leading, *below = _message_lines(group, with_place, logged, in_full)
        needs_remedy = first.outcome or not first.code.has(Trait.NEEDS_NO_ACTION)
        if needs_remedy and (remedy := remedy_of(group.findings)):
            below.append(Line(remedy, has_code=True))
        tone = Tone(first.outcome or Tone.SOFT)
        lines.append(Line(leading.text, first.code, tone, below, leading.log))
    return lines


def _message_lines(
    group: FindingGroup, with_place: bool, logged: set[str], in_full: bool
) -> Iterator[Line]:
    """Yields each message with its log, unless that is among the `logged`, to which it adds."""
    first, messages = group.first, group.messages
    most = len(messages) if in_full else _MOST_MESSAGES
    if len(group.capabilities) > _MOST_CAPABILITIES and not in_full:
        messages = [(f"{group.summary}; --json lists all", group.where)]
    logs = {message: log for log, message in reversed(group.logs.items())}
    is_placed = first.outcome and (with_place or first.code.has(Trait.NAMES_NODE))
    for message, where in messages[:most]:
        place = " / ".join(filter(None, (first.sku, where))) if is_placed else ""
        log, lines = logs.get(message), []
        if log and log not in logged and (in_full or len(logged) < _MOST_LOGS):
            logged.add(log)
            lines = [line for line in log.splitlines() if line.strip()]
        shown = lines[:LOG_LINES] if first.code is Code.BUILD_FAILED else lines[-LOG_LINES:]
        yield Line(f"{place}: {message}" if place else message, log=shown)
    if messages[most:]:
        yield Line(f"there are {len(messages):,} of this kind; --json lists all", tone=Tone.SOFT)


def metric_groups(metrics: Iterable[Metric]) -> list[list[Metric]]:
    """Groups the devices on which one metric of one candidate has one outcome, keeping order."""
    by_metric = defaultdict(list)
    for metric in metrics:
        by_metric[metric.sku, metric.stack, metric.benchmark, metric.metric, metric.outcome].append(
            metric
        )
    return list(by_metric.values())


def _weight(metric: Metric) -> float:
    """The median is what people mean by slower, so it leads unless another change dwarfs it."""
    return math.log1p(max(metric.change or 0, 0)) * (3 if metric.kind.is_main else 1)


def worsened(verdict: Verdict) -> list[list[Metric]]:
    """Returns the metrics that were measured to be worse, each with its devices, worst first."""
    groups = metric_groups(metric for metric in verdict.metrics if metric.measured_worse)
    # A leak has no ratio, and the verdict has already ranked it by its tolerance.
    leading = groups[:1] if groups and groups[0][0].change is None else []
    return leading + sorted(groups[len(leading) :], key=lambda group: -_weight(group[0]))


def severity(verdict: Verdict) -> tuple[int, bool, bool, float]:
    """Returns the key that sorts the verdicts on several pairs, with the worst first.

    Within one outcome, a wrong result outweighs a crash, and that outweighs any slowdown.
    """
    faults = finding_groups(f for f in verdict.findings if f.outcome is verdict.outcome)
    codes = {group.first.code for group in faults if group.comes_first}
    sizes = [
        # A change without a ratio counts in tolerances, each as a median's 5%.
        _weight(m) or 3 * math.log1p(0.05 * max(m.difference or 0, 0) / (m.tolerance or math.inf))
        for m in verdict.metrics
        if m.outcome is verdict.outcome is not Outcome.PASS
    ]
    return verdict.outcome.rank, Code.WRONG_RESULT not in codes, not codes, -max(sizes, default=0)
