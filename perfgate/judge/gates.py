"""The hard gates: faults, lost capabilities and unlike sides, which need no statistics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase

from perfgate.judge.checks import applies
from perfgate.judge.expected import is_outdated
from perfgate.judge.outputs import sampled_outputs
from perfgate.judge.setbacks import setbacks, why_unlike
from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import API_SOURCE, is_below
from perfgate.model.findings import Code, Fault, Finding, Outcome, Trait
from perfgate.model.fingerprint import (
    TORCH,
    Device,
    Fingerprint,
    Library,
    StackRecord,
    setup_changes,
)
from perfgate.model.graphics import is_for_graphics
from perfgate.model.pair import Pair, Reference, are_revisions, identities
from perfgate.model.policy import Waiver
from perfgate.model.run import Measurement, Run
from perfgate.scrubber.digests import change_of, differing

# Reported memory moves with what is reserved or free, and on a CPU it is the host's.
MEMORY_LIMITS = ("global_mem_size", "max_mem_alloc_size", "max_constant_buffer_size")
MEMORY_SLACK, CPU_MEMORY_SLACK = 0.02, 0.25
# These keys of a benchmark's identity say how much work it does.
_WORK = ("global", "args", "parameters", "argv", "read", "unit")
# Besides the PATH, these settings of a stack choose what a command runs.
_CHOOSING_CODE = ("env.PYTHONPATH", "env.LD_PRELOAD", "python", "launcher")


def hard_gates(pair: Pair, waivers: Sequence[Waiver], today: date | None) -> list[Finding]:
    """Returns all that is wrong with what the two sides gave.

    What is absent is for `expected.audit`.
    """
    baseline, candidate, target = pair.baseline, pair.candidate, pair.target
    found = []
    if baseline and candidate:
        valid = [w for w in waivers if w.capability and applies(w, target.sku, today)]
        found = _of_both(baseline, candidate, valid)
    elif candidate:
        found = [Finding(Code.BASELINE_MISSING, "there is no baseline", Outcome.BROKEN)]
        found += [_finding("candidate", candidate, f, Outcome.BROKEN) for f in candidate.faults]
    found += _notes([side for side in (baseline, candidate) if isinstance(side, Measurement)])
    return [replace(finding, **vars(target)) for finding in found]


def _of_both(
    baseline: Reference, candidate: Measurement, waivers: Sequence[Waiver]
) -> list[Finding]:
    found = [*_faults(baseline, candidate), *incomparable(baseline, candidate)]
    if not voids_device(found):
        found += sampled_outputs(baseline, candidate)
    found += _new_benchmarks(baseline, candidate)
    found += _allocators(baseline.stack, candidate.stack)
    before, after = baseline.fingerprint, candidate.fingerprint
    if not voids_device(found):
        found += [*_unused_driver(baseline, candidate), *_unused_path(baseline, candidate)]
    # Two APIs name their capabilities differently, and load other libraries anyway.
    if before and after and before.device.api == after.device.api and not voids_device(found):
        if same := list(_same_driver(baseline, candidate)):  # That covers two unused stacks.
            found = [finding for finding in found if finding.code is not Code.STACK_UNUSED] + same
        losses = [*_capabilities(before.device, after.device), *setbacks(baseline, candidate)]
        found += [_unless_waived(loss, waivers) for loss in losses]
    return found


def _unless_waived(loss: Finding, waivers: Sequence[Waiver]) -> Finding:
    for waiver in waivers:
        if fnmatchcase(loss.capability or "", waiver.capability or ""):
            message = f"{loss.message}; waived until {waiver.expires}: {waiver.reason}"
            return Finding(Code.WAIVED, message, capability=loss.capability)
    return loss


def _notes(sides: Sequence[Measurement]) -> list[Finding]:
    """Returns the sides' notes, each once.

    Where the sides' copies went different ways, a note says whose it is.
    """
    notes: dict[Fault, str] = {}
    for side in sides:
        for note in side.notes:
            is_one_sided = note.code is Code.COPY_PATH and any(
                note not in other.notes for other in sides
            )
            notes[note] = f" ({side.stack.name})" if is_one_sided and side.stack else ""
    return [Finding(n.code, n.message + whose, benchmark=n.benchmark) for n, whose in notes.items()]


def run_notes(run: Run) -> list[Finding]:
    return [
        replace(finding, **vars(measurement.target))
        for measurement in run.measurements
        for finding in _notes([measurement])
    ]


def _ran_on(stack: StackRecord) -> str:
    said = f"{stack.name} ran on {stack.backend}"
    return f"{said} in place of {stack.fell_back_from}" if stack.fell_back_from else said


def _allocators(before: StackRecord | None, after: StackRecord | None) -> Iterator[Finding]:
    if not before or not after:
        return
    ways = {(side.fell_back_from, side.backend) for side in (before, after)}
    if len(ways) > 1 and (before.fell_back_from or after.fell_back_from):
        sides = f"{_ran_on(before)} and {_ran_on(after)}"
        yield Finding(Code.FELL_BACK, f"{sides}, so they are not compared", Outcome.BROKEN)
    elif before.allocator != after.allocator:
        message = f"{after.allocator} is compared with {before.allocator}"
        yield Finding(Code.OTHER_ALLOCATOR, message)


def run_findings(run: Run) -> list[Finding]:
    """Returns what is wrong with a run that has no other side."""
    findings = [
        replace(_finding("stack", measurement, fault, Outcome.BROKEN), **vars(measurement.target))
        for measurement in run.measurements
        for fault in measurement.faults
    ]
    if findings or any(
        result.series for measurement in run.measurements for result in measurement.results
    ):
        return findings
    return [Finding(Code.NOTHING_RAN, "nothing was measured", Outcome.BROKEN)]


def voids_device(findings: Sequence[Finding]) -> bool:
    """Whether no number of this device means anything."""
    return any(
        f.outcome and f.benchmark is None and f.code.has(Trait.VOIDS_DEVICE) for f in findings
    )


def _finding(role: str, side: Reference, fault: Fault, outcome: Outcome) -> Finding:
    who = f"{role} {side.stack.label}" if side.stack else role
    what = f"{fault.benchmark}: " if fault.benchmark else ""
    # Both sides' unknown files are faults of the candidate, and their paths tell whose they are.
    is_of_file = fault.code is Code.NOT_UNDERSTOOD and not side.stack
    message = f"{what}{fault.message}" + ("" if is_of_file else f" ({who})")
    return Finding(fault.code, message, outcome, benchmark=fault.benchmark, log=fault.log)


def _faults(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    earlier = baseline.faults if isinstance(baseline, Measurement) else ()
    for fault in earlier:
        yield _finding("baseline", baseline, fault, Outcome.BROKEN)
    # A candidate is to blame only where the baseline is known to work.
    excused = {fault.benchmark for fault in earlier}
    known = identities(baseline)
    for fault in candidate.faults:
        is_known = fault.benchmark is None or any(is_below(n, fault.benchmark) for n in known)
        worked_before = is_known and excused.isdisjoint({None, fault.benchmark})
        is_blamed = worked_before and not fault.code.has(Trait.UNSOUND | Trait.NEVER_BLAMED)
        outcome = Outcome.REGRESSION if is_blamed else Outcome.BROKEN
        yield _finding("candidate", candidate, fault, outcome)


def _same_model(before: Fingerprint, after: Fingerprint) -> bool:
    """Returns whether both sides ran on the same model of device.

    Only the names can be compared where one API gives no PCI address.
    """
    by_name = bool(before.device.pci) != bool(after.device.pci)
    return before.model == after.model or (by_name and before.device.name == after.device.name)


def incomparable(baseline: Reference, candidate: Reference) -> Iterator[Finding]:
    """Finds another model of device, other kernels or other sizes."""
    before, after = baseline.fingerprint, candidate.fingerprint
    if before and after and not _same_model(before, after):
        message = (
            f"the baseline is from another model of device: {before.model}, named "
            f"{before.device.name}; this is {after.model}, named {after.device.name}"
        )
        yield Finding(Code.BASELINE_MISMATCH, message, Outcome.BROKEN)
        return
    for program, work in candidate.work.items():
        earlier_work = baseline.work.get(program, {})
        for key in differing(earlier_work, work):
            if key in earlier_work and key in work:
                message = f"{program}: its {change_of(key, earlier_work[key], work[key])}"
                yield Finding(Code.OTHER_WORK, message, Outcome.BROKEN, benchmark=program)
    earlier = identities(baseline)
    # Two APIs run the same kernel, but each in its own translation.
    ignored = API_SOURCE if before and after and before.device.api != after.device.api else None
    for name, now in identities(candidate).items():
        then = earlier.get(name, now)
        keys = [key for key in differing(then, now) if key != ignored]
        # An imported result may state nothing but its unit, and leaves that out for seconds.
        if keys and ((then and now) or "unit" in keys):
            differences = "; ".join(
                change_of(key, then.get(key, "not set"), now.get(key, "not set")) for key in keys
            )
            if not are_revisions(baseline, candidate):
                message = f"{name}: the baseline measured something else: {differences}"
                yield Finding(Code.BASELINE_MISMATCH, message, Outcome.BROKEN, benchmark=name)
            elif any(key in _WORK for key in keys):
                message = f"{name}: the revisions do other work: {differences}"
                yield Finding(Code.BENCHMARK_CHANGED, message, Outcome.BROKEN, benchmark=name)


def _new_benchmarks(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    before = identities(baseline)
    if not before and isinstance(baseline, Measurement) and baseline.faults:
        return
    for result in candidate.results:
        benchmark, name = result.benchmark, result.benchmark.name
        if name in before and (why := why_unlike(baseline, candidate, result)):
            message = f"{name}: {why}, so only its results are checked"
            yield Finding(Code.OTHER_ROUTE, message, benchmark=name)
        if name in before and is_outdated(baseline, benchmark):
            message = f"{name}: its stored level depends on its pace, so only its results count"
            yield Finding(Code.NEW_BENCHMARK, message, benchmark=name)
        # A program that failed stands in place of its numbers.
        if name in before or any(is_below(known, name) for known in before):
            continue
        if benchmark.edition > baseline.edition:
            message = f"{name}: it is newer than the baseline, so only its results are checked"
            yield Finding(Code.NEW_BENCHMARK, message, benchmark=name)
        elif isinstance(baseline, Baseline):
            message = f"{name}: the stored baseline does not have it"
            yield Finding(Code.BASELINE_MISSING, message, Outcome.BROKEN, benchmark=name)
        else:
            yield Finding(Code.NEW_BENCHMARK, f"{name}: only the candidate has it", benchmark=name)


def loaded_alike(before: Fingerprint, after: Fingerprint, same_benchmarks: bool) -> bool:
    """Drivers load parts of themselves on demand, so other benchmarks may load other parts."""
    ours, theirs = (
        {(lib.name, lib.sha256, lib.role) for lib in side.libraries} for side in (before, after)
    )
    on_demand = all(role in ("compiler", "support") for *_, role in ours ^ theirs)
    nested = ours <= theirs or theirs <= ours
    same_files = ours == theirs or (not same_benchmarks and nested and on_demand)
    if before.of_programs and after.of_programs:
        # Other programs load other files, but a file of one name must be the same.
        earlier = {library.name for library in before.of_programs}
        shared = {file for file in _program_files(after) if file[0] in earlier}
        same_files = same_files and shared <= _program_files(before)
    systems = [
        (side.modules, side.os_kernel, side.firmware, side.image) for side in (before, after)
    ]
    return same_files and systems[0] == systems[1] and not setup_changes(before.setup, after.setup)


def _differing_pins(before: StackRecord, after: StackRecord, may_rotate: bool) -> list[str]:
    """Returns the keys of the pins that differ.

    What only one side expects is no claim that the two differ.
    """
    return [
        key
        for key in differing(before.pin, after.pin, may_rotate)
        if not key.startswith("expect.") or (key in before.pin and key in after.pin)
    ]


def _differ_only_in_torch(before: StackRecord, after: StackRecord) -> bool:
    """Returns whether the only setting that differs is the Python from which torch comes."""
    is_of_torch = before.backend == after.backend == TORCH
    return is_of_torch and differing(before.settings, after.settings) == ["python"]


def _same_driver(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    if baseline.stack and candidate.stack and baseline.fingerprint and candidate.fingerprint:
        live = isinstance(baseline, Measurement)
        may_rotate = not live or baseline.stack.name == candidate.stack.name
        pins = _differing_pins(baseline.stack, candidate.stack, may_rotate)
        if baseline.stack.name == candidate.stack.name:
            pins = [key for key in pins if key != "image"]  # Its checkout or its file has moved.
        before, after = baseline.fingerprint, candidate.fingerprint
        runs_own_code = any(result.benchmark.is_own_code for result in candidate.results)
        if live and not runs_own_code and _differ_only_in_torch(baseline.stack, candidate.stack):
            pins.append("python")
        # The stacks may differ in the application alone. No linker sees the modules of Python.
        has_other_application = runs_own_code and (
            "pip" in pins or _program_files(before) != _program_files(after)
        )
        if pins and not has_other_application and loaded_alike(before, after, live):
            which = f" (driver {after.device.driver})" if after.device.driver else ""
            message = (
                f"{baseline.stack.name} and {candidate.stack.name} differ in {', '.join(pins)}, "
                f"yet both load identical libraries{which}"
            )
            yield Finding(Code.SAME_DRIVER, message, Outcome.BROKEN)


def _program_files(loaded: Fingerprint) -> set[tuple[str, str]]:
    return {(library.name, library.sha256) for library in loaded.of_programs}


def _drivers_among(libraries: Sequence[Library]) -> set[str]:
    return {library.sha256 for library in libraries if library.role == "driver"}


def _unproven(side: Reference) -> dict[str | None, Fault]:
    """Returns the note of each program that was not seen to load the device's driver."""
    notes = side.notes if isinstance(side, Measurement) else ()
    return {note.benchmark: note for note in notes if note.code is Code.DRIVER_UNPROVEN}


