// A stand-in libcuda, for the real bindings. The real header checks every signature.
// CUDA is the newest CUDA that the release serves. It refuses functions and PTX that are newer.
// Faults of a pair are between the cards PAIR_FROM and PAIR_TO, in copies of up to PAIR_UP_TO bytes:
// PAIR_LOST takes the access away, PAIR_US slows a copy, and PAIR_WRONG spoils its last byte.
// LEAKS names what is never freed: mapped, ipc or file. WITHOUT is an attribute that reads 0.
// CONTEXT_US, POINTER_US, EVENT_US and GRAPH_US slow those calls. A graph takes NODE_BYTES a node,
// and loses GRAPH_DROPS of them. REGISTERS and MANAGES are the most bytes that those calls take.
#include "stand_in.h"
#include "launches.h"

#include <cuda.h>

#define OK CUDA_SUCCESS
#define IN_CONTEXT require(current != NULL, "no context is current")

struct CUctx_st { int device, claim; uint64_t peers; };
struct CUevent_st { uint64_t time; };
static CUcontext current, primary[64];

static int cuda_version(void) { return setting("CUDA", 13000); }

CUresult cuInit(unsigned flags) {
    static int has_started;
    if (!fits_module()) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    if (setting("FABRIC", 3) != 3) return CUDA_ERROR_SYSTEM_NOT_READY;
    if (!has_started++) find_devices("CUDA_VISIBLE_DEVICES", "");
    return !device_count || devices->kind == 'x' ? CUDA_ERROR_NO_DEVICE : OK;
}

CUresult cuDriverGetVersion(int *version) { return *version = cuda_version(), OK; }
CUresult cuDeviceGetCount(int *count) { return *count = device_count, OK; }
CUresult cuDeviceGet(CUdevice *device, int index) { return *device = index, OK; }
CUresult cuDeviceGetName(char *name, int room, CUdevice d) { return strcpy(name, text("NAME", "Stand-in")), OK; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { return *bytes = capacity(), OK; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice d) { return memcpy(uuid, devices[d].uuid, 16), OK; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute == setting("WITHOUT", 0)) return *value = 0, OK;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY: case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED: case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: case CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: return *value = 1, OK;
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: return *value = devices[device].domain, OK;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return *value = devices[device].bus, OK;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 1, OK;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = 1024, OK;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 9, OK;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return *value = devices[device].kind == 'i', OK;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
        return *value = setting("EXCLUSIVE", 0) ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : 0, OK;
    default: return *value = 0, OK;
    }
}

CUresult cuDeviceCanAccessPeer(int *able, CUdevice a, CUdevice b) {
    if (is_faulty_pair(a, b) && setting("PAIR_LOST", 0)) return *able = 0, OK;
    return *able = devices[a].kind == 'g' && devices[b].kind == 'g' && !setting("MIG", 0), OK;
}

static CUresult create(CUcontext *context, CUdevice device) {
    int claim = claim_context(&devices[device]);
    if (claim < 0) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    sleep_until(later("CONTEXT_US"));
    *context = malloc(sizeof **context);
    return **context = (struct CUctx_st){device, claim}, OK;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    return create(context, device) ?: (current = *context, OK);
}

CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *params, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxDestroy(CUcontext context) {
    require_all_freed(context);
    if (current == context) current = NULL;
    return close(context->claim), free(context), OK;
}

// Unlike a new context, the primary one does not become current.
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CUresult status = primary[device] ? OK : create(&primary[device], device);
    return *context = primary[device], status;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return OK; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, OK; }
CUresult cuCtxSynchronize(void) { return current ? sleep_until(busy_until), OK : CUDA_ERROR_INVALID_CONTEXT; }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    IN_CONTEXT;
    int able;
    if (cuDeviceCanAccessPeer(&able, current->device, peer->device), !able) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (current->peers >> peer->device & 1) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    return current->peers |= 1ull << peer->device, OK;
}

// A stream knows when its own last command ends.
struct CUstream_st { CUcontext context; uint64_t done; CUgraph captured; };
struct CUgraph_st { Launch nodes[64]; int count; Buffer *memory; };

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    *stream = malloc(sizeof **stream);
    return **stream = (struct CUstream_st){current}, OK;
}

static CUresult queued_on(CUstream stream) {
    require(stream->context == current, "the stream is of another context");
    require(!stream->captured, "only launches are captured here");
    return stream->done = busy_until, OK;
}

