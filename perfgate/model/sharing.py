"""Several candidates share one measured baseline. Each is compared with its own part of it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from perfgate.model.benchmark import is_below
from perfgate.model.findings import Code
from perfgate.model.run import Measurement, Result, Series


def baseline_of(candidate: Measurement, shared: Measurement) -> Measurement:
    """The baseline as it would have been in a duel with this candidate alone.

    It has only the benchmarks, rounds and blocks in which the two were measured side by side.
    """
    share = candidate.share
    if share is None:
        return shared
    own = {result.benchmark.name: result for result in candidate.results}
    results = tuple(
        _beside(result, own.get(result.benchmark.name))
        for result in shared.results
        if any(is_below(result.benchmark.name, name) for name in share.benchmark_names)
    )
    faults = tuple(fault for fault in shared.faults if fault in share.faults)
    # The baseline also notes what only another candidate could not run.
    notes = tuple(
        note
        for note in shared.notes
        if note.code is not Code.NOT_SUPPORTED or note.benchmark or note in candidate.notes
    )
    return replace(shared, results=results, faults=faults, notes=notes, seconds=candidate.seconds)


def _beside(result: Result, candidate: Result | None) -> Result:
    if candidate is None:
        return replace(result, series={}, telemetry={})
    benchmark = result.benchmark
    if benchmark.is_gauge:  # Its metrics are the signals that these two gave.
        benchmark = replace(benchmark, metrics=candidate.benchmark.metrics)
    blocks = [_blocks(series) for series in candidate.series.values()]
    common = np.concatenate(blocks) if blocks else np.empty(0, complex)

    def within(every: dict[str, Series], own: dict[str, Series]) -> dict[str, Series]:
        # A driver may give no times of its own, so such a series keeps all common blocks.
        kept = {
            name: series.keep(
                np.isin(_blocks(series), _blocks(own[name]) if name in own else common)
            )
            for name, series in every.items()
        }
        return {name: series for name, series in kept.items() if len(series.rounds)}

    series, telemetry = within(result.series, candidate.series), within(result.telemetry, {})
    return replace(result, benchmark=benchmark, series=series, telemetry=telemetry)


def _blocks(series: Series) -> NDArray[np.complex128]:
    """Each block's round and number as one value."""
    return np.asarray(series.rounds + 1j * series.blocks, complex)
