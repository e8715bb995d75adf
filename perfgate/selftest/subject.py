"""A subject is one model of device under one backend. These are the checks that each gets."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from perfgate.gate.gate import gate
from perfgate.matrix.admission import informed, is_named_by
from perfgate.matrix.machines import SHIPPED, find_machine, machine_files
from perfgate.matrix.starter import StarterSku
from perfgate.measure.fitting import beyond_device
from perfgate.measure.runner import on_each_device
from perfgate.measure.selection import Selection
from perfgate.measure.session import Session
from perfgate.measure.telemetry import Telemetry
from perfgate.model.checkup import Health
from perfgate.model.findings import Code, Fault, Outcome, Trait
from perfgate.model.fingerprint import TORCH
from perfgate.model.health import troubles
from perfgate.model.plan import Plan, Sku
from perfgate.model.policy import Policy, Rules, SkuPolicy
from perfgate.model.run import Measurement
from perfgate.model.units import format_percent, format_value
from perfgate.model.verdict import Verdict
from perfgate.model.workloads import WorkTrait
from perfgate.node.benchmarks.ai_catalog import ranks_on
from perfgate.node.planting import SLOWDOWN, WRONG_RESULT
from perfgate.progress import Progress
from perfgate.selftest.record import Check, CheckOutcome

_DEVICES = 2  # Two try the masks, the turns and the peer. More would only take longer.
_SUITES = ("full", "soak", "filling")
_RULES = Rules(tolerance=0.1, metrics=("median",))
_TIMEOUT, _LONGEST_DUEL, _LOAD = 20.0, 60.0, 2.0
_AGAINST_PEAK = ("kernel.bandwidth-large", "kernel.fma", "transfer.to-device-pinned")
_TORCH_AGAINST_PEAK = ("gemm.fp16", "gemm.fp16-thin")  # Every GPU of torch's has this type.
_PEAK_ROUNDS = 3
_LEAST_SHARE = 0.5  # A benchmark that reaches less of the peak may not be bound by it.
_SENSORS = ("clock", "temperature", "power")
_LOG_BYTES = 1500


class Subject:
    """One model of device under one backend. Each check is given the seconds that it may take."""

    def __init__(self, found: StarterSku, progress: Progress) -> None:
        self.name = found.name
        self.device = found.devices[0]
        self.measured: list[Measurement] = []
        self.readings: dict[str, Any] = {}
        self._found = found
        self._progress = progress
        self._has_kernels = "kernels" in self.device.abilities

    def _selection(
        self, globs: Sequence[str], seconds: float, planted: str | None = None
    ) -> Selection:
        stacks = {
            "first": replace(self._found.stack, name="first"),
            "second": replace(self._found.stack, name="second", planted=planted),
        }
        sku = Sku(self.name, self._found.selector, "first", ("second",), suites=_SUITES)
        # Half of the time is left for the trial, and for waiting on the other device.
        budget = min(seconds / 2, _LONGEST_DUEL)
        policy = SkuPolicy(
            _RULES, budget=budget, timeout=_TIMEOUT, sustain=_LOAD, may_stretch=False
        )
        plan = Plan(Path("selftest"), stacks, {sku.name: sku}, policy=Policy(default=policy))
        return Selection(plan, (sku,), tuple(globs), left_out={}, most_devices=_DEVICES)

    def results(self, seconds: float, filling: bool = False) -> list[Check]:
        """Runs each benchmark once, and compares its output with numpy's."""
        whole = self._selection((), seconds)
        every = [b for b in whole.benchmarks_of(self.name) if b.fills == filling]
        # A cold compile would take the time of all the others.
        every = [b for b in every if not b.has(WorkTrait.COMPILES)]
        exclusive = self.device.exclusive or bool(self.readings.get("exclusive"))
        ranks = sum(map(ranks_on, self._found.devices))
        beyond = set().union(*beyond_device(every, self.device, exclusive, ranks).values())
        selection = replace(whole, globs=tuple(b.name for b in every if b.name not in beyond))
        tried = on_each_device(selection, self.name, ["first"], Session.trial, self._progress)
        devices = [measurement for (measurement,) in tried]
        self.measured += devices
        faults = [fault for measurement in devices for fault in measurement.faults]
        if general := [fault for fault in faults if fault.benchmark is None]:
            return [_failed("results", general[0])]
        ran = {result.benchmark.name for measurement in devices for result in measurement.results}
        checks = []
        for name in (benchmark.name for benchmark in every):
            failures = [fault for fault in faults if fault.benchmark == name]
            if failure := next((f for f in failures if f.code is not Code.NOT_SUPPORTED), None):
                checks.append(_failed(name, failure))
            elif failures:
                checks.append(Check(name, "skipped", failures[0].message))
            elif name in ran:
                checks.append(Check(name, "pass"))
            else:
                checks.append(Check(name, "skipped", "this backend or device cannot run it"))
        return checks

    def _duel(self, globs: Sequence[str], seconds: float, planted: str | None = None) -> Verdict:
        selection = self._selection(globs, seconds, planted)
        return gate(selection, None, (), False, self._progress).comparison.verdict

    def clean_duel(self, seconds: float) -> list[Check]:
        kernels = ["launch.empty", "kernel.fma"] if self._has_kernels else []
        kernels += self._victim if self.device.api == TORCH else []
        verdict = self._duel([*kernels, "transfer.to-device"], seconds)
        is_right = verdict.outcome is Outcome.PASS
        return [_judged("clean duel", is_right, "a driver against itself", verdict)]

    @property
    def _victim(self) -> list[str]:
        """The benchmark that a fault is planted in."""
        if self.device.api == TORCH:
            return ["gemm.fp32"]
        return ["kernel.fma" if self._has_kernels else "transfer.to-device"]

    def planted_slowdown(self, seconds: float) -> list[Check]:
        verdict = self._duel(self._victim, seconds, SLOWDOWN)
        is_found = any(metric.measured_worse for metric in verdict.metrics)
        return [_judged("planted slowdown", is_found, "three times the work", verdict)]

    def planted_wrong_result(self, seconds: float) -> list[Check]:
        verdict = self._duel(self._victim, seconds, WRONG_RESULT)
        found = {(finding.code, finding.outcome) for finding in verdict.findings}
        is_found = (Code.WRONG_RESULT, Outcome.REGRESSION) in found
        return [_judged("planted wrong result", is_found, "one spoilt value", verdict)]

    def sensors(self, seconds: float) -> list[Check]:
        if not self.device.pci:
            return [Check("sensors", "skipped", "it is no card on the bus")]
        with closing(Telemetry(self.device)) as telemetry:
            card = telemetry.whole_card()
            card["xid_events"] = telemetry.new_xids() is not None
        self.readings = {name: value for name, value in card.items() if name != "processes"}
        if found := list(troubles(card)):
            is_fatal = any(check.health is Health.FAIL for check in found)
            return [Check("sensors", "fail" if is_fatal else "warn", found[0].saw)]
        if absent := [name for name in _SENSORS if name not in card]:
            said = card.get("error") or f"it does not report {', '.join(absent)}"
            return [Check("sensors", "warn", said)]
        return [Check("sensors", "pass", f"it gives {len(self.readings)} readings")]

    def share_of_peak(self, seconds: float) -> list[Check]:
        machines = (find_machine(name, SHIPPED) for name in machine_files(SHIPPED))
        fitting = [
            machine
            for machine in machines
            if not machine.devices and is_named_by(machine, self.device)
        ]
        if not fitting or self.device.is_mig:
            return [Check("share of peak", "skipped", "no machine file describes it")]

        def measure(session: Session) -> None:
            session.trial()
            wanted = {benchmark.name: {"throughput"} for benchmark in session.benchmarks}
            session.measure(dict.fromkeys(session.contenders, wanted), until=_PEAK_ROUNDS)

        names = [name for name in _AGAINST_PEAK if self._has_kernels or "transfer" in name]
        names += _TORCH_AGAINST_PEAK if self.device.api == TORCH else ()
        selection = self._selection(names, seconds)
        (first,), *_ = on_each_device(selection, self.name, ["first"], measure, self._progress)
        checks = [_failed("share of peak", fault) for fault in first.faults]
        for result in first.results:
            benchmark = informed(fitting[0], result.benchmark, 1, "device")
            if benchmark.peak and (bursts := result.series.get("throughput")):
                work, unit = benchmark.rate
                rate = work / float(np.median(bursts.values))
                share = rate / benchmark.peak
                said = f"{format_value(rate, unit)}, which is {share:.1%} of its peak"
                checks.append(Check(f"share of peak, {benchmark.name}", _of_share(share), said))
        return checks or [Check("share of peak", "skipped", "its machine file gives no such peak")]


def _of_share(share: float) -> CheckOutcome:
    """Returns the outcome for a share of the device's peak.

    No device exceeds its peak, so then the timer is wrong, or a cache serves the benchmark.
    """
    if share > 1:
        return "fail"
    return "pass" if share >= _LEAST_SHARE else "warn"


def _failed(name: str, fault: Fault) -> Check:
    """Returns the check for a fault.

    A device that is not free says nothing about perfgate, unless it keeps all from running.
    """
    is_skipped = fault.benchmark and fault.code.has(Trait.HALTS_BISECT)
    said = f"{fault.code}: {fault.message}"
    return Check(name, "skipped" if is_skipped else "fail", said, fault.log[-_LOG_BYTES:])


def _judged(name: str, is_right: bool, what: str, verdict: Verdict) -> Check:
    said = f"{what} gives `{verdict.outcome}`"
    if is_right:
        return Check(name, "pass", said)
    lines = [f"{finding.code}: {finding.message}" for finding in verdict.findings]
    for metric in verdict.metrics:
        change = "not measured" if metric.change is None else format_percent(metric.change)
        lines.append(f"{metric.benchmark}: {metric.outcome}, {change}")
    return Check(name, "fail", said, "\n".join(lines)[-_LOG_BYTES:])
