// A stand-in Level Zero driver, for the real loader. The real header checks every signature.
// Commands wait in their list until a barrier, as they may on a GPU.
#include "stand_in.h"

#include <level_zero/ze_ddi.h>

#define DEVICE(handle) ((int)((intptr_t)(handle) - 1))
#define TYPED(pointer, type) require((pointer)->stype == ZE_STRUCTURE_TYPE_##type, #type " expected")
#define OK ZE_RESULT_SUCCESS

typedef struct { void *to; const void *from; size_t size; int byte; } Command;
typedef struct { Command waiting[256]; int count, only_copies, is_recorded, is_closed; } List;

static ze_result_t init(ze_init_flags_t flags) {
    static int has_started;
    if (!has_started++) find_devices("ZE_AFFINITY_MASK", "");
    return OK;
}

static ze_result_t get_drivers(uint32_t *count, ze_driver_handle_t *drivers) {
    *count = 1;
    if (drivers) *drivers = calloc(1, 64);
    return OK;
}

static ze_result_t driver_properties(ze_driver_handle_t driver, ze_driver_properties_t *it) {
    TYPED(it, DRIVER_PROPERTIES);
    it->driverVersion = 1 << 24 | 3 << 16 | setting("BUILD", 29735);
    return OK;
}

static ze_result_t get_devices(ze_driver_handle_t driver, uint32_t *count, ze_device_handle_t *all) {
    *count = device_count;
    for (intptr_t n = 0; all && n < *count; n++) all[n] = (ze_device_handle_t)(n + 1);
    return OK;
}

static ze_result_t device_properties(ze_device_handle_t device, ze_device_properties_t *it) {
    TYPED(it, DEVICE_PROPERTIES);
    char kind = devices[DEVICE(device)].kind;
    if (kind == 'x') return ZE_RESULT_ERROR_DEVICE_LOST;
    it->type = kind == 'c' ? ZE_DEVICE_TYPE_CPU : ZE_DEVICE_TYPE_GPU;
    it->flags = kind == 'i' ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED : 0;
    it->vendorId = 0x8086;
    it->deviceId = 0xe223;
    it->maxMemAllocSize = capacity() / 4;
    it->numSlices = it->numSubslicesPerSlice = it->numEUsPerSubslice = 2;
    memcpy(it->uuid.id, devices[DEVICE(device)].uuid, 16);
    strcpy(it->name, text("NAME", "Stand-in"));
    return OK;
}

static ze_result_t memories(ze_device_handle_t device, uint32_t *count,
                            ze_device_memory_properties_t *it) {
    *count = 1;
    if (it) TYPED(it, DEVICE_MEMORY_PROPERTIES), it->totalSize = capacity();
    return OK;
}

static ze_result_t groups(ze_device_handle_t device, uint32_t *count,
                          ze_command_queue_group_properties_t *it) {
    *count = 2;
    if (!it) return OK;
    TYPED(it + 1, COMMAND_QUEUE_GROUP_PROPERTIES);
    it[0].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
    it[1].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | it[0].flags;
    return OK;
}

static ze_result_t pci(ze_device_handle_t device, ze_pci_ext_properties_t *it) {
    TYPED(it, PCI_EXT_PROPERTIES);
    it->address = (ze_pci_address_ext_t){devices[DEVICE(device)].domain, devices[DEVICE(device)].bus};
    return OK;
}

static ze_result_t can_access(ze_device_handle_t a, ze_device_handle_t b, ze_bool_t *able) {
    *able = !(is_faulty_pair(DEVICE(a), DEVICE(b)) && setting("PAIR_LOST", 0));
    return OK;
}

static ze_result_t create_context(ze_driver_handle_t driver, const ze_context_desc_t *desc,
                                  ze_context_handle_t *context) {
    TYPED(desc, CONTEXT_DESC);
    size_t *members = malloc(sizeof *members);
    *members = device_count;
    *context = (ze_context_handle_t)members;
    return OK;
}

static ze_result_t create_context_of(ze_driver_handle_t driver, const ze_context_desc_t *desc,
                                     uint32_t count, ze_device_handle_t *devices,
                                     ze_context_handle_t *context) {
    create_context(driver, desc, context);
    *(size_t *)*context = count;
    return OK;
}

