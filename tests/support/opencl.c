// A stand-in for NVIDIA's, AMD's or Intel's OpenCL driver, as VENDOR says, for the real loader.
// Like ROCm's, AMD's tells neither a PCI domain nor a UUID.
#include "stand_in.h"
#include "launches.h"

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_icd.h>

#define OK CL_SUCCESS
#define ANSWER(...) return answer((__VA_ARGS__), sizeof(__VA_ARGS__), room, value, size)
#define ONE(type, ...) ANSWER((type[]){__VA_ARGS__})
#define TEXT(said) return answer_text(said, room, value, size)
#define ASKED size_t room, void *value, size_t *size
#define EVENTS cl_uint waits, const cl_event *wait, cl_event *event

// One structure serves every kind of object.
typedef struct Object {
    cl_icd_dispatch *dispatch;
    int references, device_count, claims[8];
    struct Object *context, *device;
    Buffer *buffer;
    char *source;
    Launch launch;
    uint64_t times[3];
} Object;
static cl_icd_dispatch table;
static Object platform = {&table}, handles[64];

static int is_from(const char *vendor) { return !strcmp(text("VENDOR", ""), vendor); }
static Device *device_of(void *handle) { return &devices[(Object *)handle - handles]; }

static void *made(Object object, cl_int *status) {
    object.dispatch = &table, object.references = 1;
    if (object.context) object.context->references++;
    if (status) *status = OK;
    return memcpy(malloc(sizeof object), &object, sizeof object);
}

static cl_int retain(Object *it) { return it->references++, OK; }
static cl_int keep(cl_device_id device) { return OK; }

static cl_int release(Object *it) {
    if (--it->references) return OK;
    if (it->buffer) settle(it->buffer->start, 0), give_back(it->buffer->start);
    for (int n = 0; n < it->device_count; n++) close(it->claims[n]);
    if (it->context) release(it->context);
    return free(it->source), free(it), OK;
}

static cl_int answer(const void *said, size_t length, ASKED) {
    if (value && room < length) return CL_INVALID_VALUE;
    if (value) memcpy(value, said, length);
    if (size) *size = length;
    return OK;
}

static cl_int answer_text(const char *said, ASKED) { return answer(said, strlen(said) + 1, room, value, size); }

cl_int clIcdGetPlatformIDsKHR(cl_uint room, cl_platform_id *all, cl_uint *count) {
    if (count) *count = fits_module();
    if (!fits_module()) return CL_PLATFORM_NOT_FOUND_KHR;
    if (all) *all = (void *)&platform;
    return OK;
}

static cl_int platform_info(cl_platform_id it, cl_platform_info name, ASKED) {
    if (name == CL_PLATFORM_EXTENSIONS) TEXT("cl_khr_icd");
    if (name == CL_PLATFORM_VERSION) TEXT("OpenCL 3.0 ");
    if (name == CL_PLATFORM_ICD_SUFFIX_KHR) TEXT("SI");
    TEXT(text(name == CL_PLATFORM_VENDOR ? "VENDOR" : "PLATFORM", ""));
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clGetPlatformInfo")) return platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : clIcdGetPlatformIDsKHR;
}

static cl_int get_devices(cl_platform_id it, cl_device_type type, cl_uint room, cl_device_id *all, cl_uint *count) {
    static int has_started;
    if (!has_started++) {
        if (is_from("NVIDIA Corporation")) find_devices("CUDA_VISIBLE_DEVICES", "");
        else if (is_from("Intel(R) Corporation")) find_devices("ZE_AFFINITY_MASK", "");
        else find_devices("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL");
    }
    if (!device_count || !(type & CL_DEVICE_TYPE_GPU)) return CL_DEVICE_NOT_FOUND;
    if (count) *count = device_count;
    for (int n = 0; all && n < room && n < device_count; n++) handles[n].dispatch = &table, all[n] = (void *)&handles[n];
    return OK;
}

