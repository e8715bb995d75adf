"""Makes English of metrics, their reasons and whole verdicts. Nothing reads these words back."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace

from perfgate.model.direction import Direction, direction_of
from perfgate.model.findings import Code, Outcome, Trait
from perfgate.model.metrics import is_of_host
from perfgate.model.reason import Reason, Why
from perfgate.model.target import Target
from perfgate.model.units import count, format_percent, format_value, some
from perfgate.model.verdict import Cause, Diagnosis, Metric, Verdict
from perfgate.report.groups import finding_groups, places, worsened
from perfgate.scrubber.text import hide

ADVICE = {
    Outcome.REGRESSION: "Do not ship",
    Outcome.BROKEN: "Nothing sound to compare",
    Outcome.INCONCLUSIVE: "Not shown to be safe",
    Outcome.PASS: "Safe to ship, as far as measured",
}
_CAUSES = {
    Cause.DEVICE: "it ran on another device",
    Cause.START_UP: "the driver's start-up",
    Cause.CALLS: "the driver's calls, not the device",
    Cause.BUILD: "the build, not the run",
    Cause.TRANSFER: "the transfer",
    Cause.MEMORY: "how memory is allocated",
    Cause.SUBMISSION: "submission, not execution",
    Cause.KERNEL: "the kernel's execution",
    Cause.THROTTLING: "the card is throttled",
    Cause.UNKNOWN: "cause unknown",
}
# These are the control characters, those that reverse text, and those that XML cannot hold.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# A CI runner obeys a line of the log that starts like this, or has this in it.
_COMMAND = re.compile(r"(?m)(?:^[^\S\n]*:(?=:)|#(?=#\w*\[))")
# Each is filled in from the reason's numbers, by `_explain`.
_REASONS = {
    Why.FAULT: "{fault}",
    Why.NOT_MEASURED: "not measured",
    Why.NOT_IN_BASELINE: "the baseline has no such samples",
    Why.NOT_IN_EVERY_RUN: "not measured in every run",
    Why.NOT_ON_EVERY_NODE: "not measured on every node",
    Why.NOT_PAIRED: "the sides have no round and block in common, so they are not paired",
    Why.COARSE_TIMER: "most times are zero: the timer is too coarse",
    Why.NO_SUCH_RATE: "the benchmark states no such work, so it has no such rate",
    Why.FEW_SAMPLES: "a {name} takes {needed} samples a side, and there are {count}; "
    "give a slow benchmark `metrics: [median]` under `policy.benchmarks`",
    Why.FEW_ROUNDS: "{rounds} can show nothing; it takes {needed}",
    Why.FEW_RUNS: "{pairs} of runs can show nothing",
    Why.ONE_TAIL: "these samples give one {name}, which says nothing of its noise; "
    "it takes more rounds",
    Why.STALL_COULD_HIDE: "a stall in one process of five could hide in {rounds}; "
    "it takes {needed}",
    Why.SPIN_COULD_HIDE: "spinning in one process of five could hide in {rounds}; "
    "it takes {needed}",
    Why.NOISY_ROUNDS: "{hidden} could hide; about {more_rounds} would decide",
    Why.NOISY_RUNS: "{hidden} could hide in {pairs} of runs; more changes would decide",
    Why.NOISY_NODES: "{hidden} could hide",
    Why.DRIFT: "{hidden} could hide in the drift; more baseline runs would narrow that",
    Why.REBOOT: "{hidden} could hide in the shift between boots",
    Why.AT_CEILING: "{hidden} could hide; the change is right at the waiver's ceiling",
    Why.MAY_BE_BETTER: "it may have improved, which takes more rounds to show",
    Why.NEAR_LIMIT: "not shown to be on either side of {limit}; it takes more rounds",
    Why.UNEVEN_DRIFT: "it drifts more than the others, so {hidden} could hide",
    Why.UNKNOWN_DRIFT: "drift between runs is unknown, so nothing can pass",
    Why.MAY_BE_DRIFT: "it reads {change}, which unknown drift could explain",
    Why.UNKNOWN_FLEET_DRIFT: "drift between runs is unknown, so nothing can pass; "
    "measure three nodes or more, or state `policy.drift`",
    Why.STALLS: "some processes stall: over all samples together, "
    "the {name} is beyond the tolerance",
    Why.SPINS: "the candidate spins in {count} of {processes} processes",
    Why.LARGE_CHANGE: "shown early, assuming that equal sides differ twofold "
    "in at most one round of ten",
    Why.CLOSEST_RUNS: "shown by the runs of the two sides that lie closest together",
    Why.LIKE_CARDS: "shown by the mean of {count} like cards",
    Why.MISSES_LIMIT: "misses {limit}",
    Why.STORED_NUMBERS: "by the stored numbers",
}
# Where only the width of the interval leaves metrics undecided, one clause covers all of them.
_TOO_WIDE = {
    Why.NOISY_ROUNDS: "too much noise for so few rounds",
    Why.NOISY_RUNS: "too much noise for so few changes of the node",
    Why.NOISY_NODES: "too much noise for so few nodes",
    Why.DRIFT: "too much drift between runs",
    Why.REBOOT: "a reboot shifts the host's overheads too much",
    Why.AT_CEILING: "too close to a waiver's ceiling",
}
ROLL_BACK = "Put the old driver back, or keep the node out of service, and upgrade no other."
DRIFTING = frozenset([Why.DRIFT, Why.UNEVEN_DRIFT])
# No longer measuring decides a metric that has one of these reasons.
_CURES = {
    Why.NOT_PAIRED: "Leave out --paired, or number the rounds and blocks of both sides alike.",
    Why.COARSE_TIMER: "Give each sample more work, or use a finer timer, and measure both sides "
    "again.",
    Why.NO_SUCH_RATE: "Give the benchmark its `bytes` or `flops`, or narrow the limit's glob.",
    Why.AT_CEILING: "More rounds would not decide. Do not ship, or raise the waiver's `ceiling`, "
    "which lets a larger change pass.",
}
_ADD_RUNS = (
    "Load the baseline's driver again, which may take a reboot, and add 5 runs with "
    "`perfgate baseline accept`."
)
_STORE_AGAIN = (
    "Load the baseline's driver again, which may take a reboot, and replace its runs with "
    "`perfgate baseline accept --replace`."
)
_SIGNALS = {"rss": "RSS", "system": "MemAvailable", "drm": "DRM fdinfo", "heap": "malloc's count"}


def printable(text: str) -> str:
    """Returns the text as any report may show it, without secrets or control characters."""
    return without_controls(hide(text))


def without_controls(text: str) -> str:
    """Replaces control characters, so that a name or a driver's log cannot steer a terminal."""
    return _CONTROL.sub("?", text)


