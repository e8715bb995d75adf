"""Lists Vulkan's devices, and describes each with its capabilities."""

import os
import re
from ctypes import byref, c_void_p
from typing import Any

from perfgate.model.fingerprint import Device
from perfgate.node.backends.base import Backend, Context, DriverError, DriverMissing, Options
from perfgate.node.backends.vulkan import api, features
from perfgate.node.backends.vulkan.context import VulkanContext
from perfgate.node.backends.vulkan.device import Card, LogicalDevice

CAVEAT = "the vulkan backend has met only drivers that run on a CPU"
_OLDEST, _NEWEST = 2, 4  # These are the minor versions of Vulkan that the backend knows.
_VENDORS = {0x1002: "AMD", 0x10DE: "NVIDIA", 0x8086: "Intel", 0x1AE0: "Google", 0x10005: "Mesa"}
_VENDORS |= {0x106B: "Apple", 0x13B5: "ARM", 0x5143: "Qualcomm"}
# Vulkan tells no number of compute units. These only size the benchmarks.
_DISCRETE_UNITS, _INTEGRATED_UNITS = 64, 8
_SUBGROUP_OPERATIONS = "BASIC VOTE ARITHMETIC BALLOT SHUFFLE SHUFFLE_RELATIVE CLUSTERED QUAD"
_LIMITS = (
    "maxUniformBufferRange", "maxStorageBufferRange", "maxPushConstantsSize",
    "maxMemoryAllocationCount", "maxBoundDescriptorSets", "maxPerStageDescriptorUniformBuffers",
    "maxPerStageDescriptorStorageBuffers",
)  # fmt: skip


class Vulkan(Backend):
    """The devices of every driver that the Vulkan loader finds."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._vk = vk = api.Loader()
        application = api.Application(apiVersion=1 << 22 | _NEWEST << 12)
        info = api.InstanceInfo(pApplicationInfo=application)
        try:
            self._instance = api.made(vk.vkCreateInstance, byref(info), None)
            handles = api.listed(vk.vkEnumeratePhysicalDevices, c_void_p, self._instance)
        except DriverError as error:
            raise DriverMissing(f"the Vulkan loader finds no driver ({error})") from None
        self._cards = [card for handle in handles if (card := _card(vk, handle))]
        if handles and not self._cards:
            raise DriverMissing(f"no device has a compute queue and Vulkan 1.{_OLDEST}")

    def devices(self) -> list[Device]:
        return [card.described for card in self._cards]

    def open(self, index: int, shared: bool = False) -> Context:
        device = LogicalDevice(self._vk, self._instance, self._cards[index])
        return VulkanContext(device, self.options.allocation, 0, self._cards)


def _card(vk: api.Loader, handle: int) -> Card | None:
    basic = api.Properties()
    vk.vkGetPhysicalDeviceProperties(handle, byref(basic))
    minor = basic.apiVersion >> 12 & 1023
    families = api.listed(vk.vkGetPhysicalDeviceQueueFamilyProperties, api.QueueFamily, handle)
    computing = [
        n for n, family in enumerate(families) if family.queueFlags & api.QUEUE_COMPUTE_BIT
    ]
    if minor < _OLDEST or not computing:
        return None
    extensions = api.listed(vk.vkEnumerateDeviceExtensionProperties, api.Extension, handle, None)
    offered = [entry.extensionName.decode() for entry in extensions]
    offered += [f"VK_VERSION_1_{number}" for number in range(minor + 1)]

    identity, driver, subgroup = (
        api.IdProperties(),
        api.DriverProperties(),
        api.SubgroupProperties(),
    )
    allocation, buffer, bus = (
        api.AllocationProperties(),
        api.BufferProperties(),
        api.PciProperties(),
    )
    parts = [identity, driver, subgroup, allocation]
    if "VK_VERSION_1_3" in offered:
        parts.append(buffer)
    if is_on_bus := "VK_EXT_pci_bus_info" in offered:
        parts.append(bus)
    vk.vkGetPhysicalDeviceProperties2(handle, byref(api.chained(api.Properties2(), *parts)))
    memory = api.MemoryProperties2()
    vk.vkGetPhysicalDeviceMemoryProperties2(handle, byref(memory))
    largest = min(allocation.maxMemoryAllocationSize, buffer.maxBufferSize or api.WHOLE_SIZE)

    operations = [
        f"VK_SUBGROUP_FEATURE_{name}_BIT"
        for bit, name in enumerate(_SUBGROUP_OPERATIONS.split())
        if subgroup.supportedOperations >> bit & 1
    ]
    is_cpu = basic.deviceType == api.PHYSICAL_DEVICE_TYPE_CPU
    is_integrated = basic.deviceType == api.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU
    units = _INTEGRATED_UNITS if is_integrated else _DISCRETE_UNITS
    address = f"{bus.pciDomain:04x}:{bus.pciBus:02x}:{bus.pciDevice:02x}.{bus.pciFunction:x}"
    described = Device(
        name=basic.deviceName.decode(errors="replace"),
        type="cpu" if is_cpu else "gpu",
        vendor=_VENDORS.get(basic.vendorID, hex(basic.vendorID)),
        platform=driver.driverName.decode(errors="replace"),
        driver=_version(driver.driverInfo.decode(errors="replace"), basic.driverVersion),
        opencl_c=None,
        compute_units=len(os.sched_getaffinity(0)) if is_cpu else units,
        extensions=tuple(sorted([*offered, *operations, *features.supported(vk, handle, offered)])),
        limits=_limits(basic.limits, memory.memoryProperties, largest),
        uuid=bytes(identity.deviceUUID).hex(),
        pci=address if is_on_bus and not is_cpu else None,
        api="vulkan",
        abilities=("kernels", "shaders", "binaries", "graphs", "queries", "mapped-memory"),
        unified=is_cpu or is_integrated,
        caveat=None if is_cpu else CAVEAT,
        pci_id=f"{basic.vendorID:04x}:{basic.deviceID:04x}" if is_on_bus and not is_cpu else None,
    )
    family = computing[0]
    return Card(
        handle, described, basic.limits, memory.memoryProperties, largest, family, families[family]
    )


def _version(info: str, packed: int) -> str:
    """Returns the driver's version.

    Each vendor packs the number in its own way, but most also spell it out.
    """
    spelt = re.search(r"\d+\.\w[\w.+~-]*", info)
    return spelt[0] if spelt else f"{packed >> 22}.{packed >> 12 & 1023}.{packed & 4095}"


def _limits(limits: Any, memory: Any, largest: int) -> dict[str, int]:
    """Returns the device's limits.

    Those that OpenCL has too go by its names, which the machine files and the sizes use.
    """
    heaps = memory.memoryHeaps[: memory.memoryHeapCount]
    local = [heap.size for heap in heaps if heap.flags & api.MEMORY_HEAP_DEVICE_LOCAL_BIT]
    found = {
        "global_mem_size": max(local),
        "max_mem_alloc_size": largest,
        "local_mem_size": limits.maxComputeSharedMemorySize,
        "max_work_group_size": limits.maxComputeWorkGroupInvocations,
    }
    for name in ("maxComputeWorkGroupCount", "maxComputeWorkGroupSize"):
        found |= {f"{name}.{axis}": n for axis, n in zip("xyz", getattr(limits, name), strict=True)}
    return found | {name: getattr(limits, name) for name in _LIMITS}