static ze_result_t destroy_context(ze_context_handle_t context) {
    require_all_freed(context);
    free(context);
    return OK;
}

static ze_result_t allocate(ze_context_handle_t context, const void *chain, size_t size, int device,
                            void **address) {
    const ze_relaxed_allocation_limits_exp_desc_t *relaxed = chain;
    if (relaxed) TYPED(relaxed, RELAXED_ALLOCATION_LIMITS_EXP_DESC);
    if (size > capacity() / 4 && !relaxed) return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    Buffer *one = take(size, device, context);
    if (!one) return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    *address = one->start;
    return OK;
}

static ze_result_t on_device(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *desc,
                             size_t size, size_t alignment, ze_device_handle_t device, void **at) {
    TYPED(desc, DEVICE_MEM_ALLOC_DESC);
    return allocate(context, desc->pNext, size, DEVICE(device), at);
}

static ze_result_t on_host(ze_context_handle_t context, const ze_host_mem_alloc_desc_t *desc,
                           size_t size, size_t alignment, void **at) {
    TYPED(desc, HOST_MEM_ALLOC_DESC);
    return allocate(context, desc->pNext, size, -1, at);
}

static ze_result_t on_both(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *desc,
                           const ze_host_mem_alloc_desc_t *host, size_t size, size_t alignment,
                           ze_device_handle_t device, void **at) {
    TYPED(host, HOST_MEM_ALLOC_DESC);
    return on_device(context, desc, size, alignment, device, at);
}

// With MIRROR, residency on another device than the buffer's own takes as much host memory.
static void *mirrors[MOST_BUFFERS];

