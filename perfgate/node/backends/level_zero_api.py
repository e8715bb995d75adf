"""The part of ze_api.h that perfgate calls. The tests compare it with the real header."""

import ctypes
from collections.abc import Callable
from ctypes import c_char, c_int32, c_int64, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any, ClassVar

from perfgate.node.backends.base import DriverError, DriverMissing

CONSTANTS = {
    "ZE_DEVICE_TYPE_GPU": 1,
    "ZE_DEVICE_TYPE_CPU": 2,
    "ZE_DEVICE_PROPERTY_FLAG_INTEGRATED": 1,
    "ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS": 2,
    "ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE": 1,
    "ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY": 2,
    "ZE_EVENT_POOL_FLAG_HOST_VISIBLE": 1,
    "ZE_EVENT_SCOPE_FLAG_HOST": 4,
    "ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE": 1,
    "ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE": 1,
    "ZE_MAX_IPC_HANDLE_SIZE": 64,
}
ERRORS = {
    0x70000001: "DEVICE_LOST",
    0x70000002: "OUT_OF_HOST_MEMORY",
    0x70000003: "OUT_OF_DEVICE_MEMORY",
    0x78000001: "UNINITIALIZED",
    0x78000003: "UNSUPPORTED_FEATURE",
    0x78000009: "UNSUPPORTED_SIZE",
}
FOREVER = 2**64 - 1


class Described(ctypes.Structure):
    """A structure that starts with its own type."""

    STYPE: ClassVar[int]

    def __init__(self, **fields: Any) -> None:
        super().__init__(stype=self.STYPE, **fields)


STRUCTURES: dict[str, type[Described]] = {}  # The keys are the header's names.


def _structure(name: str, stype: int, /, **fields: Any) -> type[Described]:
    members = [("stype", c_uint32), ("pNext", c_void_p), *fields.items()]
    made = STRUCTURES[name] = type(name, (Described,), {"STYPE": stype, "_fields_": members})
    return made


def _words(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), c_uint32)


InitDesc = _structure("init_driver_type_desc", 0x20021, flags=c_uint32)
DriverProperties = _structure("driver_properties", 0x1, uuid=c_uint8 * 16, driverVersion=c_uint32)
DeviceProperties = _structure(
    "device_properties",
    0x3,
    **_words("type vendorId deviceId flags subdeviceId coreClockRate"),
    maxMemAllocSize=c_uint64,
    **_words("maxHardwareContexts maxCommandQueuePriority numThreadsPerEU physicalEUSimdWidth"),
    **_words("numEUsPerSubslice numSubslicesPerSlice numSlices"),
    timerResolution=c_uint64,
    **_words("timestampValidBits kernelTimestampValidBits"),
    uuid=c_uint8 * 16,
    name=c_char * 256,
)
GroupProperties = _structure(
    "command_queue_group_properties",
    0x6,
    flags=c_uint32,
    maxMemoryFillPatternSize=c_size_t,
    numQueues=c_uint32,
)
MemoryProperties = _structure(
    "device_memory_properties",
    0x7,
    **_words("flags maxClockRate maxBusWidth"),
    totalSize=c_uint64,
    name=c_char * 256,
)
PciProperties = _structure(
    "pci_ext_properties", 0x10008, address=c_uint32 * 4, maxSpeed=c_int64 * 2
)
ContextDesc = _structure("context_desc", 0xD, flags=c_uint32)
QueueDesc = _structure("command_queue_desc", 0xE, **_words("ordinal index flags mode priority"))
EventPoolDesc = _structure("event_pool_desc", 0x10, **_words("flags count"))
EventDesc = _structure("event_desc", 0x11, **_words("index signal wait"))
DeviceAllocDesc = _structure("device_mem_alloc_desc", 0x15, **_words("flags ordinal"))
HostAllocDesc = _structure("host_mem_alloc_desc", 0x16, flags=c_uint32)
ListDesc = _structure("command_list_desc", 0xF, **_words("commandQueueGroupOrdinal flags"))
AllocProperties = _structure(
    "memory_allocation_properties", 0x17, type=c_uint32, id=c_uint64, pageSize=c_uint64
)
PhysicalDesc = _structure("physical_mem_desc", 0x20, flags=c_uint32, size=c_size_t)
RelaxedLimits = _structure("relaxed_allocation_limits_exp_desc", 0x20001, flags=c_uint32)

# Each function's arguments: p is a pointer or a handle, u 32 bits, z a size and q 64 bits.
FUNCTIONS = {
    "zeInit": "u",
    "zeInitDrivers": "ppp",
    "zeDriverGet": "pp",
    "zeDriverGetProperties": "pp",
    "zeDeviceGet": "ppp",
    "zeDeviceGetProperties": "pp",
    "zeDeviceGetMemoryProperties": "ppp",
    "zeDeviceGetCommandQueueGroupProperties": "ppp",
    "zeDevicePciGetPropertiesExt": "pp",
    "zeDeviceCanAccessPeer": "ppp",
    "zeContextCreate": "ppp",
    "zeContextCreateEx": "ppupp",
    "zeContextDestroy": "p",
    "zeContextMakeMemoryResident": "pppz",
    "zeMemAllocDevice": "ppzzpp",
    "zeMemAllocShared": "pppzzpp",
    "zeMemAllocHost": "ppzzp",
    "zeMemFree": "pp",
    "zeMemGetAllocProperties": "pppp",
    "zeMemGetIpcHandle": "ppp",
    "zePhysicalMemCreate": "pppp",
    "zePhysicalMemDestroy": "pp",
    "zeVirtualMemQueryPageSize": "ppzp",
    "zeVirtualMemReserve": "ppzp",
    "zeVirtualMemFree": "ppz",
    "zeVirtualMemMap": "ppzpzu",
    "zeVirtualMemUnmap": "ppz",
    "zeCommandQueueCreate": "pppp",
    "zeCommandQueueDestroy": "p",
    "zeCommandQueueExecuteCommandLists": "pupp",
    "zeCommandQueueSynchronize": "pq",
    "zeCommandListCreate": "pppp",
    "zeCommandListClose": "p",
    "zeCommandListCreateImmediate": "pppp",
    "zeCommandListDestroy": "p",
    "zeCommandListAppendMemoryCopy": "pppzpup",
    "zeCommandListAppendMemoryFill": "pppzzpup",
    "zeCommandListAppendBarrier": "ppup",
    "zeEventPoolCreate": "ppupp",
    "zeEventPoolDestroy": "p",
    "zeEventCreate": "ppp",
    "zeEventDestroy": "p",
    "zeEventHostSynchronize": "pq",
    "zeEventHostReset": "p",
    "zeEventHostSignal": "p",
    "zeEventQueryStatus": "p",
}
_TYPES = {"p": c_void_p, "u": c_uint32, "z": c_size_t, "q": c_uint64}


def _raise_on_error(result: int, function: Any, args: object) -> int:
    if result:
        raise DriverError(f"{function.__name__} failed: {ERRORS.get(result, hex(result))}")
    return result


class Loader:
    """The Level Zero loader. Its attributes are the FUNCTIONS, which raise DriverError."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libze_loader.so.1")
        except OSError as error:
            raise DriverMissing(f"the Level Zero loader does not load: {error}") from None

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not hasattr(self._library, name):
            raise DriverError(f"this Level Zero loader has no {name}")
        function: Any = getattr(self._library, name)
        function.argtypes = [_TYPES[letter] for letter in FUNCTIONS[name]]
        function.restype, function.errcheck = c_int32, _raise_on_error
        setattr(self, name, function)
        return function  # type: ignore[no-any-return]