def for_log(text: str) -> str:
    return _COMMAND.sub(r"\g<0> ", printable(text))


def capitalized(text: str) -> str:
    """Returns the text with a capital first letter, and the rest as it is."""
    return text[:1].upper() + text[1:]


def why(diagnosis: Diagnosis) -> str:
    return f"{_CAUSES[diagnosis.cause]} ({'; '.join(diagnosis.evidence)})"


def metric_name(metric: Metric) -> str:
    return metric.metric.replace("_", " ")


def signal_name(signal: str) -> str:
    return _SIGNALS.get(signal, signal.replace("_", " "))


def full_name(metric: Metric) -> str:
    return f"{metric.benchmark} {metric_name(metric)}"


def names(metrics: Iterable[Metric], most: int = 3) -> str:
    return some(list(dict.fromkeys(map(full_name, metrics))), most)


def direction(metric: Metric) -> Direction:
    """Returns the words for a metric's changes. Those of a limit are against the limit."""
    words = direction_of(metric.metric, metric.unit, metric.sign)
    if metric.limit is None:
        return words
    if words.sign < 0:
        return replace(words, worse="under its floor", better="over its floor")
    return replace(words, worse="over its limit", better="under its limit")


def change(metric: Metric) -> str:
    return direction(metric).change(metric.interval[0])


