// Plants a fault between a worker and its real OpenCL driver, through LD_PRELOAD.
// FAULT names it, FAULT_KERNEL confines it to one kernel, and FAULT_AMOUNT sizes it.
// FAULT_WORD confines it to builds that have that word, and FAULT_MEMORY is the device's size.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { DEVICE_TYPE = 0x1000, DEVICE_EXTENSIONS = 0x1030, KERNEL_NAME = 0x1190, TYPE_GPU = 4 };
enum { DEVICE_MEMORY = 0x101F, MEMORY_SIZE = 0x1102, PROGRAM_SOURCE = 0x1164 };
enum { DEVICE_NOT_FOUND = -1, BUILD_FAILURE = -11, OUT_OF_RESOURCES = -5 };

static const char *fault = "", *only, *word;
static double amount, busy_since;
static long launches, waits_made, queues;
static size_t allocated, device_memory;

static int is(const char *name) { return !strcmp(fault, name); }

__attribute__((constructor)) static void start(void) {
    if (getenv("FAULT")) fault = getenv("FAULT");
    if (getenv("FAULT_AMOUNT")) amount = atof(getenv("FAULT_AMOUNT"));
    only = getenv("FAULT_KERNEL");
    word = getenv("FAULT_WORD");
    if (getenv("FAULT_MEMORY")) device_memory = atol(getenv("FAULT_MEMORY"));
}

static int find_loader(struct dl_phdr_info *library, size_t size, void *handle) {
    if (!strstr(library->dlpi_name, "libOpenCL")) return 0;
    *(void **)handle = dlopen(library->dlpi_name, RTLD_NOW | RTLD_NOLOAD);
    return 1;
}

// Python loads the loader privately, where RTLD_NEXT does not look.
static void *from_loader(const char *name) {
    static void *handle;
    if (!handle) dl_iterate_phdr(find_loader, &handle);
    return dlsym(handle, name);
}
#define REAL(name) static __typeof__(name) *real; if (!real) real = from_loader(#name)

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

// A long delay sleeps, which leaves the core to other tests. A short one is exact.
static void delay(double seconds) {
    if (seconds >= 0.005) usleep(seconds * 1e6);
    else for (double until = now() + seconds; now() < until;) {}
}

static void *spin(void *unused) {
    for (volatile int forever = 1; forever;) {}
    return unused;
}

static void start_spinning(void) {
    static pthread_t thread;
    if (!thread) pthread_create(&thread, NULL, spin, NULL);
}

static int is_nearly_full(void) { return allocated > 0.95 * device_memory; }

static int is_chosen(void *kernel) {
    static int (*info)(void *, uint32_t, size_t, void *, size_t *);
    char name[256] = "";
    if (!only) return 1;
    if (!info) info = from_loader("clGetKernelInfo");
    info(kernel, KERNEL_NAME, sizeof name, name, NULL);
    return !strcmp(name, only);
}

int clGetDeviceIDs(void *platform, uint64_t type, uint32_t room, void **devices, uint32_t *count) {
    REAL(clGetDeviceIDs);
    if (is("crash-on-load")) raise(SIGSEGV);
    while (is("hang-on-load")) pause();
    if (!is("vanish")) return real(platform, type, room, devices, count);
    if (count) *count = 0;
    return DEVICE_NOT_FOUND;
}

int clGetDeviceInfo(void *device, uint32_t query, size_t size, void *value, size_t *needed) {
    REAL(clGetDeviceInfo);
    int status = real(device, query, size, value, needed);
    if (value && query == DEVICE_TYPE && is("pose-as-gpu")) *(uint64_t *)value = TYPE_GPU;
    if (value && query == DEVICE_MEMORY && device_memory) *(uint64_t *)value = device_memory;
    if (value && query == DEVICE_EXTENSIONS && is("lose-fp64")) {
        char *found = strstr(value, "cl_khr_fp64");
        if (found) memset(found, ' ', strlen("cl_khr_fp64"));
    }
    return status;
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, uint32_t dims, size_t *offset, size_t *global,
                           size_t *local, uint32_t waits, void *wait_list, void *event) {
    REAL(clEnqueueNDRangeKernel);
    size_t half[3] = {0};
    if (is_chosen(kernel)) {
        launches++;
        if (is("crash") && launches > amount) {
            printf("shim: giving up, token %s\n", getenv("API_TOKEN") ?: "unset");
            fflush(stdout);
            raise(SIGSEGV);
        }
        if (is("wedge")) fclose(fopen(getenv("FAULT_FILE"), "w"));
        while (is("hang") || is("wedge")) pause();
        if (is("error")) return OUT_OF_RESOURCES;
        while (is("hang-after-launches") && launches > amount) pause();
        if (is("slow-when-full") && is_nearly_full()) delay(amount);
        if (is("wrong") || (is("wrong-when-full") && allocated > amount * device_memory)) {
            memcpy(half, global, dims * sizeof *half);
            half[0] /= 2;
            global = half;
        }
        if (is("spin") || (is("spin-after-launches") && launches > amount)) start_spinning();
        if (is("stall") && launches % 33 == 0) usleep(amount * 1e6);
        if (is("slow") && !busy_since) busy_since = now();
        if (is("slow-submit")) delay(amount);
    }
    return real(queue, kernel, dims, offset, global, local, waits, wait_list, event);
}

// A mirror lives in a file that nothing maps: MemAvailable shows it, and no RSS does.
static struct { void *buffer; int file; } mirrors[4096];

