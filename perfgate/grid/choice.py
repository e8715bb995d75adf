"""Works out each cell of a SKU from its kept results. The newest alone would not do.

A pass is whole if fresh gates have passed every benchmark on every node, against a fair baseline.
A failure stays open until such gates have passed the same benchmarks on the same nodes. So a quick
look at something else, or a broken run, never hides it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from itertools import chain, product

from perfgate.grid.model import Cell, Evidence
from perfgate.grid.staleness import CLOCK_ERROR, Present
from perfgate.grid.verdicts import Bound, Bounds, KeptVerdict, read_verdict, worst_of
from perfgate.ledger.folder import Damage
from perfgate.model.benchmark import is_below
from perfgate.model.record import PairResult, Standing
from perfgate.model.units import some

_NAMED_TO = timedelta(seconds=1)  # A record's name gives its time to the second.


@dataclass(frozen=True)
class Row:
    """One SKU's results, and what a pass on it must cover."""

    sku: str
    baseline: str | None  # Without one, any other stack is a fair baseline.
    known_good: str | None
    # It is empty if any host stands for the SKU, and None if no gate has asked the scheduler.
    nodes: tuple[str, ...] | None
    results: Callable[[str], Sequence[Evidence]]  # It gives a stack's, oldest first.
    damaged: Sequence[Damage]
    present: Present
    steps_left: int = 8  # A chain of baselines may be so long, which also ends each loop.
    _verdicts: dict[tuple[str, str], KeptVerdict | None] = field(default_factory=dict)
    _cells: dict[str, Cell] = field(default_factory=dict, init=False)
    _bounds: dict[tuple[str, str], Bounds | None] = field(default_factory=dict, init=False)

    @cached_property
    def _next_step(self) -> "Row":
        return replace(self, steps_left=self.steps_left - 1)

    def cell(self, stack: str) -> Cell:
        if stack not in self._cells:
            self._cells[stack] = self._work_out(stack)
        return self._cells[stack]

    def _work_out(self, stack: str) -> Cell:
        results = self.results(stack)
        # A bisect may start from any old release, which the SKU need not keep up with.
        counted = [
            result
            for result in results
            if result.entry.record.kind != "bisect"
            or result.pair.baseline in (self.baseline, self.known_good)
        ]
        newest_first = (counted or results)[::-1]
        cell = Cell(self.sku, stack, next(iter(newest_first), None), stack == self.known_good)
        fresh = [result for result in newest_first if not result.stale]
        passes = _distinct(result for result in fresh if result.pair.outcome.is_good)
        proof = self._proof(passes)
        failures = sorted((r for r in fresh if not r.pair.outcome.is_good), key=_rank)
        # A regression or a needed waiver that has turned stale may well still be true.
        doubts = (
            result
            for result in newest_first
            if result.stale
            and result.pair.outcome in (Standing.REGRESSION, Standing.WAIVED)
            and (not proof or self.present.is_of_stack(result.pair))
        )
        for failure in chain(failures, doubts):
            if not self._is_cleared(failure, fresh):
                return replace(cell, evidence=failure)
        if not passes:
            return cell
        # A later look at one benchmark may have needed a waiver that the whole pass did not.
        later = passes[: passes.index(proof[-1])] if proof else ()
        shown = min([*proof, *later] or passes[:1], key=_rank)
        partial = () if proof else tuple(self._not_covered(shown, passes))
        unread = tuple(self._unread_failures(stack, proof))
        return replace(cell, evidence=replace(shown, stale=unread), partial=partial, proof=proof)

    def _proof(self, passes: Sequence[Evidence]) -> tuple[Evidence, ...]:
        """Returns the newest passes that make a whole one. Each node may gate itself."""
        if self.nodes is None:
            return ()
        missing, proof = set(self.nodes), []
        for result in passes:
            ran = self._own(result.pair.ran_on)
            if result.pair.left_out or (missing and missing.isdisjoint(ran)):
                continue
            if not self._why_too_weak(result):
                proof.append(result)
                missing.difference_update(ran)
                if not missing:
                    return tuple(proof)
        return ()

    def _own(self, hosts: Iterable[str]) -> set[str]:
        """Returns the SKU's nodes among these. A host may know itself by a longer name."""
        names = {name for host in map(str.lower, hosts) for name in (host, host.partition(".")[0])}
        return {node for node in self.nodes or () if node.lower() in names}

    def _not_covered(self, shown: Evidence, passes: Sequence[Evidence]) -> Iterator[str]:
        if shown.pair.left_out:
            yield shown.pair.left_out
        if why := self._why_too_weak(shown):
            yield why
        whole = [p for p in passes if not p.pair.left_out and not self._why_too_weak(p)]
        ran = sorted({node for result in (shown, *whole) for node in result.pair.ran_on})
        if self.nodes is None:
            yield f"it ran only on {some(ran)}, and no gate has had all nodes from the scheduler"
        elif missing := [node for node in self.nodes if node not in self._own(ran)]:
            yield f"it ran only on {some(ran)}, and not on {some(missing)}"

    def _why_too_weak(self, result: Evidence) -> str | None:
        """Says why a pass cannot be whole. The SKU's baseline need not hold against itself."""
        is_promoted = result.pair.stack == self.baseline != result.pair.baseline
        return None if is_promoted else self._why_unfair(result)

    def _why_unfair(self, result: Evidence) -> str | None:
        """Says why a pass against this result's baseline is none against the SKU's."""
        stack, against = result.pair.stack, result.pair.baseline
        if against == stack:
            return "it was compared only with itself"
        if self.baseline in (None, against):
            return None
        said = f"it was compared with {against}"
        if not (bounds := self._bounds_of(result)):
            return f"{said}, which is not shown to hold against the baseline, {self.baseline}"
        beyond = {name for (name, _), bound in bounds.items() if bound.at_worst >= bound.tolerance}
        if beyond:
            too_far = f"{some(sorted(beyond))} may be beyond the tolerance against {self.baseline}"
            return f"{said}, and the two steps add up: {too_far}"
        return None

    def _bounds_of(self, result: Evidence) -> Bounds | None:
        """Returns how much worse than the SKU's baseline each metric may be, along its chain."""
        key = result.entry.checksum, result.pair.stack
        if key not in self._bounds:
            self._bounds[key] = self._add_up(result)
        return self._bounds[key]

    def _add_up(self, result: Evidence) -> Bounds | None:
        against = result.pair.baseline
        if against == self.baseline:
            return self._step_of(result)
        if against is None or not self.steps_left:
            return None
        link = self._next_step.cell(against)
        if link.outcome is not Standing.PASS or link.stale or link.partial:
            return None
        below: Bounds = {}
        for bounds in map(self._next_step._bounds_of, link.proof):
            if not bounds:
                return None
            below |= {key: worst_of(new, below.get(key, new)) for key, new in bounds.items()}
        steps = self._step_of(result)
        if not steps or not steps.keys() <= below.keys():
            return None
        return {
            key: Bound(step.at_worst + below[key].at_worst, step.tolerance)
            for key, step in steps.items()
        }

    def _step_of(self, result: Evidence) -> Bounds | None:
        key = result.entry.checksum, result.pair.stack
        if key not in self._verdicts:
            self._verdicts[key] = read_verdict(result.entry, result.pair)
        verdict = self._verdicts[key]
        return verdict.bounds if verdict else None

    def _is_cleared(self, failure: Evidence, fresh: Sequence[Evidence]) -> bool:
        pair = failure.pair
        hosts = pair.failed_nodes or pair.ran_on
        nodes: Collection[str | None] = hosts if self.nodes is None else self._own(hosts)
        benchmarks: Sequence[str | None] = pair.failed or [None]
        missing = set(product(nodes or [None], benchmarks))
        for later in fresh:
            has_passes = later.pair.outcome.is_good or later.pair.passed
            if has_passes and self._may_clear(later, failure):
                ran = {None, *later.pair.ran_on, *self._own(later.pair.ran_on)}
                missing = {(n, b) for n, b in missing if not (n in ran and _has_passed(later, b))}
                if not missing:
                    return True
        return False

    def _may_clear(self, later: Evidence, failure: Evidence) -> bool:
        then, now = failure.entry.record, later.entry.record
        if failure.pair.outcome is not Standing.REGRESSION:
            is_later = now.order > then.order or then.started > self.present.now + CLOCK_ERROR
        elif then.kind == "canary" != now.kind and not failure.stale:
            return False  # A gate had most likely passed before that rollout too.
        elif not _covers_devices(later.pair, failure.pair):
            return False  # The card that regressed may be one that was left out.
        else:
            is_later = self._has_seen(later, failure)
        is_same_baseline = later.pair.baseline == failure.pair.baseline
        return is_later and (is_same_baseline or not self._why_unfair(later))

    def _has_seen(self, later: Evidence, failure: Evidence) -> bool:
        """Tells whether a command began after a regression was kept. Clocks cannot show that."""
        if later.pair.seen is not None:
            return failure.entry.tag in later.pair.seen
        # Records of the first release have only their clocks to go by.
        is_one_clock = later.entry.record.host == failure.entry.record.host
        surely_after = failure.started + (timedelta() if is_one_clock else CLOCK_ERROR)
        return failure.pair.seen is None and surely_after < later.started <= self.present.now

    def _unread_failures(self, stack: str, proof: Sequence[Evidence]) -> Iterator[str]:
        """Yields a message for each damaged record that is not cleared.

        A record that cannot be read may have been a failure, which only a whole pass clears.
        """
        for damage in self.damaged:
            is_cleared = proof and all(_is_after(result, damage) for result in proof)
            if damage.concerns(self.sku, stack) and not is_cleared:
                doubt = "cannot be read, and may have been a failure"
                yield f"{damage.error.place} {'tells of a failure' if damage.is_mark else doubt}"