def changes(group: Sequence[Metric]) -> str:
    """Returns one metric's changes on several devices, as "30.0% to 2.5× slower"."""
    sizes = [size for metric in group if (size := metric.interval[0]) is not None]
    return span(direction(group[0]), sizes)


def span(words: Direction, sizes: Sequence[float]) -> str:
    """Returns the least and the largest of these changes."""
    least, most = (words.change(end(sizes, default=None)) for end in (min, max))
    if least == most:
        return most
    size, _, word = least.partition(" ")
    return f"{size if most.endswith(f' {word}') else least} to {most}"


def note(metric: Metric) -> str:
    """Returns the metric's reason in words. A note from a stored report stays as it was written."""
    if metric.note or not metric.reason:
        return metric.note or ""
    said = _explain(metric.reason, metric)
    return f"{_REASONS[Why.STORED_NUMBERS]}: {said}" if metric.reason.by_stored else said


def _explain(reason: Reason, metric: Metric) -> str:
    words = direction(metric)
    if reason.change is None:
        hidden = "a change of any size"
    elif words.is_speed and reason.change > 0:
        hidden = f"a slowdown of up to {words.size(reason.change)}"
    else:
        hidden = f"up to {words.change(reason.change)}"
    side = "floor" if words.sign < 0 else "limit"
    return _REASONS[reason.code].format(
        name=metric.metric.removesuffix("_limit"),
        fault=reason.fault,
        hidden=hidden,
        change=words.change(reason.change),
        limit=f"the {side} of {format_value(metric.limit, metric.unit)}",
        count=reason.count,
        needed=reason.needed,
        processes=metric.rounds,
        rounds=count(reason.count, "round"),
        pairs=count(reason.count, "pair"),
        more_rounds=count(reason.needed - reason.count, "more round"),
    )


def with_notes(verdict: Verdict) -> Verdict:
    """Returns the verdict with each metric's `note` filled in, as the JSON has it."""
    metrics = (replace(metric, note=note(metric) or None) for metric in verdict.metrics)
    return replace(verdict, metrics=tuple(metrics))


def of_peak(metric: Metric) -> str:
    return "" if metric.peak_share is None else f"{metric.peak_share:.0%}"


def interval(metric: Metric) -> str:
    """Returns the end of the interval on which the outcome rests, as "at least 9.0% slower"."""
    if metric.bound is None:
        return "–"
    is_change = metric.outcome in (Outcome.REGRESSION, Outcome.IMPROVED)
    return f"{'at least' if is_change else 'at worst'} {direction(metric).change(metric.bound)}"


def allowed(metric: Metric) -> str:
    if metric.tolerance is None:
        return format_value(metric.limit, metric.unit)
    plain = direction(metric).allowed(metric.tolerance)
    return f"{plain}, waived" if metric.waiver else plain


def what_happened(metric: Metric) -> str:
    subject = f"{metric.benchmark} {metric_name(metric).removesuffix(' limit')}"
    if metric.kind.stays_equal:
        subject = f"{metric.benchmark}, which should stay equal,"
    before, after = (format_value(value, metric.unit) for value in metric.levels)
    if metric.limit is not None:
        return f"{subject} is {after}, and {note(metric)}"
    if metric.unit == "B/B" and metric.baseline is not None and metric.candidate is not None:
        signal = metric.metric.removesuffix("_slope")
        whose = f"host bytes by {signal_name(signal)}" if is_of_host(signal) else "device bytes"
        return (
            f"{metric.benchmark}: each byte allocated takes {metric.candidate:.2f} {whose}, "
            f"up from {metric.baseline:z.2f}"
        )
    words = direction(metric)
    if metric.change is None or not words.is_speed:
        fell = (metric.candidate or 0) < (metric.baseline or 0)
        return f"{subject} {'fell' if fell else 'rose'} from {before} to {after}"
    return f"{subject} is {_speed_size(metric)} {words.word(metric.change)} ({before} to {after})"


