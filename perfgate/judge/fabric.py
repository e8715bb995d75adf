"""Chooses who is measured with whom, so that a slow or faulty pair comes down to one of its nodes.

A job is as slow as its slowest node. So one good result clears a node, and a node is named only
when it is slow with each of several partners that are known to be good. This is adaptive group
testing: the first pass measures all nodes in disjoint groups, and later ones only the suspects.
Good nodes that were slow together go together again, since the path between them may be slow.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from perfgate.model.benchmark import Benchmark
from perfgate.model.policy import SkuPolicy
from perfgate.model.workloads import WorkTrait

T = TypeVar("T")
Group = tuple[str, ...]
MOST_PASSES = 4
_FAULTY_TRIES = 2  # A fault is no matter of noise, and each hang costs a timeout.
_TOLERANCES, _SPREADS = 2, 5  # A slow node is beyond so many of both.
_SUSPECT = 0.75  # A node goes again at this share of what would name it.
_ENOUGH = 8  # So many groups show how far good ones scatter.
_MOST_BY_CHANCE = math.log(4)  # However noisy a few groups are, so much slower is slow.
_BY_CONGESTION = 0.01  # Congestion makes any path seem slow in at most this share of searches.
_MAD_TO_SPREAD = 1.4826


class Key(NamedTuple):
    """A benchmark under one of a job's candidates, whose levels compare between groups."""

    benchmark: str
    candidate: int = 0


def least_gap(benchmark: Benchmark, policy: SkuPolicy) -> float:
    """Returns the logarithm of the factor by which good groups may always differ."""
    coarse = benchmark.has(WorkTrait.COARSE)
    rules = policy.rules_for(benchmark.name, stored_overhead=benchmark.is_overhead, coarse=coarse)
    return _TOLERANCES * math.log1p(rules.tolerance)


def usual_and_gap(levels: Sequence[float], least: float, noise: float) -> tuple[float, float]:
    """Returns the level of a good group, and how far above it a slow one is. Levels are logarithms.

    The nodes of a group share a level, which counts once. Of few groups, most may be slow, and
    only the `noise` between their rounds tells how far they differ by chance.
    """
    distinct = np.unique(levels)
    if len(distinct) < _ENOUGH:
        by_chance = min(_SPREADS * math.sqrt(2) * noise, _MOST_BY_CHANCE)
        return float(np.quantile(levels, 0.25, method="lower")), max(least, by_chance)
    usual = float(np.median(distinct))
    spread = _MAD_TO_SPREAD * float(np.median(np.abs(distinct - usual)))
    return usual, max(least, _SPREADS * spread)


@dataclass(frozen=True)
class Trial(Generic[T]):
    """What one node gave in one group."""

    result: T
    group: Group
    levels: Mapping[Key, float] = field(default_factory=dict)  # As logarithms; more is worse.
    has_failed: bool = False
    is_evidence: bool = False  # It speaks against the stack, so only another culprit excuses it.
    errors: Mapping[Key, float] = field(default_factory=dict)  # These are the levels' own.

    def partners_of(self, node: str) -> Group:
        return tuple(other for other in self.group if other != node)


