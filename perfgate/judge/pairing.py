"""Which baseline each device is compared with, and which baselines are owed a candidate."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from perfgate.model.baseline import Baseline
from perfgate.model.pair import Method, Pair, Reference, Split, is_same_card, serial_of
from perfgate.model.run import Measurement, Target, leader_of
from perfgate.model.sharing import baseline_of
from perfgate.stats.drift import MIN_RUNS


def _starts(side: Reference) -> Sequence[datetime | None]:
    """Returns when each of a side's runs started. Live measurements are those of one run."""
    return side.runs if isinstance(side, Baseline) else [None]


def _most_at_once(named: Iterable[tuple[str | None, Reference]]) -> int:
    """Returns how many of these names one run had.

    Runners and granted cards change from run to run.
    """
    in_runs = {(start, name) for name, side in named for start in _starts(side)}
    return max(Counter(start for start, _ in in_runs).values(), default=0)


def _newest(side: Reference) -> float:
    return side.newest if isinstance(side, Baseline) else 0.0


class Baselines:
    """The baselines that there are to choose from."""

    def __init__(self, sides: Sequence[Reference]) -> None:
        self._sides = sides
        self._on_node: dict[Target, list[Reference]] = defaultdict(list)
        self._of_card: dict[object, list[Reference]] = defaultdict(list)
        for side in sides:
            self._on_node[side.target.whole_node].append(side)
            self._of_card[side.target.sku, serial_of(side)].append(side)

    def own(self, device: Reference) -> Reference | None:
        """Returns the newest baseline of this very card, wherever it was then."""
        target, serial = device.target, serial_of(device)
        near = self._on_node.get(target.whole_node, [])
        elsewhere = self._of_card.get((target.sku, serial), []) if serial else []
        found = (side for side in (*elsewhere, *near) if is_same_card(side, device))
        return max(found, key=lambda side: (_newest(side), side.target == target), default=None)

    def devices_on(self, node: Target) -> int:
        """Returns the most devices that any of a node's baselines saw.

        So one short run does not lower it.
        """
        sides = self._on_node[node]
        together = _most_at_once((side.target.device, side) for side in sides)
        return max(together, *(side.devices for side in sides))

    def best_for(self, candidate: Measurement, leads: bool = False) -> Reference | None:
        """Returns the device's own baseline, or else the best-known one of the SKU's other cards.

        Its `devices` is how many the candidate's node should have: as many as that node had
        before, under any name, or else as the newest baseline of that model had.
        """
        node = candidate.target.whole_node

        def is_same_model(side: Reference) -> bool:
            ours, theirs = side.fingerprint, candidate.fingerprint
            return bool(ours and theirs and ours.model == theirs.model)

        def fitness(side: Reference) -> tuple[float, ...]:
            is_same_node = side.target.node == node.node
            is_same_slot = side.target.device == candidate.target.device
            runs = min(len(_starts(side)), MIN_RUNS)
            return is_same_model(side), is_same_node, runs, _newest(side), is_same_slot

        best = latest = self.own(candidate)
        if best is None or latest is None:
            of_sku = [side for side in self._sides if side.target.sku == node.sku]
            if not of_sku:
                return None
            best = max(of_sku, key=fitness)
            latest = max(of_sku, key=lambda side: (is_same_model(side), _newest(side)))
        known_as = node if node in self._on_node else latest.target.whole_node
        if isinstance(best, Baseline):
            best = self._with_node_part(best, leads or candidate.speaks_for_node)
        return replace(best, devices=self.devices_on(known_as))

    def _with_node_part(self, best: Baseline, leads: bool) -> Baseline:
        """Returns a card's baseline, with the whole node's levels only if the card leads.

        Another card has those once cards are replaced, moved or granted otherwise.
        """
        benchmarks = {name: kept for name, kept in best.benchmarks.items() if not kept.is_of_node}
        for side in sorted(self._on_node[best.target.whole_node], key=_newest) if leads else ():
            if isinstance(side, Baseline):
                benchmarks |= {n: kept for n, kept in side.benchmarks.items() if kept.is_of_node}
        return replace(best, benchmarks=benchmarks)

    def of_absent_nodes(self, candidates: Sequence[Measurement]) -> list[Reference]:
        """Returns the baselines of the nodes that did not report.

        Where no host name or card recurs, as on CI runners, it is enough to have as many nodes.
        """
        absent = []
        for sku in dict.fromkeys(side.target.sku for side in self._sides):
            sides = [side for side in self._sides if side.target.sku == sku]
            present = {
                candidate.target.node for candidate in candidates if candidate.target.sku == sku
            }
            owned = filter(None, (self.own(c) for c in candidates if c.target.sku == sku))
            names = present | {side.target.node for side in owned}
            others = [side for side in sides if side.target.node not in names]
            fleet = _most_at_once((side.target.node, side) for side in sides)
            if len(others) < len(sides) or len(present) < fleet:
                absent += others
        return absent