def _speed_size(metric: Metric) -> str:
    words, moved = direction(metric), metric.change or 0.0
    size = words.size(moved).replace("×", " times")
    is_large = size.endswith("%") and words.moved(moved) >= 0.1
    return f"{words.moved(moved):.0%}" if is_large else size


def is_bounded(metric: Metric) -> bool:
    """Whether the worse end of its interval holds at a known error rate."""
    if metric.confidence is None or metric.interval[2] is None:
        return False
    if metric.outcome is not Outcome.INCONCLUSIVE:
        return True
    return metric.reason is not None and metric.reason.code.keeps_bound


def _slowest(metrics: Iterable[Metric]) -> str:
    """Returns the largest slowdown that their intervals leave open.

    It is rounded up so that it stays true.
    """
    worst = max(metrics, key=lambda metric: metric.high or 0)
    high = max(worst.high or 0, 0)
    if high > 0.99:
        return f"{math.ceil(10 * (1 + high)) / 10:.1f} times"
    return f"{max(math.ceil(100 * high - 1e-9), 1)}%"


def known(metrics: Sequence[Metric]) -> Iterator[str]:
    """Says how bad things can be at worst, and names every metric that this does not cover."""
    unbounded = [metric for metric in metrics if not is_bounded(metric)]
    bounded = list(filter(is_bounded, metrics))
    speeds = [metric for metric in bounded if direction(metric).is_speed]
    if speeds:
        claim = f"nothing is more than {_slowest(speeds)} slower"
        if unbounded:
            claim = f"nothing with a known bound is more than {_slowest(speeds)} slower"
        typical = [metric for metric in speeds if not metric.kind.is_tail]
        if typical and _slowest(typical) != _slowest(speeds):
            claim += f" ({_slowest(typical)} without the p99s)"
        yield claim
    elif bounded:
        yield "no regression is shown"
    else:
        yield "nothing is shown either way"
    others = [m for m in bounded if m.outcome is Outcome.INCONCLUSIVE and not direction(m).is_speed]
    if others:
        first = others[0]
        yield f"{full_name(first)} may be up to {direction(first).change(first.interval[2])}"
    if unmeasured := [metric for metric in unbounded if not metric.rounds]:
        yield f"not measured: {names(unmeasured)}"
    if bounded and (rest := [metric for metric in unbounded if metric.rounds]):
        yield f"no bound is known for {names(rest)}"


def headline(verdict: Verdict, scope: str = "") -> str:
    """Sums the verdict up in one sentence, without the name of its outcome."""
    asides: dict[Code, str] = {}
    for finding in verdict.findings:
        if finding.code.has(Trait.IN_HEADLINE) and not finding.outcome:
            asides.setdefault(finding.code, finding.message)
    return "; ".join([_what_decided(verdict) + scope, *asides.values()])


def gist(verdict: Verdict) -> str:
    """Returns the one clause that matters most."""
    undecided = verdict.counts[Outcome.INCONCLUSIVE]
    if verdict.outcome is Outcome.INCONCLUSIVE and undecided:
        return _undecided(verdict)
    return next(iter(_failures(verdict)), "") or _what_decided(verdict)


def _undecided(verdict: Verdict) -> str:
    undecided, total = verdict.counts[Outcome.INCONCLUSIVE], count(len(verdict.metrics), "metric")
    return f"{undecided:,} of {total} {'is' if undecided == 1 else 'are'} undecided"


def _what_decided(verdict: Verdict) -> str:
    total, counts = count(len(verdict.metrics), "metric"), verdict.counts
    if verdict.outcome is Outcome.PASS:
        extras = []
        if improved := counts[Outcome.IMPROVED]:
            extras.append(f"{improved} improved")
        if waived := [metric for metric in verdict.metrics if metric.waiver]:
            extras.append(f"{len(waived)} under a waiver")
        which = f"all {total} are" if len(verdict.metrics) > 1 else "the one metric is"
        aside = f" ({', '.join(extras)})" if extras else ""
        return f"{which} shown to be within tolerance{aside}"
    causes = finding_groups(f for f in verdict.findings if f.outcome is verdict.outcome)
    if verdict.outcome is Outcome.INCONCLUSIVE:
        said = list(known(verdict.metrics))
        if counts[Outcome.INCONCLUSIVE]:
            said.append(_undecided(verdict))
        said += [cause.summary for cause in causes[:1]]
        forgiven = " (exit 0, as `on_inconclusive: warn` asks)" if verdict.exit_code == 0 else ""
        return "; ".join(said) + forgiven
    more = len(worsened(verdict)[1:]) + len(causes[1:])
    rest = f", with {count(more, 'more failure')}" if more else ""
    return "; ".join(_failures(verdict)) + rest


