#include "jit/target/host.h"

#include <fcntl.h>
#include <limits.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void host_detect_caches(Core *core) {
    long l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE), l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (l1 > 0) core->l1_bytes = l1;
    if (l2 > 0) core->l2_bytes = l2;
}

// A file that is missing or unreadable is empty.
static char *read_small_file(const char *path, char *text, size_t size) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    if (file >= 0) close(file);
    text[MAX(length, 0)] = '\0';
    return text;
}

// The number after `skipped` words of a cgroup's file; 0 if there is none.
static int64_t read_setting(const char *folder, const char *name, int skipped) {
    char path[2 * PATH_MAX], text[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    char *at = read_small_file(path, text, sizeof text);
    while (at && skipped--) strsep(&at, " ");
    return at ? strtoll(at, NULL, 10) : 0;
}

// "No limit" is "max" in version 2 of cgroups, and -1 in version 1.
static int64_t quota_in(const char *folder, bool is_version_2) {
    int64_t quota = read_setting(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    if (quota <= 0) return INT_MAX;
    int64_t period = read_setting(folder, is_version_2 ? "cpu.max" : "cpu.cfs_period_us", is_version_2);
    return period > 0 ? ceil_div(quota, period) : INT_MAX;
}

static bool has_cpu_controller(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (same_string(name, "cpu")) return true;
    return false;
}

int cgroup_cores(const char *membership, const char *root) {
    char text[4096], folder[PATH_MAX];
    char *lines = read_small_file(membership, text, sizeof text);
    int64_t cores = INT_MAX;
    for (char *path; (path = strsep(&lines, "\n"));) { // each line is NUMBER:CONTROLLERS:PATH
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path) continue;
        bool is_version_2 = !*controllers;
        if (!is_version_2 && !has_cpu_controller(controllers)) continue;
        for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
            *end = '\0';
            snprintf(folder, sizeof folder, "%s%s%s", root, is_version_2 ? "" : "/cpu", path);
            int64_t quota = quota_in(folder, is_version_2);
            cores = MIN(cores, quota);
        }
    }
    return (int)cores;
}

// OpenMP knows the mask that the process started with, even once it has bound this thread to one core.
int host_cores(void) {
    int allowed = omp_get_num_procs(), quota = cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    return MIN(allowed, quota);
}