CUresult cuStreamSynchronize(CUstream stream) {
    require(stream->context == current, "the stream is of another context");
    return sleep_until(stream->done), OK;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = calloc(1, sizeof **event), OK; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return event->time = occupy(0), queued_on(stream); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    if (now() < end->time) return CUDA_ERROR_NOT_READY;
    return *milliseconds = (end->time - start->time) / 1e6, OK;
}

static CUresult queried(uint64_t done) { return spin_for("EVENT_US"), now() < done ? CUDA_ERROR_NOT_READY : OK; }
CUresult cuEventQuery(CUevent event) { return queried(event->time); }
CUresult cuStreamQuery(CUstream stream) { return queried(stream->done); }

// Device memory goes in steps of STEP bytes, whatever was asked for.
CUresult cuMemGetInfo(size_t *free_bytes, size_t *total) {
    IN_CONTEXT;
    size_t used = 0, step = setting("STEP", 512);
    for (Buffer *one = buffers; one < buffers + top; one++)
        if (one->start && one->device == current->device) used += (one->size + step - 1) / step * step;
    return *total = 4ull << 30, *free_bytes = *total - used, OK;
}

static CUresult allocate(void *address, size_t size, int on_device) {
    IN_CONTEXT;
    Buffer *one = take(size, on_device ? current->device : -1, current);
    if (!one) return CUDA_ERROR_OUT_OF_MEMORY;
    return one->usable = 1, *(void **)address = one->start, OK;
}

static CUresult release(void *address, int on_device) {
    Buffer *one = holding(address);
    require(one && one->context == current && (one->device >= 0) == on_device, "a wrong free");
    settle(address, 0);
    if (!one->is_leaked) give_back(address);
    return one->context = NULL, OK;
}

CUresult cuMemAlloc(CUdeviceptr *at, size_t size) { return allocate(at, size, 1); }
CUresult cuMemAllocHost(void **at, size_t size) { return allocate(at, size, 0); }
CUresult cuMemFree(CUdeviceptr at) { return release((void *)at, 1); }
CUresult cuMemFreeHost(void *at) { return release(at, 0); }

CUresult cuMemAllocAsync(CUdeviceptr *at, size_t size, CUstream stream) { return queued_on(stream) ?: allocate(at, size, 1); }
CUresult cuMemFreeAsync(CUdeviceptr at, CUstream stream) { return queued_on(stream) ?: release((void *)at, 1); }

// Managed memory may be more than the card has.
CUresult cuMemAllocManaged(CUdeviceptr *at, size_t size, unsigned flags) {
    if (size > setting("MANAGES", SIZE_MAX)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (size <= capacity()) return allocate(at, size, 1);
    Buffer *one = take(4096, current->device, current);
    munmap(one->start, one->size);
    one->start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return one->size = size, one->usable = 1, *at = (CUdeviceptr)one->start, OK;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr at) {
    Buffer *one = holding((void *)at);
    if (!one || one->device < 0 || one->start != (char *)at) return CUDA_ERROR_INVALID_VALUE;
    return one->is_leaked = leaks("ipc"), OK;
}

static void *registered;

CUresult cuMemHostRegister(void *start, size_t size, unsigned flags) {
    IN_CONTEXT;
    sleep_until(later("ALLOC_US"));
    if (registered == start) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    return size > setting("REGISTERS", SIZE_MAX) ? CUDA_ERROR_INVALID_VALUE : (registered = start, OK);
}

CUresult cuMemHostUnregister(void *start) {
    return registered == start ? (registered = NULL, OK) : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

// Of memory that it does not know, the one query fails, and the other answers zero.
CUresult cuPointerGetAttribute(void *answer, CUpointer_attribute attribute, CUdeviceptr at) {
    require(attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, "only the type of memory is known here");
    Buffer *one = holding((void *)at);
    spin_for("POINTER_US");
    *(unsigned *)answer = !one ? 0 : one->device < 0 ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    return one ? OK : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **answers, CUdeviceptr at) {
    while (count--) cuPointerGetAttribute(answers[count], attributes[count], at);
    return OK;
}

// Virtual memory. A handle is a copy of the properties with which it was made.
enum { GRANULARITY = 2 << 20 };

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *wanted, CUmemAllocationGranularity_flags f) {
    return *size = GRANULARITY, OK;
}

static int is_here(CUmemLocation at) { return at.type == CU_MEM_LOCATION_TYPE_DEVICE && at.id == current->device; }

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *wanted, unsigned long long flags) {
    int is_valid = !flags && size % GRANULARITY == 0 && wanted->type == CU_MEM_ALLOCATION_TYPE_PINNED && is_here(wanted->location);
    if (!is_valid) return CUDA_ERROR_INVALID_VALUE;
    return *handle = (uintptr_t)memcpy(malloc(sizeof *wanted), wanted, sizeof *wanted), OK;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return free((void *)handle), OK; }

