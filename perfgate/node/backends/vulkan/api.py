"""The part of vulkan_core.h that perfgate calls. The tests compare it with the header."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import (
    byref,
    c_char,
    c_char_p,
    c_float,
    c_int32,
    c_size_t,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)
from itertools import pairwise
from typing import Any

from perfgate.node.backends.base import DriverError, DriverMissing

# Each constant is named as in the header, less VK_.
PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, PHYSICAL_DEVICE_TYPE_CPU = 1, 4
QUEUE_COMPUTE_BIT = 2
FENCE_CREATE_SIGNALED_BIT = 1
MEMORY_HEAP_DEVICE_LOCAL_BIT = 1
MEMORY_PROPERTY_DEVICE_LOCAL_BIT, MEMORY_PROPERTY_HOST_VISIBLE_BIT = 1, 2
MEMORY_PROPERTY_HOST_COHERENT_BIT, MEMORY_PROPERTY_HOST_CACHED_BIT = 4, 8
BUFFER_USAGE_TRANSFER_SRC_BIT, BUFFER_USAGE_TRANSFER_DST_BIT = 1, 2
BUFFER_USAGE_UNIFORM_BUFFER_BIT, BUFFER_USAGE_STORAGE_BUFFER_BIT = 0x10, 0x20
DESCRIPTOR_TYPE_UNIFORM_BUFFER, DESCRIPTOR_TYPE_STORAGE_BUFFER = 6, 7
SHADER_STAGE_COMPUTE_BIT, PIPELINE_BIND_POINT_COMPUTE = 0x20, 1
COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT = 4
PIPELINE_STAGE_TOP_OF_PIPE_BIT, PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT = 1, 0x2000
PIPELINE_STAGE_COMPUTE_SHADER_BIT, PIPELINE_STAGE_TRANSFER_BIT = 0x800, 0x1000
PIPELINE_STAGE_HOST_BIT = 0x4000
ACCESS_MEMORY_READ_BIT, ACCESS_MEMORY_WRITE_BIT = 0x8000, 0x10000
QUERY_TYPE_TIMESTAMP, QUERY_RESULT_64_BIT, QUERY_RESULT_WAIT_BIT = 2, 1, 2
WHOLE_SIZE = 2**64 - 1
ERRORS = {
    -1: "OUT_OF_HOST_MEMORY",
    -2: "OUT_OF_DEVICE_MEMORY",
    -3: "INITIALIZATION_FAILED",
    -4: "DEVICE_LOST",
    -6: "LAYER_NOT_PRESENT",
    -8: "FEATURE_NOT_PRESENT",
    -9: "INCOMPATIBLE_DRIVER",
    -10: "TOO_MANY_OBJECTS",
    -13: "UNKNOWN",
}
TYPES: dict[str, Any] = {"p": c_void_p, "u": c_uint32, "z": c_size_t, "q": c_uint64, "f": c_float}
STRUCTURES: dict[str, Any] = {}  # The keys are the header's names, less Vk.


class _Structure(ctypes.Structure):
    """A structure that knows its sType. It keeps alive whatever its pointers were given."""

    STYPE: int | None = None

    def __init__(self, **fields: Any) -> None:
        self.kept = list(fields.values())
        kinds = dict(member[:2] for member in self._fields_)
        for name, value in fields.items():
            if kinds[name] is c_void_p and isinstance(value, ctypes.Structure | ctypes.Array):
                fields[name] = ctypes.addressof(value)
        super().__init__(**fields, **({} if self.STYPE is None else {"sType": self.STYPE}))


def structure(name: str, stype: int | None, members: str = "", /, **others: Any) -> Any:
    """Defines a Vulkan structure for ctypes.

    Each of `members` is a uint32_t, or has a letter of TYPES after a colon. `others` follow.
    """
    fields = [] if stype is None else [("sType", c_uint32), ("pNext", c_void_p)]
    for member in members.split():
        field, _, letter = member.partition(":")
        fields.append((field, TYPES[letter or "u"]))
    attributes = {"STYPE": stype, "_fields_": [*fields, *others.items()]}
    STRUCTURES[name] = type(name, (_Structure,), attributes)
    return STRUCTURES[name]


def array(kind: Any, items: Sequence[Any]) -> Any:
    made = (kind * len(items))(*items)
    made.kept = items
    return made


def strings(texts: Sequence[str]) -> Any:
    return array(c_char_p, [text.encode() for text in texts])


# Fields whose names start with _ stand for members that perfgate does not read.
Limits = structure(
    "PhysicalDeviceLimits",
    None,
    _images=c_uint32 * 6,
    maxUniformBufferRange=c_uint32,
    maxStorageBufferRange=c_uint32,
    maxPushConstantsSize=c_uint32,
    maxMemoryAllocationCount=c_uint32,
    _sparse=c_uint64 * 3,
    maxBoundDescriptorSets=c_uint32,
    _samplers=c_uint32,
    maxPerStageDescriptorUniformBuffers=c_uint32,
    maxPerStageDescriptorStorageBuffers=c_uint32,
    _graphics=c_uint32 * 34,
    maxComputeSharedMemorySize=c_uint32,
    maxComputeWorkGroupCount=c_uint32 * 3,
    maxComputeWorkGroupInvocations=c_uint32,
    maxComputeWorkGroupSize=c_uint32 * 3,
    _raster=c_uint32 * 44,
    timestampPeriod=c_float,
    _rest=c_uint32 * 19,
)
Properties = structure(
    "PhysicalDeviceProperties",
    None,
    "apiVersion driverVersion vendorID deviceID deviceType",
    deviceName=c_char * 256,
    pipelineCacheUUID=c_uint8 * 16,
    limits=Limits,
    sparseProperties=c_uint32 * 5,
)
Properties2 = structure("PhysicalDeviceProperties2", 1000059001, properties=Properties)
IdProperties = structure(
    "PhysicalDeviceIDProperties", 1000071004, deviceUUID=c_uint8 * 16, _rest=c_uint32 * 8
)
SubgroupProperties = structure(
    "PhysicalDeviceSubgroupProperties",
    1000094000,
    "subgroupSize supportedStages supportedOperations quadOperationsInAllStages",
)
AllocationProperties = structure(
    "PhysicalDeviceMaintenance3Properties",
    1000168000,
    "maxPerSetDescriptors maxMemoryAllocationSize:q",
)
BufferProperties = structure("PhysicalDeviceMaintenance4Properties", 1000413001, "maxBufferSize:q")
DriverProperties = structure(
    "PhysicalDeviceDriverProperties",
    1000196000,
    "driverID",
    driverName=c_char * 256,
    driverInfo=c_char * 256,
    conformanceVersion=c_uint8 * 4,
)
PciProperties = structure(
    "PhysicalDevicePCIBusInfoPropertiesEXT", 1000212000, "pciDomain pciBus pciDevice pciFunction"
)
MemoryProperties = structure(
    "PhysicalDeviceMemoryProperties",
    None,
    "memoryTypeCount",
    memoryTypes=structure("MemoryType", None, "propertyFlags heapIndex") * 32,
    memoryHeapCount=c_uint32,
    memoryHeaps=structure("MemoryHeap", None, "size:q flags") * 16,
)
MemoryProperties2 = structure(
    "PhysicalDeviceMemoryProperties2", 1000059006, memoryProperties=MemoryProperties
)
MemoryBudget = structure(
    "PhysicalDeviceMemoryBudgetPropertiesEXT",
    1000237000,
    heapBudget=c_uint64 * 16,
    heapUsage=c_uint64 * 16,
)
Extension = structure("ExtensionProperties", None, extensionName=c_char * 256, specVersion=c_uint32)
QueueFamily = structure(
    "QueueFamilyProperties", None, "queueFlags queueCount timestampValidBits", _rest=c_uint32 * 3
)
Application = structure(
    "ApplicationInfo",
    0,
    "pApplicationName:p applicationVersion pEngineName:p engineVersion apiVersion",
)
_NAMES = "enabledLayerCount ppEnabledLayerNames:p enabledExtensionCount ppEnabledExtensionNames:p"
InstanceInfo = structure("InstanceCreateInfo", 1, f"flags pApplicationInfo:p {_NAMES}")
QueueInfo = structure(
    "DeviceQueueCreateInfo", 2, "flags queueFamilyIndex queueCount pQueuePriorities:p"
)
DeviceInfo = structure(
    "DeviceCreateInfo",
    3,
    f"flags queueCreateInfoCount pQueueCreateInfos:p {_NAMES} pEnabledFeatures:p",
)
Submission = structure(
    "SubmitInfo",
    4,
    "waitSemaphoreCount pWaitSemaphores:p pWaitDstStageMask:p commandBufferCount "
    "pCommandBuffers:p signalSemaphoreCount pSignalSemaphores:p",
)
MemoryInfo = structure("MemoryAllocateInfo", 5, "allocationSize:q memoryTypeIndex")
MemoryRequirements = structure("MemoryRequirements", None, "size:q alignment:q memoryTypeBits")
FenceInfo = structure("FenceCreateInfo", 8, "flags")
QueryPoolInfo = structure(
    "QueryPoolCreateInfo", 11, "flags queryType queryCount pipelineStatistics"
)
BufferInfo = structure(
    "BufferCreateInfo",
    12,
    "flags size:q usage sharingMode queueFamilyIndexCount pQueueFamilyIndices:p",
)
BufferCopy = structure("BufferCopy", None, "srcOffset:q dstOffset:q size:q")
ShaderInfo = structure("ShaderModuleCreateInfo", 16, "flags codeSize:z pCode:p")
SpecializationEntry = structure("SpecializationMapEntry", None, "constantID offset size:z")
Specialization = structure(
    "SpecializationInfo", None, "mapEntryCount pMapEntries:p dataSize:z pData:p"
)
StageInfo = structure(
    "PipelineShaderStageCreateInfo", 18, "flags stage module:p pName:p pSpecializationInfo:p"
)
PipelineInfo = structure(
    "ComputePipelineCreateInfo",
    29,
    "flags",
    stage=StageInfo,
    layout=c_void_p,
    basePipelineHandle=c_void_p,
    basePipelineIndex=c_int32,
)
PushConstantRange = structure("PushConstantRange", None, "stageFlags offset size")
PipelineLayoutInfo = structure(
    "PipelineLayoutCreateInfo",
    30,
    "flags setLayoutCount pSetLayouts:p pushConstantRangeCount pPushConstantRanges:p",
)
Binding = structure(
    "DescriptorSetLayoutBinding",
    None,
    "binding descriptorType descriptorCount stageFlags pImmutableSamplers:p",
)
SetLayoutInfo = structure("DescriptorSetLayoutCreateInfo", 32, "flags bindingCount pBindings:p")
PoolSize = structure("DescriptorPoolSize", None, "type descriptorCount")
DescriptorPoolInfo = structure(
    "DescriptorPoolCreateInfo", 33, "flags maxSets poolSizeCount pPoolSizes:p"
)
SetInfo = structure(
    "DescriptorSetAllocateInfo", 34, "descriptorPool:p descriptorSetCount pSetLayouts:p"
)
BufferRange = structure("DescriptorBufferInfo", None, "buffer:p offset:q range:q")
SetWrite = structure(
    "WriteDescriptorSet",
    35,
    "dstSet:p dstBinding dstArrayElement descriptorCount descriptorType pImageInfo:p "
    "pBufferInfo:p pTexelBufferView:p",
)
CommandPoolInfo = structure("CommandPoolCreateInfo", 39, "flags queueFamilyIndex")
CommandBufferInfo = structure(
    "CommandBufferAllocateInfo", 40, "commandPool:p level commandBufferCount"
)
BeginInfo = structure("CommandBufferBeginInfo", 42, "flags pInheritanceInfo:p")
Barrier = structure("MemoryBarrier", 46, "srcAccessMask dstAccessMask")

_OBJECTS = (
    "Buffer CommandPool DescriptorPool DescriptorSetLayout Fence PipelineLayout QueryPool "
    "ShaderModule"
)
# Each function has the letters of its arguments. An exclamation mark says that it can fail.
FUNCTIONS = {
    **{f"vkCreate{name}": "pppp!" for name in _OBJECTS.split()},
    **{f"vkDestroy{name}": "ppp" for name in (*_OBJECTS.split(), "Pipeline")},
    "vkCreateInstance": "ppp!",
    "vkEnumeratePhysicalDevices": "ppp!",
    "vkEnumerateDeviceExtensionProperties": "pppp!",
    "vkGetPhysicalDeviceProperties": "pp",
    "vkGetPhysicalDeviceProperties2": "pp",
    "vkGetPhysicalDeviceFeatures2": "pp",
    "vkGetPhysicalDeviceMemoryProperties2": "pp",
    "vkGetPhysicalDeviceQueueFamilyProperties": "ppp",
    "vkCreateDevice": "pppp!",
    "vkDestroyDevice": "pp",
    "vkGetDeviceProcAddr": "pp",
    "vkGetDeviceQueue": "puup",
    "vkDeviceWaitIdle": "p!",
    "vkQueueSubmit": "pupp!",
    "vkQueueWaitIdle": "p!",
    "vkWaitForFences": "pupuq!",
    "vkResetFences": "pup!",
    "vkGetFenceStatus": "pp!",
    "vkGetQueryPoolResults": "ppuuzpqu!",
    "vkGetBufferMemoryRequirements": "ppp",
    "vkAllocateMemory": "pppp!",
    "vkFreeMemory": "ppp",
    "vkBindBufferMemory": "pppq!",
    "vkMapMemory": "ppqqup!",
    "vkUnmapMemory": "pp",
    "vkCreateComputePipelines": "ppuppp!",
    "vkAllocateDescriptorSets": "ppp!",
    "vkUpdateDescriptorSets": "pupup",
    "vkAllocateCommandBuffers": "ppp!",
    "vkFreeCommandBuffers": "ppup",
    "vkBeginCommandBuffer": "pp!",
    "vkEndCommandBuffer": "p!",
    "vkCmdPipelineBarrier": "puuuupupup",
    "vkCmdBindPipeline": "pup",
    "vkCmdBindDescriptorSets": "pupuupup",
    "vkCmdPushConstants": "ppuuup",
    "vkCmdDispatch": "puuu",
    "vkCmdCopyBuffer": "pppup",
    "vkCmdFillBuffer": "ppqqu",
    "vkCmdResetQueryPool": "ppuu",
    "vkCmdWriteTimestamp": "pupu",
}


def failure(function: str, result: int) -> DriverError:
    return DriverError(f"{function} failed: {ERRORS.get(result, result)}")


def _raise_on_error(result: int, function: Any, args: object) -> int:
    if result < 0:
        raise failure(function.__name__, result)
    return result


class Loader:
    """The Vulkan loader. Its attributes are the FUNCTIONS, which raise DriverError."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.PyDLL("libvulkan.so.1")  # Letting go of the GIL would cost time.
        except OSError as error:
            raise DriverMissing(
                f"the Vulkan loader does not load ({error}); install it (Debian: libvulkan1), "
                "or add libvulkan-loader to the stack's `conda`"
            ) from None

    def __getattr__(self, name: str) -> Any:
        function: Any = self._library[name]
        function.argtypes = [TYPES[letter] for letter in FUNCTIONS[name].rstrip("!")]
        function.restype = c_void_p
        if FUNCTIONS[name].endswith("!"):
            function.restype, function.errcheck = c_int32, _raise_on_error
        setattr(self, name, function)
        return function

    def unchecked(self, name: str) -> Any:
        """Returns a function for timed code. It takes only ctypes objects, and gives the result."""
        return self._library[name]


def made(create: Callable[..., object], *args: Any) -> int | None:
    """Returns the handle that a function puts into its last argument."""
    handle = c_void_p()
    create(*args, byref(handle))
    return handle.value


def listed(ask: Callable[..., object], kind: Any, *args: Any) -> list[Any]:
    """Asks first for the number, then for the things."""
    number = c_uint32()
    ask(*args, byref(number), None)
    things = (kind * number.value)()
    ask(*args, byref(number), things)
    return list(things[: number.value])


def chained(*links: Any) -> Any:
    """Joins structures by their pNext, and returns the first."""
    for link, following in pairwise(links):
        link.pNext = ctypes.addressof(following)
    links[0].chain = links[1:]
    return links[0]