static ze_result_t make_resident(ze_context_handle_t context, ze_device_handle_t device,
                                 void *address, size_t size) {
    Buffer *one = holding(address);
    int is_peer = one->device >= 0 && one->device != DEVICE(device);
    require(!is_peer || *(size_t *)context > 1, "the context does not hold that device");
    one->usable |= !is_peer;
    if (setting("MIRROR", 0) && is_peer && !mirrors[one - buffers])
        mirrors[one - buffers] = mmap(NULL, size, PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    return OK;
}

static ze_result_t release(ze_context_handle_t context, void *address) {
    Buffer *one = holding(address);
    require(one && one->context == context, "that context holds no such buffer");
    if (mirrors[one - buffers]) munmap(mirrors[one - buffers], one->size);
    mirrors[one - buffers] = NULL;
    if (!one->is_leaked) give_back(address);
    return one->context = NULL, OK;
}

static ze_result_t alloc_properties(ze_context_handle_t context, const void *address,
                                    ze_memory_allocation_properties_t *it, ze_device_handle_t *device) {
    TYPED(it, MEMORY_ALLOCATION_PROPERTIES);
    return spin_for("POINTER_US"), it->type = holding(address) ? ZE_MEMORY_TYPE_DEVICE : ZE_MEMORY_TYPE_UNKNOWN, OK;
}

static ze_result_t ipc_handle(ze_context_handle_t context, const void *address, ze_ipc_mem_handle_t *handle) {
    return memset(handle, 1, sizeof *handle), holding(address)->is_leaked = leaks("ipc"), OK;
}

static ze_result_t page_size(ze_context_handle_t context, ze_device_handle_t device, size_t size, size_t *page) {
    return *page = 65536, OK;
}

static ze_result_t create_physical(ze_context_handle_t context, ze_device_handle_t device,
                                   ze_physical_mem_desc_t *desc, ze_physical_mem_handle_t *memory) {
    TYPED(desc, PHYSICAL_MEM_DESC);
    return *memory = malloc(1), desc->size % 65536 ? ZE_RESULT_ERROR_UNSUPPORTED_SIZE : OK;
}

static ze_result_t destroy_physical(ze_context_handle_t context, ze_physical_mem_handle_t memory) { return free(memory), OK; }

static ze_result_t reserve(ze_context_handle_t context, const void *hint, size_t size, void **at) {
    return allocate(context, NULL, size, 0, at);
}

static ze_result_t map(ze_context_handle_t context, const void *at, size_t size, ze_physical_mem_handle_t memory,
                       size_t offset, ze_memory_access_attribute_t access) {
    Buffer *one = holding(at);
    return one->usable = access == ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE, one->is_leaked = leaks("mapped"), OK;
}

static ze_result_t unmap(ze_context_handle_t context, const void *at, size_t size) { return holding(at)->usable = 0, OK; }

static ze_result_t free_virtual(ze_context_handle_t context, const void *at, size_t size) {
    require(!holding(at)->usable, "addresses are freed while they are mapped");
    return release(context, (void *)at);
}

static ze_result_t create_list(ze_context_handle_t context, ze_device_handle_t device,
                               const ze_command_queue_desc_t *desc, ze_command_list_handle_t *list) {
    TYPED(desc, COMMAND_QUEUE_DESC);
    *list = calloc(1, sizeof(List));
    ((List *)*list)->only_copies = desc->ordinal == 0;
    return OK;
}

static ze_result_t destroy_list(ze_command_list_handle_t list) { return free(list), OK; }

static ze_result_t append(ze_command_list_handle_t handle, Command command) {
    List *list = (List *)handle;
    require(list->count < 256, "too many commands wait");
    require(list->only_copies == !!command.from, "copies belong on the first group, and fills on the second");
    list->waiting[list->count++] = command;
    if (!list->is_recorded) occupy_to_move(command.size);
    return OK;
}

static ze_result_t copy(ze_command_list_handle_t list, void *to, const void *from, size_t size,
                        ze_event_handle_t signal, uint32_t waits, ze_event_handle_t *wait) {
    return append(list, (Command){to, from, size});
}

static ze_result_t fill(ze_command_list_handle_t list, void *to, const void *pattern, size_t width,
                        size_t size, ze_event_handle_t signal, uint32_t waits,
                        ze_event_handle_t *wait) {
    return append(list, (Command){to, NULL, size, *(const uint8_t *)pattern});
}

static ze_result_t barrier(ze_command_list_handle_t handle, ze_event_handle_t signal, uint32_t waits,
                           ze_event_handle_t *wait) {
    List *list = (List *)handle;
    if (list->is_recorded) return list->waiting[list->count++] = (Command){0}, OK;
    require(!*(int *)signal, "the event was not reset");
    // Backward, since nothing orders the commands between two barriers.
    while (list->count) {
        Command it = list->waiting[--list->count];
        if (it.from) move(reached(it.to, it.size), reached(it.from, it.size), it.size);
        else memset(reached(it.to, it.size), it.byte, it.size);
    }
    *(int *)signal = 1;
    return OK;
}

// A recorded list keeps its commands, and an empty one for each barrier.
static ze_result_t create_recorded(ze_context_handle_t context, ze_device_handle_t device,
                                   const ze_command_list_desc_t *desc, ze_command_list_handle_t *list) {
    TYPED(desc, COMMAND_LIST_DESC);
    *list = calloc(1, sizeof(List));
    return ((List *)*list)->is_recorded = 1, ((List *)*list)->only_copies = desc->commandQueueGroupOrdinal == 0, OK;
}

static ze_result_t close_list(ze_command_list_handle_t list) { return ((List *)list)->is_closed = 1, OK; }

static ze_result_t create_queue(ze_context_handle_t context, ze_device_handle_t device,
                                const ze_command_queue_desc_t *desc, ze_command_queue_handle_t *queue) {
    TYPED(desc, COMMAND_QUEUE_DESC);
    return *queue = calloc(1, sizeof(List *)), OK;
}

static ze_result_t destroy_queue(ze_command_queue_handle_t queue) { return free(queue), OK; }

static ze_result_t execute(ze_command_queue_handle_t queue, uint32_t count, ze_command_list_handle_t *lists, ze_fence_handle_t fence) {
    require(((List *)*lists)->is_closed && !*(List **)queue, "the list is open, or the queue still busy");
    return occupy(setting("COPY_US", 0) + setting("GRAPH_US", 0)), *(List **)queue = (List *)*lists, OK;
}

static ze_result_t await_queue(ze_command_queue_handle_t queue, uint64_t timeout) {
    List *list = *(List **)queue;
    for (Command *it = list->waiting; it < list->waiting + list->count; it += 2) {
        require(!it[1].to, "no barrier orders two recorded commands");
        memcpy(reached(it->to, it->size), reached(it->from, it->size), it->size);
    }
    return *(List **)queue = NULL, sleep_until(busy_until), OK;
}

static ze_result_t create_pool(ze_context_handle_t context, const ze_event_pool_desc_t *desc,
                               uint32_t count, ze_device_handle_t *devices,
                               ze_event_pool_handle_t *pool) {
    TYPED(desc, EVENT_POOL_DESC);
    require(desc->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE, "the host cannot see these events");
    *pool = malloc(1);
    return OK;
}

static ze_result_t create_event(ze_event_pool_handle_t pool, const ze_event_desc_t *desc,
                                ze_event_handle_t *event) {
    TYPED(desc, EVENT_DESC);
    *event = calloc(1, sizeof(int));
    return OK;
}

static ze_result_t destroy_pool(ze_event_pool_handle_t pool) { return free(pool), OK; }
static ze_result_t destroy_event(ze_event_handle_t event) { return free(event), OK; }
static ze_result_t reset(ze_event_handle_t event) { return *(int *)event = 0, OK; }

static ze_result_t host_signal(ze_event_handle_t event) { return *(int *)event = 1, OK; }
static ze_result_t query(ze_event_handle_t event) { return spin_for("EVENT_US"), *(int *)event ? OK : ZE_RESULT_NOT_READY; }

static ze_result_t synchronize(ze_event_handle_t event, uint64_t timeout) {
    require(*(int *)event, "nothing will ever signal this event");
    sleep_until(busy_until);
    return OK;
}

#define TABLE(Name, name, ...)                                                              \
    ze_result_t zeGet##Name##ProcAddrTable(ze_api_version_t v, ze_##name##_dditable_t *table) { \
        return *table = (ze_##name##_dditable_t){__VA_ARGS__}, OK;                           \
    }
TABLE(Global, global, .pfnInit = init)
TABLE(Driver, driver, .pfnGet = get_drivers, .pfnGetProperties = driver_properties)
TABLE(Device, device, .pfnGet = get_devices, .pfnGetProperties = device_properties,
      .pfnGetMemoryProperties = memories, .pfnGetCommandQueueGroupProperties = groups,
      .pfnPciGetPropertiesExt = pci, .pfnCanAccessPeer = can_access)
TABLE(Context, context, .pfnCreate = create_context, .pfnCreateEx = create_context_of,
      .pfnDestroy = destroy_context, .pfnMakeMemoryResident = make_resident)
TABLE(Mem, mem, .pfnAllocDevice = on_device, .pfnAllocShared = on_both, .pfnAllocHost = on_host,
      .pfnFree = release, .pfnGetAllocProperties = alloc_properties, .pfnGetIpcHandle = ipc_handle)
TABLE(PhysicalMem, physical_mem, .pfnCreate = create_physical, .pfnDestroy = destroy_physical)
TABLE(VirtualMem, virtual_mem, .pfnQueryPageSize = page_size, .pfnReserve = reserve, .pfnMap = map,
      .pfnUnmap = unmap, .pfnFree = free_virtual)
TABLE(CommandQueue, command_queue, .pfnCreate = create_queue, .pfnDestroy = destroy_queue,
      .pfnExecuteCommandLists = execute, .pfnSynchronize = await_queue)
TABLE(CommandList, command_list, .pfnCreateImmediate = create_list, .pfnDestroy = destroy_list,
      .pfnCreate = create_recorded, .pfnClose = close_list,
      .pfnAppendMemoryCopy = copy, .pfnAppendMemoryFill = fill, .pfnAppendBarrier = barrier)
TABLE(EventPool, event_pool, .pfnCreate = create_pool, .pfnDestroy = destroy_pool)
TABLE(Event, event, .pfnCreate = create_event, .pfnDestroy = destroy_event,
      .pfnHostSynchronize = synchronize, .pfnHostReset = reset,
      .pfnHostSignal = host_signal, .pfnQueryStatus = query)
