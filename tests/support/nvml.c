// Stands in for NVML under the real nvidia-ml-py. Each reading is a setting, in NVML's units.
// A setting whose name ends in a card's number, such as USED_3, is that card's alone.
#include "settings.h"

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, LOST = 15, LIBRARY_MISMATCH = 18 };
typedef unsigned long long wide;
typedef struct { unsigned id, scope; wide timestamp, latency; int type, status; wide value; } Field;
typedef struct { int card; FILE *xids; } Events;

// A card's handle is its number and one. A test may change the node's settings at any time.
static int get(intptr_t card, const char *name, wide *value) {
    char own[64];
    read_node_settings();
    snprintf(own, sizeof own, "LOST_%ld", card - 1);
    if (setting(own, 0)) return LOST;
    snprintf(own, sizeof own, "%s_%ld", name, card - 1);
    *value = setting(own, setting(name, -1));
    return *value == -1 ? *value = 0, NOT_SUPPORTED : 0;
}

static int get32(intptr_t card, const char *name, unsigned *value) {
    wide all = 0;
    int status = get(card, name, &all);
    *value = all;
    return status;
}

int nvmlInitWithFlags(unsigned flags) {
    while (setting("HANG", 0)) pause();
    return setting("MISMATCH", 0) ? LIBRARY_MISMATCH : 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *pci, intptr_t *card) {
    const char *all = text("PCI", "0000:17:00.0"), *at = strstr(all, pci);
    return at ? *card = (at - all) / 13 + 1, 0 : NOT_FOUND;
}

// A MIG instance is a card whose number is the first byte of its UUID.
int nvmlDeviceGetHandleByUUID(const char *uuid, intptr_t *card) {
    unsigned byte;
    return sscanf(uuid, "MIG-%2x", &byte) ? *card = byte + 1, 0 : NOT_FOUND;
}

int nvmlDeviceGetMaxMigDeviceCount(intptr_t card, unsigned *most) {
    return setting("HIDES_MIG", 0) ? NOT_SUPPORTED : (*most = 7, 0);
}

int nvmlDeviceGetMigDeviceHandleByIndex(intptr_t card, unsigned index, intptr_t *instance) {
    return index < setting("MIG", 0) ? *instance = 16 * (index + 1) + card, 0 : NOT_FOUND;
}

int nvmlDeviceGetUUID(intptr_t instance, char *said, unsigned size) {
    said += sprintf(said, "MIG");
    for (int n = 0; n < 16; n++)
        said += sprintf(said, "%s%02lx", !n || (n > 2 && n < 12 && n % 2 == 0) ? "-" : "", instance - 1);
    return 0;
}

#define READING(Function, name) int nvmlDeviceGet##Function(intptr_t card, unsigned *it) { return get32(card, name, it); }
#define BY_KIND(Function, name) int nvmlDeviceGet##Function(intptr_t card, int kind, unsigned *it) { return get32(card, name, it); }
BY_KIND(ClockInfo, kind == 1 ? "SM_CLOCK" : kind == 2 ? "MEM_CLOCK" : "NONE")
BY_KIND(MaxClockInfo, "MAX_CLOCK")
BY_KIND(ApplicationsClock, kind == 1 ? "APPLICATION_CLOCK" : "NONE")
BY_KIND(Temperature, "TEMP")
BY_KIND(TemperatureThreshold, kind == 1 ? "SLOWDOWN_TEMP" : kind == 2 ? "MEMORY_MAX" : "NONE")
BY_KIND(PcieThroughput, kind ? "RX" : "TX")
READING(PowerUsage, "POWER")
READING(EnforcedPowerLimit, "LIMIT")
READING(PowerManagementDefaultLimit, "DEFAULT")
READING(CurrPcieLinkWidth, "LANES")
READING(MaxPcieLinkWidth, "MAX_LANES")
READING(PersistenceMode, "PERSISTENCE")
READING(UtilizationRates, "UTILISATION")
READING(RetiredPagesPendingStatus, "RETIREMENT_PENDING")

int nvmlDeviceGetComputeMode(intptr_t card, unsigned *mode) {
    int status = get32(card, "EXCLUSIVE", mode);
    return *mode *= 3, status;
}

// It has only the older of the two names, as drivers before 535 do.
int nvmlDeviceGetCurrentClocksThrottleReasons(intptr_t card, wide *bits) { return get(card, "REASONS", bits); }
int nvmlDeviceGetMemoryInfo_v2(intptr_t card, wide *memory) { return get(card, "USED", memory + 4); }
int nvmlDeviceGetGpuFabricInfo(intptr_t card, unsigned *info) { return get32(card, "FABRIC", info + 6); }

int nvmlDeviceGetTotalEccErrors(intptr_t card, int kind, int counter, wide *errors) {
    return get(card, kind ? "UNCORRECTED" : "CORRECTED", errors);
}

int nvmlDeviceGetRemappedRows(intptr_t card, unsigned *corrected, unsigned *rows, unsigned *pending, unsigned *failed) {
    get32(card, "REMAP_PENDING", pending), get32(card, "REMAP_FAILED", failed);
    return get32(card, "REMAPPED", rows);
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t card, unsigned *count, wide *process) {
    wide pid;
    if (get(card, "PROCESS", &pid) || !pid) return *count = 0;
    *count = 1;
    return process ? *process = pid, get(card, "USED", process + 1) : INSUFFICIENT_SIZE;
}

// Hopper (ARCH 9) counts NVLink's errors in fields 161 to 163, and Blackwell (10) in 201 to 222.
// On both, the older totals succeed and give zero. Only the link BAD_LINK has errors.
static int get_field(intptr_t card, Field *it, const char *name) {
    int status = get(card, name, &it->value), arch = setting("ARCH", 0);
    int of_arch = it->id >= 161 && it->id <= 163 ? 9 : it->id >= 201 && it->id <= 222 ? 10 : 0;
    int is_total = it->id == 38 || it->id == 45 || it->id == 52 || it->id == 59;
    if (status == LOST) return status;
    if (is_total && arch >= 9) return it->value = 0;
    if (!of_arch) return status;
    if (arch != of_arch || it->scope >= setting("FIELD91", 0)) return NOT_SUPPORTED;
    if (it->scope != setting("BAD_LINK", 17)) it->value = 0;
    return 0;
}

// The setting FIELD82 is the field of that id in nvml.h.
int nvmlDeviceGetFieldValues(intptr_t card, int count, Field *fields) {
    char name[32];
    for (Field *it = fields; it < fields + count; it++) {
        snprintf(name, sizeof name, "FIELD%u", it->id);
        it->type = 3, it->status = get_field(card, it, name);
    }
    return 0;
}

int nvmlEventSetCreate(Events **set) { return *set = calloc(1, sizeof **set), 0; }

int nvmlDeviceRegisterEvents(intptr_t card, wide types, Events *set) {
    *set = (Events){card - 1, types & 8 ? fopen(STATE "/xids", "r") : NULL};
    return set->xids ? fseek(set->xids, 0, SEEK_END) : NOT_SUPPORTED;
}

int nvmlEventSetWait_v2(Events *set, wide *event, unsigned milliseconds) {
    int card;
    clearerr(set->xids);
    while (fscanf(set->xids, "%d %llu", &card, event + 2) == 2)
        if (card == set->card) return 0;
    return TIMEOUT;
}