def pair_up(
    baselines: Sequence[Reference], candidates: Sequence[Measurement], method: Method
) -> list[Pair]:
    """Pairs each candidate with its baseline.

    A pair without a candidate is a baseline whose results should have come back.
    """
    if any(candidate.share for candidate in candidates):
        return _pair_up_several(baselines, candidates, method)
    if len(baselines) == len(candidates) == 1:
        return [_pair(baselines[0], candidates[0], method)]
    if method.is_paired:
        # Samples are paired only with those that the same device took beside them.
        by_target, measured = (
            {side.target: side for side in baselines},
            {c.target for c in candidates},
        )
        pairs = [_pair(by_target.get(side.target), side, method) for side in candidates]
        return pairs + [
            Pair(side, None, method) for side in baselines if side.target not in measured
        ]
    known = Baselines(baselines)
    on_node: dict[Target, list[Measurement]] = defaultdict(list)
    for candidate in candidates:
        on_node[candidate.target.whole_node].append(candidate)
    leaders = {leader_of(devices).target for devices in on_node.values()}
    pairs = [Pair(known.best_for(c, c.target in leaders), c, method) for c in candidates]
    return pairs + [Pair(side, None, method) for side in known.of_absent_nodes(candidates)]


def _pair(baseline: Reference | None, candidate: Measurement, method: Method) -> Pair:
    """Returns the pair of these two sides.

    A duel with the kept driver gets back the stored numbers that stood behind it, and a device
    without a duel those that judged it.
    """
    if method.is_paired and candidate.backstop and candidate.backstop.is_alone:
        return Pair(candidate.backstop.baseline, candidate, Method.UNPAIRED)
    is_kept = method.is_paired and baseline and baseline.stack and baseline.stack.kept
    if not is_kept:
        return Pair(baseline, candidate, method)
    return Pair(baseline, candidate, method, Split().with_backstop(), backstop=candidate.backstop)


def _pair_up_several(
    baselines: Sequence[Reference], candidates: Sequence[Measurement], method: Method
) -> list[Pair]:
    """Pairs each candidate of a gate that had several, as if its run held no other."""
    groups: dict[tuple[str | None, str | None], list[Measurement]] = defaultdict(list)
    for candidate in candidates:
        groups[candidate.target.sku, candidate.stack_name].append(candidate)
    skus, pairs = {sku for sku, _ in groups}, []
    for (sku, stack), group in groups.items():
        at = {candidate.target: candidate for candidate in group}
        sides = [
            baseline_of(at[side.target], side)
            if method.is_paired and isinstance(side, Measurement) and side.target in at
            else side
            for side in baselines
            if side.target.sku == sku or len(baselines) == len(skus) == 1
        ]
        found = pair_up(sides, [replace(candidate, share=None) for candidate in group], method)
        pairs += [replace(pair, stack=stack) for pair in found]
    others = [side for side in baselines if side.target.sku not in skus and len(baselines) > 1]
    return pairs + pair_up(others, [], method)