CUresult cuMemAddressReserve(CUdeviceptr *at, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags) {
    return allocate(at, size, 1) ?: (holding((void *)*at)->usable = 0, OK);
}

CUresult cuMemMap(CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
    return offset || flags ? CUDA_ERROR_INVALID_VALUE : (holding((void *)at)->is_leaked = leaks("mapped"), OK);
}

CUresult cuMemSetAccess(CUdeviceptr at, size_t size, const CUmemAccessDesc *access, size_t count) {
    return holding((void *)at)->usable = is_here(access->location) && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, OK;
}

CUresult cuMemUnmap(CUdeviceptr at, size_t size) { return holding((void *)at)->usable = 0, OK; }

CUresult cuMemAddressFree(CUdeviceptr at, size_t size) {
    require(!holding((void *)at)->usable, "addresses are freed while they are mapped");
    return release((void *)at, 1);
}

CUresult cuMemExportToShareableHandle(void *file, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type, unsigned long long flags) {
    if (type != ((CUmemAllocationProp *)handle)->requestedHandleTypes) return CUDA_ERROR_INVALID_VALUE;
    if (leaks("file")) open("/dev/null", O_RDONLY);
    return *(int *)file = open("/dev/null", O_RDONLY), OK;
}

static char *visible(CUdeviceptr address, size_t size) {
    Buffer *one = holding((void *)address);
    int foreign = one && one->device >= 0 && one->device != current->device;
    require(!foreign || current->peers >> one->device & 1, "peer access is not enabled");
    return settle((void *)address, 1), reached((void *)address, size);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    Buffer *there = holding((void *)to);
    int is_faulty = there && is_faulty_pair(current->device, there->device) && size <= setting("PAIR_UP_TO", SIZE_MAX);
    occupy_to_move(size), occupy(is_faulty * setting("PAIR_US", 0));
    char *copy = move(visible(to, size), visible(from, size), size);
    return copy[size - 1] ^= is_faulty * setting("PAIR_WRONG", 0), queued_on(stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
    occupy_to_move(size);
    return memset(visible(to, size), byte, size), queued_on(stream);
}

// It takes only PTX, since a cubin would never meet the driver's compiler.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    int major, minor, newest = cuda_version() == 12040 ? 84 : 90;
    const char *version = strstr(image, ".version ");
    if (!version || sscanf(version, ".version %d.%d", &major, &minor) != 2) return CUDA_ERROR_INVALID_IMAGE;
    if (10 * major + minor > newest) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    return *module = (CUmodule)new_program(image, ""), OK;
}