def _unused_driver(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    """Yields a finding where the programs are not proven to use the stack's driver.

    A program need not load a driver, if it loads none on either side and none is under test.
    """
    stack, before, after = candidate.stack, baseline.fingerprint, candidate.fingerprint
    if not (stack and before and after):
        return
    earlier, unproven = _unproven(baseline), _unproven(candidate)
    has_run = [result.benchmark for result in candidate.results if result.series]
    is_other_driver = _drivers_among(before.libraries) != _drivers_among(after.libraries)
    is_all_unproven = all(
        any(is_below(benchmark.name, name or "") for name in unproven) for benchmark in has_run
    )
    for name, note in unproven.items():
        is_compared = any(is_below(known, name or "") for known in identities(baseline))
        if is_other_driver and stack.driver and stack.pin:
            message = f"{note.message}, and {stack.name} brings {stack.driver}"
            yield Finding(Code.PIN_MISMATCH, message, Outcome.BROKEN, benchmark=name)
        elif is_other_driver and is_all_unproven:
            message = f"{note.message}, so nothing has timed the driver under test"
            yield Finding(note.code, message, Outcome.BROKEN, benchmark=name)
        elif isinstance(baseline, Measurement) and is_compared and name not in earlier:
            message = f"{note.message}, though it loads the driver on the baseline"
            yield Finding(note.code, message, Outcome.BROKEN, benchmark=name)
    for name in earlier.keys() - unproven.keys():
        if any(is_below(benchmark.name, name or "") for benchmark in has_run):
            message = f"{earlier[name].message} on the baseline, and loads it on the candidate"
            yield Finding(Code.DRIVER_UNPROVEN, message, Outcome.BROKEN, benchmark=name)
    if _are_alike_and_sound(baseline, candidate):
        had, has = (bool(_drivers_among(side.of_programs)) for side in (before, after))
        if had != has and (isinstance(baseline, Baseline) or not (earlier or unproven)):
            whose = "baseline" if had else "candidate"
            message = f"only the {whose}'s commands load a driver, so they use another device"
            yield Finding(Code.DRIVER_UNPROVEN, message, Outcome.BROKEN)


def _are_alike_and_sound(baseline: Reference, candidate: Measurement) -> bool:
    """Whether both sides ran the same programs without a fault, so that their files compare."""
    before, after = (
        {name for name, identity in identities(side).items() if "argv" in identity}
        for side in (baseline, candidate)
    )
    earlier = baseline.faults if isinstance(baseline, Measurement) else ()
    return bool(after) and before == after and not earlier and not candidate.faults


def _unused_path(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    """Finds two PATHs that lead to one program, also where the sides were measured apart."""
    old, new = baseline.stack, candidate.stack
    before, after = baseline.fingerprint, candidate.fingerprint
    if not (old and new and before and after and _are_alike_and_sound(baseline, candidate)):
        return
    settings = set(differing(old.settings, new.settings))
    is_path_alone = settings & {"env.PATH", *_CHOOSING_CODE} == {"env.PATH"} and old.pin == new.pin
    is_one_program = before.of_programs and before.of_programs == after.of_programs
    has_both = all("env.PATH" in stack.settings for stack in (old, new))
    if is_path_alone and has_both and is_one_program and loaded_alike(before, after, True):
        message = f"{old.name} and {new.name} differ in PATH, yet both run the same files"
        yield Finding(Code.STACK_UNUSED, message, Outcome.BROKEN)


def _capabilities(before: Device, after: Device) -> Iterator[Finding]:
    losses = [
        (Code.EXTENSION_LOST, name, f"the candidate no longer has {name}")
        for name in before.extensions
        if name not in after.extensions
    ]
    if float(after.opencl_c or 0) < float(before.opencl_c or 0):
        message = f"OpenCL C fell from {before.opencl_c} to {after.opencl_c}"
        losses.append((Code.LIMIT_LOWERED, "opencl_c", message))
    for name, was in before.limits.items():
        slack = 0.0
        if name in MEMORY_LIMITS:
            slack = CPU_MEMORY_SLACK if before.type == "cpu" else MEMORY_SLACK
        now = after.limits.get(name, was)
        if now < was * (1 - slack):
            losses.append((Code.LIMIT_LOWERED, name, f"{name} fell from {was:,} to {now:,}"))
    for code, name, message in losses:
        is_note = code is Code.EXTENSION_LOST and before.api == "vulkan" and is_for_graphics(name)
        yield Finding(code, message, None if is_note else Outcome.REGRESSION, capability=name)
