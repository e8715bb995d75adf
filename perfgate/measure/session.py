"""A session measures one reserved device, round by round, within its budget."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from perfgate.judge.checks import Check, plan_checks
from perfgate.measure.fitting import fit_to_device, fit_to_trial, refused_paths
from perfgate.measure.health import CardWatch
from perfgate.measure.pace import Tuning, blocks_for, timed_for
from perfgate.measure.pool import WorkerPool
from perfgate.measure.proving import load_pinned_libraries, prove_use
from perfgate.measure.round import FEWEST_ROUNDS, SUSTAINED_ROUNDS, Contender, Round, Wanted
from perfgate.measure.selection import Selection
from perfgate.measure.side import Side
from perfgate.measure.spanning import Follower, LeadingSide, outline_of
from perfgate.measure.survey import ReservedDevice
from perfgate.measure.telemetry import Telemetry
from perfgate.measure.trial import run_trial
from perfgate.measure.turns import Member
from perfgate.model.benchmark import Benchmark, is_below
from perfgate.model.findings import Code, Fault
from perfgate.model.policy import Policy
from perfgate.model.run import Measurement, Target
from perfgate.model.sharing import baseline_beside
from perfgate.model.units import count
from perfgate.model.workloads import WorkTrait
from perfgate.node.benchmarks.catalog import EDITION
from perfgate.progress import Progress

Sides = tuple[Measurement, ...]  # A pair's baseline and candidate, or one stack by itself.

_IDLE_POLL = 5.0
_PILOT_ROUNDS = 3  # These have the usual blocks, and show how noisy each metric is.


def wanted_by(checks: Sequence[Check]) -> Wanted:
    wanted: dict[str, set[str]] = defaultdict(set)
    for check in checks:
        benchmark, series = timed_for(check)
        wanted[benchmark].add(series)
    return wanted


class Session:
    """The owner of one reserved device, of the sides on it, and of their rounds and budget.

    A job calls `trial` once, then `measure` as often as it wants more rounds, and may read
    `measurements` at any time. Each round starts fresh workers. The first side is the baseline,
    and each other is a contender with a budget of its own.
    """

    def __init__(
        self,
        selection: Selection,
        reserved: ReservedDevice,
        telemetry: Telemetry,
        progress: Progress,
        turns: Member | None = None,
        watch: CardWatch | None = None,
        tuning: Tuning = Tuning(),  # noqa: B008 - it is frozen
    ) -> None:
        self._selection = selection
        self._reserved = reserved
        self._telemetry = telemetry
        self._progress = progress
        self._tuning = tuning
        self._turns = turns or Member()
        self._watch = watch = watch or CardWatch(None, Telemetry(None))
        policy = selection.plan.policy.of(reserved.sku.name)
        fitted = fit_to_device(selection, reserved, watch.is_exclusive)
        self._to_run = fitted[0].benchmarks
        team, outline = selection.team, outline_of(len(fitted), self._to_run)
        self._sides = [
            LeadingSide(fit.spec, worker, watch.settings, team, place, outline)
            if team and team.leads and self._to_run
            else Side(fit.spec, worker, watch.settings)
            for place, (fit, worker) in enumerate(zip(fitted, reserved.workers, strict=True))
        ]
        every = [
            Contender(side, fit.benchmarks, fit.benchmarks)
            for side, fit in zip(self._sides, fitted, strict=True)
        ]
        self.contenders = every[1:] or every
        solo = policy.schedule == "solo" or watch.is_exclusive
        # Later readings of a card would count the contexts that its neighbour's workers open on it.
        has_peer = any(spec.peer is not None for spec in reserved.specs)
        tenants = (lambda: watch.tenants) if has_peer else telemetry.other_tenants
        self._pool = WorkerPool(self._sides, solo, self._turns, tenants, watch.new_errors)
        self.share = self._turns.share  # With it, the devices that are measured at once agree.
        self._rounds = self._first_round = 0
        self._budget = policy.budget
        self._may_stretch = policy.may_stretch
        self._last_sides = self._sides  # These were the last to use the device.

    @property
    def rounds(self) -> int:
        return self._rounds

    @property
    def target(self) -> Target:
        return self._reserved.target

    @property
    def device_count(self) -> int:
        """How many devices the SKU has on this node. They share its error rates."""
        return self._reserved.device_count

    @property
    def benchmarks(self) -> Sequence[Benchmark]:
        """Returns the benchmarks that any candidate reports. A fault may rule out all of them."""
        # Where a program gave its numbers on any side, the baseline has them in its place.
        programs = {name for contender in self.contenders for name in contender.tried.numbers}
        every: dict[str, Benchmark] = {}
        for contender in self.contenders:
            failed = programs - contender.tried.numbers.keys()
            for benchmark in contender.to_report:
                if benchmark.name not in failed:
                    every.setdefault(benchmark.name, benchmark)
        return list(every.values())

    @property
    def policy(self) -> Policy:
        return self._selection.plan.policy

    @property
    def checks(self) -> list[Check]:
        return plan_checks(self.target, self.benchmarks, self.policy)

    def tell(self, text: str, about: Contender | None = None) -> None:
        device = f" / {self.target.device}" if self.device_count > 1 else ""
        stack = f" / {about.name}" if about and len(self.contenders) > 1 else ""
        self._progress.detail(f"{self.target.sku}{device}{stack}: {text}")

    def measurements(self) -> dict[Contender, Sides]:
        """Returns all that has been measured so far of each contender, and of its baseline."""

        def measurement(side: Side, benchmarks: Sequence[Benchmark]) -> Measurement:
            measured = side.measurement(self.target, benchmarks)
            edition = self._reserved.sku.edition or EDITION
            return replace(measured, devices=self.device_count, edition=edition)

        candidates = {
            contender: replace(
                measurement(contender.side, contender.to_report), seconds=round(contender.spent, 3)
            )
            for contender in self.contenders
        }
        if len(self._sides) == 1:
            return {contender: (alone,) for contender, alone in candidates.items()}
        shared = measurement(self._pool.baseline, self.benchmarks)
        pairs: dict[Contender, Sides] = {}
        for contender, candidate in candidates.items():
            names = [benchmark.name for benchmark in contender.to_run]
            faults = [
                fault
                for fault in self._pool.faults_beside(contender.side)
                if not fault.benchmark or any(is_below(fault.benchmark, name) for name in names)
            ]
            pairs[contender] = baseline_beside(candidate, shared, names, faults), candidate
        return pairs

    def prove(self) -> None:
        """Checks the pins, and times nothing."""
        if not self._is_shut_out():
            self._pool.prove_each()
            for side in self._pool.working(self._sides):
                load_pinned_libraries(self._pool, side, self._to_run)

    def follow(self) -> None:
        """Does this node's part of a job over several, as the team's leader asks for it."""
        assert self._selection.team
        self._heed_tenants()
        Follower(self._selection.team, self._pool, self._sides, self._to_run).follow()

    def wait_until_idle(self, seconds: float) -> bool:
        """Tells whether other tenants have left the device in time. If not, that is a fault."""
        self._pool.stop(self._sides)
        deadline = time.monotonic() + seconds
        while self._watch.tenants and time.monotonic() < deadline:
            time.sleep(_IDLE_POLL)
            self._watch.look_again()
        self._turns.gather()  # No device is opened while its neighbour still looks for tenants.
        if tenants := self._watch.tenants:
            message = f"after {seconds:g} s of waiting, {tenants}"
            self._pool.fail_all(Fault(Code.DEVICE_IN_USE, message))
        return not tenants

    def _is_shut_out(self) -> bool:
        """Halts the candidates if a tenant holds the device, and returns whether all is halted.

        A tenant of an exclusive device leaves no context for a worker.
        """
        if self._watch.tenants and self._watch.is_exclusive:
            message = f"{self._watch.tenants}, which is in exclusive mode"
            for side in self._pool.candidates:
                self._pool.halt(side, Fault(Code.DEVICE_IN_USE, message))
        return self._pool.halted

    def _heed_tenants(self) -> None:
        """Halts the candidates if a tenant is busy, and makes a note of an idle one.

        A busy tenant adds its time slices to both sides, which shrinks any slowdown.
        """
        if self._is_shut_out() or not self._watch.tenants:
            return
        fault = Fault(Code.DEVICE_IN_USE, self._watch.tenants)
        if self._watch.has_busy_tenants:
            for side in self._pool.candidates:
                self._pool.halt(side, fault)
        else:
            self._note(fault)

    def conclude(self) -> None:
        """Ends the workers, and records what has become of the card."""
        self._pool.stop(self._sides)
        self._pool.blame_errors_on(self._last_sides)
        faults, notes = self._watch.conclude(self._to_run)
        for fault in faults:
            self._pool.fail_all(fault)
        for note in notes:
            self._note(note)

    def _note(self, note: Fault) -> None:
        for side in self._sides:
            side.add_note(note)

    def trial(self) -> None:
        """Proves the pins, checks every output and finds each pace. It costs no budget."""

        def show(name: str) -> None:
            self._progress.status(f"{self._reserved.sku.name}: checking {name}")

        self._heed_tenants()
        if self._watch.is_exclusive and len(self._sides) > 1:
            message = "the device is in exclusive mode, so each round runs one side after the other"
            self._note(Fault(Code.EXCLUSIVE_MODE, message))
        tried = run_trial(self._pool, self._sides, self._to_run, self._tuning, show)
        earlier = self._selection.plan.earlier
        prove_use(self._pool, self._to_run, has_changes=bool(earlier and earlier.has_changes))
        for side in self._pool.working(self._sides):
            if isinstance(side, LeadingSide):
                self._pool.attempt(side, side.end_trial)
        # A path that only a candidate refuses is a lost capability, which the judge finds.
        for fault in refused_paths(self._selection, self._pool.baseline, self._to_run):
            self._pool.baseline.add_fault(fault)
        for contender in self.contenders:
            contender.tried = tried[contender.side]
            contender.to_report, note = fit_to_trial(
                self._selection,
                self._reserved,
                contender.side.spec,
                contender.to_run,
                contender.tried,
            )
            if note:
                contender.side.add_note(note)

    def measure(self, wanted: Mapping[Contender, Wanted], until: float) -> dict[Contender, Wanted]:
        """Measures up to that round, and returns the contenders that got so far.

        One whose budget or benchmarks have run out, or that is not in `wanted`, has ended for good.
        """
        going = dict(wanted)
        while self._rounds < until and (going := self._able_to_go_on(going)):
            self._dismiss_all_but(going)
            faults = self._fault_count()
            this_round = Round(self._rounds, going, self._pool, self._telemetry, self._tuning)
            this_round.measure(self._to_run)
            self._rounds += 1
            for contender in going:
                # Waiting for a hang is not measuring, and must not cost the others their budget.
                if self._fault_count() == faults:
                    contender.round_seconds = this_round.seconds_of(contender)
                contender.spent += contender.round_seconds
        return going

    def _able_to_go_on(self, wanted: Mapping[Contender, Wanted]) -> dict[Contender, Wanted]:
        """Returns the contenders with benchmarks and budget for another round, and shows it."""
        going, names = {}, set[str]()
        for contender, series in wanted.items():
            series = self._without_spent_loads(contender, series)
            live = self._live(contender, series)
            if live and self._can_afford(contender, len(live)):
                going[contender] = series
                names.update(benchmark.name for benchmark in live)
        if going:
            self._show_round(list(going), len(names))
        return going

    def _without_spent_loads(self, contender: Contender, wanted: Wanted) -> Wanted:
        """Leaves out the sustained loads once they have had their rounds. No budget ends them."""
        most = contender.fewest_rounds if len(self._sides) > 1 else SUSTAINED_ROUNDS
        if self._rounds - self._first_round < most:
            return wanted
        loads = {b.name for b in contender.to_run if b.has(WorkTrait.SUSTAINED)}
        return {name: series for name, series in wanted.items() if name not in loads}

    def _dismiss_all_but(self, going: Iterable[Contender]) -> None:
        pool = self._pool
        sides = list(dict.fromkeys([pool.baseline, *(contender.side for contender in going)]))
        if sides != self._last_sides:
            # An error that the card reports late is not that of the candidates who go on.
            pool.blame_errors_on(self._last_sides)
            for side in set(self._last_sides) - set(sides):
                pool.finish_candidate(side)
            self._last_sides = sides

    def _show_round(self, going: Sequence[Contender], benchmarks: int) -> None:
        text = (
            f"{self._reserved.sku.name}: round {self._rounds + 1}, {count(benchmarks, 'benchmark')}"
        )
        if len(self.contenders) > 1:
            text += f", {len(going)} of {len(self.contenders)} candidates"
        self._progress.status(text, min(contender.spent for contender in going) / self._budget)

    def _can_afford(self, contender: Contender, benchmarks: int) -> bool:
        """Tells whether another round of so many benchmarks fits. The default budget stretches."""
        if contender.spent + contender.round_seconds <= self._budget:
            return True
        rounds = self._rounds - self._first_round
        if not (self._may_stretch and contender.stretch(rounds, benchmarks, self._budget)):
            return False
        if not contender.has_stretched:
            contender.has_stretched = True
            message = f"the default budget of {self._budget:g} s is stretched, to reach a verdict"
            contender.side.add_note(Fault(Code.BUDGET_STRETCHED, message))
            self.tell(message, contender)
        return True

    def pace_duel(
        self, checks: Mapping[Contender, Sequence[Check]], until: float
    ) -> dict[Contender, Wanted]:
        """Gives each check the blocks that its noise calls for, and returns what to `measure`.

        The first rounds up to `until` show that noise, so it measures those if they are missing.
        """
        wanted = {contender: wanted_by(undecided) for contender, undecided in checks.items()}
        going = self.measure(wanted, min(until, _PILOT_ROUNDS))
        pairs = self.measurements()
        for contender in going:
            paces = contender.tried.paces
            contender.blocks = blocks_for(checks[contender], pairs[contender], paces, self._budget)
        return going

    def begin_run(self, least_rounds: int) -> int:
        """Begins a separate run, with a budget of its own, and returns its first round."""
        for contender in self.contenders:
            contender.spent = contender.round_seconds = contender.overtime = 0.0
            contender.fewest_rounds = min(least_rounds, FEWEST_ROUNDS)
        self._first_round = self._rounds
        return self._rounds

    def _live(self, contender: Contender, wanted: Wanted) -> list[Benchmark]:
        """Returns the wanted benchmarks that can still run."""
        return [
            benchmark
            for benchmark in contender.to_run
            if self._pool.is_live(benchmark, contender.side) and contender.wants(benchmark, wanted)
        ]

    def _fault_count(self) -> int:
        return sum(len(side.faults) for side in self._sides)
