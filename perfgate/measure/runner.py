"""Measures one device round by round, for as long as someone wants more."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from perfgate.judge.checks import P99_SAMPLES, Check, plan_checks
from perfgate.measure.benchmarks import select
from perfgate.measure.fitting import runnable, settled, with_numbers
from perfgate.measure.selection import Selection
from perfgate.measure.session import Session, Wanted, stop_all
from perfgate.measure.survey import Station, ready_stacks, stations
from perfgate.measure.telemetry import Cards, sensors_of
from perfgate.model.findings import Code, Fault
from perfgate.model.plan import Sku
from perfgate.model.run import Measurement
from perfgate.model.units import count
from perfgate.node.probes.tenants import other_tenants
from perfgate.progress import Progress

_IDLE_POLL = 5.0
RUN_ROUNDS = 20  # of a run that has no partner: more rounds do not lessen the drift between runs


def wanted_by(checks: Sequence[Check]) -> Wanted:
    wanted: dict[str, set[str]] = defaultdict(set)
    for check in checks:
        # Queue wait and device time come with each latency.
        wanted[check.benchmark.name].add(
            "throughput" if check.series == "throughput" else "latency"
        )
    return wanted


class Bench:
    """One reserved device, its benchmarks and its budget."""

    def __init__(
        self, selection: Selection, sku: Sku, station: Station, progress: Progress
    ) -> None:
        self.policy = selection.plan.policy.of(sku.name)
        self.station = station
        self.benchmarks = runnable(selection, sku, station)
        self._selection, self._sku = selection, sku
        self._cards = Cards()
        self._session = Session(
            station.sides,
            self.benchmarks,
            self.policy.schedule == "solo",
            other_tenants=self._other_tenants,
            sense=sensors_of(station.device, self._cards),
        )
        self._progress = progress
        self._spent = self._last_round = 0.0

    @property
    def rounds(self) -> int:
        return self._session.rounds

    @property
    def checks(self) -> list[Check]:
        return plan_checks(self.station.target, self.benchmarks, self._selection.plan.policy)

    def close(self) -> None:
        self._cards.close()

    def _other_tenants(self) -> str | None:
        if (device := self.station.device) is None:
            return None
        card = self._cards.read(device.pci, whole=True) if device.pci else {}
        return other_tenants(device, card.get("memory_used"))

    def prove(self) -> None:
        self._session.prove()

    def is_idle_within(self, seconds: float) -> bool:
        stop_all(self.station.sides)
        deadline = time.monotonic() + seconds
        while (tenants := self._other_tenants()) and time.monotonic() < deadline:
            time.sleep(_IDLE_POLL)
        if tenants:
            message = f"after {seconds:g} s of waiting, {tenants}"
            self.station.sides[-1].faults.append(Fault(Code.DEVICE_IN_USE, message))
        return not tenants

    def trial(self) -> None:
        label = self.station.target.sku
        self._session.trial(lambda name: self._progress.status(f"{label}: checking {name}"))
        numbers = with_numbers(
            self.benchmarks, self._session.programs.numbers, self._selection.globs
        )
        self.benchmarks = settled(numbers, self._session.series, self._sku, self.station)

    def measure(self, wanted: Wanted, until: float) -> bool:
        """Tells whether it reached that round before the budget or the benchmarks ran out."""
        while self.rounds < until:
            live = self._session.live_of(wanted)
            if not live or self._spent + self._last_round > self.policy.budget:
                return False
            self._progress.status(
                f"{self.station.target.sku}: round {self.rounds + 1}, "
                f"{count(len(live), 'benchmark')}",
                self._spent / self.policy.budget,
            )
            faults, start = sum(len(side.faults) for side in self.station.sides), time.monotonic()
            self._session.round(wanted)
            # Waiting for a hang is not measuring, and must not cost the others their budget.
            if faults == sum(len(side.faults) for side in self.station.sides):
                self._last_round = time.monotonic() - start
            self._spent += self._last_round
        return True

    def measure_alone(self, rounds: int) -> None:
        """So many rounds of everything, then more of what has too few samples for its p99."""
        everything = {
            b.name: {"latency", "throughput"} & {"latency", *b.metrics} for b in self.benchmarks
        }
        going = self.measure(everything, rounds)
        while going:
            series = {
                r.benchmark.name: r.series.get("latency") for r in self.measurements()[0].results
            }
            short = [
                check
                for check in self.checks
                if check.is_tail
                and (samples := series.get(check.benchmark.name))
                and len(samples.values) < P99_SAMPLES
            ]
            going = self.measure(wanted_by(short), self.rounds + 5)

    def measurements(self) -> list[Measurement]:
        return [
            replace(
                side.measurement(self.station.target, self.benchmarks),
                seconds=round(self._spent, 3),
                devices=self.station.devices,
            )
            for side in self.station.sides
        ]


def on_each_device(
    selection: Selection,
    sku_name: str,
    stacks: Sequence[str],
    work: Callable[[Bench], None] | None,
    progress: Progress,
) -> list[tuple[Measurement, ...]]:
    """Does the work on each of the SKU's devices, and returns a measurement for each stack."""
    plan, measured = selection.plan, []
    sku, timeout = plan.skus[sku_name], plan.policy.of(sku_name).timeout
    with_peers = any(one.workload == "copy" for one in select(plan, sku, selection.globs))
    with (
        ready_stacks([plan.stack(name) for name in stacks], progress) as ready,
        closing(stations(sku, ready, timeout, with_peers, progress)) as found,
    ):
        for station in found:
            bench = Bench(selection, sku, station, progress)
            if station.device and bench.benchmarks and work:
                names = " against ".join(reversed(stacks))
                if plan.earlier:
                    names = f"the working tree against {plan.earlier.name}, under {stacks[0]}"
                benchmarks = count(len(bench.benchmarks), "benchmark")
                progress.detail(f"{sku.name}: {names} on {station.device.name}, {benchmarks}")
                with closing(bench):
                    work(bench)
            measured.append(tuple(bench.measurements()))
    return measured
