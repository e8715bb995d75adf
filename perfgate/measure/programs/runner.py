"""A program is a command or a pytest suite of the user's. It is run here, under a side's stack."""

import json
import os
import re
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perfgate.commands import Cancelled, Output, execute, safe_tail
from perfgate.measure.opened import opened_below
from perfgate.measure.pins import pins_met_by
from perfgate.measure.process import LOG_BYTES, WorkerFault
from perfgate.measure.programs import proof
from perfgate.measure.programs.numbers import Ran
from perfgate.measure.side import Side, Used
from perfgate.measure.stacks.environment import with_prefix
from perfgate.measure.usage import code_folders, code_opened_in
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault
from perfgate.model.workloads import WorkTrait
from perfgate.node import nccl_log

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


class Seat(NamedTuple):
    """A node's place in one run of a command that spans several."""

    rank: int
    nodes: int
    leader: str
    port: int
    interface: str
    has_to_end: Callable[[], bool]  # Another node's part has failed.

    @property
    def variables(self) -> dict[str, str]:
        """What torch.distributed reads, with one process on each node."""
        values = {"RANK": self.rank, "WORLD_SIZE": self.nodes, "NODE_RANK": self.rank}
        values |= {"MASTER_PORT": self.port}
        return {"MASTER_ADDR": self.leader} | {name: str(n) for name, n in values.items()}

    def filled(self, word: str) -> str:
        return re.sub(r"\{(rank|nodes|leader|port)\}", lambda m: str(getattr(self, m[1])), word)


def _environment(side: Side, program: Benchmark) -> dict[str, str]:
    assert program.own and side.fingerprint
    ready, env = side.spec.ready, dict(side.spec.ready.program_env)
    if paths := program.own.paths:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, env.get("PYTHONPATH")]))
    device = {"id": side.spec.device_id, "selector": vars(side.spec.selector)} | ready.greeting
    return env | {DEVICE_VARIABLE: json.dumps(device)}


def _execute(
    side: Side,
    program: Benchmark,
    argv: Sequence[str],
    timeout: float,
    until: threading.Event | None = None,
    **env: str,
) -> tuple[Output, str]:
    """Returns the outcome, and the end of all that the command printed, without secrets."""
    assert program.own
    if not Path(program.own.folder).is_dir():
        message = f"this node has no {program.own.folder}, where it runs; create or mount that"
        raise WorkerFault(Fault(Code.WORKER_FAILED, message))
    argv, env = [*side.spec.ready.stack.launcher, *argv], _environment(side, program) | env
    folder, merged = Path(program.own.folder), program.params["read"] != "results"
    output = execute(argv, timeout, cancel=until, env=env, cwd=folder, inherit=False, merged=merged)
    said = f"{safe_tail(output.stdout, LOG_BYTES)}\n{output.stderr}"
    return output, side.spec.ready.command.scrub(said).strip()


def _filled(side: Side, words: Sequence[str]) -> list[str]:
    ready = side.spec.ready
    values = {
        "{results}": str(ready.scratch / _RESULTS),
        "{device}": str(side.spec.index),
        "{python}": side.spec.ready.python,
        "{prefix}": with_prefix("{prefix}", ready.installed),
    }
    return [re.sub("|".join(values), lambda match: values[match[0]], word) for word in words]


def _argv(side: Side, program: Benchmark) -> list[str]:
    first = ("{python}", *_PYTEST) if program.has(WorkTrait.PYTEST) else ()
    return _filled(side, [*first, *program.params["argv"]])


def build(side: Side, program: Benchmark) -> None:
    if program.own and program.own.build:
        output, log = _execute(side, program, _filled(side, program.own.build), BUILD_TIMEOUT)
        if output.failure:
            raise WorkerFault(Fault(Code.BUILD_FAILED, f"its build: {output.failure}", log=log))


