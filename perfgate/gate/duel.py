"""A duel measures a baseline and its candidates in turns, until each pair's verdict is known."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from perfgate.fleet.audit import with_shortfalls
from perfgate.fleet.job import Job
from perfgate.judge.checks import Check, first_look_of, plan_checks
from perfgate.judge.device import Judgement, Terms, judge_device
from perfgate.judge.error_rates import stops
from perfgate.measure.duration import duel_seconds
from perfgate.measure.kept.copies import find_copy, kept_folder
from perfgate.measure.kept.keep import alone, under_copy, with_stack
from perfgate.measure.round import Contender
from perfgate.measure.runner import on_each_device, why_unusable
from perfgate.measure.selection import Selection
from perfgate.measure.session import Session
from perfgate.model.findings import Code, Fault, Finding, Outcome
from perfgate.model.fingerprint import StackRecord
from perfgate.model.pair import Method, Pair, Split
from perfgate.model.plan import STORED, Plan
from perfgate.model.policy import Policy
from perfgate.model.run import Measurement, Target
from perfgate.model.sharing import baseline_beside
from perfgate.model.units import count
from perfgate.model.verdict import Metric
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress

BothSides = tuple[Measurement, Measurement]  # A pair's baseline, and its candidate.


@dataclass(frozen=True)
class Duel(Job[BothSides]):
    """A job that measures a baseline and its candidates on each device, until it knows enough.

    Its results come device by device, with a pair for each candidate in turn.
    """

    result_type = BothSides
    measures = is_paired = True

    baseline: str
    candidates: tuple[str, ...]
    least_rounds: int  # It measures these before it first judges, if the budget allows.
    keep_going: bool  # It decides a pair's other metrics even after one has regressed.
    split: Split
    day: date | None  # Waivers expire by the controller's calendar.

    @property
    def stacks(self) -> tuple[str, ...]:
        return (self.baseline, *self.candidates)

    @property
    def _baseline_name(self) -> str:
        """The baseline, as the verdict calls it."""
        return self.baseline

    def seconds(self, selection: Selection) -> float:
        return duel_seconds(selection, self.sku, len(self.stacks))

    def perform(self, selection: Selection, progress: Progress) -> list[BothSides]:
        faults = {
            name: fault
            for name in self.candidates
            if (fault := why_unusable(selection, self.sku, name, progress))
        }
        usable = [name for name in self.candidates if name not in faults]
        here, pairs = Measurement(Target(self.sku, host_name())), list[BothSides]()
        if usable:
            match self._set_up(selection, usable):
                case Fault() as fault:
                    pairs = [(replace(here, faults=(fault,)), here)] * len(usable)
                case (selection, stacks):
                    duel = replace(self, split=self._split_of_visit(selection))
                    loop = partial(duel._measure_until_decided, selection.plan.policy, progress)
                    measured = on_each_device(selection, self.sku, stacks, loop, progress)
                    pairs = [(baseline, candidate) for baseline, candidate in measured]
        by_name = _by_candidate(usable, pairs)
        baselines = [baseline for baseline, _ in by_name[usable[0]]] if usable else [here]
        for name, fault in faults.items():
            by_name[name] = [_never_measured(baseline, fault) for baseline in baselines]
        return _by_device(by_name[name] for name in self.candidates)

    def _split_of_visit(self, selection: Selection) -> Split:
        """Returns the split that leaves a share to the benchmarks of the node's other visits."""
        every = replace(selection, span=None).benchmarks_of(self.sku)
        parts = math.ceil(len(every) / max(len(selection.benchmarks_of(self.sku)), 1))
        return replace(self.split, methods=self.split.methods * max(parts, 1))

    def _set_up(
        self, selection: Selection, candidates: Sequence[str]
    ) -> tuple[Selection, list[str]] | Fault:
        """Returns the stacks to measure, baseline first, with a selection that defines them."""
        return selection, [self.baseline, *candidates]

    def _measure_until_decided(self, policy: Policy, progress: Progress, session: Session) -> None:
        """Runs the gate's loop: measure the open checks up to the next stop, and judge them."""
        terms = Terms(policy, ended=False, today=self.day)
        split = self.split.of_devices(session.device_count)
        session.trial()
        undecided, stop = {}, self.least_rounds
        for contender in session.contenders:
            checks = plan_checks(session.target, contender.to_report, policy, split)
            undecided[contender] = checks
            if checks:
                contender.fewest_rounds = max(first_look_of(checks), contender.fewest_rounds)
        session.measure(session.pace_duel(undecided, stop), stop)
        going = session.contenders
        while going:
            measured, undecided, next_stops = session.measurements(), {}, []
            for contender in going:
                baseline, candidate = measured[contender]
                judged = judge_device(Pair(baseline, candidate, Method.SEQUENTIAL, split), terms)
                if any(metric.measured_worse for metric in judged.metrics):
                    progress.regression(self.sku, contender.name, self._baseline_name)
                if checks := self._left_to_decide(session, contender, judged):
                    undecided[contender] = checks
                    its_stops = stops(first_look_of(judged.checks))
                    next_stops.append(next(stop for stop in its_stops if stop > session.rounds))
            if not undecided:
                return
            stop = min(next_stops)
            going = list(session.measure(session.pace_duel(undecided, stop), stop))

    def _left_to_decide(
        self, session: Session, contender: Contender, judged: Judgement
    ) -> list[Check]:
        """Returns the checks that need more rounds, and tells how many are decided."""
        undecided = [
            check
            for check, metric in zip(judged.checks, judged.metrics, strict=True)
            if metric.outcome is Outcome.INCONCLUSIVE
        ]
        if session.rounds and len(undecided) < len(judged.checks):
            session.tell(
                f"{len(judged.checks) - len(undecided)} of "
                f"{count(len(judged.checks), 'metric')} decided after {session.rounds} rounds",
                contender,
            )
        # A fault costs only its own benchmark, so it does not end the pair as a slowdown does.
        if any(metric.measured_worse for metric in judged.metrics) and not self.keep_going:
            return []
        return undecided

    def tell_regressions(
        self, selection: Selection, results: Sequence[BothSides], progress: Progress
    ) -> None:
        terms = Terms(selection.plan.policy, today=self.day)
        for name, devices in _by_candidate(self.candidates, results).items():
            split = self.split.of_devices(len(devices))
            for sides in devices:
                judged = judge_device(Pair(*sides, Method.SEQUENTIAL, split), terms)
                parts: list[Metric | Finding] = [*judged.metrics, *judged.findings]
                if any(part.outcome is Outcome.REGRESSION for part in parts):
                    progress.regression(self.sku, name, self._baseline_name)

    def failed(self, fault: Fault) -> BothSides:
        return Measurement(), Measurement(faults=(fault,))

    def audited(self, selection: Selection, results: Sequence[BothSides]) -> list[BothSides]:
        if len(results) % len(self.candidates):
            results = [self._for_each_candidate(results)] * len(self.candidates)
        plan, audited = selection.plan, []
        for name, devices in _by_candidate(self.candidates, results).items():
            baselines, candidates = [side for side, _ in devices], [side for _, side in devices]
            # A side that failed as a whole kept the other side of its pair from running.
            if not any(side.failed_as_a_whole for side in baselines + candidates):
                candidates = with_shortfalls(selection, name, candidates)
                if not plan.earlier:  # A revision has benchmarks of its own.
                    baselines = with_shortfalls(selection, self.baseline, baselines)
            if self._baseline_name != STORED:
                baselines = [named(side, plan, self.baseline) for side in baselines]
            candidates = [named(side, plan, name) for side in candidates]
            audited.append(list(zip(baselines, candidates, strict=True)))
        return _by_device(audited)

    def _for_each_candidate(self, results: Sequence[BothSides]) -> BothSides:
        """Returns what an answer comes to that does not have a pair for each candidate."""
        (baseline, candidate), *others = results
        if not others and candidate.failed_as_a_whole and not candidate.stack:
            return baseline, candidate  # This is what `failed` gave for the whole node.
        node = Measurement(candidate.target.whole_node)
        fault = Fault(Code.NODE_SILENT, "its answer cannot be read: it has other sides")
        return node, replace(node, faults=(fault,))