def _failures(verdict: Verdict) -> list[str]:
    """Returns a clause for the worst metric and one for the worst finding, the weightier first."""
    said = [_on_its_devices(group, verdict) for group in worsened(verdict)[:1]]
    if causes := finding_groups(f for f in verdict.findings if f.outcome is verdict.outcome):
        cause, clause = causes[0], causes[0].summary
        nodes = {m.node for m in verdict.metrics} | {f.node for f in verdict.findings}
        if cause.first.code.has(Trait.NAMES_NODE) and cause.where and len(nodes - {None}) > 1:
            clause = f"on {cause.where}, {clause}"
        said.insert(0 if cause.comes_first else 1, clause)
    return said


def _on_its_nodes(group: Sequence[Metric], targets: Set[Target]) -> str:
    """Says what happened on the worst node or card, and then by how much on the others."""
    worst = group[0]
    alike = [m for m in group if m.node == worst.node and change(m) == change(worst)]
    if len(alike) == sum(target.node == worst.node for target in targets):
        place, others = worst.node, [metric for metric in group if metric.node != worst.node]
    else:
        place, others = places([worst.target]), list(group[1:])
    said = what_happened(worst) + (f" on {place}" if place else "")
    if not others:
        return said
    return f"{said}, and {changes(others)} on {places((m.target for m in others), most=2)}"


def _on_its_devices(group: Sequence[Metric], verdict: Verdict) -> str:
    """Says what happened to one metric, in one clause for all the cards of a node that share it."""
    worst = group[0]
    targets = {other.target for other in verdict.metrics if other.sku == worst.sku}
    if len({target.node for target in targets}) > 1:
        return _on_its_nodes(group, targets)
    if len(targets) == 1:
        return what_happened(worst)
    if len(group) == 1:
        return f"{what_happened(worst)} on {worst.device}"
    every = "both" if len(group) == 2 else f"all {len(group)}"
    cards = every if len(group) == len(targets) else f"{len(group)} of {len(targets)}"
    if worst.change is None or worst.limit is not None or not direction(worst).is_speed:
        return f"{what_happened(worst)} on {worst.device}, and is worse on {cards} cards"
    ends = [_speed_size(metric) for metric in (min(group, key=lambda m: m.change or 0), worst)]
    size = " to ".join(dict.fromkeys(ends))
    if all(end.endswith("%") for end in ends):
        size = size.replace("% to", " to")
    return f"{cards} cards read {size} slower in {full_name(worst)}"


def stopped_early(verdict: Verdict) -> str | None:
    undecided = [m for m in verdict.metrics if m.outcome is Outcome.INCONCLUSIVE and m.rounds]
    slower = {(m.target, m.rounds) for m in verdict.metrics if m.outcome is Outcome.REGRESSION}
    # A metric with more rounds than the regression had was stopped by the budget.
    is_sequential = verdict.method in ("sequential", "switchback")
    if is_sequential and any((m.target, m.rounds) in slower for m in undecided):
        return (
            f"{count(len(undecided), 'metric')} stayed undecided. "
            "A gate stops at its first regression, unless it is given `--keep-going`."
        )
    return None


def is_beyond_tolerance(metric: Metric) -> bool:
    size = metric.interval[0]
    return size is not None and metric.tolerance is not None and size > metric.tolerance