static cl_int device_info(cl_device_id it, cl_device_info name, ASKED) {
    Device *device = device_of(it);
    int is_amd = is_from("Advanced Micro Devices, Inc."), is_nvidia = is_from("NVIDIA Corporation");
    switch (name) {
    case CL_DEVICE_NAME: TEXT(text("NAME", ""));
    case CL_DEVICE_VENDOR: TEXT(text("VENDOR", ""));
    case CL_DRIVER_VERSION: TEXT(text("VERSION", ""));
    case CL_DEVICE_VERSION: TEXT("OpenCL 3.0 ");
    case CL_DEVICE_OPENCL_C_VERSION: TEXT("OpenCL C 1.2 ");
    case CL_DEVICE_EXTENSIONS:
        TEXT(is_amd ? "cl_khr_fp64 cl_amd_device_attribute_query" : "cl_khr_fp64 cl_khr_device_uuid cl_khr_pci_bus_info");
    case CL_DEVICE_TYPE: ONE(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_PLATFORM: ONE(void *, &platform);
    case CL_DEVICE_MAX_COMPUTE_UNITS: ONE(cl_uint, 1);
    case CL_DEVICE_HOST_UNIFIED_MEMORY: ONE(cl_bool, 0);
    case CL_DEVICE_GLOBAL_MEM_SIZE: ONE(cl_ulong, capacity());
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: ONE(cl_ulong, is_nvidia ? capacity() / 4 : capacity());
    case CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE: ONE(cl_ulong, is_nvidia ? 65536 : capacity());
    case CL_DEVICE_LOCAL_MEM_SIZE: ONE(cl_ulong, 49152);
    case CL_DEVICE_MAX_PARAMETER_SIZE: case CL_DEVICE_MAX_WORK_GROUP_SIZE: ONE(size_t, 1024);
    case CL_DEVICE_UUID_KHR: if (is_amd) break; ANSWER(device->uuid);
    case CL_DEVICE_PCI_BUS_INFO_KHR: if (is_amd) break; ONE(cl_uint, device->domain, device->bus, 0, 0);
    case 0x4037: ONE(cl_uchar, 1, [21] = device->bus, 0, 0);  // This is CL_DEVICE_TOPOLOGY_AMD.
    }
    return CL_INVALID_VALUE;
}

static cl_context create_context(const cl_context_properties *properties, cl_uint count, const cl_device_id *members,
                                 void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *status) {
    Object *context = made((Object){.device = (Object *)*members}, status);
    while (context->device_count < count) {
        int claim = claim_context(device_of(members[context->device_count]));
        if (claim < 0) return release(context), *status = CL_DEVICE_NOT_AVAILABLE, NULL;
        context->claims[context->device_count++] = claim;
    }
    return (cl_context)context;
}

static cl_int context_info(cl_context it, cl_context_info name, ASKED) {
    if (name == CL_CONTEXT_DEVICES) ONE(void *, ((Object *)it)->device);
    if (name == CL_CONTEXT_NUM_DEVICES) ONE(cl_uint, 1);
    return CL_INVALID_VALUE;
}

static cl_command_queue create_queue(cl_context context, cl_device_id device, const cl_queue_properties *p, cl_int *status) {
    return made((Object){.context = (Object *)context, .device = (Object *)device}, status);
}

static cl_int queue_info(cl_command_queue it, cl_command_queue_info name, ASKED) {
    ONE(void *, name == CL_QUEUE_DEVICE ? ((Object *)it)->device : ((Object *)it)->context);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t bytes, void *host, cl_int *status) {
    Buffer *buffer = take(bytes, -1, context);
    if (!buffer) return *status = CL_MEM_OBJECT_ALLOCATION_FAILURE, NULL;
    return made((Object){.context = (Object *)context, .buffer = buffer}, status);
}

static char *content(cl_mem memory, size_t offset, size_t bytes) {
    char *start = ((Object *)memory)->buffer->start;
    return settle(start, 1), reached(start + offset, bytes);
}

static cl_int queued(uint64_t start, int blocks, cl_event *event) {
    uint64_t moment = now();
    if (event) *event = made((Object){.times = {moment < start ? moment : start, start, busy_until}}, NULL);
    if (blocks) sleep_until(busy_until);
    return OK;
}

static cl_int read_buffer(cl_command_queue q, cl_mem from, cl_bool blocks, size_t offset, size_t bytes, void *to, EVENTS) {
    uint64_t start = occupy_to_move(bytes);
    return move(to, content(from, offset, bytes), bytes), queued(start, blocks, event);
}

static cl_int write_buffer(cl_command_queue q, cl_mem to, cl_bool blocks, size_t offset, size_t bytes, const void *from, EVENTS) {
    uint64_t start = occupy_to_move(bytes);
    return move(content(to, offset, bytes), from, bytes), queued(start, blocks, event);
}

static cl_int copy_buffer(cl_command_queue q, cl_mem from, cl_mem to, size_t skip, size_t offset, size_t bytes, EVENTS) {
    return write_buffer(q, to, 0, offset, bytes, content(from, skip, bytes), waits, wait, event);
}

static cl_int fill_buffer(cl_command_queue q, cl_mem to, const void *pattern, size_t width, size_t offset, size_t bytes, EVENTS) {
    uint64_t start = occupy_to_move(bytes);
    return memset(content(to, offset, bytes), *(char *)pattern, bytes), queued(start, 0, event);
}

static void *map_buffer(cl_command_queue q, cl_mem it, cl_bool blocks, cl_map_flags flags, size_t offset, size_t bytes, EVENTS, cl_int *status) {
    return *status = queued(occupy(0), blocks, event), content(it, offset, bytes);
}

static cl_int unmap(cl_command_queue q, cl_mem it, void *at, EVENTS) { return queued(occupy(0), 0, event); }
static cl_int finish(cl_command_queue queue) { return sleep_until(busy_until), OK; }
static cl_int wait_for(cl_uint count, const cl_event *all) { return sleep_until(((Object *)all[count - 1])->times[2]), OK; }

static cl_int event_times(cl_event it, cl_profiling_info name, ASKED) {
    ONE(cl_ulong, ((Object *)it)->times[name == CL_PROFILING_COMMAND_END ? 2 : name == CL_PROFILING_COMMAND_START]);
}

static cl_int event_info(cl_event it, cl_event_info name, ASKED) { spin_for("EVENT_US"); ONE(cl_int, CL_COMPLETE); }
static cl_int buffer_info(cl_mem it, cl_mem_info name, ASKED) { spin_for("POINTER_US"); ONE(size_t, ((Object *)it)->buffer->size); }

static cl_program from_source(cl_context context, cl_uint count, const char **texts, const size_t *lengths, cl_int *status) {
    return made((Object){.context = (Object *)context, .source = strndup(*texts, *lengths)}, status);
}

// A program's binary is its source.
static cl_program from_binary(cl_context context, cl_uint count, const cl_device_id *members, const size_t *lengths,
                              const unsigned char **binaries, cl_int *each, cl_int *status) {
    if (each) *each = OK;
    return from_source(context, 1, (const char **)binaries, lengths, status);
}

static cl_int build(cl_program it, cl_uint count, const cl_device_id *members, const char *options,
                    void (*notify)(cl_program, void *), void *data) {
    char own[512] = "", *include = options ? strstr(options, "-I ") : NULL;  // pyopencl adds a folder.
    if (options) snprintf(own, sizeof own, "%.*s", (int)(include ? include - options : strlen(options)), options);
    return ((Object *)it)->launch.program = new_program(((Object *)it)->source, own), OK;
}

static cl_int program_info(cl_program handle, cl_program_info name, ASKED) {
    Object *it = (Object *)handle;
    char names[512] = "";
    switch (name) {
    case CL_PROGRAM_NUM_DEVICES: ONE(cl_uint, 1);
    case CL_PROGRAM_DEVICES: ONE(void *, it->context->device);
    case CL_PROGRAM_CONTEXT: ONE(void *, it->context);
    case CL_PROGRAM_BINARY_SIZES: ONE(size_t, strlen(it->source));
    case CL_PROGRAM_BINARIES: return memcpy(*(char **)value, it->source, strlen(it->source)), OK;
    case CL_PROGRAM_KERNEL_NAMES:
        for (const char *at = it->source; (at = strstr(at, "kernel void "));)
            at += 12, strncat(strcat(names, *names ? ";" : ""), at, strcspn(at, "("));
        TEXT(names);
    }
    return CL_INVALID_VALUE;
}

static cl_int build_info(cl_program it, cl_device_id device, cl_program_build_info name, ASKED) { TEXT(""); }

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *status) {
    char head[96];
    snprintf(head, sizeof head, "kernel void %s(", name);
    if (!strstr(((Object *)program)->source, head)) return *status = CL_INVALID_KERNEL_NAME, NULL;
    Object *it = made((Object){.context = (Object *)program}, status);
    memset(&it->launch, 0, sizeof it->launch);
    it->launch.program = it->context->launch.program;
    strncpy(it->launch.kernel, name, sizeof it->launch.kernel - 1);
    return (cl_kernel)it;
}

