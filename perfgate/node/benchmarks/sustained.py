"""Keeps one card under full load until its clocks and its heat have settled."""

from collections.abc import Collection
from statistics import fmean
from time import monotonic

from perfgate.model.profile import CHECKSUMS
from perfgate.node.benchmarks.ai import Gemm
from perfgate.node.benchmarks.workload import Samples
from perfgate.node.probes.energy import EnergyMeter


class Sustained(Gemm):
    """A workload whose sample is a long run of products. Only its second half is measured."""

    def block(self, calls: int, warm_ups: int, wanted: Collection[str]) -> Samples:
        if not wanted:
            return super().block(calls, warm_ups, wanted)
        times, energies = zip(*(self._under_load() for _ in range(calls)), strict=True)
        samples = {name: times if name == "latency" else [fmean(times)] for name in wanted}
        if "latency" in wanted and all(energies):
            samples["energy"] = energies
        return samples | {CHECKSUMS: self._take_checksums()}

    def _under_load(self) -> tuple[float, float]:
        """Returns the nanoseconds and nanojoules of a call once settled. Unknown energy is zero."""
        for _ in ("settling", "settled"):
            meter, times = EnergyMeter(self.rig.device.pci), list[int]()
            end = monotonic() + self.params["seconds"] / 2
            while not times or monotonic() < end:
                times.append(self._timed())
                meter.poll()
        return fmean(times), (meter.joules() or 0) * 1e9 / len(times)