def open_questions(verdict: Verdict) -> Iterator[str]:
    """Yields one clause for each reason why metrics are undecided, with the worst metric first."""
    by_reason = defaultdict(list)
    for metric in verdict.metrics:
        if metric.outcome is Outcome.INCONCLUSIVE:
            reason = metric.reason
            by_reason[(reason.code, reason.fault) if reason else metric.note].append(metric)
    if any(finding.code is Code.TOO_FEW_ROUNDS for finding in verdict.findings):
        by_reason.pop((Why.FEW_ROUNDS, None), None)  # The finding says it.
    for metrics in by_reason.values():
        first = next(filter(is_beyond_tolerance, metrics), metrics[0])
        name, code = full_name(first), first.reason.code if first.reason else None
        if code in _TOO_WIDE:
            said = f"{_TOO_WIDE[code]} to decide {names(metrics)}"
        else:
            others = len(set(map(full_name, metrics))) - 1
            said = f"{name}{f' and {others:,} more' if others else ''}: {note(first)}"
        if is_beyond_tolerance(first) and code is not Why.MAY_BE_DRIFT:
            said += f"; {name} reads {change(first)}, with {allowed(first)} allowed"
        yield said


def remedy(verdict: Verdict, has_command: bool, is_stored: bool = False) -> str:
    """Returns the one thing to do about undecided metrics, unless a command is that.

    `is_stored` is for a gate against stored numbers, whose baseline only its own driver can add to.
    """
    undecided = [metric for metric in verdict.metrics if metric.outcome is Outcome.INCONCLUSIVE]
    reasons = {metric.reason.code for metric in undecided if metric.reason}
    if any(finding.code is Code.DRIFT_UNKNOWN for finding in verdict.findings):
        if is_stored:
            return f"Three runs measure the drift. {_ADD_RUNS} Or state it, as `policy.drift`."
        return Code.DRIFT_UNKNOWN.remedy
    if is_stored and Why.NOT_IN_BASELINE in reasons:
        return _STORE_AGAIN
    if cure := next((cure for code, cure in _CURES.items() if code in reasons), None):
        return cure
    shifted = [m for m in undecided if m.reason and m.reason.code is Why.REBOOT]
    # A wider tolerance must not be offered for a change that is seen, and large.
    if shifted and not any(is_beyond_tolerance(m) and (m.change or 0) > _step(m) for m in shifted):
        return _for_reboot(shifted)
    if has_command or not undecided:
        return ""
    if not any(metric.rounds for metric in undecided):
        return "Measure what is missing on both sides, or pick the other benchmarks with -k."
    if is_stored:
        return f"Do not ship it on this evidence. A sharper gate takes more runs. {_ADD_RUNS}"
    if verdict.method == "unpaired" and reasons & DRIFTING:
        return "Give the baseline more separate runs, or measure both sides in turns with a gate."
    return "Measure more rounds on both sides, and compare again."


def _step(metric: Metric) -> float:
    """Returns the usual tolerance of an overhead, in whose multiples a wider one is offered."""
    return 1.0 if metric.kind.is_tail else 0.25


def _for_reboot(metrics: Sequence[Metric]) -> str:
    """Returns the tolerances under which these overheads would pass, and what those let through."""
    needed = {"overhead_tolerance": 0.25, "overhead_p99_tolerance": 1.0}
    for metric in metrics:
        key = "overhead_p99_tolerance" if metric.kind.is_tail else "overhead_tolerance"
        needed[key] = max(needed[key], _step(metric) * ((metric.high or 0) // _step(metric) + 1))
    settings = [f"`{key}: {tolerance:.0%}`" for key, tolerance in needed.items()]
    return (
        "A reboot shifts the host's overheads by more than is allowed. Under `policy`, "
        f"set at least {' and '.join(settings)}; a driver that adds that much then passes."
    )


def error_rates(verdict: Verdict) -> str:
    if any(finding.code is Code.DRIFT_UNKNOWN for finding in verdict.findings):
        return "no error rate holds where drift is unknown"
    return (
        f"false alarms at most {format_percent(verdict.false_alarm)} of suites, "
        f"false passes at most {format_percent(verdict.false_pass)} for each metric"
    )
