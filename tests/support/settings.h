// How a stand-in learns what node it is on, and what release it is.
// A setting NAME comes from the variable STAND_IN_NAME, or else from the lines NAME=VALUE that were
// compiled into the library, or else from those of /dev/stand-in/node, which nodes.py writes.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef BUILT_IN
#define BUILT_IN ""
#endif
#define STATE "/dev/stand-in"

static char node_settings[4096] = "\n";

static void read_node_settings(void) {
    int file = open(STATE "/node", O_RDONLY);
    ssize_t size = file < 0 ? 0 : read(file, node_settings + 1, sizeof node_settings - 2);
    node_settings[1 + size] = 0;
    if (file >= 0) close(file);
}

// The answer is valid for the next few calls.
static const char *text(const char *name, const char *otherwise) {
    static char answers[8][256];
    static unsigned used;
    char key[64], *answer = answers[used % 8];
    snprintf(key, sizeof key, "STAND_IN_%s", name);
    if (getenv(key)) return getenv(key);
    if (!used++) read_node_settings();
    int length = snprintf(key, sizeof key, "\n%s=", name);
    const char *line = strstr("\n" BUILT_IN, key) ?: strstr(node_settings, key);
    if (!line) return otherwise;
    snprintf(answer, sizeof *answers, "%.*s", (int)strcspn(line + length, "\n"), line + length);
    return answer;
}

static uint64_t setting(const char *name, uint64_t otherwise) {
    const char *value = text(name, NULL);
    return value ? strtoull(value, NULL, 0) : otherwise;
}

static void append_to(const char *path, const char *line) {
    int file = open(path, O_WRONLY | O_APPEND);
    if (file >= 0) (void)!write(file, line, strlen(line)), close(file);
}
