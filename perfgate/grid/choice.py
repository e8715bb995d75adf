"""Chooses which of a pair's kept results speaks for it. The newest alone would not do.

A failure stays open until later results have passed the same benchmarks on the same nodes. So a
quick look at something else, or a broken run, never hides it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from perfgate.grid.model import Evidence
from perfgate.model.benchmark import is_below
from perfgate.model.record import PairResult, Standing


class _Cover(NamedTuple):
    """What one result has shown to be fine. Most nights repeat it, so they count once."""

    is_fresh: bool
    is_canary: bool
    baseline: str | None
    is_good: bool
    benchmarks: tuple[str, ...] | None  # None stands for all of them.
    nodes: tuple[str, ...]  # It is empty for all of them.

    def has(self, node: str | None, benchmark: str | None) -> bool:
        if self.nodes and node not in self.nodes:
            return False
        if benchmark is None:  # Any pass shows that the device as a whole works again.
            return self.is_good
        return self.benchmarks is None or any(is_below(one, benchmark) for one in self.benchmarks)


def _cover_of(result: Evidence) -> _Cover:
    pair = result.pair
    benchmarks = None if pair.outcome.is_good and not pair.left_out else pair.passed
    is_canary = result.entry.record.kind == "canary"
    return _Cover(
        not result.stale,
        is_canary,
        pair.baseline,
        pair.outcome.is_good,
        benchmarks,
        pair.only_nodes,
    )


@dataclass(frozen=True)
class Chooser:
    """Chooses for the pairs of one SKU."""

    baselines: Collection[str]  # These are the SKU's own baseline and its known-good stack.
    is_as_defined: Callable[[PairResult], bool]
    has_nodes: bool  # Otherwise any host stands for the SKU.

    def choose(self, results: Sequence[Evidence]) -> Evidence | None:
        """The results come oldest first."""
        # A bisect may start from any old release, which the SKU need not keep up with.
        counted = [
            one
            for one in results
            if one.entry.record.kind != "bisect" or one.pair.baseline in self.baselines
        ]
        newest_first = (counted or results)[::-1]
        still_open = self._open(newest_first)
        if failures := [one for one in still_open if not one.stale]:
            return min(failures, key=lambda one: one.pair.outcome.rank)
        passes = [one for one in newest_first if one.pair.outcome.is_good and not one.stale]
        whole = next((one for one in passes if one.pair.is_whole), None)
        for doubt in still_open:
            is_harm = doubt.pair.outcome in (Standing.REGRESSION, Standing.WAIVED)
            is_later = whole and doubt.started > whole.started and self.is_as_defined(doubt.pair)
            if is_harm and (not whole or is_later):
                return doubt
        return whole or next(iter(passes or newest_first), None)

    def _open(self, newest_first: Sequence[Evidence]) -> list[Evidence]:
        """The failures that nothing has cleared. A stale waived result counts as one."""
        covers: set[_Cover] = set()
        found = []
        for result in newest_first:
            outcome = result.pair.outcome
            is_failure = not outcome.is_good or (outcome is Standing.WAIVED and result.stale)
            if is_failure and not self._is_cleared(result, covers):
                found.append(result)
            if outcome is not Standing.WAIVED or not result.stale:
                covers.add(_cover_of(result))
        return found

    def _is_cleared(self, failure: Evidence, covers: Collection[_Cover]) -> bool:
        pair = failure.pair
        usable = [cover for cover in covers if self._may_clear(cover, failure)]
        nodes: Sequence[str | None] = pair.failed_nodes or pair.only_nodes or [None]
        benchmarks: Sequence[str | None] = pair.failed or [None]
        return all(
            any(cover.has(node, benchmark) for cover in usable)
            for node, benchmark in product(nodes if self.has_nodes else [None], benchmarks)
        )

    def _may_clear(self, cover: _Cover, failure: Evidence) -> bool:
        pair = failure.pair
        if cover.baseline == pair.stack != pair.baseline:
            return False  # Every stack is as fast as itself.
        if failure.stale:
            return True
        if pair.outcome is not Standing.REGRESSION:
            return cover.is_fresh
        if failure.entry.record.kind == "canary" and not cover.is_canary:
            return False  # A gate had most likely passed before that rollout too.
        return cover.is_fresh and cover.baseline in (pair.baseline, *self.baselines)