def _run(side: Side, program: Benchmark, seat: Seat | None) -> Ran:
    """Runs it while the dynamic linker logs what it loads."""
    assert program.own
    scratch = side.spec.ready.scratch
    report, results = scratch / "stopwatch", scratch / _RESULTS
    for file in (report, results):
        file.unlink(missing_ok=True)
    timeout = program.own.timeout or side.timeout
    sums_memory = [] if program.params["read"] else ["--memory"]
    watch = [side.spec.ready.python, "-IS", str(_STOPWATCH), *sums_memory, str(report)]
    argv = [*watch, *_argv(side, program)]
    trace = proof.tracing(side.spec.ready)["LD_DEBUG_OUTPUT"]  # The stopwatch turns the log on.
    env: dict[str, str] = {}
    if seat:
        argv, env = list(map(seat.filled, argv)), nccl_log.logging_to(scratch) | seat.variables
        if seat.interface and "GLOO_SOCKET_IFNAME" not in side.spec.ready.program_env:
            env["GLOO_SOCKET_IFNAME"] = seat.interface
    until = _Once(seat.has_to_end) if seat else None
    output, log = _execute(side, program, argv, timeout, until, LD_DEBUG_OUTPUT=trace, **env)
    log = "\n".join(filter(None, [nccl_log.warnings_in(scratch) if seat else "", log]))
    if output.timed_out:
        raise WorkerFault(Fault(Code.HANG, f"it did not end within {timeout:g} s", log=log))
    if output.failure or not report.exists():
        raise WorkerFault(Fault(Code.BENCHMARK_FAILED, log.rpartition("\n")[2] or output.complaint))
    seconds, memory, largest, status = map(float, report.read_text().split())
    if status < 0:
        raise WorkerFault(Fault(Code.CRASH, f"it died: {signal.strsignal(int(-status))}", log=log))
    if status:
        raise WorkerFault(Fault(Code.BENCHMARK_FAILED, f"it exited with {status:g}", log=log))
    if seat:
        side.add_network(program.name, nccl_log.network_in(scratch))
    written_out = results.read_bytes() if results.exists() else None
    return Ran(seconds, int(memory), output.stdout, written_out, log, int(largest))


def _loaded(side: Side, program: Benchmark) -> set[str]:
    assert program.own
    return proof.traced(side.spec.ready, _argv(side, program)[0], program.own.folder)


def run_first(side: Side, program: Benchmark, seat: Seat | None = None) -> Ran:
    """Builds and runs a program in the trial, and records which of its side's files it uses."""
    assert program.own
    ready, folder = side.spec.ready, program.own.folder
    tree = [Path(path) for path in program.own.paths]
    with code_opened_in(tree) as of_tree:
        if not seat:  # All nodes have built it before any runs it.
            build(side, program)
        stand_ins = proof.stand_ins(ready, folder)
        with (
            code_opened_in(code_folders(ready, folder)) as opened,
            opened_below(Path(path).parent for path in stand_ins) as elsewhere,
        ):
            ran = _run(side, program, seat)
    loaded = _loaded(side, program)
    named = {os.path.realpath(Path(folder, word)) for word in _argv(side, program)}
    # Any process may have opened a library meanwhile, so only the linker's word counts for those.
    runnable = {p for p in opened if os.access(p, os.X_OK) and ".so" not in Path(p).name}
    scripts = runnable | (opened & named)
    side.add_loaded_by_program(proof.worth_recording(ready, loaded | scripts, folder))
    side.used[program.name] = Used(loaded, opened | of_tree)
    if note := _prove(side, program, loaded):
        side.add_note(Fault(note.code, f"{program.name} {note.message}", program.name))
    if wrong := stand_ins.keys() & (loaded | elsewhere):
        raise WorkerFault(stand_ins[min(wrong)])
    return ran


def run(side: Side, program: Benchmark, seat: Seat | None = None) -> Ran:
    """Runs a program once more. Like the first, this run must prove its driver."""
    ran = _run(side, program, seat)
    _prove(side, program, _loaded(side, program))
    return ran


def _prove(side: Side, program: Benchmark, loaded: set[str]) -> Fault | None:
    """Raises `WorkerFault` unless this run has used the stack. Returns a note, if there is one."""
    assert side.fingerprint and program.own
    ready, folder = side.spec.ready, program.own.folder
    libraries = side.describe(proof.worth_recording(ready, loaded, folder))
    of_driver = proof.driver_fault(ready, side.fingerprint, loaded)
    faults = proof.faults_of_run(ready, libraries, loaded, side.used[program.name].loaded, folder)
    for fault in filter(None, [of_driver, *faults]):
        if fault.code is Code.PIN_MISMATCH:
            raise WorkerFault(fault)
    return of_driver


class _Once(threading.Event):
    """An event that counts as set as soon as a condition holds."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        super().__init__()
        self._condition = condition

    def is_set(self) -> bool:
        return self._condition()


def start_for_pins(side: Side, program: Benchmark, globs: set[str]) -> None:
    """Records what a program loads. Nothing is timed, so it is ended once it has these."""
    assert program.own
    ready = side.spec.ready
    build(side, program)
    has_them = _Once(lambda: globs <= pins_met_by(ready, _loaded(side, program)))
    timeout, tracing = program.own.timeout or side.timeout, proof.tracing(ready)
    with suppress(Cancelled):
        _execute(side, program, _argv(side, program), timeout, has_them, **tracing)
    loaded = _loaded(side, program)
    side.add_loaded_by_program(proof.worth_recording(ready, loaded, program.own.folder))