class Search(Generic[T]):
    """The passes over some nodes. `helpers` need no result, and serve only as partners."""

    def __init__(
        self,
        nodes: Sequence[str],
        helpers: Sequence[str],
        size: int,
        gaps: Mapping[Key, float],
    ) -> None:
        self.trials: dict[str, list[Trial[T]]] = defaultdict(list)
        self.passes = 0
        self._nodes, self._helpers, self._size, self._gaps = list(nodes), helpers, size, gaps
        self._bars: dict[Key, tuple[float, float]] = {}

    def run(
        self, measure: Callable[[list[Group]], Mapping[str, Trial[T]]], first: Sequence[Group] = ()
    ) -> None:
        """Measures pass after pass, each with all of its groups at once, until none is due."""
        size, every = self._size, [*self._nodes, *self._helpers]
        # A node that is left over waits for a partner that is known to be good.
        whole = max(len(self._nodes) // size, 1) * size
        groups = list(first) or [tuple(every[n : n + size]) for n in range(0, whole, size)]
        while groups:
            for node, trial in measure(groups).items():
                self.trials[node].append(trial)
            self.passes += 1
            self._set_bars()
            if self.passes == MOST_PASSES:
                return
            groups = self._groups_for(self._due())
            busy = {node for group in groups for node in group}
            groups += filter(busy.isdisjoint, self._slow_together())

    def _set_bars(self) -> None:
        best, errors = defaultdict(list), defaultdict(list)
        for trials in self.trials.values():
            for key, error in (entry for trial in trials for entry in trial.errors.items()):
                errors[key].append(error)
            of_node = [trial.levels for trial in trials if not trial.has_failed]
            for key in {key for levels in of_node for key in levels}:
                best[key].append(min(levels[key] for levels in of_node if key in levels))
        for key, levels in best.items():
            noise = math.hypot(*errors[key]) / math.sqrt(len(errors[key]) or 1)
            self._bars[key] = usual_and_gap(levels, self._gaps[key], noise)

    def excess(self, trial: Trial[T]) -> dict[Key, float]:
        """Returns by how much each level is above the usual one."""
        bars = self._bars
        return {key: level - bars[key][0] for key, level in trial.levels.items() if key in bars}

    def _badness(self, trial: Trial[T]) -> float:
        """Returns the worst level, as a share of what names a node."""
        shares = (above / self._bars[key][1] for key, above in self.excess(trial).items())
        return math.inf if trial.has_failed else max(shares, default=0.0)

    def _is_good(self, node: str) -> bool:
        return any(self._badness(trial) <= _SUSPECT for trial in self.trials[node])

    def _is_bad(self, node: str) -> bool:
        return len(self.trials[node]) > 1 and not self._is_good(node)

    def _always_fails(self, node: str) -> bool:
        return self._is_bad(node) and all(trial.has_failed for trial in self.trials[node])

    def _due(self) -> list[str]:
        """Returns the nodes without a result, and then the suspects."""

        def is_due(node: str) -> bool:
            trials = self.trials[node]
            if sum(trial.has_failed for trial in trials) >= _FAULTY_TRIES:
                return False
            # Of three nodes, two pairs that share the slow one would read alike.
            is_last_of_few = self._nodes[self._size :] == [node] and len(trials) < 2
            return is_last_of_few or not self._is_good(node)

        return sorted(filter(is_due, self._nodes), key=lambda node: bool(self.trials[node]))

    def _in_first_group(self, node: str) -> list[Trial[T]]:
        """Returns the node's trials with its first partners, if all of them are good nodes."""
        trials = [trial for trial in self.trials[node] if trial.group == self.trials[node][0].group]
        if not trials or trials[0].is_evidence or any(trial.has_failed for trial in trials):
            return []
        is_first_of_all = all(self.trials[n][0].group == trials[0].group for n in trials[0].group)
        return trials if is_first_of_all and all(map(self._is_good, trials[0].group)) else []

    def _slow_together(self) -> list[Group]:
        """Returns the first groups that have been slow each time, though their nodes are good."""
        tried = filter(None, map(self._in_first_group, self._nodes))
        slow = (trials for trials in tried if min(map(self._badness, trials)) > _SUSPECT)
        return list(dict.fromkeys(trials[0].group for trials in slow))

    @cached_property
    def _congestion(self) -> float:
        """The share of good nodes whose first group was slow, and later was not."""
        tried = [list(map(self._badness, self._in_first_group(node))) for node in self._nodes]
        return sum(tries[0] > _SUSPECT >= min(tries) for tries in tried if tries) / len(tried)

    def _groups_for(self, due: Sequence[str]) -> list[Group]:
        """Gives each node partners that it has not had, and that are good or else untried.

        Those that were left over go together. Where several groups have all failed, the stack is
        at fault, and none goes again.
        """
        every = [*self._nodes, *self._helpers]
        free = [node for node in every if self._is_good(node)]
        free += [node for node in self._helpers if not self.trials[node]]
        groups, busy = [], set[str]()
        for node in (node for node in due if node not in busy):
            had = {node, *(other for trial in self.trials[node] for other in trial.group)}
            is_hopeless = self.trials[node] and len(every) > self._size + 1
            pool = free if free or is_hopeless else every
            left_over = [] if self.trials[node] else [n for n in due if not self.trials[n]]
            offered = (n for n in dict.fromkeys([*left_over, *pool]) if n != node and n not in busy)
            partners = sorted(offered, key=had.__contains__)[: self._size - 1]
            if len(partners) == self._size - 1 and not had.issuperset(partners):
                groups.append((node, *partners))
                busy.update(groups[-1])
        return groups

    def slow_in(self, node: str) -> dict[Key, float]:
        """Returns by how much the node was slow with every partner, if it had several."""
        trials = [trial for trial in self.trials[node] if not trial.has_failed]
        with_good = [trial for trial in trials if all(map(self._is_good, trial.partners_of(node)))]
        if len(trials) < 2 or not with_good:
            return {}
        every = [self.excess(trial) for trial in trials]
        least = {key: min(above.get(key, 0.0) for above in every) for key in every[0]}
        return {key: above for key, above in least.items() if above > self._bars[key][1]}

    def slow_only_with(self, node: str) -> Group:
        """Returns the partners with which a good node was slow, though they are good too."""
        for trial in self.trials[node]:
            if 1 < self._badness(trial) < math.inf and all(map(self._is_good, trial.group)):
                return trial.partners_of(node)
        return ()

    def verdict_on(self, node: str) -> Trial[T]:
        """Returns the trial that stands for a node: its first good one, or else its least bad.

        A result against the stack stands unless a partner is shown to be its cause. So does that
        of good nodes which stay slow together, or other partners would hide a slow path.
        """
        trials, again = self.trials[node], self._in_first_group(node)
        for trial in (trial for trial in trials if trial.has_failed and trial.is_evidence):
            if not any(map(self._always_fails, trial.partners_of(node))):
                return trial
        if len(again) > 1:
            best = min(again, key=self._badness)
            by_chance = len(self._nodes) / self._size * self._congestion ** len(again)
            if self._badness(best) <= _SUSPECT or by_chance <= _BY_CONGESTION:
                return best
        for trial in trials:
            is_explained = any(map(self._is_bad, trial.partners_of(node)))
            is_unexplained = trial.is_evidence and not is_explained
            if self._badness(trial) <= _SUSPECT or (is_unexplained and self._is_good(node)):
                return trial
        return min(reversed(trials), key=self._badness)
