"""Works out how large the built-in benchmarks are on a device."""

import math
from dataclasses import replace

from perfgate.model.benchmark import Benchmark
from perfgate.model.fingerprint import Device
from perfgate.node.probes.memory import Room

_TILE = 2**18  # The host makes and checks the data of this many items. A larger grid repeats them.


def power_of_two(at_most: float) -> int:
    return 1 << max(int(at_most).bit_length() - 1, 0)


class Sizes:
    """The sizes for one device. They are rounded, so that every driver leads to the same ones.

    With `in_bulk`, a GPU's kernels go through a sixteenth of its memory. That exceeds any cache
    and, since bandwidth grows with capacity, takes a millisecond or more.
    """

    def __init__(self, device: Device, room: Room, in_bulk: bool = False) -> None:
        self.is_cpu = device.type == "cpu"
        self.is_unified = self.is_cpu or bool(device.unified)
        self.units = power_of_two(device.compute_units)
        self.group = power_of_two(min(256, device.limits.get("max_work_group_size", 256)))
        self.width = 16 if self.is_cpu else 4
        memory = device.limits.get("global_mem_size", 2**34)
        # A new module may keep a few MiB more for itself, which must not halve the sizes.
        nominal = memory if self.is_cpu else memory * 1.01
        allocated = device.limits.get("max_mem_alloc_size", 2**30)
        bound = device.limits.get("maxStorageBufferRange", allocated)
        self.largest = power_of_two(min(allocated, bound, nominal / 16))
        self.bulk = 0  # These are the bytes of a kernel's largest buffer.
        if in_bulk and not self.is_cpu:
            self.bulk = min(self.largest, self.units << 27, 2**33) // (4 if self.is_unified else 1)
        # Vulkan promises 65,535 work-groups. A driver allows either about that, or billions.
        groups = device.limits.get("maxComputeWorkGroupCount.x")
        has_few_groups = groups and not (self.bulk and groups > 2**30)
        self._most_items = 2**15 * self.group if has_few_groups else 2**30  # An int counts them.

        # Ten units are allocated at once. Sixteen times as much must fit into the host.
        wanted = 2**23 if self.is_unified else 2**27
        self.unit = max(power_of_two(min(wanted, self.largest / 8, room.available / 160)), 2**20)
        # Under a mirror, what fills a device fills the host as well.
        spare = min(room.total / 4, room.available / 3)
        safe = spare if self.is_cpu else min(spare, 0.9 * memory)
        step = max(power_of_two(safe) // 4, 2**20)
        self.ceiling = max(int(safe) // step, 1) * step
        # Unified memory that is too large to be filled gets only a token amount, which is quick.
        self.host_for_ballast = int(
            min(spare, 2**27) if self.is_unified and memory > spare else spare
        )

    def items(
        self, per_cpu_core: int, per_gpu_unit: int, item_bytes: int = 4, weight: int = 1
    ) -> int:
        """Returns 2 to the given power of items for each compute unit, as far as they fit.

        In bulk they fill the buffer, or less if an item takes `weight` times as long as its bytes.
        """
        if self.bulk:
            return min(self.bulk // (item_bytes * weight), self._most_items)
        wanted = self.units << (per_cpu_core if self.is_cpu else per_gpu_unit)
        return min(wanted, self._most_items, min(self.largest, 2**27) // item_bytes)

    def items_in(self, size: int, item_bytes: int) -> int:
        """Returns how many items fill a buffer of that size, or else of the size in bulk."""
        return min((self.bulk or min(self.largest, size)) // item_bytes, self._most_items)

    def fitted(self, kernel: Benchmark) -> Benchmark:
        """Returns a kernel in bulk with its data repeated, and the device's own time gated."""
        if not self.bulk:
            return kernel
        repeats = max(math.prod(kernel.params["global"]) // _TILE, 1)
        # A rate is that of the middle burst of three. The p99 answers for the host's stalls.
        params = kernel.params | {"repeats": repeats, "bursts": 3}
        return replace(kernel, params=params, metrics=(*kernel.metrics, "device_time"))
