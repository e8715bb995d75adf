"""The host's processors: their load and, for a CPU device, their clock and heat."""

import os
import time
from pathlib import Path

from perfgate.model.profile import Throttle
from perfgate.node.probes.files import ROOT, known, number, read

STATES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal")
_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")


def ticks(root: Path = ROOT) -> dict[str, int]:
    """All cores' time in each state."""
    fields = (read(root / "proc/stat") or "").partition("\n")[0].split()[1:]
    return dict(zip(STATES, map(int, fields), strict=False))


class Processor:
    def __init__(self, root: Path = ROOT) -> None:
        self._root = root
        core = root / f"sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}"
        self._clock = core / "cpufreq/scaling_cur_freq"
        self._counters = sorted(core.glob("thermal_throttle/*_throttle_count"))
        monitors = sorted(root.glob("sys/class/hwmon/hwmon*"))
        self._heat = [one / "temp1_input" for one in monitors if read(one / "name") in _SENSORS]
        self._throttlings = self._count()
        self._then, self._ticks = time.monotonic(), ticks(root)

    def _count(self) -> float:
        return sum(number(path) or 0 for path in self._counters)

    def load(self) -> dict[str, float]:
        """Steal is since the last reading."""
        then, before = self._then, self._ticks
        self._then, self._ticks = time.monotonic(), ticks(self._root)
        readings = known({"host_load": number(self._root / "proc/loadavg")})
        if "steal" in before and "steal" in self._ticks:
            stolen = (self._ticks["steal"] - before["steal"]) / os.sysconf("SC_CLK_TCK")
            readings["host_steal"] = round(stolen / (self._then - then), 3)
        return readings

    def state(self) -> dict[str, float]:
        before, self._throttlings = self._throttlings, self._count()
        throttle = Throttle.HEAT.value * (self._throttlings > before) if self._counters else None
        return known(
            {
                "clock": number(self._clock, scale=1e3),
                "temperature": number(*self._heat, scale=1e-3),
                "throttle": throttle,
            }
        )
