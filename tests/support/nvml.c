// Stands in for NVML under the real nvidia-ml-py. NVML_<name> holds each reading, in NVML's units.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, LIBRARY_MISMATCH = 18 };
typedef unsigned long long wide;

static int get(const char *name, wide *value) {
    if (getenv(name)) *value = strtoull(getenv(name), NULL, 0);
    return getenv(name) ? 0 : NOT_SUPPORTED;
}

static int get32(const char *name, unsigned *value) {
    wide all = 0;
    int status = get(name, &all);
    *value = all;
    return status;
}

int nvmlInitWithFlags(unsigned flags) {
    while (getenv("NVML_HANG")) pause();
    return getenv("NVML_MISMATCH") ? LIBRARY_MISMATCH : 0;
}
int nvmlDeviceGetHandleByPciBusId_v2(const char *pci, void **card) {
    *card = "card";
    return strcmp(pci, getenv("NVML_PCI") ?: "0000:17:00.0") ? NOT_FOUND : 0;
}
int nvmlDeviceGetClockInfo(void *card, int kind, unsigned *mhz) {
    return get32(kind == 1 ? "NVML_SM_CLOCK" : kind == 2 ? "NVML_MEM_CLOCK" : "", mhz);
}
int nvmlDeviceGetMaxClockInfo(void *card, int kind, unsigned *mhz) { return get32("NVML_MAX_CLOCK", mhz); }
int nvmlDeviceGetTemperature(void *card, int sensor, unsigned *c) { return get32("NVML_TEMP", c); }
int nvmlDeviceGetTemperatureThreshold(void *card, int kind, unsigned *c) {
    return get32(kind == 1 ? "NVML_SLOWDOWN" : "", c);
}
int nvmlDeviceGetPowerUsage(void *card, unsigned *mw) { return get32("NVML_POWER", mw); }
int nvmlDeviceGetEnforcedPowerLimit(void *card, unsigned *mw) { return get32("NVML_LIMIT", mw); }
int nvmlDeviceGetPowerManagementDefaultLimit(void *card, unsigned *mw) { return get32("NVML_DEFAULT", mw); }
// Only the older of the two names, as in drivers before 535.
int nvmlDeviceGetCurrentClocksThrottleReasons(void *card, wide *bits) { return get("NVML_REASONS", bits); }
int nvmlDeviceGetTotalEccErrors(void *card, int kind, int counter, wide *errors) {
    return get(kind ? "NVML_UNCORRECTED" : "NVML_CORRECTED", errors);
}
int nvmlDeviceGetMemoryInfo_v2(void *card, wide *memory) { return get("NVML_USED", memory + 4); }
int nvmlDeviceGetPcieThroughput(void *card, int way, unsigned *kb) { return get32(way ? "NVML_RX" : "NVML_TX", kb); }
