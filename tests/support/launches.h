// Runs kernels for the stand-in drivers, from PTX or OpenCL C that ptx.py compiles for the host.
// A launch only takes its time. It is computed once a copy or a fill touches one of its buffers,
// so eight devices can be timed on two cores. FAULT_KERNEL names a kernel that takes SLOWDOWN
// percent longer, or that is skipped if WRONG is set, or that causes the Xid error XID,
// or that hangs if HANGS is set.
// FLIPS is a byte of its second argument whose lowest bit comes out wrong.
#include <dlfcn.h>

enum { MOST_ARGUMENTS = 15, MOST_LAUNCHES = 64, SALT_PLACE = 1511506142 };

typedef struct { char *text, *options; uint32_t salt; } Program;
typedef struct {
    Program *program;
    char kernel[64];
    uint32_t grid[3], block[3], sizes[MOST_ARGUMENTS + 1];
    uint64_t args[MOST_ARGUMENTS];
} Launch;
static struct { Launch launch; uint64_t times; } pending[MOST_LAUNCHES];
static int pending_count;

// A program is never freed, since a launch of it may still be pending.
static Program *new_program(const char *source, const char *options) {
    uint64_t done = later("BUILD_US");
    Program *program = malloc(sizeof *program);
    *program = (Program){strdup(source), strdup(options ?: ""), SALT_PLACE};
    char *salt = strstr(program->text, "#define SALT ") ?: strstr(program->text, "-1640531535, ");
    if (salt && strspn(salt += 13, "0123456789") == 10) {
        program->salt = strtoul(salt, NULL, 10);
        memcpy(salt, "1511506142", 10);
    }
    sleep_until(done);
    return program;
}

static void *compiled(const Program *program) {
    uint64_t hash = 5381;
    for (const char *c = program->text; *c; c++) hash = hash * 131 + *c;
    for (const char *c = program->options; *c; c++) hash = hash * 131 + *c;
    char source[512], library[512], command[2048];
    snprintf(source, sizeof source, "%s/%lx", KERNEL_CACHE, hash);
    snprintf(library, sizeof library, "%s/%lx.host", KERNEL_CACHE, hash);
    int file = open(source, O_RDWR | O_CREAT, 0666);
    flock(file, LOCK_EX);
    if (access(library, R_OK)) {
        require(write(file, program->text, strlen(program->text)) > 0, "the cache is full");
        snprintf(command, sizeof command, "env -i PATH=$PATH %s %s '%s' %s.part && mv %s.part %s",
                 TRANSLATOR, source, program->options, library, library, library);
        require(!system(command), "the kernel does not compile for the host");
    }
    close(file);
    return dlopen(library, RTLD_NOW);
}

static void compute(const Launch *it, uint64_t times) {
    char name[80];
    snprintf(name, sizeof name, "launch_%s", it->kernel);
    int (*kernel)(const uint32_t *, const uint32_t *, const uint64_t *, const uint32_t *, uint32_t) =
        dlsym(compiled(it->program), name);
    while (times--)
        require(!kernel(it->grid, it->block, it->args, it->sizes, it->program->salt), "wrong arguments");
    if (!strcmp(text("FAULT_KERNEL", ""), it->kernel) && text("FLIPS", NULL)) ((char *)it->args[1])[setting("FLIPS", 0)] ^= 1;
}

// Computes, or else forgets, the launches that use the buffer at this address.
static void settle(const void *address, int is_wanted) {
    Buffer *buffer = holding(address);
    int kept = 0;
    for (int n = 0; buffer && n < pending_count; n++) {
        int uses = 0;
        for (int a = 0; a < MOST_ARGUMENTS; a++) uses |= pending[n].launch.args[a] == (uint64_t)buffer->start;
        if (!uses) pending[kept++] = pending[n];
        else if (is_wanted) compute(&pending[n].launch, pending[n].times);
    }
    if (buffer) pending_count = kept;
}

static void report_xid(const Device *device) {
    char line[128];
    snprintf(line, sizeof line, "%d %lu\n", device->card, setting("XID", 0));
    append_to(STATE "/xids", line);
    snprintf(line, sizeof line, "4,1,1,-;NVRM: Xid (PCI:%04x:%02x:00): %lu, pid=1\n", device->domain,
             device->bus, setting("XID", 0));
    append_to(STATE "/kmsg", line);
}

// `it` must have been zeroed before it was filled. Returns when the launch starts.
static uint64_t launch(const Launch *it, const Device *device) {
    require(it->block[0] * it->block[1] * it->block[2] <= 1024, "an impossible block");
    require(it->grid[0] && it->grid[1] && it->grid[2] && it->grid[1] < 65536, "an impossible grid");
    int is_faulty = !strcmp(text("FAULT_KERNEL", ""), it->kernel);
    is_faulty &= setting("FAULT_CARD", device->card) == device->card;
    uint64_t items = 1, usual = setting("KERNEL_US", 0);
    for (int n = 0; n < 3; n++) items *= (uint64_t)it->grid[n] * it->block[n];
    uint64_t start = occupy((items > 1024 ? setting("LARGE_KERNEL_US", usual) : usual) * (100 + is_faulty * setting("SLOWDOWN", 0)) / 100);
    while (is_faulty && setting("HANGS", 0)) pause();
    if (is_faulty && setting("XID", 0)) report_xid(device);
    if (!it->sizes[0] || (is_faulty && setting("WRONG", 0))) return start;
    if (pending_count && !memcmp(&pending[pending_count - 1].launch, it, sizeof *it))
        return pending[pending_count - 1].times++, start;
    require(pending_count < MOST_LAUNCHES, "too many launches are pending");
    memcpy(&pending[pending_count].launch, it, sizeof *it);
    pending[pending_count++].times = 1;
    return start;
}