CUresult cuModuleUnload(CUmodule module) { return OK; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    char entry[96];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    const char *at = strstr(((Program *)module)->text, entry);
    if (!at) return CUDA_ERROR_NOT_FOUND;
    Launch *it = calloc(1, sizeof *it);
    it->program = (Program *)module;
    strncpy(it->kernel, name, sizeof it->kernel - 1);
    const char *end = strchr(at, ')');
    for (int n = 0; (at = strstr(at + 1, ".param .")) && at < end; n++) it->sizes[n] = atoi(at + 9) / 8;
    return *function = (CUfunction)it, OK;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    return (*size = ((Launch *)function)->sizes[index]) ? OK : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream, void **args,
                        void **extra) {
    Launch it;
    memcpy(&it, function, sizeof it);
    memcpy(it.grid, (uint32_t[]){gx, gy, gz}, sizeof it.grid);
    memcpy(it.block, (uint32_t[]){bx, by, bz}, sizeof it.block);
    for (int n = 0; it.sizes[n]; n++) memcpy(&it.args[n], args[n], it.sizes[n]);
    if (stream->captured) {
        require(stream->captured->count < 64, "the graph is too large");
        return memcpy(&stream->captured->nodes[stream->captured->count++], &it, sizeof it), OK;
    }
    sleep_until(later("SUBMIT_US"));
    return launch(&it, &devices[current->device]), queued_on(stream);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return queued_on(stream) ?: (stream->captured = calloc(1, sizeof *stream->captured), OK);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { return *graph = stream->captured, stream->captured = NULL, OK; }
CUresult cuGraphDestroy(CUgraph graph) { return free(graph), OK; }

CUresult cuGraphInstantiateWithFlags(CUgraphExec *runnable, CUgraph graph, unsigned long long flags) {
    *runnable = memcpy(malloc(sizeof *graph), graph, sizeof *graph);
    return OK;
}

CUresult cuGraphExecDestroy(CUgraphExec runnable) {
    CUgraph graph = (CUgraph)runnable;
    if (graph->memory) give_back(graph->memory->start);
    return free(graph), OK;
}

// A graph goes to the card at its first launch. Its nodes take as long as one kernel in all.
CUresult cuGraphLaunch(CUgraphExec runnable, CUstream stream) {
    CUgraph graph = (CUgraph)runnable;
    if (!graph->memory && setting("NODE_BYTES", 0)) graph->memory = take(graph->count * setting("NODE_BYTES", 0), current->device, current);
    occupy(setting("KERNEL_US", 0) + setting("GRAPH_US", 0));
    uint64_t end = busy_until;
    for (int n = setting("GRAPH_DROPS", 0); n < graph->count; n++) launch(&graph->nodes[n], &devices[current->device]);
    return busy_until = end, queued_on(stream);
}

// NVRTC asks for this, to keep its cache through the driver.
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_SUPPORTED; }

// The header's macros turn each name into its current version, such as cuMemAlloc_v2.
// The bindings ask for each function by the CUDA version that brought the one that they mean.
CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
#define OFFER(function) if (!strcmp(name, #function)) *address = (void *)function;
    *address = NULL;
    if (version > cuda_version()) return CUDA_ERROR_INVALID_VALUE;
    OFFER(cuInit) OFFER(cuDriverGetVersion) OFFER(cuDeviceGetCount) OFFER(cuDeviceGet)
    OFFER(cuDeviceGetName) OFFER(cuDeviceTotalMem) OFFER(cuDeviceGetUuid)
    OFFER(cuDeviceGetAttribute) OFFER(cuDeviceCanAccessPeer) OFFER(cuCtxCreate) OFFER(cuCtxDestroy)
    OFFER(cuDevicePrimaryCtxRetain) OFFER(cuDevicePrimaryCtxRelease) OFFER(cuCtxSynchronize)
    OFFER(cuCtxSetCurrent) OFFER(cuCtxEnablePeerAccess) OFFER(cuStreamCreate)
    OFFER(cuEventCreate) OFFER(cuEventRecord) OFFER(cuEventElapsedTime)
    OFFER(cuStreamSynchronize) OFFER(cuMemGetInfo) OFFER(cuMemAlloc) OFFER(cuMemAllocManaged)
    OFFER(cuMemAllocHost) OFFER(cuMemFree) OFFER(cuMemFreeHost) OFFER(cuMemcpyAsync)
    OFFER(cuMemsetD8Async) OFFER(cuModuleLoadData) OFFER(cuModuleUnload) OFFER(cuModuleGetFunction)
    OFFER(cuFuncGetParamInfo) OFFER(cuLaunchKernel) OFFER(cuGetExportTable)
    OFFER(cuMemAllocAsync) OFFER(cuMemFreeAsync) OFFER(cuIpcGetMemHandle) OFFER(cuMemHostRegister)
    OFFER(cuMemHostUnregister) OFFER(cuPointerGetAttribute) OFFER(cuMemGetAllocationGranularity)
    OFFER(cuMemCreate) OFFER(cuMemRelease) OFFER(cuMemAddressReserve) OFFER(cuMemAddressFree)
    OFFER(cuMemMap) OFFER(cuMemUnmap) OFFER(cuMemSetAccess) OFFER(cuMemExportToShareableHandle)
    OFFER(cuStreamBeginCapture) OFFER(cuStreamEndCapture) OFFER(cuGraphInstantiateWithFlags)
    OFFER(cuGraphDestroy) OFFER(cuGraphExecDestroy) OFFER(cuGraphLaunch)
    return OK;
}

// A driver still exports each function's first version under its plain name.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime_v2(milliseconds, start, end);
}
