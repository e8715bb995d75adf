"""The Python interface. Each call imports only what it needs, so a probe starts quickly."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from perfgate.model.baseline import Baseline
from perfgate.model.checkup import Examination
from perfgate.model.errors import InputError
from perfgate.model.run import Run
from perfgate.model.verdict import Verdict

__all__ = ["InputError", "compare", "load", "probe"]

StrPath = str | PathLike[str]
Results = Run | Baseline | StrPath | Sequence[Run | StrPath]


def load(path: StrPath) -> Run | Baseline:
    """Reads results of any known format. A folder or a glob is one run. Raises InputError."""
    from perfgate.gate.sides import load_joined
    from perfgate.readers.results import load_result

    return load_result(Path(path)) if Path(path).is_file() else load_joined(Path(path))


def _listed(side: Results) -> list[Run | Baseline | Path]:
    given = [side] if isinstance(side, Run | Baseline | str | PathLike) else side
    if not given:
        raise InputError("a side has no results", "Give it a run or a path.")
    return [source if isinstance(source, Run | Baseline) else Path(source) for source in given]


def compare(
    baseline: Results,
    candidate: Results,
    paired: bool = False,
    *,
    matrix: StrPath | None = None,
    drift: float | None = None,
) -> Verdict:
    """Judges the candidate against the baseline. Either may be several separate runs.

    `paired` says that equal rounds and blocks were measured back to back; a gate's own files say
    so themselves. `matrix` names a matrix whose policy applies. Without it, that is the policy
    that the candidate was measured under, or the defaults. `drift` is the standard deviation
    between separate runs, as a fraction.
    """
    from perfgate.gate.compare import compare_results
    from perfgate.gate.sides import load_sides
    from perfgate.matrix.load import load_plan
    from perfgate.report.words import with_notes

    before, after = load_sides(_listed(baseline), _listed(candidate), paired=paired)
    policy = None if matrix is None else load_plan(Path(matrix)).policy
    return with_notes(compare_results(before, after, paired, policy, drift=drift).verdict)


def probe(
    sku: str | None = None,
    *,
    matrix: StrPath | None = "matrix.yaml",
    stack: str | None = None,
    timeout: float | None = None,
    cards: int | None = None,
) -> Examination:
    """Counts the cards, checks their health and the pin, and runs a kernel on each that is free.

    A driver's crash or hang is an answer too. With `matrix=None` it probes the node's own driver.
    """
    from perfgate.doctor.probe import probe
    from perfgate.measure.selection import read_plan

    if matrix is None and (sku or stack):
        raise InputError("a SKU or a stack needs a matrix", "Name one, or leave them out.")
    return probe(None if matrix is None else read_plan(Path(matrix)), sku, stack, timeout, cards)
