"""A program is a command or a pytest suite of the user's. It is run here, under a side's stack."""

import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from perfgate.commands import Output, execute, safe_tail
from perfgate.measure.pins import displaced_faults
from perfgate.measure.process import LOG_BYTES, WorkerFault
from perfgate.measure.programs import proof
from perfgate.measure.programs.numbers import Ran
from perfgate.measure.side import Side
from perfgate.measure.stacks.environment import with_prefix
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault

DEVICE_VARIABLE = "PERFGATE_DEVICE"
BUILD_TIMEOUT = 3600.0
_RESULTS = "results.json"
_STOPWATCH = Path(__file__).with_name("stopwatch.py")
# These precede the user's own arguments, which therefore win. Rounds are short, as there are many.
_PYTEST = (
    "-m", "pytest", "-q", "-p", "no:cacheprovider", "--benchmark-enable", "--benchmark-only",
    "--benchmark-max-time=0.1", "--benchmark-warmup=off", "--benchmark-json={results}",
    "--benchmark-storage={results}.storage",
)  # fmt: skip


def _environment(side: Side, program: Benchmark) -> dict[str, str]:
    assert program.own and side.fingerprint
    ready, env = side.spec.ready, dict(side.spec.ready.program_env)
    if paths := program.own.paths:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, env.get("PYTHONPATH")]))
    device = {"id": side.spec.device_id, "selector": vars(side.spec.selector)} | ready.greeting
    return env | {DEVICE_VARIABLE: json.dumps(device)}


def _execute(
    side: Side, program: Benchmark, argv: Sequence[str], timeout: float, **env: str
) -> tuple[Output, str]:
    """Returns the outcome, and the end of all that the command printed, without secrets."""
    assert program.own
    if not Path(program.own.folder).is_dir():
        raise WorkerFault(Fault(Code.WORKER_FAILED, f"this node has no {program.own.folder}"))
    argv, env = [*side.spec.ready.stack.launcher, *argv], _environment(side, program) | env
    folder, merged = Path(program.own.folder), program.params["read"] != "results"
    output = execute(argv, timeout, env=env, cwd=folder, inherit=False, merged=merged)
    said = f"{safe_tail(output.stdout, LOG_BYTES)}\n{output.stderr}"
    return output, side.spec.ready.command.scrub(said).strip()


def _python(side: Side) -> str:
    return side.spec.ready.stack.python or sys.executable


def _filled(side: Side, words: Sequence[str]) -> list[str]:
    ready = side.spec.ready
    values = {
        "{results}": str(ready.scratch / _RESULTS),
        "{device}": str(side.spec.index),
        "{python}": _python(side),
        "{prefix}": with_prefix("{prefix}", ready.installed),
    }
    return [re.sub("|".join(values), lambda match: values[match[0]], word) for word in words]


def _argv(side: Side, program: Benchmark) -> list[str]:
    first = ("{python}", *_PYTEST) if program.workload == "pytest" else ()
    return _filled(side, [*first, *program.params["argv"]])


def build(side: Side, program: Benchmark) -> None:
    if program.own and program.own.build:
        output, log = _execute(side, program, _filled(side, program.own.build), BUILD_TIMEOUT)
        if output.failure:
            raise WorkerFault(Fault(Code.BUILD_FAILED, f"its build: {output.failure}", log=log))


def run(side: Side, program: Benchmark, **env: str) -> Ran:
    assert program.own
    scratch = side.spec.ready.scratch
    report, results = scratch / "stopwatch", scratch / _RESULTS
    for file in (report, results):
        file.unlink(missing_ok=True)
    timeout = program.own.timeout or side.timeout
    watch = [_python(side), "-IS", str(_STOPWATCH), str(report)]
    output, log = _execute(side, program, [*watch, *_argv(side, program)], timeout, **env)
    if output.timed_out:
        raise WorkerFault(Fault(Code.HANG, f"it did not end within {timeout:g} s", log=log))
    if output.failure or not report.exists():
        raise WorkerFault(Fault(Code.BENCHMARK_FAILED, log.rpartition("\n")[2] or output.complaint))
    seconds, memory, status = map(float, report.read_text().split())
    if status < 0:
        raise WorkerFault(Fault(Code.CRASH, f"it died: {signal.strsignal(int(-status))}", log=log))
    if status:
        raise WorkerFault(Fault(Code.BENCHMARK_FAILED, f"it exited with {status:g}", log=log))
    written_out = results.read_bytes() if results.exists() else None
    return Ran(seconds, int(memory), output.stdout, written_out, log)


def run_and_prove(side: Side, program: Benchmark, is_first: bool) -> Ran:
    """Runs it while the dynamic linker logs what it loads, which slows its start down."""
    assert side.fingerprint and program.own
    ready = side.spec.ready
    ran = run(side, program, **proof.tracing(ready))
    loaded = proof.traced(ready, _argv(side, program)[0], program.own.folder)
    faults = [proof.driver_fault(ready, side.fingerprint, loaded)]
    if is_first:
        recorded = side.add_loaded_by_program(proof.worth_recording(ready, loaded))
        its_own = [library for library in recorded.of_programs if library.path in loaded]
        faults += [proof.library_path_fault(ready, loaded), *displaced_faults(ready, its_own)]
    for fault in filter(None, faults):
        if fault.code is Code.PIN_MISMATCH:
            raise WorkerFault(fault)
        if is_first:
            side.add_note(Fault(fault.code, f"{program.name} {fault.message}", program.name))
    return ran
