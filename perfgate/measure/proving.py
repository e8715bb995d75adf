"""Proves that a side has loaded each library that it pins, and has run files of its own."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from perfgate.measure.pins import library_faults, pinnable, pins_met_by
from perfgate.measure.pool import WorkerPool
from perfgate.measure.programs.runner import start_for_pins
from perfgate.measure.side import Side, Used
from perfgate.measure.usage import code_folders, code_opened_in, has_any, unused_faults
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault
from perfgate.model.workloads import WorkTrait


def load_pinned_libraries(pool: WorkerPool, side: Side, benchmarks: Sequence[Benchmark]) -> None:
    """Starts benchmarks until the side has loaded each pinned library, and checks those."""
    for benchmark in sorted(benchmarks, key=lambda b: (b.is_program, not b.source, b.alone)):
        if not (absent := _absent_pins(side)) or not pool.working([side]):
            break
        if benchmark.is_program:
            pool.stop([side])
            with pool.turns.alone():
                pool.attempt(side, partial(start_for_pins, side, benchmark, absent), benchmark)
        elif not (benchmark.alone or benchmark.is_of_node):
            pool.prepare(pool.start([side]), benchmark, check=True, pin=False)
            pool.prove([side])
    pool.stop([side])
    if pool.working([side]):
        _halt(pool, side, _library_faults(side))


def _absent_pins(side: Side) -> set[str]:
    assert side.fingerprint
    ready = side.spec.ready
    paths = [library.path for library in pinnable(ready, side.fingerprint)]
    return ready.stack.expect.libraries.keys() - pins_met_by(ready, paths)


def _library_faults(side: Side) -> list[Fault]:
    assert side.fingerprint
    ready = side.spec.ready
    return library_faults(ready, pinnable(ready, side.fingerprint), ready.stack.expect.libraries)


def _halt(pool: WorkerPool, side: Side, faults: Sequence[Fault]) -> None:
    for fault in faults:
        if fault not in side.faults:
            pool.halt(side, fault)


@contextmanager
def noting_modules(sides: Sequence[Side], benchmark: Benchmark) -> Iterator[None]:
    """Records which of their stacks' files a Python benchmark opens in these sides' workers."""
    opened = {}
    with ExitStack() as watches:
        for side in sides:
            if benchmark.has(WorkTrait.FUNCTION) and benchmark.own:
                folders = code_folders(side.spec.ready, benchmark.own.folder)
                opened[side] = watches.enter_context(code_opened_in(folders))
        yield
    for side, files in opened.items():
        side.used[benchmark.name] = Used(set(), files)


def prove_use(pool: WorkerPool, benchmarks: Sequence[Benchmark], has_changes: bool) -> None:
    """Ends the trial: what no benchmark has loaded or run by now is not under test.

    `has_changes` says that two revisions are compared whose files differ.
    """
    for candidate in pool.candidates:
        ours = [benchmark for benchmark in benchmarks if candidate.version_of(benchmark)]
        live = [benchmark for benchmark in ours if pool.is_live(benchmark, candidate)]
        rivals = {pool.baseline: candidate, candidate: pool.baseline}
        # A benchmark that has failed may be the one that would have used the stack.
        is_whole = not candidate.faults and not pool.baseline.faults
        for side, rival in rivals.items() if live and is_whole else ():
            other = None if rival is side else rival.spec.ready
            versions = [version for version in map(side.version_of, ours) if version]
            unused = unused_faults(side.spec.ready, other, versions, _files_used(side))
            _halt(pool, side, _library_faults(side) + unused)
        for program in (b for b in live if b.is_program and has_changes):
            if not all(_runs_its_revision(side, program) for side in rivals):
                message = "it opens no file of its revision, so both sides time the same program"
                candidate.add_fault(Fault(Code.SHARED_FILE, message, program.name))
                pool.drop(program.name, candidate)


def _files_used(side: Side) -> set[str]:
    of_worker = pinnable(side.spec.ready, side.fingerprint) if side.fingerprint else ()
    of_benchmarks = (used.loaded | used.opened for used in side.used.values())
    return {library.path for library in of_worker}.union(*of_benchmarks)


def _runs_its_revision(side: Side, program: Benchmark) -> bool:
    version, used = side.version_of(program), side.used[program.name]
    assert version and version.own
    return has_any(map(Path, version.own.paths), used.loaded | used.opened)
