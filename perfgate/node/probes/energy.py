"""Measures the energy that a card uses, in any Python: NVML is called without its binding."""

import ctypes
from contextlib import suppress
from pathlib import Path
from time import monotonic

from perfgate.node.probes.cards import VENDORS, card_folder
from perfgate.node.probes.files import ROOT, number, read

_POLL = 0.25  # A card that has no counter is asked for its power every so many seconds.


def _nvml_joules(pci: str) -> float | None:
    """Returns the card's energy since its driver was loaded. Cards before Volta do not count it."""
    card, millijoules = ctypes.c_void_p(), ctypes.c_ulonglong()
    with suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if not (
            nvml.nvmlInit_v2()
            or nvml.nvmlDeviceGetHandleByPciBusId_v2(pci.encode(), ctypes.byref(card))
            or nvml.nvmlDeviceGetTotalEnergyConsumption(card, ctypes.byref(millijoules))
        ):
            return millijoules.value / 1e3
    return None


class EnergyMeter:
    """A card's energy from now on: by its counter, or else by the mean of its power."""

    def __init__(self, pci: str | None, root: Path = ROOT) -> None:
        self._pci = pci
        self._folder = card_folder(pci, root) if pci else None
        self._at_start = self._counter()
        self._start = self._polled = monotonic()
        self._watts: list[float] = []

    def _monitor(self, *names: str) -> float | None:
        assert self._folder
        files = (file for name in names for file in self._folder.glob(f"hwmon/hwmon*/{name}"))
        return number(*files, scale=1e-6)

    def _counter(self) -> float | None:
        if not (self._pci and self._folder):
            return None
        if VENDORS.get(read(self._folder / "vendor") or "") in ("AMD", "Intel"):
            return self._monitor("energy1_input")
        return _nvml_joules(self._pci)

    def poll(self) -> None:
        """Reads the power if that is needed and due. Call it often while the card works."""
        is_due = not self._watts or monotonic() > self._polled + _POLL
        if self._folder and self._at_start is None and is_due:
            self._polled = monotonic()
            self._watts.append(self._monitor("power1_input", "power1_average") or 0)

    def joules(self) -> float | None:
        """Returns the energy so far, or None if the card does not tell it."""
        if self._at_start is not None:
            used = (self._counter() or 0) - self._at_start
            return used if used > 0 else None
        if not (watts := list(filter(None, self._watts))):
            return None
        return sum(watts) / len(watts) * (monotonic() - self._start)
