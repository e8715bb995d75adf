"""The watch on a card's health and tenants, from before a session's first worker to its end."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from perfgate.measure.telemetry import Telemetry
from perfgate.model import health
from perfgate.model.benchmark import Benchmark
from perfgate.model.checkup import Health
from perfgate.model.findings import Code, Fault
from perfgate.model.fingerprint import Device
from perfgate.model.units import count
from perfgate.model.workloads import WorkTrait
from perfgate.node.probes.cards import card_folder
from perfgate.node.probes.kernel_log import KernelLog
from perfgate.node.probes.tenants import is_busy

# These pauses come before each reading, since NVML's utilisation is that of up to the last second.
_SETTLING = (0.0, 1.0, 1.0)


class CardWatch:
    """What a card reported before it was opened, and the errors that it has had since.

    A device that is no card on the bus has nothing to report.
    """

    def __init__(self, device: Device | None, telemetry: Telemetry) -> None:
        self._telemetry = telemetry
        self._is_mig = bool(device and device.is_mig)
        self.look_again()
        self._pci = device.pci if device else None
        self._was_on_bus = bool(self._pci and card_folder(self._pci).exists())
        self._log: KernelLog | None = None
        self._has_xids = telemetry.new_xids() is not None
        if self._pci:
            with suppress(OSError):
                self._log = KernelLog(from_boot=False)
        self.is_exclusive = bool(self._before.get("exclusive") or (device and device.exclusive))

    def look_again(self) -> None:
        """Reads the card as it is before the session. No worker may have it open."""
        self._before, self.tenants = self._at_rest()

    def _at_rest(self) -> tuple[health.Card, str | None]:
        """Returns a reading that perfgate's own last work is not in, and the tenants by it."""
        for pause in _SETTLING:
            time.sleep(pause)
            card = self._telemetry.whole_card()
            tenants = self._telemetry.other_tenants(card)
            if not (is_busy(card) or _may_compute(card, tenants)):
                break
        if is_busy(card):
            # A container does not see the processes of others.
            who = tenants or "other work is on the device"
            tenants = f"{who}, which is {card['utilisation']:.0%} busy"
        return card, tenants

    @property
    def settings(self) -> dict[str, str]:
        return health.settings_of(self._before)

    @property
    def has_busy_tenants(self) -> bool:
        return _may_compute(self._before, self.tenants)

    def late_tenants(self) -> Fault | None:
        """Returns a fault if a tenant has begun to work since. No worker may have the card open."""
        if not self._pci or self.has_busy_tenants:
            return None
        card, tenants = self._at_rest()
        if not _may_compute(card, tenants):
            return None
        return Fault(Code.DEVICE_IN_USE, f"{tenants}, since the run began")

    def new_errors(self) -> list[Fault]:
        """Returns the Xid errors and resets since the last call."""
        errors = (self._telemetry.new_xids() or []) if self._has_xids else []
        if self._log and self._pci:
            logged = self._log.errors(self._pci)
            # The log's copy of an Xid may come later, and be put down to the wrong side.
            errors += [
                error for error in logged if not (self._has_xids and error.startswith("Xid"))
            ]
        return [
            self._fault(error)
            for error in dict.fromkeys(errors)
            if error not in health.IGNORED_XIDS
        ]

    def _fault(self, error: str) -> Fault:
        """Returns the fault for a card's error.

        Only an error that nothing but the stack can have caused is blamed on it.
        """
        is_of_card = self.tenants or self._is_mig or health.is_of_hardware(error)
        code = Code.CARD_UNHEALTHY if is_of_card else Code.DEVICE_ERROR
        return Fault(code, f"the card reported an error ({error})")

    def conclude(self, benchmarks: Sequence[Benchmark]) -> tuple[list[Fault], list[Fault]]:
        """Returns the troubles of the card that spoil these benchmarks, and then notes on it."""
        before, after = self._before, self._telemetry.whole_card()
        if left := before.get("left_to_do") or after.get("left_to_do"):
            return [Fault(Code.UPGRADE_UNFINISHED, left)], []
        known = {trouble.saw: trouble.health for trouble in health.troubles(before)}
        faults = [
            f"{trouble.saw}, since the run began"
            for trouble in health.troubles(after)
            if trouble.saw not in known
        ]
        if self._was_on_bus and self._pci and not card_folder(self._pci).exists():
            faults.append("the card has left the bus")
        faults += _rises(before, after, spoiling=True)
        notes = list[str]()
        for saw, state in known.items():
            (faults if state is Health.FAIL else notes).append(f"{saw}, since before the run")
        notes += _rises(before, after, spoiling=False)
        # The highest of each reading during the run stands for the card under load.
        loaded = {**after, **self._telemetry.peaks}
        if hot := health.hot_memory(loaded):
            notes.append(hot.saw)
        if narrow := health.narrow_link(loaded):
            # The link holds both sides to its own speed, at which a slower driver does not show.
            (faults if any(map(_may_use_link, benchmarks)) else notes).append(narrow.saw)
        return (
            [Fault(Code.CARD_UNHEALTHY, message) for message in faults],
            [Fault(Code.CARD_UNHEALTHY, message) for message in notes],
        )

    def close(self) -> None:
        if self._log:
            self._log.close()


def _may_use_link(benchmark: Benchmark) -> bool:
    return benchmark.is_own_code or benchmark.has(WorkTrait.BULK_COPY | WorkTrait.SMALL_COPY)


def _may_compute(card: health.Card, tenants: str | None) -> bool:
    """Returns whether the card's tenants may be computing.

    MIG instances and Intel's cards tell no utilisation, so their tenants count as busy.
    """
    return bool(tenants) and (is_busy(card) or "utilisation" not in card)


def _rises(before: health.Card, after: health.Card, spoiling: bool) -> Iterator[str]:
    for key, (words, spoils) in health.COUNTERS.items():
        if spoils == spoiling and key in before and after.get(key, 0) > before[key]:
            yield f"the card had {count(after[key] - before[key], f'new {words}')} during the run"