static cl_int kernel_info(cl_kernel handle, cl_kernel_info name, ASKED) {
    Object *it = (Object *)handle;
    char head[96];
    if (name == CL_KERNEL_FUNCTION_NAME) TEXT(it->launch.kernel);
    if (name == CL_KERNEL_CONTEXT) ONE(void *, it->context->context);
    if (name != CL_KERNEL_NUM_ARGS) return CL_INVALID_VALUE;
    int length = snprintf(head, sizeof head, "kernel void %s(", it->launch.kernel);
    const char *at = strstr(it->context->source, head) + length;
    cl_uint count = *at != ')' && strncmp(at, "void)", 5);
    for (; *at != ')'; at++) count += *at == ',';
    ONE(cl_uint, count);
}

static cl_int group_info(cl_kernel it, cl_device_id device, cl_kernel_work_group_info name, ASKED) {
    ONE(cl_ulong, name == CL_KERNEL_WORK_GROUP_SIZE ? 1024 : 0);
}

// An argument of eight bytes is taken for a buffer.
static cl_int set_argument(cl_kernel handle, cl_uint index, size_t bytes, const void *value) {
    Launch *it = &((Object *)handle)->launch;
    memcpy(&it->args[index], bytes == 8 ? &(*(Object **)value)->buffer->start : value, it->sizes[index] = bytes);
    return OK;
}

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset, const size_t *items,
                      const size_t *group, EVENTS) {
    Launch *it = &((Object *)kernel)->launch;
    for (int n = 0; n < 3; n++) {
        size_t along = n < axes ? items[n] : 1, lowest_bit = along & -along;
        it->block[n] = n >= axes ? 1 : group ? group[n] : n ? 1 : lowest_bit < 256 ? lowest_bit : 256;
        if (along % it->block[n]) return CL_INVALID_WORK_GROUP_SIZE;
        it->grid[n] = along / it->block[n];
    }
    return queued(launch(it, device_of(((Object *)queue)->device)), 0, event);
}