def _by_candidate(names: Sequence[str], pairs: Sequence[BothSides]) -> dict[str, list[BothSides]]:
    """Returns each candidate's pairs, out of a duel's results."""
    return {name: list(pairs[number :: len(names)]) for number, name in enumerate(names)}


def _by_device(of_candidates: Iterable[Sequence[BothSides]]) -> list[BothSides]:
    """Returns the pairs of all candidates, in the order of a duel's results."""
    return [sides for device in zip(*of_candidates, strict=True) for sides in device]


def _never_measured(baseline: Measurement, fault: Fault) -> BothSides:
    """Returns the pair of a candidate that could not be installed."""
    candidate = Measurement(baseline.target, faults=(fault,), devices=baseline.devices)
    return baseline_beside(candidate, baseline, names=(), faults=()), candidate


def named(side: Measurement, plan: Plan, name: str) -> Measurement:
    """Returns the side with a record of its stack, which it lacks if it never ran."""
    if side.stack:
        return side
    stack = plan.stack(name)
    return replace(
        side, stack=StackRecord(name, backend=stack.backend, allocation=stack.allocation)
    )


@dataclass(frozen=True)
class KeptDuel(Duel):
    """A duel whose baseline is the node's kept copy of the driver that the baseline stack ran."""

    copies: tuple[str, ...]  # The node takes the first of these that it has.

    @property
    def _baseline_name(self) -> str:
        return STORED

    def _set_up(
        self, selection: Selection, candidates: Sequence[str]
    ) -> tuple[Selection, list[str]] | Fault:
        plan, folder = selection.plan, kept_folder(selection.plan)
        copy = next(filter(None, (find_copy(folder, name) for name in self.copies)), None)
        if copy is None:
            message = f"the kept driver {self.copies[0]} is not in {folder}"
            return Fault(Code.DRIVER_NOT_KEPT, message)
        key = f"kept {self.baseline}"
        stacks = {name: alone(selection, self.sku, plan.stack(name)) for name in candidates}
        stacks[key] = under_copy(plan.stack(self.baseline), copy)
        for name, stack in stacks.items():
            selection = with_stack(selection, name, stack)
        return selection, [key, *candidates]
