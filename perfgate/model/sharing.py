"""The candidates of a device share one measured baseline, of which each pair has its own part.

A run file holds that baseline once. Each candidate's `Share` there says which part was its own.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import is_below
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Pair
from perfgate.model.run import Backstop, Measurement, Result, Series, Share, Target


def baseline_beside(
    candidate: Measurement, shared: Measurement, names: Collection[str], faults: Collection[Fault]
) -> Measurement:
    """Returns the baseline as it would have been in a duel with this candidate alone.

    It has only these benchmarks and faults, and the blocks that the two measured side by side.
    """
    by_name = {result.benchmark.name: result for result in candidate.results}
    results = tuple(
        _beside(result, by_name.get(result.benchmark.name))
        for result in shared.results
        if any(is_below(result.benchmark.name, name) for name in names)
    )
    faults = tuple(fault for fault in shared.faults if fault in faults)
    # The baseline also notes what only another candidate could not run.
    notes = tuple(
        note
        for note in shared.notes
        if note.code is not Code.NOT_SUPPORTED or note.benchmark or note in candidate.notes
    )
    return replace(shared, results=results, faults=faults, notes=notes, seconds=candidate.seconds)


def baseline_of(candidate: Measurement, shared: Measurement) -> Measurement:
    """Returns the part of a run file's baseline that a candidate was compared with."""
    share = candidate.share
    if share is None:
        return shared
    return baseline_beside(candidate, shared, share.benchmark_names, share.faults)


def baselines_to_write(pairs: Sequence[Pair]) -> tuple[Measurement, ...]:
    """Returns each device's measured baseline once, with all that any of its pairs has of it."""
    parts: dict[Target, list[Measurement]] = defaultdict(list)
    for pair in pairs:
        if isinstance(pair.baseline, Measurement):
            parts[pair.target].append(pair.baseline)
    return tuple(reduce(_joined, of_device) for of_device in parts.values())


def candidates_to_write(pairs: Sequence[Pair]) -> tuple[Measurement, ...]:
    """Returns each pair's candidate, with all else that `compare` needs to judge it again.

    A candidate has a share only if its SKU has others, by which a run is known to hold several.
    """
    written = []
    stacks = {(pair.target.sku, pair.stack) for pair in pairs}
    has_duel = any(isinstance(pair.baseline, Measurement) for pair in pairs)
    for pair in pairs:
        candidate, baseline = pair.candidate, pair.baseline
        assert candidate
        if backstop := pair.backstop:
            runs = backstop.runs and backstop.runs.without_binaries()
            candidate = replace(candidate, backstop=replace(backstop, runs=runs))
        elif has_duel and isinstance(baseline, Baseline):
            candidate = replace(candidate, backstop=Backstop(baseline, (), is_alone=True))
        if any(sku == pair.target.sku and stack != pair.stack for sku, stack in stacks):
            part = baseline if isinstance(baseline, Measurement) else Measurement()
            names = tuple(result.benchmark.name for result in part.results)
            candidate = replace(candidate, share=Share(names, part.faults))
        written.append(candidate)
    return tuple(written)


def _joined(first: Measurement, second: Measurement) -> Measurement:
    """Returns one baseline with all that either of two of its parts has."""
    results = {result.benchmark.name: result for result in first.results}
    for result in second.results:
        if known := results.get(result.benchmark.name):
            metrics = tuple(dict.fromkeys(known.benchmark.metrics + result.benchmark.metrics))
            result = replace(
                known,
                benchmark=replace(known.benchmark, metrics=metrics),
                series=_joined_series(known.series, result.series),
                telemetry=_joined_series(known.telemetry, result.telemetry),
            )
        results[result.benchmark.name] = result
    return replace(
        first,
        results=tuple(results.values()),
        faults=tuple(dict.fromkeys(first.faults + second.faults)),
        notes=tuple(dict.fromkeys(first.notes + second.notes)),
        seconds=max(filter(None, (first.seconds, second.seconds)), default=first.seconds),
    )


def _joined_series(first: dict[str, Series], second: dict[str, Series]) -> dict[str, Series]:
    """Returns each series with each of its blocks once, in time order."""
    joined = first | second
    for name in first.keys() & second:
        known = first[name]
        added = second[name].keep(~np.isin(_blocks(second[name]), _blocks(known)))
        rounds = np.concatenate([known.rounds, added.rounds])
        blocks = np.concatenate([known.blocks, added.blocks])
        counts = np.concatenate([known.counts, added.counts])
        values = np.concatenate([known.values, added.values])
        order = np.lexsort((blocks, rounds))
        of_samples = np.lexsort((np.repeat(blocks, counts), np.repeat(rounds, counts)))
        joined[name] = Series(rounds[order], blocks[order], counts[order], values[of_samples])
    return joined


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
    """Returns each block's round and number as one value."""
    return np.asarray(series.rounds + 1j * series.blocks, complex)
