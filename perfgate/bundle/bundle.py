"""Makes a bundle from the report folder of a gate or a bisect."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from perfgate.bisect.bisection import Bisection, Symptom
from perfgate.bisect.symptoms import symptoms_of, worst_pair
from perfgate.bundle.anonymous import anonymous, anonymous_binary
from perfgate.bundle.reproducer import backend_of, reproducer, sides_of
from perfgate.bundle.timeline import render_timeline
from perfgate.bundle.vendor import vendor_report
from perfgate.model.benchmark import matches
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.pair import Method, Pair, Reference
from perfgate.model.run import Measurement, Run
from perfgate.model.sharing import baseline_of
from perfgate.model.verdict import Verdict
from perfgate.progress import Progress
from perfgate.readers.results import load_run
from perfgate.report.folder import encoded
from perfgate.report.samples import render_samples
from perfgate.scrubber.records import scrubbed
from perfgate.store import documents
from perfgate.store.attachments import load_attachments
from perfgate.store.baselines import file_name
from perfgate.store.files import write_atomically
from perfgate.store.owned import OwnedFolder, check_output_file
from perfgate.store.recognition import is_zipped_bundle
from perfgate.store.reports import (
    ATTACHMENTS,
    BASELINE,
    BINARIES,
    BISECT,
    BUILD_LOGS,
    CANDIDATE,
    EMPTY_LOG,
    PAIR,
    REPRODUCER,
    SAMPLES,
    TIMELINE,
    VENDOR_REPORT,
    VERDICT,
)

_NO_REPORT_REMEDY = (
    "Run `perfgate gate` or `perfgate bisect` first, or name the folder of its report."
)


def newest(folders: Sequence[Path]) -> Path:
    """Returns the folder whose report was written last."""
    marks = [f / name for f in folders for name in (BISECT, VERDICT) if (f / name).exists()]
    if not marks:
        raise InputError("there is no report here", _NO_REPORT_REMEDY, Place(str(folders[0])))
    return max(marks, key=lambda path: path.stat().st_mtime).parent


def _logs(sides: dict[str, Measurement]) -> Iterator[tuple[str, str]]:
    for role, side in sides.items():
        logs = {
            r.benchmark.name: r.setup.build_log
            for r in side.results
            if r.setup and r.benchmark.source
        }
        logs |= {fault.benchmark or "device": fault.log for fault in side.faults if fault.log}
        for name, log in logs.items():
            yield f"build-logs/{role}-{file_name(name)}.log", f"{log or EMPTY_LOG}\n"


def _of_sku(verdict: Verdict, sku: str, source: Path) -> Verdict:
    findings = tuple(finding for finding in verdict.findings if finding.sku == sku)
    metrics = tuple(metric for metric in verdict.metrics if metric.sku == sku)
    if not findings and not metrics:
        skus = sorted({metric.sku for metric in verdict.metrics if metric.sku})
        raise InputError(f"--sku: that gate has no '{sku}'", suggest(sku, skus), Place(str(source)))
    pairs = tuple(pair for pair in verdict.pairs if pair.sku == sku)
    outcomes = (pair.outcome for pair in pairs)
    outcome = min(outcomes, key=lambda outcome: outcome.rank, default=verdict.outcome)
    return replace(verdict, outcome=outcome, findings=findings, metrics=metrics, pairs=pairs)


def bundle(
    folder: Path,
    out: Path,
    globs: Sequence[str],
    private: bool,
    candidate: str | None = None,
    progress: Progress | None = None,
    sku: str | None = None,
) -> list[str]:
    """Writes the bundle into `out`, a folder or a .zip, and returns the names of its files."""
    found = documents.load(Bisection, folder / BISECT) if (folder / BISECT).exists() else None
    source = folder / PAIR if found else folder
    if found and not found.first_bad:
        remedy = "Bisect with other ends, or name the folder of a gate that found a regression."
        raise InputError("that bisect found nothing to report", remedy, Place(str(folder)))
    verdict = documents.load(Verdict, source / VERDICT, _NO_REPORT_REMEDY)

    if sku is not None and not found:
        verdict = _of_sku(verdict, sku, source)

    def is_wanted(symptom: Symptom) -> bool:
        return not globs or matches(symptom.benchmark or "", *globs)

    verdict, others = worst_pair(verdict, candidate, is_wanted)
    files = {"good": source / BASELINE, "bad": source / CANDIDATE}
    runs = {role: load_run(path) for role, path in files.items() if role == "bad" or path.exists()}
    stack = verdict.pairs[0].stack if len(verdict.pairs) == 1 else None
    if others and progress:
        progress.note(
            f"this is about {stack}; {', '.join(others)} failed too, "
            "and --candidate chooses another"
        )
    if any(side.stack and side.stack.revision for side in runs["bad"].measurements):
        problem = "that gate compared two revisions of your code, under one driver"
        remedy = "A bundle is for a driver's vendor. To find the commit, see docs/bisect.md."
        raise InputError(problem, remedy, Place(str(source)))
    attached = load_attachments(source / ATTACHMENTS, runs["bad"]).of_stack(stack)
    if runs["bad"].has_several_candidates:
        runs = _of_candidate(runs, stack)
    verdict, runs, found = scrubbed((verdict, runs, found))  # An earlier release kept some.
    named: list[Reference] = [side for run in runs.values() for side in run.measurements]
    named += attached.baselines
    if not private:
        verdict, runs, found, attached = anonymous((verdict, runs, found, attached), named)
    symptoms = list(filter(is_wanted, symptoms_of(verdict)))
    if not symptoms:
        problem = "-k names no regression" if globs else f"its outcome is {verdict.outcome}"
        remedy = "A bundle reports a regression: name the folder of a gate that found one."
        raise InputError(f"{problem}, so there is nothing to report", remedy, Place(str(source)))
    symptom = symptoms[0]
    sides = {
        role: side
        for role, run in runs.items()
        for side in run.measurements
        if side.target == symptom.target
    }
    if "bad" not in sides:
        raise InputError(
            "its runs are not those of its verdict", _NO_REPORT_REMEDY, Place(str(source))
        )
    # A fault may have kept the bad side from saying how the kernel is called.
    results = [
        r for side in sides.values() for r in side.results if r.benchmark.name == symptom.benchmark
    ]
    result = next((result for result in results if result.setup), next(iter(results), None))
    baseline = sides.get("good") or attached.baseline_of(symptom.target)
    pair = Pair(baseline, sides["bad"], Method.SEQUENTIAL if "good" in sides else Method.UNPAIRED)
    binaries = attached.binaries_of(symptom.target, symptom.benchmark)
    if not private:
        binaries = {role: anonymous_binary(binary, named) for role, binary in binaries.items()}
    is_of_one_node = result and result.benchmark.nodes == 1
    scripts = reproducer(sides_of(pair), result if is_of_one_node else None, binaries)
    if backend_of(sides["bad"].stack) == "vulkan":
        binaries = {}  # They are the SPIR-V that the drivers were given, which the reproducer has.
    report = vendor_report(verdict, pair, symptom, result, found, binaries)
    contents: dict[str, str | bytes] = {
        VENDOR_REPORT: "\n\n".join(report) + "\n",
        SAMPLES: render_samples(
            "side", [(r, replace(runs[r], measurements=(m,))) for r, m in sides.items()]
        ),
        TIMELINE: render_timeline(
            {f"{r}: {m.stack and m.stack.label}": m for r, m in sides.items()}
        ),
        **dict(_logs(sides)),
        **{BINARIES[role]: binary for role, binary in binaries.items()},
        **{f"reproducer/{name}": script for name, script in scripts.items()},
    }
    _write(out, encoded(contents))
    return list(contents)


def _of_candidate(runs: dict[str, Run], stack: str | None) -> dict[str, Run]:
    """Returns the runs as they would be if this had been the gate's only candidate."""
    candidates = {
        side.target: side for side in runs["bad"].measurements if side.stack_name == stack
    }
    narrowed = {"bad": replace(runs["bad"], measurements=tuple(candidates.values()))}
    if "good" not in runs:
        return narrowed
    shared = [side for side in runs["good"].measurements if side.target in candidates]
    baselines = tuple(baseline_of(candidates[side.target], side) for side in shared)
    return {"good": replace(runs["good"], measurements=baselines)} | narrowed


def _write(out: Path, contents: dict[str, bytes]) -> None:
    if out.suffix.lower() == ".zip":
        check_output_file(out, is_zipped_bundle)
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in contents.items():
                archive.writestr(f"{out.stem}/{name}", content)
        write_atomically({out: packed.getvalue()})
        return
    # An earlier bundle's files would go to the vendor too.
    OwnedFolder(out).write(contents, obsolete=(*BUILD_LOGS, *REPRODUCER, *BINARIES.values()))