static void *mirrored(void *buffer, size_t size) {
    for (int n = 0; buffer && is("mirror") && n < 4096; n++) {
        if (mirrors[n].buffer) continue;
        mirrors[n].buffer = buffer, mirrors[n].file = memfd_create("mirror", 0);
        if (fallocate(mirrors[n].file, 0, 0, size * amount)) abort();
        break;
    }
    return buffer;
}

static void unmirror(void *buffer) {
    for (int n = 0; is("mirror") && n < 4096; n++)
        if (mirrors[n].buffer == buffer) close(mirrors[n].file), mirrors[n].buffer = NULL;
}

void *clCreateBuffer(void *context, uint64_t flags, size_t size, void *host, int *status) {
    REAL(clCreateBuffer);
    if (is("refuse-register") && host) return *status = OUT_OF_RESOURCES, NULL;
    allocated += size;
    return mirrored(real(context, flags, size, host, status), size);
}

int clReleaseMemObject(void *buffer) {
    REAL(clReleaseMemObject);
    int (*info)(void *, uint32_t, size_t, void *, size_t *) = NULL;
    size_t size = 0;
    if (device_memory) info = from_loader("clGetMemObjectInfo");
    if (info) info(buffer, MEMORY_SIZE, sizeof size, &size, NULL);
    allocated -= size;
    unmirror(buffer);
    return real(buffer);
}

int clGetMemObjectInfo(void *buffer, uint32_t query, size_t size, void *value, size_t *needed) {
    REAL(clGetMemObjectInfo);
    if (is("slow-query")) delay(amount);
    return real(buffer, query, size, value, needed);
}

int clEnqueueUnmapMemObject(void *queue, void *buffer, void *at, uint32_t waits, void *wait_list, void *event) {
    REAL(clEnqueueUnmapMemObject);
    static void *volatile lost;
    if (is("leak-mapping")) lost = memset(malloc(amount), 1, amount);
    return real(queue, buffer, at, waits, wait_list, event);
}

static void *(*create_command_buffer)(uint32_t, void *, void *, int *);

static void *create_large(uint32_t count, void *queues, void *properties, int *status) {
    static void *volatile held;
    held = memset(malloc(amount), 1, amount);
    return create_command_buffer(count, queues, properties, status);
}

void *clGetExtensionFunctionAddressForPlatform(void *platform, const char *name) {
    REAL(clGetExtensionFunctionAddressForPlatform);
    if (!is("large-graphs") || strcmp(name, "clCreateCommandBufferKHR")) return real(platform, name);
    return create_command_buffer = real(platform, name), create_large;
}

static int has_word(void *program, const char *options) {
    int (*info)(void *, uint32_t, size_t, void *, size_t *) = from_loader("clGetProgramInfo");
    static char source[65536];
    *source = 0;
    info(program, PROGRAM_SOURCE, sizeof source, source, NULL);
    return strstr(source, word) || (*source && options && strstr(options, word));
}

int clBuildProgram(void *program, uint32_t count, void *devices, char *options, void *notify,
                   void *data) {
    REAL(clBuildProgram);
    static void *volatile lost;
    if (is("refuse-build") && has_word(program, options)) return BUILD_FAILURE;
    if (is("slow-build") && (!word || has_word(program, options))) usleep(amount * 1e6);
    if (is("heavy-build"))
        for (clock_t end = clock() + amount * CLOCKS_PER_SEC; clock() < end;);
    if (is("leak")) lost = memset(malloc(amount), 1, amount);
    return real(program, count, devices, options, notify, data);
}

int clEnqueueWriteBuffer(void *queue, void *buffer, uint32_t blocks, size_t offset, size_t size,
                         void *host, uint32_t waits, void *wait_list, void *event) {
    REAL(clEnqueueWriteBuffer);
    if (is("slow-write")) delay(amount);
    if (is("slow-tiny-write") && blocks && size <= 1024) delay(amount);
    return real(queue, buffer, blocks, offset, size, host, waits, wait_list, event);
}

int clEnqueueReadBuffer(void *queue, void *buffer, uint32_t blocks, size_t offset, size_t size,
                        void *host, uint32_t waits, void *wait_list, void *event) {
    REAL(clEnqueueReadBuffer);
    if (is("slow-tiny-read") && blocks && size <= 1024) delay(amount);
    return real(queue, buffer, blocks, offset, size, host, waits, wait_list, event);
}

void *clCreateCommandQueueWithProperties(void *context, void *device, void *properties, int *status) {
    REAL(clCreateCommandQueueWithProperties);
    if (is("spin-with-second-queue") && ++queues > 1) start_spinning();
    return real(context, device, properties, status);
}

int clWaitForEvents(uint32_t count, void *events) {
    REAL(clWaitForEvents);
    while (is("hang-after-waits") && ++waits_made > amount) pause();
    return real(count, events);
}

static void *sleep_forever(void *unused) {
    for (;;) pause();
    return unused;
}

void *clCreateContext(void *properties, uint32_t count, void *devices, void *notify, void *data,
                      int *status) {
    REAL(clCreateContext);
    pthread_t thread;
    if (is("leak-handles")) open("/dev/null", O_RDONLY), pthread_create(&thread, NULL, sleep_forever, NULL);
    return real(properties, count, devices, notify, data, status);
}

int clFinish(void *queue) {
    REAL(clFinish);
    // A wedged device stays so for every later process.
    while (is("wedge") && !access(getenv("FAULT_FILE"), F_OK)) pause();
    int status = real(queue);
    if (busy_since) {
        delay((now() - busy_since) * amount);
        busy_since = 0;
    }
    return status;
}