#define COUNTED(Kind) .clRetain##Kind = (void *)retain, .clRelease##Kind = (void *)release
static cl_icd_dispatch table = {
    .clGetPlatformInfo = platform_info, .clGetDeviceIDs = get_devices, .clGetDeviceInfo = device_info,
    .clRetainDevice = keep, .clReleaseDevice = keep, COUNTED(Context), COUNTED(CommandQueue),
    COUNTED(MemObject), COUNTED(Program), COUNTED(Kernel), COUNTED(Event),
    .clCreateContext = create_context, .clGetContextInfo = context_info,
    .clCreateCommandQueueWithProperties = create_queue, .clGetCommandQueueInfo = queue_info,
    .clCreateBuffer = create_buffer, .clEnqueueReadBuffer = read_buffer, .clEnqueueWriteBuffer = write_buffer,
    .clEnqueueCopyBuffer = copy_buffer, .clEnqueueFillBuffer = fill_buffer, .clEnqueueMapBuffer = map_buffer,
    .clEnqueueUnmapMemObject = unmap, .clFinish = finish, .clWaitForEvents = wait_for,
    .clGetEventInfo = event_info, .clGetMemObjectInfo = buffer_info,
    .clGetEventProfilingInfo = event_times, .clCreateProgramWithSource = from_source,
    .clCreateProgramWithBinary = from_binary, .clBuildProgram = build, .clGetProgramInfo = program_info,
    .clGetProgramBuildInfo = build_info, .clCreateKernel = create_kernel, .clGetKernelInfo = kernel_info,
    .clGetKernelWorkGroupInfo = group_info, .clSetKernelArg = set_argument, .clEnqueueNDRangeKernel = enqueue,
};
