// What the operating system says of the machine that this process runs on.
#pragma once

#include "jit/target/target.h"

// Replaces the cache sizes that the system knows.
void host_detect_caches(Core *core);

// The cores that the process may use: those of its affinity mask, or fewer under a cgroup's CPU quota.
int host_cores(void);

// The tightest CPU quota of a process's cgroups and their ancestors, in cores rounded up; INT_MAX if there is
// none. `membership` is a file like /proc/self/cgroup, and `root` a folder like /sys/fs/cgroup.
int cgroup_cores(const char *membership, const char *root);
