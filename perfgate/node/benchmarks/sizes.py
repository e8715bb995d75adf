"""This module decides how large the built-in benchmarks are on a device."""

from perfgate.model.fingerprint import Device
from perfgate.node.probes.memory import Room


def power_of_two(at_most: float) -> int:
    return 1 << max(int(at_most).bit_length() - 1, 0)


class Sizes:
    """The sizes for one device. They are rounded, so that every driver leads to the same ones."""

    def __init__(self, device: Device, room: Room) -> None:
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
        # Vulkan promises 65,535 work-groups. What a driver allows beyond that may change.
        has_few_groups = "maxComputeWorkGroupCount.x" in device.limits
        self._most_items = 2**15 * self.group if has_few_groups else 2**32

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

    def items(self, per_cpu_core: int, per_gpu_unit: int, item_bytes: int = 4) -> int:
        """Returns 2 to the given power of items for each compute unit, as far as they fit."""
        wanted = self.units << (per_cpu_core if self.is_cpu else per_gpu_unit)
        return min(wanted, self._most_items, min(self.largest, 2**27) // item_bytes)
