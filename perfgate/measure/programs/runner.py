"""A program is a command or a pytest suite of the user's. It is run here, under a side's stack."""

import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from perfgate.commands import Output, execute, safe_tail
from perfgate.measure.process import LOG_BYTES, WorkerFault
from perfgate.measure.programs.numbers import Ran
from perfgate.measure.side import Side
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault
from perfgate.node.probes.libraries import role_of

DEVICE_VARIABLE = "PERFGATE_DEVICE"
BUILD_TIMEOUT = 3600.0
_STOPWATCH = Path(__file__).with_name("stopwatch.py")
# These precede the user's own arguments, which therefore win. Rounds are short, as there are many.
_PYTEST = (
    "-m", "pytest", "-q", "-p", "no:cacheprovider", "--benchmark-enable", "--benchmark-only",
    "--benchmark-max-time=0.1", "--benchmark-warmup=off", "--benchmark-json={results}",
    "--benchmark-storage={results}.storage",
)  # fmt: skip


def _environment(side: Side, program: Benchmark) -> dict[str, str]:
    assert program.own and side.fingerprint
    ready, env = side.spec.ready, dict(side.spec.ready.command.env)
    # Every loader takes a folder. Only some take the one file in it.
    if env.get("OCL_ICD_VENDORS") == str(ready.scratch / "driver.icd"):
        env["OCL_ICD_VENDORS"] = str(ready.scratch)
    before = {"PATH": list(map(str, ready.installed.program_folders)) if ready.installed else []}
    before["PYTHONPATH"] = list(program.own.paths)
    for name, folders in before.items():
        if folders:
            env[name] = os.pathsep.join(filter(None, [*folders, env.get(name)]))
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


def build(side: Side, program: Benchmark) -> None:
    if program.own and program.own.build:
        output, log = _execute(side, program, program.own.build, BUILD_TIMEOUT)
        if output.failure:
            raise WorkerFault(Fault(Code.BUILD_FAILED, f"its build: {output.failure}", log=log))


def run(side: Side, program: Benchmark, **env: str) -> Ran:
    assert program.own
    python, scratch = side.spec.ready.stack.python or sys.executable, side.spec.ready.scratch
    report, results = scratch / "stopwatch", scratch / "results.json"
    for file in (report, results):
        file.unlink(missing_ok=True)
    written = program.params["argv"]
    if program.workload == "pytest":
        written = [python, *_PYTEST, *written]
    values = {"{results}": str(results), "{device}": str(side.spec.index), "{python}": python}
    argv = [re.sub("|".join(values), lambda match: values[match[0]], word) for word in written]
    timeout = program.own.timeout or side.timeout
    watch = [python, "-IS", str(_STOPWATCH), str(report)]
    output, log = _execute(side, program, [*watch, *argv], timeout, **env)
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


def run_and_prove(side: Side, program: Benchmark) -> Ran:
    """The dynamic linker tells what the program and its children load. That slows it down."""
    assert side.fingerprint
    log = side.spec.ready.scratch / "linker"
    ran, loaded = run(side, program, LD_DEBUG="libs", LD_DEBUG_OUTPUT=str(log)), set()
    for file in log.parent.glob("linker.*"):
        with suppress(OSError):
            paths = re.findall(r"calling init: (/.*)", file.read_text(errors="replace"))
            loaded |= {os.path.realpath(path) for path in paths}
            file.unlink()
    own = {library.path for library in side.fingerprint.libraries if library.role == "driver"}
    if own.isdisjoint(loaded):
        if others := sorted(path for path in loaded if role_of(path) == "driver"):
            message = f"it loads {', '.join(others)}, and not the stack's driver"
            raise WorkerFault(Fault(Code.PIN_MISMATCH, message))
        message = f"{program.name} was not seen to load any driver"
        side.add_note(Fault(Code.DRIVER_UNPROVEN, message, program.name))
    return ran
