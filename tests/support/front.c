// An OpenCL driver that stands in front of a real one in its own folder, as a release of it would.
// It is built with REAL, the real one's file name, and makes the kernel KERNEL slower by AMOUNT.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

// These are places in the table of functions that cl_khr_icd defines.
enum { GET_KERNEL_INFO = 39, WAIT_FOR_EVENTS = 41, FINISH = 47, ENQUEUE_KERNEL = 59 };
enum { KERNEL_NAME = 0x1190, PAGE = 4096 };

static void *real[ENQUEUE_KERNEL + 1];
static double busy_since;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int enqueue(void *queue, void *kernel, uint32_t dims, size_t *offset, size_t *global,
                   size_t *local, uint32_t waits, void *wait_list, void *event) {
    int (*info)(void *, uint32_t, size_t, void *, size_t *) = real[GET_KERNEL_INFO];
    char name[256] = "";
    info(kernel, KERNEL_NAME, sizeof name, name, NULL);
    if (!busy_since && !strcmp(name, KERNEL)) busy_since = now();
    __typeof__(enqueue) *next = real[ENQUEUE_KERNEL];
    return next(queue, kernel, dims, offset, global, local, waits, wait_list, event);
}

static int late(int status) {
    if (busy_since)
        for (double until = now() + (now() - busy_since) * AMOUNT; now() < until;) {}
    busy_since = 0;
    return status;
}

static int finish(void *queue) { return late(((__typeof__(finish) *)real[FINISH])(queue)); }

static int wait_for(uint32_t count, void *events) {
    return late(((__typeof__(wait_for) *)real[WAIT_FOR_EVENTS])(count, events));
}

static void *function_of_real(const char *name) {
    Dl_info own;
    char path[4096];
    dladdr(real, &own);
    int folder = strrchr(own.dli_fname, '/') - own.dli_fname;
    snprintf(path, sizeof path, "%.*s/%s", folder, own.dli_fname, REAL);
    void *driver = dlopen(path, RTLD_NOW);
    if (!driver) return NULL;
    void *(*lookup)(const char *) = dlsym(driver, "clGetExtensionFunctionAddress");
    return lookup(name) ?: dlsym(driver, name);
}

static int list_platforms(uint32_t room, void ****platforms, uint32_t *count) {
    __typeof__(list_platforms) *next = function_of_real("clIcdGetPlatformIDsKHR");
    if (!next) return -1001;
    int status = next(room, platforms, count);
    if (!status && platforms && !real[FINISH]) {
        void **table = *platforms[0];
        memcpy(real, table, sizeof real);
        uintptr_t first = (uintptr_t)table / PAGE * PAGE;
        mprotect((void *)first, (uintptr_t)table + sizeof real - first, PROT_READ | PROT_WRITE);
        table[ENQUEUE_KERNEL] = enqueue, table[FINISH] = finish, table[WAIT_FOR_EVENTS] = wait_for;
    }
    return status;
}

void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? function_of_real(name) : list_platforms;
}
