"""Writes report.md, which answers the questions that a driver's vendor asks."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from perfgate.bisect import report as bisect
from perfgate.bisect.bisection import Bisection, BisectOutcome, Symptom
from perfgate.bundle.reproducer import as_run_by, copy_folder, runs_both, sides_of
from perfgate.bundle.vendor_logs import logs_to_attach
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import Benchmark
from perfgate.model.facts import stack_facts
from perfgate.model.findings import Outcome
from perfgate.model.fingerprint import HOST
from perfgate.model.pair import Pair, Reference
from perfgate.model.run import Measurement, Result
from perfgate.model.shaders import is_glsl, is_shader
from perfgate.model.units import format_value
from perfgate.model.verdict import Metric, Verdict
from perfgate.model.workloads import WorkTrait
from perfgate.report import words
from perfgate.report.markdown import MOST_ROWS, block, table, text
from perfgate.scrubber.digests import without_digest
from perfgate.scrubber.text import HIDDEN
from perfgate.store.reports import BINARIES

_UNPACKERS = {"deb": "dpkg-deb", "rpm": "rpm2cpio and cpio", "archive": "tar or unzip"}
_FILES = {
    "samples.csv": "Every sample, in base units.",
    "timeline.json": "The turns of both sides. It opens in Perfetto.",
    "build-logs": "What each compiler said.",
    "reproducer": "See above.",
}


def vendor_report(
    verdict: Verdict,
    pair: Pair,
    symptom: Symptom,
    result: Result | None,
    found: Bisection | None,
    binaries: Mapping[str, bytes],
) -> Iterator[str]:
    good, bad = (side and side.stack for side in (pair.baseline, pair.candidate))
    names = [stack.label if stack else "the stored baseline" for stack in (good, bad)]
    of_pair = [m for m in verdict.metrics if m.target == pair.target and m.rounds]
    worse = [metric for metric in of_pair if metric.outcome is Outcome.REGRESSION]
    found = found and _as_of_pair(found, names, worse)
    yield f"# {text(_title(symptom.metric) if symptom.metric else symptom.message)}"
    labels = ("Good", "Bad")
    if found and found.outcome is BisectOutcome.FOUND:
        labels = ("Fixed in", "Last bad") if found.asked.fix else ("Last good", "First bad")
    drivers = zip(labels, names, (pair.baseline, pair.candidate), strict=True)
    yield "\n".join(f"- {label}: {text(name)}, {_driver(side)}" for label, name, side in drivers)
    if found:
        lines = [("bisect", found.reason), *bisect.findings_of(found)]
        yield "\n".join(
            f"- {label.capitalize()}: {text(said)}" for label, said in lines if label != "symptom"
        )
    yield "## What was measured"
    if worse:
        yield _changes_table(worse)
        rounds = max(metric.rounds for metric in worse)
        how = "in separate runs" if verdict.method == "unpaired" else "in turns, on one device"
        measured = f"Both were measured {how}, over {rounds} fresh processes each"
        if not isinstance(pair.baseline, Measurement):
            measured = (
                "The good side's numbers were stored from earlier runs, and its samples are not "
                f"included. The bad side was measured over {rounds} fresh processes"
            )
        timed = "Times are the host's, from enqueue to finish"
        if result and result.benchmark.is_program:
            timed = "The numbers are a program's"
        yield f"{measured}. {timed}; {words.error_rates(verdict)}."
    for diagnosis in verdict.diagnoses:
        yield f"Where {text(diagnosis.benchmark)} loses it: {text(words.why(diagnosis))}."
    for finding in (finding for finding in verdict.findings if finding.outcome):
        yield f"**{finding.code}**: {text(finding.message)}"
        if finding.log:
            yield block(finding.log)
    if found and len(found.points) > 2:
        rows = (
            (
                point.stack,
                point.mark,
                words.change(point.metric) if point.metric else point.reason,
            )
            for point in bisect.in_time_order(found, found.points)
        )
        yield table(("release", "", f"against {found.asked.stacks[0]}"), rows)
    if result and result.benchmark.source:
        benchmark = as_run_by(pair.candidate.stack if pair.candidate else None, result.benchmark)
        yield "## The kernel"
        if is_glsl(benchmark.source):
            yield block(benchmark.source, "glsl")
        elif is_shader(benchmark.source):
            yield "It is `reproducer/shader.spv`, with no source."
        else:
            yield block(benchmark.source, "c")
        about = {
            key: benchmark.params.get(key) or "left to the driver" for key in ("global", "local")
        }
        about["build options"] = benchmark.options or "none"
        yield "\n".join(f"- {key.capitalize()}: {text(value)}" for key, value in about.items())
        if not is_shader(benchmark.source):
            yield "## The compiled kernel"
            yield from _compiled(pair, binaries)
    yield "## To reproduce it"
    yield from _instructions(pair, result.benchmark if result else None)
    yield "## System and packages"
    loaded = pair.candidate and pair.candidate.fingerprint
    facts = stack_facts(pair)
    shown = [
        f for f in facts if f.changed or not (f.candidate == "present" or " library " in f.name)
    ]
    rows_of_facts = [
        (fact.name, without_digest(fact.baseline or ""), without_digest(fact.candidate or ""))
        for fact in shown
    ]
    before = pair.baseline and pair.baseline.fingerprint
    hardware = [("hardware", (before or loaded).model, loaded.model)] if loaded else []
    headers = ["", f"good: {names[0]}", f"bad: {names[1]}"]
    if pair.baseline:
        yield table(headers, hardware + rows_of_facts)
    else:
        yield table(headers[::2], [row[::2] for row in hardware + rows_of_facts])
    known = loaded or before
    maker, logs = logs_to_attach(known.device if known else None)
    yield f"## Logs to attach for {maker}"
    yield "perfgate does not collect these. Take them under the bad driver, and read them first."
    yield "\n".join(f"- {log}" for log in logs)
    yield "## Files"
    yield table(("file", "content"), _FILES.items())


def _driver(side: Reference | None) -> str:
    if side is None:
        return "whose driver is not recorded in this report"
    if not side.fingerprint:
        return "whose driver did not load" if side.stack else "whose driver is not known"
    if side.fingerprint.device.api == HOST:
        drivers = [lib.name for lib in side.fingerprint.of_programs if lib.role == "driver"]
        return f"under which the program loaded {text(', '.join(drivers) or 'no driver')}"
    said = f"driver {text(side.fingerprint.device.driver)}"
    # Two builds of a driver may give the same version.
    for library in side.fingerprint.libraries:
        if library.path == side.fingerprint.driver_path:
            said += f" ({text(library.name)}, sha256 {library.sha256[:12]})"
    return f"{said}, from a stored baseline" if isinstance(side, Baseline) else said


def _compiled(pair: Pair, binaries: Mapping[str, bytes]) -> Iterator[str]:
    lines = []
    for role, name in BINARIES.items():
        if binary := binaries.get(role):
            digest = hashlib.sha256(binary).hexdigest()
            said = f"`{name}`, {len(binary):,} bytes, sha256 {digest}"
        elif role == "good" and not isinstance(pair.baseline, Measurement):
            said = "absent, because that driver did not run in this gate"
        else:
            said = "absent, because the gate kept none"
        lines.append(f"- {role.capitalize()}: {said}.")
    yield "\n".join(lines)
    if binaries:
        yield (
            "A binary is what the driver returned for the program, except that private parts of "
            "the paths in it may be overwritten."
        )


def _instructions(pair: Pair, benchmark: Benchmark | None) -> Iterator[str]:
    if benchmark and benchmark.nodes > 1:
        yield (
            f"{text(benchmark.name)} runs on {benchmark.nodes} nodes together, so it takes a gate. "
            "The script here only installs each stack on one node, and lists its devices."
        )
        benchmark = None
    stacks = [side.stack for side in (pair.baseline, pair.candidate) if side and side.stack]
    needs = "Linux, and Python 3.11 or later with venv"
    if any(stack.installer == "conda" for stack in stacks):
        needs += ", and micromamba (or `CONDA=conda`)"
    sources = [file for stack in stacks if stack.unpacking for file in stack.unpacking.sources]
    if sources:
        tools = sorted({_UNPACKERS[source.kind] for source in sources})
        needs += f". To fetch and unpack the drivers, it needs curl and {', '.join(tools)}"
    yield f"It needs {needs}. It installs only into its own folder."
    for image in dict.fromkeys(stack.image for stack in stacks if stack.image):
        runtime = "apptainer" if image.runtime == "enroot" else image.runtime
        yield (
            f"It runs {text(image.name)} with {runtime}. That image is not included, and its "
            f"digest was sha256 {image.digest}."
        )
    if any(not source.is_url or HIDDEN in source.location for source in sources):
        yield "The drivers' package files are not included. The script names each that it lacks."
    if runs_both(sides_of(pair)):
        yield block("sh reproducer/run.sh", "sh")
        if stacks[0].kept:
            yield (
                "That runs both drivers on the reporter's node, the good one from the copy in "
                f"{text(copy_folder(stacks[0]))}, which is not included. Elsewhere, set "
                "`KEPT_DRIVER` to a copy of that folder. Without one, install each driver in turn, "
                "and run the command that ends the script's function `good` or `bad`."
            )
    else:
        yield "Load the good driver, run the first line, then load the bad one and run the second."
        yield block("sh reproducer/run.sh good\nsh reproducer/run.sh bad", "sh")
    if benchmark and (files := _not_included(benchmark)):
        yield f"First put the reporter's own files beside that script: {text(', '.join(files))}."
    parts = [part for stack in stacks for part in stack.settings.values()]
    if HIDDEN in str([parts, benchmark and (benchmark.identity, benchmark.own)]):
        yield f"Passwords and tokens are left out, or shown as {text(HIDDEN)}. Supply your own."


def _not_included(benchmark: Benchmark) -> list[str]:
    if benchmark.is_program:
        return ["those that the command in it uses"]
    files = [arg["file"] for arg in benchmark.params.get("args", ()) if "file" in arg]
    if benchmark.has(WorkTrait.FUNCTION):
        files.append(f"{benchmark.params['python'].rpartition(':')[0]} and what it needs")
    return files + [
        f"the header {name}"
        for name in re.findall(r"(?m)^\s*#\s*include\s*(\S+)", benchmark.source)
    ]


def _is_ratio(metric: Metric) -> bool:
    return metric.change is not None and metric.limit is None


def _title(metric: Metric) -> str:
    if not _is_ratio(metric):
        return words.what_happened(metric)
    return f"{words.full_name(metric)} is {words.change(metric)}"


def _as_of_pair(found: Bisection, pair: Sequence[str], worse: Sequence[Metric]) -> Bisection:
    """Returns the bisect with the figures of its last two stacks' own comparison."""
    shown = {Symptom(metric.target, metric.benchmark, metric).key: metric for metric in worse}
    found = replace(
        found, with_it=tuple(other for other in found.with_it if other.key not in shown)
    )
    metric = shown.get(found.symptom.key) if found.symptom else None
    if metric is None:
        return found
    steps = (
        replace(step, size=metric.interval[0]) if [step.before, step.after] == list(pair) else step
        for step in found.steps
    )
    points = (
        replace(point, metric=metric)
        if [found.points[0].stack, point.stack] == list(pair)
        else point
        for point in found.points
    )
    return replace(found, steps=tuple(steps), points=tuple(points))


def _changes_table(metrics: Sequence[Metric]) -> str:
    rows = [
        (
            metric.benchmark[:200],
            words.metric_name(metric),
            format_value(metric.baseline if metric.limit is None else metric.limit, metric.unit),
            words.change(metric),
            words.interval(metric),
            words.note(metric),
        )
        for metric in metrics[:MOST_ROWS]
    ]
    made = table(("benchmark", "metric", "good level, or limit", "change", "bound", ""), rows)
    if len(metrics) > len(rows):
        made += f"\n\n{len(metrics) - len(rows)} more regressed."
    return made
