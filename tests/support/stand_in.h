// What the stand-in drivers share: devices, memory that is really the host's, and a clock.
// STAND_IN, or the setting CARDS, has a letter for each card: g discrete GPU, i integrated GPU,
// c CPU, x broken. PCI lists their addresses, and HELD the cards whose files this job may open.
// LARGEST refuses larger buffers, and WRAP makes a copy's offsets wrap there.
#include "settings.h"

#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

static void require(int kept, const char *rule) {
    if (kept) return;
    fprintf(stderr, "stand-in: %s\n", rule);
    abort();
}

// Time. The device is busy for as long as the settings say, and whoever waits for it sleeps.

static uint64_t busy_until, timed_commands;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void sleep_until(uint64_t moment) {
    struct timespec time = {moment / 1000000000, moment % 1000000000};
    while (now() < moment) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static uint64_t later(const char *microseconds) { return now() + 1000 * setting(microseconds, 0); }

static void spin_for(const char *microseconds) {
    for (uint64_t end = later(microseconds); now() < end;) {}
}

// Returns when the command starts. It ends at `busy_until`.
static uint64_t occupy(uint64_t microseconds) {
    uint64_t start = now() > busy_until ? now() : busy_until;
    busy_until = start + 1000 * microseconds;
    timed_commands += microseconds > 0;
    return start;
}

static uint64_t occupy_to_move(size_t bytes) {
    return occupy(setting("COPY_US", 0) + bytes * setting("COPY_US_A_MIB", 0) / (1 << 20));
}

// A card's copy engine needs no core of the host, and none of the host's noise is in its time.
// So a large copy that repeats the last command is left out, if spot checks find its bytes there.
static void *move(void *to, const void *from, size_t size) {
    static struct { const void *to, *from; size_t size; uint64_t command; } last;
    int repeats = size >= 1 << 22 && setting("COPY_US_A_MIB", 0) && timed_commands - last.command <= 1;
    repeats = repeats && to == last.to && from == last.from && size == last.size;
    for (size_t n = 0; repeats && n <= 64; n++)
        repeats = !memcmp((char *)to + n * (size - 8) / 64, (const char *)from + n * (size - 8) / 64, 8);
    last.to = to, last.from = from, last.size = size, last.command = timed_commands;
    return repeats ? to : memcpy(to, from, size);
}

// Devices.

typedef struct { char kind; int card; unsigned domain, bus; unsigned char uuid[16]; } Device;
static Device devices[64];
static int device_count;

static const char *kinds(void) { return getenv("STAND_IN") ?: text("CARDS", "g"); }
static int release_number(void) { return setting("RELEASE", 580); }
static size_t capacity(void) { return setting("CAPACITY", 1 << 30) - setting("RESERVED", 0); }

static void uuid_text(const Device *device, char *said) {
    said += sprintf(said, setting("MIG", 0) ? "MIG" : "GPU");
    for (int n = 0; n < 16; n++)
        said += sprintf(said, "%s%02x", !n || (n > 2 && n < 12 && n % 2 == 0) ? "-" : "", device->uuid[n]);
}

// A mask lists indices or UUIDs, and ends at the first entry that names no device.
static void apply_mask(const char *variable) {
    if (!getenv(variable) || setting("IGNORES_MASKS", 0)) return;
    Device before[64];
    char entries[1024], uuid[48], *rest = entries;
    int count = device_count;
    memcpy(before, devices, sizeof before);
    snprintf(entries, sizeof entries, "%s", getenv(variable));
    device_count = 0;
    for (char *entry; (entry = strsep(&rest, ","));) {
        int found = *entry >= '0' && *entry <= '9' ? atoi(entry) : count;
        for (int n = 0; n < count; n++)
            if (uuid_text(&before[n], uuid), !strcmp(uuid, entry)) found = n;
        if (found >= count) return;
        devices[device_count++] = before[found];
    }
}

static void find_devices(const char *mask, const char *second_mask) {
    char cards[64], held[64], line[128];
    snprintf(cards, sizeof cards, "%s", kinds());
    snprintf(held, sizeof held, "%s", text("HELD", "0123456789"));
    device_count = 0;
    for (int card = 0; cards[card]; card++)
        for (int part = 0; strchr(held, '0' + card) && part < setting("MIG", 1); part++) {
            Device *one = &devices[device_count++];
            *one = (Device){cards[card], card, 0xf, 3 + card};
            if (text("PCI", NULL)) sscanf(text("PCI", "") + 13 * card, "%x:%x", &one->domain, &one->bus);
            memset(one->uuid, 16 * (part + 1) + card, sizeof one->uuid);
        }
    apply_mask(mask);
    apply_mask(second_mask);
    // Before release 570, NVIDIA's driver shows a process one MIG instance.
    if (setting("MIG", 0) && release_number() < 570 && device_count) device_count = 1;

    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    snprintf(line, sizeof line, "%d devices from card %d on %d cores\n", device_count, devices->card, CPU_COUNT(&cores));
    append_to(STATE "/starts", line);
    prctl(PR_SET_TIMERSLACK, 1);
    sleep_until(later("START_US") + 1000 * setting("START_US_EACH", 0) * (device_count ? device_count - 1 : 0));
}

static int is_faulty_pair(int from, int to) {
    if (to < 0 || to == from) return 0;
    from = devices[from].card, to = devices[to].card;
    return setting("PAIR_FROM", from) == from && setting("PAIR_TO", to) == to;
}

// NVIDIA's libraries refuse a kernel module of another release.
static int fits_module(void) { return !strcmp(text("MODULE", ""), text("MODULE", NULL) ? text("VERSION", "") : ""); }

// In exclusive mode a device has one context, even within a process. Returns a file to close, or -1.
static int claim_context(const Device *device) {
    char path[64];
    snprintf(path, sizeof path, STATE "/context-%d", device->card);
    int file = open(setting("EXCLUSIVE", 0) ? path : "/dev/null", O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
    return setting("EXCLUSIVE", 0) && flock(file, LOCK_EX | LOCK_NB) ? close(file), -1 : file;
}

// Memory.

enum { MOST_BUFFERS = 4096 };
typedef struct { char *start; size_t size; int device, usable; void *context; int is_leaked; } Buffer;
static Buffer buffers[MOST_BUFFERS];
static size_t top;

static int leaks(const char *what) { return !!strstr(text("LEAKS", ""), what); }

// `device` is -1 for host memory.
static Buffer *take(size_t size, int device, void *context) {
    size_t slot = 0;
    uint64_t done = later("ALLOC_US");
    while (slot < MOST_BUFFERS && buffers[slot].start) slot++;
    if (slot == MOST_BUFFERS || size > setting("LARGEST", SIZE_MAX) || size > capacity()) return NULL;
    top = slot < top ? top : slot + 1;
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(start, size, MADV_HUGEPAGE);
    // A card's memory has no page faults, so those of a small buffer fall within the call's time.
    if (setting("ALLOC_US", 0) && size <= 1 << 21) madvise(start, size, MADV_POPULATE_WRITE);
    sleep_until(done);
    buffers[slot] = (Buffer){start, size, device, device < 0, context};
    return &buffers[slot];
}

static Buffer *holding(const void *address) {
    for (Buffer *one = buffers; one < buffers + top; one++)
        if (one->start && (size_t)((const char *)address - one->start) < one->size) return one;
    return NULL;
}

static int give_back(void *start) {
    Buffer *one = holding(start);
    if (!one || one->start != start) return 0;
    munmap(start, one->size);
    one->start = NULL;
    return 1;
}

static void require_all_freed(void *context) {
    for (Buffer *one = buffers; one < buffers + top; one++)
        require(!one->start || one->context != context, "a buffer outlives its context");
}

static char *reached(const void *address, size_t size) {
    Buffer *one = holding(address);
    if (!one) return (char *)address;
    size_t offset = (const char *)address - one->start;
    require(offset + size <= one->size, "a command runs past the end of its buffer");
    require(one->usable, "a buffer is used before it is resident");
    return one->start + offset % setting("WRAP", SIZE_MAX);
}