def _rank(result: Evidence) -> tuple[int, bool]:
    outcome = result.pair.outcome
    return outcome.rank, outcome.is_good and not result.pair.widened


def _distinct(passes: Iterable[Evidence]) -> list[Evidence]:
    """Most nights repeat the same gate, so only the first of each kind is returned."""
    kinds: dict[object, Evidence] = {}
    for result in passes:
        pair = result.pair
        kinds.setdefault((pair.baseline, pair.left_out, pair.ran_on), result)
    return list(kinds.values())


def _covers_devices(later: PairResult, earlier: PairResult) -> bool:
    """Tells whether the same devices ran again, or all of a node's, which may have new ids."""
    for (node, then), (other, now) in product(earlier.devices.items(), later.devices.items()):
        had, has = _cards(earlier, node), _cards(later, other)
        if node == other or had & has:
            before, after = (had, has) if had and has else (set(then), set(now))
            if not (after >= before if later.is_granted else len(now) >= len(then)):
                return False
    return True


def _cards(pair: PairResult, node: str) -> set[str]:
    return set(pair.loaded[node].cards) if node in pair.loaded else set()


def _has_passed(result: Evidence, benchmark: str | None) -> bool:
    pair = result.pair
    if benchmark is None:  # Any pass shows that the device as a whole works again.
        return pair.outcome.is_good
    is_whole = pair.outcome.is_good and not pair.left_out
    return is_whole or any(is_below(name, benchmark) for name in pair.passed)


def _is_after(result: Evidence, damage: Damage) -> bool:
    seen = result.pair.seen
    if seen is not None and damage.tag in seen:
        return True
    if damage.is_mark or (seen is not None and damage.may_be_regression):
        return False
    return bool(damage.started and damage.started + _NAMED_TO < result.started)
